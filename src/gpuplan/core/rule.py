"""How one pool's rented replicas are scaled, in terms that Kubernetes and KEDA can state."""

from dataclasses import dataclass
from typing import Literal

RuleKind = Literal["hpa", "scheduled", "queue"]  # from the simplest


@dataclass(frozen=True)
class Window:
    """A floor that returns each week. Where windows overlap, the highest holds."""

    days: tuple[int, ...]  # on which it starts; Monday is 0
    start_s: float  # after midnight on the rule's clock, in whole minutes
    end_s: float  # likewise, and never equal to the start; if lower, it is on the next day
    replicas: int  # rented


@dataclass(frozen=True)
class Pace:
    """How long a request stays on a replica, which with their rate gives the number running."""

    request_s: float  # at goodput
    output_tokens: float | None = None  # of that request; a longer one stays longer in proportion
    slowdown: float = 0.0  # the share of that time which an idle replica would save
    margin: float = 1.0  # the load that is sized for, over the load that comes
    near: bool = True  # false where it was tested on requests unlike the traffic's

    def at(self, utilization: float) -> float:
        """Over the time at goodput. Each running request adds alike to the time of a step."""
        return (1 - self.slowdown) / (1 - self.slowdown * utilization)


@dataclass(frozen=True)
class Clock:
    """Where the buckets lie on the calendar."""

    first_s: float  # the start of bucket zero, since the epoch
    time_zone: str = "UTC"
    described: bool = False  # the traffic is one assumed week, which every other week repeats


@dataclass(frozen=True)
class Rule:
    """Every 15 seconds each trigger proposes a number of replicas, and the highest is taken.

    - `hpa` proposes load ÷ target. Load is in this config's replicas at goodput, times the pool's
      burst margin.
    - `scheduled` proposes that, and also the fixed replicas plus those of each open window.
    - `queue` proposes the pool's requests running and waiting ÷ `target_requests`.

    A proposal is for all of the pool's replicas. One within the tolerance of their number changes
    nothing; of any other, what the fixed replicas leave is rounded up and rented.
    """

    kind: RuleKind
    config: str
    min_replicas: int  # rented
    max_replicas: int  # rented
    target: float  # load over goodput; under `queue`, where `target_requests` holds a usual mix
    tolerance: float
    scale_down_window_s: float
    node_release_delay_s: float
    metric_delay_s: float
    # What serves first: fixed GPUs and cheaper offers, in this config's replicas.
    fixed_replicas: float
    fixed_varies: bool = False  # with the token mix or other pools' load; it is then the mean
    target_requests: float | None = None  # running and waiting, for each replica
    windows: tuple[Window, ...] = ()
    time_zone: str = "UTC"
    # Described traffic is billed for its windows alone; the load trigger is then a safety net.
    foreseen: bool = False
    pace: Pace | None = None  # that a `queue` rule was billed with
