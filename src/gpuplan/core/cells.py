"""Values as the text of CSV cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from gpuplan.core.load import Floats


def time_cells(times_s: Floats) -> list[str]:
    stamps = np.round(times_s * 1000).astype(np.int64).astype("datetime64[ms]")
    return [f"{stamp}Z".replace(".000Z", "Z") for stamp in np.datetime_as_string(stamps)]


def number_cells(values: Floats) -> list[str]:
    """Rounding hides the dust that interpolation leaves on whole counts."""
    return ["" if v != v else f"{v:.15g}" for v in (values.round(6) + 0.0).tolist()]


def text_cell(name: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    name = re.sub(r"[\x00-\x1f\x7f]", "?", name)
    return "'" + name if name.lstrip().startswith(tuple("=+-@")) else name


def csv_pieces(rows: Iterable[list[str]]) -> Iterator[str]:
    rows = iter(rows)
    while some := list(islice(rows, 5000)):
        out = io.StringIO()
        csv.writer(out, lineterminator="\n").writerows(some)
        yield out.getvalue()
