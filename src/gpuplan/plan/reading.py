"""A checked plan, while the files that it names are read."""

from contextlib import AbstractContextManager
from functools import cache

from gpuplan.core.errors import Problems
from gpuplan.hardware.catalog import Catalog
from gpuplan.hardware.names import gpu_key
from gpuplan.plan.file.document import Document
from gpuplan.plan.file.schema import Plan
from gpuplan.readers.loadtests.formats import read_load_tests


class Reading:
    def __init__(self, plan: Plan, document: Document, catalog: Catalog) -> None:
        self.document, self.catalog, self.problems = document, catalog, Problems()
        self.load_tests = cache(read_load_tests)  # pools often share one set of tests
        sold = {name: offer for name, offer in plan.offers.items() if offer.gpu}
        self._names = {gpu_key(catalog, o.gpu): o.gpu for o in reversed(sold.values())}
        named = {n: o.model_copy(update={"gpu": self.gpu_name(o.gpu)}) for n, o in sold.items()}
        self.plan = plan.model_copy(update={"offers": plan.offers | named})

    def gpu_name(self, name: str) -> str:
        """A GPU goes by the name that its first offer gives it."""
        return self._names.get(gpu_key(self.catalog, name), name)

    def at(self, *key: str) -> AbstractContextManager[None]:
        """Gathers the problems raised inside, as those of this key."""
        return self.problems.at(self.document.place(*key))
