"""A config's load in replicas as a formula over an engine's counters, which PromQL can state."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linprog

from gpuplan.capacity.demand import Capacity
from gpuplan.capacity.work_model import WorkModel, by_nearness
from gpuplan.core.load import Floats, Grid, Load, Mask, residency_of_totals

LENGTHS = ("computed_tokens", "output_tokens")
_PROBES = np.array([0.25, 0.5, 1.0, 2.0, 4.0])  # times the traffic's mean lengths
_PROBE_WEIGHT = 0.1  # of an error at other lengths, against one on the plan's own buckets
_SHORT_WEIGHT = 3.0  # of too few replicas there, against too many
_MOST_FITTED = 2000  # buckets
_LIGHT_REPLICAS = 0.25  # a lighter load asks for one replica at any target
_ANCHORS = 5  # along each length
_WORTH_ANCHORS = 0.005  # of the load: they must overstate it by this much less
_EXACT = 1e-6


@dataclass(frozen=True)
class Formula:
    """The highest of some weighted sums of rates, times a correction for the mean lengths.

    The rates are `requests`, `computed_tokens` (of prompts, less those cached), `cached_tokens`,
    `output_tokens` and `residency`; or else there is only `gpus`.
    """

    sums: tuple[Mapping[str, float], ...]
    cached: bool  # whether the traffic records cache hits
    usual_context: float = 0.0  # a request's mean tokens in the cache, while none finishes
    most_context: float = 0.0  # since few requests finish in a minute, and many may be running
    # Logarithms of computed prompt tokens, output tokens and a factor, weighed by nearness.
    anchors: tuple[tuple[float, float, float], ...] = ()
    usual_lengths: tuple[float, float] = (1.0, 1.0)  # likewise while no request finishes
    exact: bool = False

    def rates(self, load: Load) -> dict[str, Floats]:
        if load.gpus is not None:
            return {"gpus": load.gpus}
        rates = {name: values / load.grid.bucket_s for name, values in load.columns.items()}
        if "prompt_tokens" in rates:
            prompts = rates.pop("prompt_tokens")
            rates["computed_tokens"] = np.maximum(prompts - rates.get("cached_tokens", 0), 0)
        if "residency" in rates:  # counters have only totals, not each request's lengths
            context = np.minimum(_contexts(load, self.usual_context), self.most_context)
            rates["residency"] = rates["output_tokens"] * context
        return rates

    def lengths(self, load: Load) -> list[Floats]:
        """Each bucket's mean computed and output tokens."""
        rates, usuals = self.rates(load), zip(LENGTHS, self.usual_lengths, strict=True)
        return [np.maximum(_each(load, rates[n] * load.grid.bucket_s, u), 1) for n, u in usuals]

    def replicas(self, load: Load) -> Floats:
        rates, anchors = self.rates(load), np.array(self.anchors)
        sums = [np.sum([w * rates[name] for name, w in each.items()], 0) for each in self.sums]
        highest: Floats = np.max(sums, axis=0)
        if self.anchors:
            highest *= by_nearness(anchors[:, :2], anchors[:, 2], *np.log(self.lengths(load)))
        return highest

    def raised(self, load: Load, replicas: Floats) -> "Formula":
        """Scaled until it just reaches the replicas of every heavy bucket."""
        ratios = replicas[heavy(replicas)] / self.replicas(load)[heavy(replicas)]
        exact = bool(ratios.min() > ratios.max() * (1 - _EXACT))
        return replace(self.times(float(ratios.max())), exact=exact)

    def times(self, factor: float) -> "Formula":
        sums = tuple({name: factor * weight for name, weight in s.items()} for s in self.sums)
        return replace(self, sums=sums, exact=self.exact and abs(factor - 1) < _EXACT)


def heavy(replicas: Floats) -> Mask:
    """The buckets in which an error could change the number of replicas."""
    return replicas >= min(_LIGHT_REPLICAS, float(replicas.max()) / 2)


def fit(capacity: Capacity, load: Load, replicas: Floats) -> Formula:
    """To the `replicas` of each heavy bucket. `load` has no gaps."""
    formula = Formula((), load.cached_tokens is not None)
    if load.residency is None:
        return _with_sums(formula, capacity, load, replicas)
    prompt, output = (length or 0.0 for length in load.mean_lengths())
    usual = prompt + output / 2
    most = max(_PROBES[-1] * usual, _contexts(load, usual)[heavy(replicas)].max())
    formula = replace(formula, usual_context=usual, most_context=most)
    rates = formula.rates(load)
    computed, made = (float(rates[name].sum() / rates["requests"].sum()) for name in LENGTHS)
    formula = replace(formula, usual_lengths=(max(computed, 1.0), max(made, 1.0)))
    if (demand := capacity.demand(load)).work is not None:
        modelled = _of_model(formula, demand.work, demand.tested_hit_rate or 0.0, load)
        return modelled.raised(load, replicas)
    formula = _with_sums(formula, capacity, load, replicas)
    return formula if formula.exact else _corrected(formula, capacity, load, replicas)


def _of_model(formula: Formula, model: WorkModel, tested_rate: float, load: Load) -> Formula:
    """The model that sized the plan. It is exact unless a log gave each request's residency."""
    by_totals = formula.rates(load)["residency"].sum() * load.grid.bucket_s
    more = load.columns["residency"].sum() / by_totals if by_totals else 1.0
    weights = model.weights * [1 / (1 - tested_rate), 1.0, more]
    anchors = np.c_[model.log_lengths + np.log([1 - tested_rate, 1]), model.log_misfits]
    if np.ptp(model.log_misfits) > _EXACT / 10:
        formula = replace(formula, anchors=tuple(map(tuple, anchors.tolist())))
    return replace(formula, sums=_sums((*LENGTHS, "residency"), weights))


def _sums(names: Collection[str], weights: Floats) -> tuple[dict[str, float], ...]:
    return tuple({n: float(w) for n, w in zip(names, row, strict=True) if w > 0} for row in weights)


def _with_sums(formula: Formula, capacity: Capacity, load: Load, replicas: Floats) -> Formula:
    """Also at other lengths, of which the traffic alone may show nothing. A stated goodput is a
    single term; an estimate needs a sum too."""
    prompts, outputs, hits = (each.ravel() for each in np.meshgrid(_PROBES, _PROBES, (1.0, 0.5)))
    probed, wanted, rows = _probed(capacity, load, replicas, prompts, outputs, hits)
    kept, sound = np.split(rows, [len(replicas)])
    near = np.maximum(np.abs(np.log2(prompts)), np.abs(np.log2(outputs))) <= 1
    rates = {name: v for name, v in formula.rates(probed).items() if v[: len(kept)][kept].any()}
    # Each row is scaled so that the right weights give it a total of one.
    terms = np.column_stack(list(rates.values()))[rows] / wanted[rows, None]
    own, others = terms[: kept.sum()], terms[kept.sum() :][near[sound]]
    shares = replicas[kept] / replicas[kept].sum()

    def raised(weights: Floats) -> Floats:
        return np.asarray(weights / _highest(own, weights).min())

    def loss(weights: Floats) -> float:
        errors = _highest(others, weights) - 1
        elsewhere = np.maximum(errors, -_SHORT_WEIGHT * errors).mean()
        return float(shares @ _highest(own, weights) + _PROBE_WEIGHT * elsewhere)

    singles = np.diag(1 / terms.max(axis=0))  # each as high as it can be without overstating
    best = _needed(terms, singles)
    if not (exact := bool(_highest(terms, best).min() > 1 - _EXACT)):
        summed = _needed(terms, np.vstack([singles, _summed(own, shares, others)]))
        best = min(raised(best), raised(summed), key=loss)
    return replace(formula, sums=_sums(rates, best), exact=exact)


def _corrected(formula: Formula, capacity: Capacity, load: Load, replicas: Floats) -> Formula:
    """Anchored on a grid over the buckets' range of lengths, if that is worth a longer query."""
    pairs = zip(formula.lengths(load), formula.usual_lengths, strict=True)
    shares = (lengths[heavy(replicas)] / usual for lengths, usual in pairs)
    factors = (np.geomspace(each.min(), each.max(), _ANCHORS) for each in shares)
    prompts, outputs = (each.ravel() for each in np.meshgrid(*factors))
    probed, wanted, rows = _probed(capacity, load, replicas, prompts, outputs, 1 + 0 * prompts)
    added = slice(len(replicas), None)
    sound = rows[added]
    misfits = wanted[added][sound] / formula.replicas(probed)[added][sound]
    anchors = np.log(np.c_[np.c_[prompts, outputs][sound] * formula.usual_lengths, misfits])
    anchored = replace(formula, anchors=tuple(map(tuple, anchors.tolist())))
    plain, anchored = formula.raised(load, replicas), anchored.raised(load, replicas)
    saved = 1 - anchored.replicas(load).sum() / plain.replicas(load).sum()
    # It may still be off at other lengths, however well it meets these buckets.
    return replace(anchored if saved > _WORTH_ANCHORS else plain, exact=False)


def _each(load: Load, tokens: Floats, usual: float) -> Floats:
    requests = load.columns["requests"]
    return np.divide(tokens, requests, out=np.full_like(tokens, usual), where=requests > 0)


def _contexts(load: Load, usual: float) -> Floats:
    return _each(load, load.columns["prompt_tokens"] + load.columns["output_tokens"] / 2, usual)


def _probed(
    capacity: Capacity, load: Load, replicas: Floats, prompts: Floats, outputs: Floats, hits: Floats
) -> tuple[Load, Floats, Mask]:
    """The load with unobserved buckets added, at these factors on its mean lengths and hit rate;
    the replicas that each bucket needs; and those that count."""
    factors = {"prompt_tokens": prompts, "output_tokens": outputs, "cached_tokens": prompts * hits}
    ones = np.ones_like(prompts)
    added = {name: v.mean() * factors.get(name, ones) for name, v in load.columns.items()}
    if load.residency is not None:
        own, alike = (
            residency_of_totals(each["requests"], each["prompt_tokens"], each["output_tokens"])
            for each in (load.columns, added)
        )
        # Requests of unequal lengths hold more than their totals show.
        added["residency"] = alike * load.residency.sum() / (own.sum() or 1.0)
    columns = {name: np.r_[values, added[name]] for name, values in load.columns.items()}
    grid = Grid(load.grid.bucket_s, 0, load.grid.count + len(ones), False)
    probed = Load(grid, np.r_[load.observed, ones == 0], **columns)
    with np.errstate(all="ignore"):
        needed = capacity.demand(probed).replicas
    assert needed is not None
    probes = needed[len(replicas) :] * replicas.sum() / needed[: len(replicas)].sum()
    counted = np.r_[heavy(replicas), np.isfinite(probes) & (probes > 0)]
    return probed, np.r_[replicas, probes], counted


def _highest(terms: Floats, weights: Floats) -> Floats:
    return np.asarray((terms @ weights.T).max(axis=1))


def _needed(terms: Floats, weights: Floats) -> Floats:
    """Without the rows of weights that are nowhere the highest by themselves."""
    kept = np.ones(len(weights), dtype=np.bool_)
    whole = _highest(terms, weights) * (1 - _EXACT / 10)
    for row in range(len(weights)):
        kept[row] = False
        kept[row] = not kept.any() or bool((_highest(terms, weights[kept]) < whole).any())
    return weights[kept]


def _summed(own: Floats, shares: Floats, others: Floats) -> Floats:
    """The weights that overstate the plan's buckets least, and none of them too little."""
    scale, count = own.mean(axis=0), len(others)
    # Of a long trace: even samples, and the buckets at the ends of each term's range.
    rows = np.r_[: len(own) : len(own) // _MOST_FITTED + 1, own.argmin(axis=0), own.argmax(axis=0)]
    each = np.full(count, _PROBE_WEIGHT / count)
    solved = linprog(
        np.r_[shares @ own / scale, each, _SHORT_WEIGHT * each],
        A_ub=np.c_[-own[rows] / scale, np.zeros((len(rows), 2 * count))],
        b_ub=-np.ones(len(rows)),
        A_eq=np.c_[others / scale, -np.eye(count), np.eye(count)],
        b_eq=np.ones(count),
    )
    assert solved.x is not None
    return np.asarray(np.where(solved.x[: len(scale)] > _EXACT, solved.x[: len(scale)], 0) / scale)
