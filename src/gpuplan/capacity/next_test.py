"""The load test that would settle the doubts about a mix."""

import math
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpuplan.capacity.judge import overloaded, some_s, unmeasured
from gpuplan.capacity.load_test_warnings import (
    SHORTEST_RUN_S,
    WIDE_BRACKET,
    of_method,
    requests_for,
)
from gpuplan.capacity.mix import Mix
from gpuplan.capacity.sweeps import LIKE_THE_TESTS, Lengths, length_ratio
from gpuplan.core.loadtest import REQUEST_LIVES, Slo
from gpuplan.core.units import DAY_S

_NEXT_RUN_S = 300.0
_DEFAULT_URL = "http://localhost:8000"
# `loadtest`: its default time, that over a step's, and the part of a step that does not count.
_DEFAULT_TIME_S, _STEPS, _UNCOUNTED_LIVES = 600.0, 7, 5


def next_rates_rps(mix: Mix) -> list[float]:
    """The Poisson rates worth testing next, the most telling first."""
    low_rps, high_rps = mix.goodput_rps, mix.goodput_high_rps
    if low_rps is None:
        lightest = mix.steps[0].step
        base_rps = lightest.throughput_rps or lightest.open_rps or 1.0
        # Where only a measurement was missing, the same load is worth running again.
        again = unmeasured(lightest, mix.slo) and not overloaded(lightest)
        rates = [base_rps * share for share in ((1, 0.5, 2) if again else (0.5, 0.25, 0.75))]
    elif high_rps is None:
        rates = [low_rps * share for share in (1.5, 1.25, 2)]
    elif high_rps > WIDE_BRACKET * low_rps:
        rates = [low_rps + (high_rps - low_rps) * share for share in (0.5, 0.25, 0.75)]
    elif any(of_method(mix)):
        rates = [low_rps * share for share in (1, 0.9, 0.8)]
    else:
        rates = []
    return list(dict.fromkeys(float(f"{rate:.3g}") for rate in rates))


def next_command(mix: Mix) -> str | None:
    """The `vllm bench serve` run at the first of `next_rates_rps`."""
    if not (rates := next_rates_rps(mix)):
        return None
    run_s = max(_NEXT_RUN_S, 2 * REQUEST_LIVES * mix.deciding.life_s if mix.best else 0)
    prompts = max(math.ceil(rates[0] * run_s), requests_for(mix.slo.percentile))
    seed = round(rates[0] * 1000) + 1  # new prompts for each rate keep the prefix cache cold
    model = shlex.quote(mix.deciding.setup.get("model", "MODEL"))
    percentiles = ",".join(f"{p:g}" for p in sorted({50, mix.slo.percentile, 99}))
    prompt = "PROMPT_TOKENS" if mix.prompt_tokens is None else round(mix.prompt_tokens)
    output = "OUTPUT_TOKENS" if mix.output_tokens is None else round(mix.output_tokens)
    return (
        f"vllm bench serve --model {model} --dataset-name random "
        f"--random-input-len {prompt} --random-output-len {output} --ignore-eos "
        f"--request-rate {rates[0]:g} --num-prompts {prompts} --seed {seed} "
        f"--percentile-metrics ttft,tpot,itl,e2el --metric-percentiles {percentiles} "
        f"--metadata seed={seed} --save-result --save-detailed"
    )


def loadtest_command(
    slo: Slo,
    lengths: Lengths,
    mix: Mix | None = None,
    *,
    goodput_rps: float | None = None,
    traffic: Sequence[str] = (),
    name: str | None = None,
    inputs: Iterable[str | Path] = (),
) -> str:
    """The `gpuplan loadtest` run for requests of these mean lengths.

    `mix` is what was measured nearest to them, and `goodput_rps` what is expected if not its own.
    `traffic` holds the arguments that name their files, if any do.
    """
    words = ["gpuplan", "loadtest", *_server(mix)]
    prompt, output = (None if n is None else str(max(round(n), 1)) for n in lengths)
    fixed = "--prompt-tokens", prompt or "PROMPT_TOKENS", "--output-tokens"
    words += traffic or (*fixed, output or "OUTPUT_TOKENS")
    defaults = as_typed(Slo()).items()
    for key, text in as_typed(slo).items():
        words += [f"--{key.replace('_', '-')}", text] * ((key, text) not in defaults)
    if time := longer_time(slo, lengths, mix, goodput_rps):
        words += ["--max-time", time]
    files = [*inputs, *(judged.step.file for judged in (mix.steps if mix else ()))]
    return shlex.join([*words, "-o", _free_name(name or f"{prompt or ''} {output or ''}", files)])


def as_typed(slo: Slo) -> dict[str, str]:
    """Its flags or plan keys, each in the shortest usual form that is read back as that value."""
    typed: dict[str, str] = {}
    for metric, target_s in slo.targets_s.items():
        short = target_s < 1 and float(ms := f"{target_s * 1000:g}") / 1000 == target_s
        typed[metric] = f"{ms}ms" if short else f"{_plain(target_s)}s"
    share, near = slo.error_rate, slo.error_rate * 100
    percents = float(f"{near:g}"), near, math.nextafter(near, 0), math.nextafter(near, math.inf)
    error_rate = next((f"{_plain(p)}%" for p in percents if p / 100 == share), _plain(share))
    return typed | {"percentile": _plain(slo.percentile), "error_rate": error_rate}


def _plain(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def is_like(mix: Mix, lengths: Lengths) -> bool:
    return length_ratio(mix.lengths, lengths) <= LIKE_THE_TESTS


def _server(mix: Mix | None) -> list[str]:
    """Another tester's name for the model may be a path or a tokenizer's, so it is not used."""
    for judged in mix.steps if mix else ():
        if (url := judged.step.setup.get("url", "")).lower().startswith(("http://", "https://")):
            model = judged.step.setup.get("model")
            return [url, "--model", model] if model else [url]
    return [_DEFAULT_URL]


def longer_time(
    slo: Slo, lengths: Lengths, mix: Mix | None, goodput_rps: float | None = None
) -> str | None:
    """Time for its steps to outlast their requests, and to hold enough for the percentile. None
    where the default is enough."""
    tpot_s, life_s, earlier_s = slo.tpot_s or slo.itl_s, 0.0, 0.0
    if mix is not None:
        step, goodput_rps = mix.deciding, goodput_rps or mix.goodput_rps
        if mix.best:  # the requests of a step that failed may have lived in its queue
            longer = lengths[1] / mix.output_tokens if lengths[1] and mix.output_tokens else 1
            life_s = step.life_s * longer
        tpot_s = some_s(step, "tpot") or tpot_s
        if is_like(mix, lengths):  # the same test in the same time would settle no more
            earlier_s = sum(j.step.duration_s or 0 for j in mix.steps if "url" in j.step.setup)
    life_s = life_s or (tpot_s or 0) * (lengths[1] or 0) or slo.e2e_s or 0
    step_s = requests_for(slo.percentile) / goodput_rps if goodput_rps else 0
    step_s = max(step_s, SHORTEST_RUN_S, REQUEST_LIVES * life_s) + _UNCOUNTED_LIVES * life_s
    needed_s = min(max(_STEPS * step_s, 2 * earlier_s), DAY_S)
    return f"{5 * math.ceil(needed_s / 300)}m" if needed_s > _DEFAULT_TIME_S else None


def _free_name(about: str, inputs: Iterable[str | Path]) -> str:
    stem = "-".join(["loadtest", *re.findall(r"[a-z\d]+", about.lower()[:60], re.ASCII)])
    taken = {Path(file).name.lower() for file in inputs}
    names = (f"{stem}{f'-{n}' * (n > 1)}.json" for n in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)
