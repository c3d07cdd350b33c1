"""When requests are due, and how long they are."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuplan.capacity.judge import growth
from gpuplan.core.load import Floats, Ints, Mask
from gpuplan.readers.loadtests.fields import even_spread
from gpuplan.simulation.trials import Lengths, Schedule, statistic_of

FEWEST, _MOST = 3, 50_000  # requests that count in a run; fewer show no queue either
_TRIES, _LONG_RUN = 20, 100_000


def lengths_of(prompts: Ints, outputs: Ints) -> Lengths:
    order = np.argsort(prompts, kind="stable")
    wide = [even_spread(float(n.mean()), float(n.std())) for n in (prompts, outputs)]
    sample = prompts[order], outputs[order]
    return Lengths(float(prompts.mean()), float(outputs.mean()), wide[0], wide[1], sample)


def around(prompt_tokens: float, output_tokens: float, spread: float) -> Lengths:
    """Each varies evenly, by this share of it either way."""
    random, shares = np.random.default_rng(0), 1 + spread * np.linspace(-1, 1, 1001)
    drawn = (mean * random.permutation(shares) for mean in (prompt_tokens, output_tokens))
    return lengths_of(*(np.rint(tokens).clip(1).astype(np.int64) for tokens in drawn))


def sample_of(lengths: Lengths) -> tuple[Ints, Ints]:
    assert lengths.sample is not None
    return lengths.sample


def longest(lengths: Lengths) -> tuple[int, int]:
    """The prompt and output of the request with most tokens."""
    prompts, outputs = sample_of(lengths)
    row = (prompts + outputs).argmax()
    return int(prompts[row]), int(outputs[row])


def drawn(lengths: Lengths, count: int, random: np.random.Generator) -> tuple[Ints, Ints]:
    """One from each slice of the prompts, and as near the means as a few tries give: with long
    tails, a plain draw would make one step far lighter than the next."""
    prompts, outputs = sample_of(lengths)
    slices = (np.arange(count) + random.random((_TRIES, count))) / count
    rows = (slices * len(prompts)).astype(np.int64)
    off = sum(abs(tokens[rows].mean(axis=1) / tokens.mean() - 1) for tokens in (prompts, outputs))
    chosen = random.permutation(rows[np.argmin(off)])
    return prompts[chosen], outputs[chosen]


def _some_work(prompts: Floats, outputs: Floats) -> Floats:
    return outputs + prompts / 10


@dataclass(frozen=True)
class Pattern:
    """Poisson arrivals at one a second, so that the same bursts can be sent at any rate."""

    schedule: Schedule

    @classmethod
    def draw(
        cls, lengths: Lengths, counts: tuple[int, int, int], random: np.random.Generator
    ) -> "Pattern":
        """So many requests to warm up, to count, and to keep up the load while those end.
        Nothing is known of the engine yet, so the least tilted of a few draws is taken."""
        parts = [drawn(lengths, count, random) for count in counts if count]
        prompts, outputs = (np.concatenate(tokens) for tokens in zip(*parts, strict=True))
        counted = np.repeat([False, True, False], counts)
        untimed = cls(Schedule(np.zeros(len(counted)), prompts, outputs, counted))
        return min((untimed.again(random) for _ in range(_TRIES)), key=Pattern.tilt)

    def again(self, random: np.random.Generator, share: float = 1.0) -> "Pattern":
        """With a share of its requests at other times. Given its count, a part's times are
        independent and even, which makes the rate exactly the one named."""
        before, prompts, outputs, counted = self.schedule
        first = int(counted.argmax())
        counts = first, int(counted.sum()), len(counted) - first - int(counted.sum())
        starts = np.repeat([0, first, first + counts[1]], counts)
        due_s = starts + np.repeat(counts, counts) * random.random(len(counted))
        due_s = np.where(random.random(len(counted)) < share, due_s, before)
        order = due_s.argsort()
        return Pattern(Schedule(due_s[order], prompts[order], outputs[order], counted))

    def tilt(self, work: Callable[[Floats, Floats], Floats] = _some_work) -> float:
        """How far its work runs ahead of its rate or falls behind, as the queue's growth is judged.
        A lull near the end would hide an overload, and a burst there would pass for one."""
        due_s, prompts, outputs, counted = self.schedule
        each = work(prompts.astype(float), outputs.astype(float))
        ahead = np.cumsum(each / each[counted].mean()) - due_s
        return abs(growth(ahead[counted].tolist()))

    def with_bursts(
        self, per_life: float, percentile: float, random: np.random.Generator
    ) -> "Pattern":
        """For when there is no model of the engine: of many draws, the one whose crowded moments
        are most like a long run's. `per_life` requests arrive in the life of one."""

        def crowding(due_s: Floats, counted: Mask) -> Floats:
            firsts = (np.searchsorted(due_s, due_s - lives * per_life) for lives in (1, 3))
            crowds = (np.arange(len(due_s)) - first + 1.0 for first in firsts)
            return np.array([statistic_of(crowd[counted], percentile) for crowd in crowds])

        long_run = crowding(np.cumsum(random.exponential(size=_LONG_RUN)), np.ones(_LONG_RUN, bool))

        def misfit(each: Pattern) -> float:
            own = crowding(each.schedule.due_s, each.schedule.counted)
            return float(abs(np.log(own / long_run)).sum()) + each.tilt()

        tries = min(max(_LONG_RUN // len(self), 1), 300)
        return min((self, *(self.again(random) for _ in range(tries))), key=misfit)

    def at(self, rate_rps: float) -> Schedule:
        due_s = self.schedule.due_s
        return self.schedule._replace(due_s=(due_s - due_s[0]) / rate_rps)

    def takes_s(self, rate_rps: float, life_s: float) -> float:
        return len(self) / rate_rps + _drain_s(self.schedule.outputs, life_s)

    def __len__(self) -> int:
        return len(self.schedule.due_s)


def pattern_for(
    lengths: Lengths, rate_rps: float, time_s: float, life_s: float, random: np.random.Generator
) -> Pattern | None:
    """For a run that is over in `time_s`, where a mean request takes `life_s`. None if that is too
    short to tell anything."""
    time_s -= _drain_s(sample_of(lengths)[1], life_s)
    warm_s = min(2 * life_s, max(time_s / 4, life_s))
    counted_s = time_s - warm_s - life_s
    if counted_s < 2 * life_s or counted_s * rate_rps < FEWEST:
        return None
    counted = min(int(rate_rps * counted_s), _MOST)
    counts = round(rate_rps * warm_s), counted, round(rate_rps * life_s)
    return Pattern.draw(lengths, counts, random)


def _drain_s(outputs: Ints, life_s: float) -> float:
    """After the last request is sent. A long answer that came late sets it."""
    return life_s * (1 + float(np.quantile(outputs, 0.95) / outputs.mean())) / 2 + 0.3
