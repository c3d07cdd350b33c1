"""The billing loops that must go step by step. Import this late: numba is slow to load."""

import math

import numpy as np

from gpuplan.core.compiled import compiled
from gpuplan.core.load import Floats, Ints

_MOST_RUNS_JOINED = 500  # keeps the search linear; it can add one rounding in this many runs


@compiled
def _proposal(needed: float, now: float, fixed: float, tolerance: float) -> float:
    """The replicas to rent, for a trigger that needs this many in all."""
    wanted = max(float(math.ceil(needed - fixed - 1e-9)), 0.0)
    if now + fixed == 0:
        return min(wanted, 1.0)
    return now if abs(needed / (now + fixed) - 1) <= tolerance + 1e-9 else wanted


@compiled
def _step_up(wanted: float, now: float, fixed: float) -> float:
    """Kubernetes adds at most four replicas in a turn, or as many as there are."""
    return min(wanted, now + max(4, int(now + fixed)))


@compiled
def hpa_replicas(
    load: Floats,
    fixed: Floats,
    most: Floats,
    least: float,
    target: float,
    tolerance: float,
    window_s: float,
    lag_s: float,
    bucket_s: float,
    loop_s: float,
    floor_times_s: Floats,
    floors: Floats,
) -> tuple[Floats, Floats]:
    """When Kubernetes' HPA changes a pool's rented replicas, and to how many.

    The pool's `load`, and the `fixed` capacity that serves it first, are per bucket and in rented
    replicas at goodput. At each turn of its loop the rule sees the load of `lag_s` before.
    A schedule's floor is a second trigger, which is seen at once and has the same tolerance.
    Turns at which nothing can change are skipped.
    """
    turns, window = math.ceil(len(load) * bucket_s / loop_s), max(math.ceil(window_s / loop_s), 1)
    times_s, replicas = np.empty(turns + 1), np.empty(turns + 1)
    # The window's recommendations that no later one has reached, and when each was last made.
    highs, made = np.empty(turns), np.empty(turns)
    now = min(max(float(math.ceil(load[0] / target - fixed[0] - 1e-9)), least, floors[0]), most[0])
    times_s[0], replicas[0], highs[0], made[0] = 0.0, now, now, 0
    changes, first, last, turn, step = 1, 0, 1, 1, 0
    while turn < turns:
        seen = max(math.ceil((turn * loop_s - lag_s) / bucket_s) - 1, 0)
        bucket = min(int(turn * loop_s / bucket_s), len(load) - 1)
        while step + 1 < len(floors) and floor_times_s[step + 1] <= turn * loop_s:
            step += 1
        wanted = _proposal(load[seen] / target, now, fixed[seen], tolerance)
        if floors[step] > 0:
            wanted = max(wanted, _proposal(floors[step] + fixed[seen], now, fixed[seen], tolerance))
        while last > first and highs[last - 1] <= wanted:
            last -= 1
        highs[last], made[last] = wanted, turn
        last += 1
        while made[first] <= turn - window:
            first += 1
        new = _step_up(wanted, now, fixed[seen]) if wanted > now else min(now, highs[first])
        new = min(max(new, least), most[bucket])
        if new != now:
            times_s[changes], replicas[changes], now = turn * loop_s, new, new
            changes, turn = changes + 1, turn + 1
            continue
        until = min((seen + 1) * bucket_s + lag_s, (bucket + 1) * bucket_s) / loop_s
        if first < last - 1:
            until = min(until, made[first] + window)
        if step + 1 < len(floors):
            until = min(until, floor_times_s[step + 1] / loop_s)
        turn = max(int(until), turn + 1)
        made[last - 1] = turn - 1
    return times_s[:changes], replicas[:changes]


@compiled
def queue_replicas(
    load: Floats,
    fixed: Floats,
    most: Floats,
    least: float,
    target_requests: float,
    tolerance: float,
    window_s: float,
    lag_s: float,
    bucket_s: float,
    loop_s: float,
    startup_s: float,
    first: float,
    goodput_rps: Floats,
    request_s: Floats,
    slowdown: float,
) -> tuple[Floats, Floats]:
    """The same for an HPA that watches the requests running and waiting, from `first` replicas.

    Requests wait once the load passes the goodput of the replicas that are ready, and those then
    work at goodput until none waits. The number running is their rate times their time, which is
    `request_s` at goodput and less on a quieter replica, as in `Pace.at`.
    """
    turns, window = math.ceil(len(load) * bucket_s / loop_s), max(math.ceil(window_s / loop_s), 1)
    lag, startup = math.ceil(lag_s / loop_s), math.ceil(startup_s / loop_s)
    times_s, replicas = np.empty(turns + 1), np.empty(turns + 1)
    requests, wanted, asked = np.empty(turns), np.empty(turns), np.empty(turns)  # at each turn
    now = ready = min(max(first, least), most[0])
    times_s[0], replicas[0], wanted[0], asked[0] = 0.0, now, now, now
    changes, turn, moved, waiting = 1, 1, 0, 0.0
    while turn < turns:
        past = int((turn - 1) * loop_s / bucket_s)
        bucket = min(int(turn * loop_s / bucket_s), len(load) - 1)
        ready = now if ready >= now else asked[max(turn - 1 - startup, 0) : turn].min()
        serving = ready + fixed[past]
        waiting = max(waiting + (load[past] - serving - 1e-9) * goodput_rps[past] * loop_s, 0.0)
        busy = serving if waiting > 0 else load[past]
        share = (1 - slowdown) / (1 - slowdown * busy / serving) if serving > 0 else 0.0
        requests[turn] = waiting + busy * goodput_rps[past] * request_s[past] * share
        if turn > 1 and requests[turn] != requests[turn - 1]:
            moved = turn
        needed = requests[max(turn - lag, 1)] / target_requests
        wanted[turn] = _proposal(needed, now, fixed[past], tolerance)
        new = _step_up(wanted[turn], now, fixed[past])
        if wanted[turn] < now:
            new = min(now, wanted[max(turn - window + 1, 0) : turn + 1].max())
        new = asked[turn] = min(max(new, least), most[bucket])
        until, settled = turn + 1, waiting == 0 and past == bucket and moved <= turn - lag
        if new != now:
            times_s[changes], replicas[changes], now = turn * loop_s, new, new
            changes += 1
        elif settled and ready == now <= max(wanted[turn], least):  # until the bucket ends
            until = max(min(int((bucket + 1) * bucket_s / loop_s), turns), until)
            requests[turn:until], wanted[turn:until] = requests[turn], wanted[turn]
            asked[turn:until] = now
        turn = until
    return times_s[:changes], replicas[:changes]


@compiled
def least_minimum(
    times_s: Floats, ready: Floats, needed: Floats, bucket_s: float, allowed: float
) -> float:
    """The fewest replicas that, kept ready throughout, leave at most `allowed` unserved.

    `needed` is per bucket, and `allowed` is in replicas for one bucket.
    """
    # By replica, from the first: the load that it would have served while it was not ready.
    whole, parts = np.zeros(math.ceil(needed.max()) + 2), np.zeros(math.ceil(needed.max()) + 2)
    change = 0
    for bucket in range(len(needed)):
        now_s, end_s, top = bucket * bucket_s, (bucket + 1) * bucket_s, int(needed[bucket])
        while now_s < end_s:
            while change + 1 < len(ready) and times_s[change + 1] <= now_s:
                change += 1
            until_s = min(times_s[change + 1], end_s) if change + 1 < len(ready) else end_s
            if needed[bucket] > ready[change] + 1e-9:
                share = (until_s - now_s) / bucket_s
                whole[top] += share
                whole[int(ready[change])] -= share
                parts[top] += share * (needed[bucket] - top)
            now_s = until_s
    missed = above = 0.0
    for replica in range(len(whole) - 2, -1, -1):
        above += whole[replica + 1]
        missed += above + parts[replica]
        if missed > allowed + 1e-9:
            return replica + 1.0
    return 0.0


@compiled
def least_billed_s(
    nodes: Floats,
    starts_s: Floats,
    ends_s: Floats,
    increment_s: float,
    minimum_s: float,
    span_s: float,
) -> float:
    """The least time billed for runs in order of node and time, if a node may stay up between."""
    least_s = np.zeros(len(nodes) + 1)  # for the runs before each
    for last in range(len(nodes)):
        best_s = math.inf
        for first in range(last, max(last - _MOST_RUNS_JOINED, -1), -1):
            if nodes[first] != nodes[last]:
                break
            up_s = ends_s[last] - starts_s[first]
            if increment_s:
                up_s = np.ceil(up_s / increment_s - 1e-9) * increment_s
            billed_s = min(max(up_s, minimum_s), span_s - starts_s[first])
            best_s = min(best_s, least_s[first] + billed_s)
            # Joining still earlier runs saves at most one rounding.
            if least_s[first] + ends_s[last] - ends_s[first - 1] > best_s + minimum_s + increment_s:
                break
        least_s[last + 1] = best_s
    return float(least_s[-1])


@compiled
def after_waiting(work: Floats, idle: Floats, wait: int, stretches: Ints) -> Floats:
    """The work in each bucket, once the oldest has gone to `idle` capacity within `wait` buckets.

    Nothing waits past the end of its stretch: what follows is unknown, or is weighed otherwise.
    """
    left, done, oldest = work.copy(), np.zeros_like(work), 0
    for now in range(len(work)):
        oldest = max(oldest, now - wait) if stretches[oldest] == stretches[now] else now
        while oldest <= now and done[now] < idle[now]:
            if left[oldest] > idle[now] - done[now] + 1e-12:
                left[oldest] -= idle[now] - done[now]
                done[now] = idle[now]
            else:
                done[now] += left[oldest]
                left[oldest], oldest = 0.0, oldest + 1
    return left + done
