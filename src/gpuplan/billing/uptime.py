"""How long rented nodes are up, and billed, beyond the time for which they are needed."""

import numpy as np

from gpuplan.billing.schedule import Scaling
from gpuplan.billing.timeline import Timeline, ranges
from gpuplan.core.load import Floats, Ints
from gpuplan.core.offers import Offer


def foreseen(offer: Offer, gpus: Floats, bucket_s: float) -> Scaling:
    """Each node starts in time for its need, and stays up if it is needed again within that."""
    needed = Timeline.of_buckets(gpus, bucket_s)
    up, before, extra = needed, gpus, {}
    for item, before_s, after_s in (
        ("startup", 0.0, offer.startup_delay_s),
        ("idle_timeout", offer.idle_timeout_s, 0.0),
    ):
        if before_s or after_s:
            up = up.highest(before_s, after_s)
            means = up.bucket_means()
            extra[item], before = np.round(means - before, 12), means
    extra["rounding"] = np.full_like(gpus, rounding_gpus(offer, up))
    return Scaling(extra, int(gpus.max()))


def rounding_gpus(offer: Offer, up: Timeline) -> float:
    """The mean GPUs that the billing increment and minimum add. Time past the end is not billed."""
    increment_s, minimum_s = float(offer.billing_increment_s), float(offer.billing_minimum_s)
    if not increment_s and not minimum_s:
        return 0.0
    nodes = (up.values - up.values.min()) / offer.gpus_per_node  # those always up are not rounded
    before, after = np.r_[0, nodes].astype(np.int64), np.r_[nodes, 0].astype(np.int64)
    (which, starts), (_, ends) = _crossings(before, after), _crossings(after, before)
    starts_s, ends_s = (np.append(up.times_s, up.span_s)[index] for index in (starts, ends))
    up_s = ends_s - starts_s
    if (up_s >= minimum_s).all() and not (increment_s and (up_s % increment_s).any()):
        return 0.0
    from gpuplan.billing.kernels import least_billed_s

    billed_s = least_billed_s(which, starts_s, ends_s, increment_s, minimum_s, up.span_s)
    return round((billed_s - float(up_s.sum())) / up.span_s, 12) * offer.gpus_per_node


def _crossings(low: Ints, high: Ints) -> tuple[Floats, Ints]:
    """Each node that lies between two counts, and the step, in order of node and then of time."""
    steps, nodes = ranges(low, np.maximum(high - low, 0))
    order = np.argsort(nodes, kind="stable")
    return nodes[order].astype(np.float64), steps[order]
