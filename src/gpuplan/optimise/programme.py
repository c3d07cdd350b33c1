"""A linear programme that is built from arrays, and solved by HiGHS."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import highspy
import numpy as np
from highspy import HighsModelStatus
from numpy.typing import ArrayLike

from gpuplan.core.load import Floats, Ints

Term = tuple[Ints, ArrayLike]  # variables, and their coefficients
_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 1e-6,
    "simplex_iteration_limit": 400_000,  # not the clock, so that it ends alike on every machine
}
_ROUGH_OPTIONS = {"mip_rel_gap": 3e-3, "mip_allow_restart": False, "mip_pscost_minreliable": 0} | {
    f"mip_heuristic_run_{name}": False for name in ("rins", "rens", "root_reduced_cost")
}


class Solution(NamedTuple):
    values: Floats | None  # None where none was found
    bound: float  # no solution costs less; infinite if there is none
    reduced_costs: Floats


class Programme:
    def __init__(self, rough: bool = False) -> None:
        """A `rough` one is solved in whole numbers only as near as its blocks deserve."""
        self.offset, self._rough = 0.0, rough
        self._columns: list[Floats] = []  # cost, lower, upper and whether whole, for each
        self._entries: list[Floats] = []  # row, column and coefficient
        self._rows: list[Floats] = []  # lower and upper
        self.size = self._row_count = 0
        self._solver: highspy.Highs | None = None

    def variables(
        self,
        cost: ArrayLike,
        upper: ArrayLike = math.inf,
        lower: ArrayLike = 0,
        whole: ArrayLike = False,
    ) -> Ints:
        """One for each cost, in its shape."""
        columns = np.array(np.broadcast_arrays(cost, lower, upper, whole), dtype=np.float64)
        self._columns.append(columns.reshape(4, -1))
        self.size += (count := columns[0].size)
        return np.arange(self.size - count, self.size).reshape(columns.shape[1:])

    def at_most(
        self, terms: Sequence[Term], upper: ArrayLike, summed: bool = False, exactly: bool = False
    ) -> None:
        """A row for each element of the terms; or if `summed`, for each along their first axis."""
        shape = np.broadcast_shapes(*(np.shape(part) for term in terms for part in term))
        if summed:
            shape = (shape[0], *[1] * (len(shape) - 1))
        else:
            shape = np.broadcast_shapes(shape, np.shape(upper))
        rows = self._row_count + np.arange(math.prod(shape)).reshape(shape)
        self._row_count += rows.size
        uppers = np.broadcast_to(np.asarray(upper, dtype=np.float64), shape).ravel()
        self._rows.append(np.array([uppers if exactly else uppers - math.inf, uppers]))
        for term in terms:
            self._entries.append(np.array(np.broadcast_arrays(rows, *term), float).reshape(3, -1))

    def limit(self, variables: Ints, lower: Floats | Ints, upper: Floats | Ints) -> None:
        columns = variables.ravel().astype(np.int32)
        bounds = (np.asarray(each, np.float64).ravel() for each in (lower, upper))
        self._loaded().changeColsBounds(len(columns), columns, *bounds)

    def solve(self, most_nodes: int | None = None) -> Solution:
        """In whole numbers, by at most so many nodes of branching; or else relaxed."""
        solver = self._loaded()
        solver.setOptionValue("solve_relaxation", most_nodes is None)
        solver.setOptionValue("mip_max_nodes", most_nodes or 1)
        solver.run()
        status, info, found = solver.getModelStatus(), solver.getInfo(), solver.getSolution()
        if status in (HighsModelStatus.kInfeasible, HighsModelStatus.kUnboundedOrInfeasible):
            return Solution(None, math.inf, np.zeros(0))
        bound = info.objective_function_value if status == HighsModelStatus.kOptimal else 0
        if most_nodes is not None and self._has_whole:
            bound = max(info.mip_dual_bound, 0)
        feasible = info.primal_solution_status == highspy.kSolutionStatusFeasible
        values = np.array(found.col_value) if feasible else None
        return Solution(values, bound * self._unit, np.array(found.col_dual) * self._unit)

    def _loaded(self) -> highspy.Highs:
        if self._solver is not None:
            return self._solver
        cost, lower, upper, whole = np.concatenate(self._columns, axis=1)
        rows, columns, values = np.concatenate(self._entries, axis=1)
        kept = np.flatnonzero(values)
        kept = kept[np.argsort(columns[kept], kind="stable")]
        # Money is scaled, since the solver's tolerances are absolute.
        self._unit = float(np.abs(cost).max() or 1) / 1e4
        self._has_whole = bool(whole.any())
        self._solver = solver = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in (_OPTIONS | _ROUGH_OPTIONS if self._rough else _OPTIONS).items():
            solver.setOptionValue(name, value)
        row_lower, row_upper = np.concatenate(self._rows, axis=1)
        solver.passModel(
            self.size, len(row_upper), len(kept), 1, 1, self.offset / self._unit,
            cost / self._unit, lower, upper, row_lower, row_upper,
            np.searchsorted(columns[kept], np.arange(self.size)).astype(np.int32),
            rows[kept].astype(np.int32), values[kept], whole.astype(np.int32),
        )  # fmt: skip
        return solver
