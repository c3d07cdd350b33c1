"""The YAML, under a comment that says what it will cost and what it needs."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ruamel.yaml.representer import SafeRepresenter

from gpuplan.core.fleet import Autoscaler
from gpuplan.core.units import attained, duration, figure, listed, percent, plural, term
from gpuplan.plan.file.write import yaml_lines
from gpuplan.report.decision.answer import recommendation
from gpuplan.report.document import Document, Verbatim
from gpuplan.verbs.export.deployable import Billed
from gpuplan.verbs.export.metric import Metric
from gpuplan.verbs.export.result import Deployment, Export, Target

# Kubernetes reads YAML 1.1, in which these words are not text either.
_PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][\w./-]*", re.I | re.ASCII)


class _AsText(SafeRepresenter):
    def text(self, value: str) -> Any:
        block = "\n" in value and value.replace("\n", "").isprintable()
        style = "|" if block else None if _PLAIN.fullmatch(value) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", value, style)

    def ignore_aliases(self, data: object) -> bool:
        return True


_AsText.add_representer(str, _AsText.text)


def as_yaml(objects: Iterable[Mapping[str, Any]]) -> str:
    return yaml_lines(*objects, style=_AsText, width=10_000)


def comment(paragraphs: Iterable[str], verbatim: str = "") -> str:
    """No name can end a line of it: YAML has more line breaks than the usual two."""
    texts = ("".join(c if c.isprintable() else "?" for c in each) for each in paragraphs)
    lines = "\n\n".join(textwrap.fill(text, 98, break_on_hyphens=False) for text in texts)
    return "".join(f"# {line}".rstrip() + "\n" for line in f"{lines}\n{verbatim}".splitlines())


def yaml_text(result: Export) -> str:
    return result.yaml


def document(result: Export) -> Document:
    return Document([Verbatim(result.yaml.rstrip("\n"))] * bool(result.yaml))


def notes(
    decided: Billed, billed: Billed, to: Target, pools: Mapping[str, Sequence[Metric]]
) -> Iterator[str]:
    """The comment's paragraphs."""
    decision = billed.decision
    cost, before = (decision.cash(each.best.monthly_cost) for each in (billed, decided))
    yield f"The plan: {recommendation(decided.decision)} It costs {before} a month in all."
    if billed.changes:
        other = " Another number of fixed GPUs may suit them better."
        other *= any(offer.fixed for offer in decision.gpu_offers.values())
        yield (
            f"That is not what this file does, because {'; and '.join(billed.changes)}. With the "
            f"same fixed GPUs, and renting from {listed([*billed.best.renting]) or 'no offer'}, "
            f"the best rules that can be deployed cost {cost} a month in all.{other}"
        )
    for offer in (decision.gpu_offers[each.offer] for each in decided.best.signed):
        if offer.lead_time_s:
            yield (
                f"The new GPUs of {offer.name} arrive {term(offer.lead_time_s)} after the order, "
                "and this file counts on them. Until then, export a plan without them."
            )
    sure = decision.assurance
    assert sure is not None
    step = f" To be surer, {sure.next_step}." * bool(sure.next_step)
    warned = f" Read the {plural(len(decision.warnings), 'warning')} that came with this file."
    yield f"How sure: {sure.statement}.{step}{warned * bool(decision.warnings)}"
    for name, own in pools.items():
        known = f"Pool {name} was not replayed, so its attainment is not known."
        if (proof := decision.replay.get(name)) and (share := proof.slo_attainment) is not None:
            known = f"Pool {name}: {attained(share)} of replayed requests met the SLO."
        yield " ".join([known, *served_elsewhere(billed, name)])
        yield from (" ".join(_of_deployment(billed, metric)) for metric in own if to != "alerts")
    metrics = [metric for own in pools.values() for metric in own]
    for counters in dict.fromkeys(metric.counters for metric in metrics):
        if counters.in_gpus:
            query = " ".join((counters.demand_query or "").split())
            yield f"Publish the demand in GPUs, which no engine counts, as {query}."
        else:
            yield (
                f"Have Prometheus scrape {counters.prefix}* from {counters.selector} at least "
                f"every {duration(counters.window_s / 2)}, and check that no other pods match."
            )
    if to != "alerts":
        yield from _to_set(billed, to, [metric.deployment for metric in metrics])


def served_elsewhere(billed: Billed, name: str) -> Iterator[str]:
    at_most = billed.at_most
    for part in at_most.serving:
        if part.pool.name == name and part.offer.kind == "serverless":
            renting = billed.best.renting.get(part.offer.name)
            warm = (renting and renting.minimum_gpus) or part.offer.warm_gpus
            yield (
                f"The provider scales {part.offer.name}; set there {plural(warm, 'warm GPU')} in "
                f"all, up to {plural(part.replicas.max(), 'replica')} of {part.config.name}, and "
                f"an idle timeout of {duration(part.offer.idle_timeout_s)}."
            )
    for hosted in (part for part in at_most.hosted if part.pool.name == name):
        yield f"Your router must send to {hosted.api.name} what no GPU of yours serves of {name}."
    if wait_s := billed.decision.pools[name].deadline_s:
        yield f"Your own queue must hold its work for idle GPUs, up to {duration(wait_s)}."


def _of_deployment(billed: Billed, metric: Metric) -> Iterator[str]:
    decision, each, error = billed.decision, metric.deployment, metric.error
    size = f"{each.gpus_per_replica} x {each.gpu}"
    what = f"{plural(each.max_replicas, 'replica')} of {each.config} ({size})"
    if (rule := each.rule) is None or each.offer is None:
        yield f"Deployment {each.name} always has {what}, on fixed GPUs."
        yield "Setting its replicas does the same as the object here."
        return
    missed = billed.best.renting[each.offer].missed_share or 0.0
    where = f"{each.fixed_replicas} on fixed GPUs and the rest" if each.fixed_replicas else "all"
    fewest = f"{each.min_replicas} to " * (each.min_replicas < each.max_replicas)
    aim = f"the load at {rule.target:.0%} of their goodput"
    if rule.target_requests is not None:
        aim = f"{figure(rule.target_requests)} requests running or waiting on each"
    yield (
        f"Deployment {each.name} has {fewest}{what}, {where} from {each.offer}. It keeps {aim}, "
        f"with a tolerance of {rule.tolerance * 100:g}%, and was billed as missing up to "
        f"{percent(missed)} of the load."
    )
    if rule.windows:
        yield f"A schedule, on the clock of {rule.time_zone}, starts replicas ahead of it."
    if each.replicas_before:
        yield (
            f"It takes what the pool's other Deployments leave, which are worth at least "
            f"{figure(each.replicas_before)} of its replicas. The tolerance is then of its own "
            "replicas alone, so it follows the load more closely than was billed."
        )
    if metric.unseen:
        yield (
            "Your pods do not count what the provider serves, so that is taken to be at its most, "
            "which may keep more replicas in quiet hours than were billed."
        )
    if rule.target_requests is not None:
        return
    margin = decision.pools[each.pool].burst_factor
    busiest = f" in the busiest part of the last {duration(decision.bucket_s)}" * metric.busiest
    yield f"The query is the load in replicas{busiest}, with a burst margin of {margin:g}."
    if not metric.counters.in_gpus:
        yield "It adds any standing queue, so that it climbs under overload."
    if error.exact:
        yield "On the plan's buckets it is exactly the load that was billed."
    else:
        cost = f", which adds about {decision.cash(error.monthly_cost)} a month"
        yield (
            "It is fitted to the plan's buckets, where it is never below the load that was billed, "
            f"and above it by {percent(error.mean_excess_share)} on average and "
            f"{percent(error.largest_excess_share)} at most{cost * bool(error.monthly_cost)}."
        )


def _to_set(billed: Billed, to: Target, found: Sequence[Deployment]) -> Iterator[str]:
    """What the objects cannot hold."""
    rules = {each.offer: each.rule for each in found if each.offer and each.rule}
    for name, rule in rules.items():
        offer = billed.problem.offer(name)
        limits = [f"keep {plural(offer.warm_gpus, 'GPU')} warm"] * bool(offer.warm_gpus)
        limits += [f"allow at most {offer.max_gpus} GPUs"] * (offer.max_gpus is not None)
        if (spot := offer.interruptions) and spot.fallback:
            limits.append(f"replace an interrupted node from {spot.fallback}")
        release = f"release an empty node after {duration(rule.node_release_delay_s)}"
        yield (
            f"For {name}, have the node autoscaler {listed([release, *limits])}. A new replica "
            f"must serve within {duration(offer.startup_delay_s)}; if yours take longer, state "
            "that startup_delay and export again."
        )
    if any(each.fixed_replicas and each.rule for each in found):
        yield (
            "Have pods prefer the fixed nodes, and have the node autoscaler move pods off rented "
            "nodes onto fixed ones that have room. Scaling down may remove any pod, and the bill "
            "assumes that the rented nodes are those that empty."
        )
    if len({each.pool for each in found}) < len(found):
        yield "Route a pool's requests to its Deployments in proportion to what each can serve."
    if any(rule.tolerance != Autoscaler.tolerance for rule in rules.values()):
        yield "The tolerance needs Kubernetes 1.33 or later, with HPAConfigurableTolerance on."
    if rules:
        lost = "KEDA goes to the maximum" if to == "keda" else "an HPA keeps the replicas it has"
        yield (
            f"The bill saw the load in buckets of {duration(billed.problem.bucket_s)}; swings "
            f"within them hold more replicas, and cost more. While the metrics are missing, {lost}."
        )
    if to == "hpa":
        yield "An HPA needs a metrics adapter. Add this to prometheus-adapter's settings:"
