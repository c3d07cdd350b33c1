"""A plan file, checked whole."""

from collections.abc import Mapping

from pydantic import ValidationError

from gpuplan.core.allowed_files import folder_of
from gpuplan.core.errors import InputError
from gpuplan.hardware.catalog import Catalog, load_catalog
from gpuplan.plan.file.document import Document
from gpuplan.plan.file.faults import faults_of
from gpuplan.plan.file.market import take_market_prices
from gpuplan.plan.file.overrides import override
from gpuplan.plan.file.ranges import take_ranges
from gpuplan.plan.file.rules import broken_rules
from gpuplan.plan.file.schema import Plan


def read_plan(document: Document, overrides: Mapping[str, object]) -> tuple[Plan, Catalog]:
    path = document.path
    override(document, overrides)
    price_faults = [*take_market_prices(document), *take_ranges(document)]
    plan, faults = None, []
    try:
        plan = Plan.model_validate(document.data, context={"base": path.parent})
    except ValidationError as error:
        faults = list(faults_of(error, Plan))
    catalog = load_catalog()
    if isinstance(own := document.data.get("catalog"), str):
        try:
            catalog = load_catalog(folder_of(own, path.parent) / own)
        except InputError as error:
            faults += [(("catalog",), problem) for problem in error.problems]
    # What is wrong with a value or a key's name explains the complaints that follow from it.
    unknown = [key for key, text in faults if text.startswith("is not a known key")]
    empty = [f for f in document.faults if f[1].startswith("has no value") and f[0] not in unknown]
    faults = [f for f in faults if not any(f[0][: len(key)] == key for key, _ in empty)]
    faults += [f for f in document.faults if f in empty or not f[1].startswith("has no value")]
    misspelt_in = {key[:-1] for key in unknown} | {key for key, _ in empty}
    faults += [
        (key, text)
        for key, text in broken_rules(document.data, catalog)
        if key not in misspelt_in
        and not (text.startswith("is missing") and key[:-1] in misspelt_in)
    ]
    faults = [f for f in faults if all(f[0] != key for key, _ in price_faults)] + price_faults
    document.refuse(sorted(faults, key=lambda fault: document.line(fault[0])))
    assert plan is not None
    return plan, catalog
