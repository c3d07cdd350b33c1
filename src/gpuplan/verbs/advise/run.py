"""`advise`: write a plan for a model and its traffic, and decide it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuplan.capacity.next_test import as_typed
from gpuplan.core.errors import InputError, located
from gpuplan.core.files import replaces_an_input, write_whole
from gpuplan.core.loadtest import METRICS, Slo
from gpuplan.core.results import Notice
from gpuplan.core.traffic import Traffic
from gpuplan.core.units import listed, plural
from gpuplan.decision.decide import decide
from gpuplan.decision.result import Decision
from gpuplan.hardware.catalog import load_catalog
from gpuplan.hardware.gpu import Gpu
from gpuplan.hardware.model import Model
from gpuplan.hardware.replica import DEFAULT_CONTEXT, Replica
from gpuplan.hardware.server import Server
from gpuplan.plan.file.document import parse
from gpuplan.plan.file.faults import read_options
from gpuplan.plan.file.schema import TableSpec
from gpuplan.readers.model_config import config_file, read_model
from gpuplan.verbs.advise import options
from gpuplan.verbs.advise.layouts import Search, sizes
from gpuplan.verbs.advise.options import USUAL_LENGTHS, Asked, Supply, supply
from gpuplan.verbs.advise.plan_text import check_replaceable, plan_text, read_traffic
from gpuplan.verbs.arguments import Duration, Number, Paths, path_list, relative
from gpuplan.verbs.decide import with_case

Lengths = Number | Sequence[Number]  # a mean, or its range: "300..3000" or (300, 3000)
_LONG_REQUEST = 4  # times the mean, where the traffic does not show how lengths vary
_STEEP = 2.5  # times the likely cost
_FOUR_BITS = ("nvfp4", "int4")


def advise(
    model: str | Path,
    *,
    traffic: Paths | None = None,
    requests_per_day: Number | None = None,
    shape: str | None = None,
    cache_hit_rate: Number | None = None,
    prompt_tokens: Lengths | None = None,
    output_tokens: Lengths | None = None,
    ttft: Duration | None = None,
    tpot: Duration | None = None,
    itl: Duration | None = None,
    e2e: Duration | None = None,
    percentile: Number | None = None,
    error_rate: Number | None = None,
    gpu: str | Sequence[str] | None = None,
    price: Mapping[str, Number] | Number | Sequence[str] | None = None,
    weights: str | Sequence[str] | None = None,
    kv_cache: str | None = None,
    context: int | str | None = None,
    catalog: str | Path | None = None,
    plan: str | Path | None = None,
    force: bool = False,
    columns: Mapping[str, str] | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
    exclude: Mapping[str, str | Sequence[str]] | None = None,
    time_unit: str | None = None,
    time_zone: str | None = None,
    date_order: str | None = None,
    step: Duration | None = None,
) -> Decision:
    """Which GPU and layout, how many, and roughly what cost, from estimates and market prices.

    `price` gives your own for a GPU-hour, by GPU. `plan` names a file for the plan that was
    decided; one that has been edited is replaced only with `force`.
    """
    given = {name: value for name, value in locals().items() if value not in (None, [], {}, ())}
    path = Path(plan or "plan.yaml")
    if plan is not None and not force:
        check_replaceable(path)
    text, notices, miss = _draft(given, path.parent)
    decision = with_case(parse(text, path), {}, decide, None)
    if plan is not None:
        if refusal := replaces_an_input(path, (each for each in decision.inputs if each != path)):
            raise InputError(refusal)
        write_whole(path, text)
    elif (sure := decision.assurance) and sure.loadtest_advice:
        advice = f"Save the plan with -o plan.yaml. {sure.loadtest_advice}"
        decision = replace(decision, assurance=replace(sure, loadtest_advice=advice))
    return replace(
        decision,
        inputs=decision.inputs[plan is None :],
        nearest_miss=decision.nearest_miss and (miss or decision.nearest_miss),
        warnings=(*notices, *decision.warnings),
    )


def _draft(given: Mapping[str, Any], folder: Path) -> tuple[str, list[Notice], str | None]:
    """A plan's text, what it cannot say itself, and what would work if nothing in it does."""
    usual = options.USUAL_OBJECTIVE if given.keys().isdisjoint(METRICS) else {}
    asked = read_options(Asked, usual | {k: given[k] for k in Asked.model_fields if k in given})
    catalog, name = load_catalog(given.get("catalog")), given["model"]
    model, offered = read_model(catalog, name), supply(catalog, asked.gpu, given.get("price"))
    traffic, keys, notices = _traffic(given, asked, folder)
    search, miss = _search(model, offered, asked, traffic, keys), None
    if not search.models:
        cards, formats = [gpu.name for gpu in offered.gpus], asked.weights or [model.format.name]
        fix = "name other --weights, or another --gpu"
        raise InputError(f"{listed(cards)} cannot compute in {listed(formats)}; {fix}")
    context = search.context
    if (long_tokens := max(sum(search.longest), *traffic.long_lengths)) > context + 0.5:
        replicas = [Replica(*search.models[0], 1)]
        fix = "raise --context" if context < model.max_context else "use a model with a longer one"
        miss = f"long requests have {long_tokens:,.0f} tokens, past the context of {context:,}"
        miss += f"; {fix}"
    elif search.meeting:
        replicas = search.shortlist()
        notices += _remarks(search, len(replicas))
    else:
        replicas, miss = _nearest(search, supply(catalog, (), None).gpus)
    if usual:
        message = "no latency target was given, so --ttft {ttft} --tpot {tpot} is taken; give yours"
        notices.append(Notice("no_latency_target", message.format(**usual)))
    top = {"title": _title(model, keys), "slo": as_typed(asked.slo)}
    top |= {"catalog": relative([given["catalog"]], folder)} if "catalog" in given else {}
    top |= {} if "files" in keys else {"bucket": "1h"}
    name = relative([name], folder) if config_file(name) else str(name)
    pool = {"model": name, "context": context, "traffic": keys}
    return plan_text(top, pool, model, replicas, offered.quotes), offered.warnings + notices, miss


def _traffic(
    given: Mapping[str, Any], asked: Asked, folder: Path
) -> tuple[Traffic, dict[str, Any], list[Notice]]:
    """As read at the middle of its lengths, and as the plan's keys."""
    files = path_list(given.get("traffic"))
    if bool(files) == ("requests_per_day" in given):
        raise InputError("give either --traffic FILE or --requests-per-day N")
    names = [*TableSpec.model_fields, "requests_per_day", "shape", "cache_hit_rate"]
    reading: dict[str, Any] = {"files": files} if files else {"shape": options.USUAL_SHAPE}
    reading |= {name: given[name] for name in names if name in given}
    if "requests_per_day" in reading:
        with located("--requests-per-day"):
            reading["requests_per_day"] = options.plain_count(reading["requests_per_day"])
    traffic, keys = read_traffic(reading, folder)
    middles, assumed = [], []
    for (name, usual), own in zip(USUAL_LENGTHS.items(), traffic.load.mean_lengths(), strict=True):
        flag, stated = f"--{name.replace('_', '-')}", getattr(asked, name)
        if own is not None and stated:
            raise InputError(f"{flag}: the traffic has its own lengths; leave this out")
        low, mid, high = stated or usual
        middles.append(mid)
        if own is None:
            keys[name] = {"low": low, "mid": mid, "high": high} if low < high else mid
            assumed += [] if stated else [f"{flag} {low:g}..{mid:g}..{high:g}"]
    message = f"lengths move the cost severalfold, and {' '.join(assumed)} is a guess; give yours"
    traffic = traffic.map(lambda load: load.with_lengths(*middles))
    if not all(traffic.load.mean_lengths()):
        fault = "it has no requests with prompt and output tokens"
        raise InputError(f"--traffic: {fault}; check the file")
    return traffic, keys, [Notice("lengths_unknown", message)] * bool(assumed)


def _search(
    model: Model, offered: Supply, asked: Asked, traffic: Traffic, keys: Mapping[str, Any]
) -> Search:
    load, limit = traffic.load, model.max_context
    if (asked.context or 0) > limit:
        raise InputError(f"--context: {model.name} takes at most {limit:,} tokens; lower it")
    prompt, output = (mean or 0.0 for mean in load.mean_lengths())
    most_prompt, most_output = (
        keys[name]["high"] if isinstance(keys.get(name), dict) else mean
        for name, mean in zip(USUAL_LENGTHS, (prompt, output), strict=True)
    )
    long_tokens = _LONG_REQUEST * (most_prompt + most_output)
    if traffic.layout == "request_log" and keys.keys().isdisjoint(USUAL_LENGTHS):
        long_tokens = traffic.longest_tokens
    enough = max(DEFAULT_CONTEXT, 1 << (round(long_tokens) - 1).bit_length())
    return Search(
        model=model,
        gpus=offered.gpus,
        weights=asked.weights,
        kv_cache=asked.kv_cache,
        prices=offered.prices,
        slo=asked.slo,
        lengths=(prompt, output),
        longest=(most_prompt, most_output),
        prompt_tail=traffic.prompt_tail(asked.slo.percentile),
        context=asked.context or min(enough, limit),
        rates_rps=load.columns["requests"][load.observed] / load.grid.bucket_s,
    )


def _flags(slo: Slo) -> str:
    return " ".join(f"--{key} {text}" for key, text in as_typed(slo).items() if key in METRICS)


def _remarks(search: Search, kept: int) -> Iterator[Notice]:
    """How many layouts there were, and what a looser objective or fewer bits would save."""
    best = search.meeting[0]

    def saving(other: Search) -> float:
        return 1 - other.meeting[0].hourly_cost / best.hourly_cost if other.meeting else 0.0

    eased = search.eased({metric: 1.5 * time_s for metric, time_s in search.slo.targets_s.items()})
    if best.hourly_cost >= _STEEP * best.likely_hourly_cost and saving(eased) > 0.4:
        yield Notice(
            "wide_bracket",
            "the objective is barely within reach, so each replica is given very little; "
            f"{_flags(eased.slo)} would cost about {min(round(saving(eased), 1), 0.9):.0%} less",
        )
    yield Notice(
        "layouts",
        f"On {plural(len(search.gpus), 'priced GPU')}, {plural(len(search.meeting), 'layout')} "
        f"would meet the objective, and the plan has {kept}. A card with no price is not tried.",
    )
    smaller = replace(search, weights=["nvfp4"])
    if not search.weights and search.model.format.bits >= 8 and saving(smaller) > 0.1:
        yield Notice(
            "four_bits",
            "A 4-bit checkpoint, if one exists and its answers are good enough, might cost about "
            f"{round(saving(smaller), 1):.0%} less on {smaller.meeting[0].replica.gpu.name}; "
            "name it as the model, or add --weights nvfp4.",
        )


def _nearest(search: Search, every: Sequence[Gpu]) -> tuple[list[Replica], str]:
    """The configs of a plan that has no answer, and what would have one on any card."""
    model, context, cures = search.model, search.context, []

    def named(replica: Replica) -> str:
        layout = Server.of(model, replica, context).layout
        return f"{replica.gpus} x {replica.gpu.name}, with {layout}"

    sized = [list(sizes(*each)) for each in search.models]
    if fitting := [way for each in sized for ways in each for way in ways if search.starts(way)]:
        replica, slo = search.nearest_objective(fitting)
        why = "no layout is sure to be that fast"
        cures.append(f"{_flags(slo)}, on {named(replica)}")
    else:
        replica = max((each[-1][0] for each in sized), key=lambda r: r.budget_gib - r.weights_gib)
        why = f"{model.name} does not fit even {replica.gpus} x {replica.gpu.name}"
        why += f", where {replica.why_not(context)}"
    others = [(search.gpus, _FOUR_BITS)] * (model.format.bits >= 8) + [(every, search.weights)]
    for gpus, weights in [*others, (every, ()), (every, _FOUR_BITS)]:
        if tried := replace(search, gpus=gpus, weights=weights, kv_cache=None).meeting:
            other = tried[0].replica
            flags = f"--gpu {other.gpu.name} --weights {other.model.format.name}"
            cures.append(f"{flags} ({named(other)})")
            break
    if not cures:
        return [replica], f"{why}; it needs a smaller model, or a shorter --context"
    return [replica], f"{why}; the nearest that works is {', or '.join(cures)}"


def _title(model: Model, keys: Mapping[str, Any]) -> str:
    def length(name: str) -> str:
        value = keys[name]
        ends = (value["low"], value["high"]) if isinstance(value, dict) else (value,)
        return " to ".join(f"{end:,.0f}" for end in ends)

    words = [model.name[:80]]
    if "requests_per_day" in keys:
        words.append(f"{keys['requests_per_day']:,.0f} requests a day ({keys['shape']})")
    if keys.keys() >= USUAL_LENGTHS.keys():
        words.append(f"{length('prompt_tokens')} tokens in and {length('output_tokens')} out")
    return ", ".join(words)
