"""A first plan for the user's own traffic and load tests."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuplan.capacity.demand import LoadTested
from gpuplan.capacity.load_test_warnings import differences, replica_gpus
from gpuplan.capacity.mix import Mix, judge_mixes
from gpuplan.capacity.next_test import as_typed
from gpuplan.core.errors import InputError, located, one_of, shown
from gpuplan.core.loadtest import METRICS, Slo, Step
from gpuplan.core.units import listed, plural
from gpuplan.hardware.catalog import ExamplePrice, example_prices, load_catalog, sources
from gpuplan.hardware.names import gpu_key, matching_gpus
from gpuplan.plan.file.faults import read_options
from gpuplan.plan.file.schema import SloSpec, TableSpec
from gpuplan.plan.file.values import Files, Label, Positive, Size
from gpuplan.plan.file.write import FIRST_LINES, label, yaml_lines
from gpuplan.readers.loadtests.formats import read_load_tests
from gpuplan.verbs.advise.plan_text import read_traffic
from gpuplan.verbs.arguments import path_list, relative
from gpuplan.verbs.bill_plan import Billed

_PLAN = """\
currency: {currency}

# A load step passes if every target holds at the percentile.
{slo}
# To compare another GPU, load-test it, and add a config and an offer for it.
{pools}
{offers}
  # To weigh a commitment or a purchase, uncomment its lines and fill in your quote. Remove
  # upfront_per_node if nothing is paid ahead. The monthly cost is for space, staff and support.
  # reserve: {{kind: committed, gpu: {gpu}, price_per_gpu_hour: PRICE, gpus_per_node: 8, term: 1y,
  #   upfront_per_node: SUM}}
  # buy: {{kind: owned, gpu: {gpu}, gpus_per_node: 8, ownership: {{node_price: SUM, life: 4y,
  #   node_power_kw: KW, price_per_kwh: PRICE, monthly_cost_per_node: SUM}}}}

{current}"""
_NO_BILL = "# To show the saving, give today's bill.\n# current: {monthly_cost: SUM}\n"


class _Options(SloSpec):
    traffic: Files
    tests: Files
    gpu: Label
    gpus: Size | None = None
    price: Positive | None = None


def own_plan(
    folder: Path, provider: str | None, given: Mapping[str, Any], billed: Billed | None = None
) -> tuple[str, str]:
    """Its text, and a few words on what it holds. The files are read as `decide` will read them."""
    if lacking := [f"--{name}" for name in ("traffic", "tests", "gpu") if name not in given]:
        raise InputError(f"a plan for your own files needs {listed(lacking)} too; see init --help")
    reading = {key: given[key] for key in TableSpec.model_fields if key in given}
    files = {key: path_list(given[key]) or [] for key in ("traffic", "tests")}
    spec = read_options(_Options, {k: v for k, v in given.items() if k not in reading} | files)
    if not spec.gpu.isprintable() or not spec.gpu.strip():
        raise InputError(f"--gpu: {shown(spec.gpu)} is not a name; write it like H100-SXM")
    steps, _ = read_load_tests(spec.tests)
    slo = _objective(spec, steps)
    mixes = judge_mixes(steps, slo)
    with located("--tests"):
        _check_setup(mixes, spec.gpu)
        gpus = replica_gpus(mixes, spec.gpus)
    if spec.gpus is None and not any(mix.recorded_gpus for mix in mixes):
        # Guessing one would halve the fleet for a replica of two.
        raise InputError(
            "the tests do not say how many GPUs the replica had; add it, like --gpus 1"
        )
    offers = [billed.offers()] if billed else _offers(spec, provider, gpus)
    read, keys = read_traffic(reading | {"files": files["traffic"]}, folder)
    LoadTested(mixes).demand(read.load)
    traffic, tests = keys if reading else keys["files"], relative(files["tests"], folder)
    config = {"gpu": spec.gpu, "gpus_per_replica": gpus, "load_tests": tests}
    pool = {"traffic": traffic, "configs": {label(spec.gpu): config}}
    text = FIRST_LINES + _PLAN.format(
        currency=billed.currency if billed else "USD",
        current=billed.current() if billed else _NO_BILL,
        slo=yaml_lines({"slo": as_typed(slo)}),
        pools=yaml_lines({"pools": {"main": pool}}),
        offers="\n".join(offers),
        gpu=_inline(spec.gpu),
    )
    priced = billed.holds if billed else "your price" if spec.price else "dated example prices"
    return text, f"{priced}, {plural(gpus, 'GPU')} a replica, and the objective {slo}"


def _objective(spec: _Options, steps: Sequence[Step]) -> Slo:
    """A flag changes one part of a saved objective, so that no target is dropped unseen."""
    saved = {step.objective for step in steps} - {None}
    flags = {k: text for k, text in as_typed(spec.slo).items() if k in spec.model_fields_set}
    merged = {read_options(SloSpec, as_typed(each or Slo()) | flags).slo for each in saved}
    if len(merged) > 1 and flags.keys().isdisjoint(METRICS):
        objectives = "; or ".join(sorted(map(str, merged)))
        raise InputError(f"the tests were run for {objectives}; state yours, like --ttft 1s")
    if not (slo := merged.pop() if len(merged) == 1 else spec.slo).targets_s:
        raise InputError("the tests name no latency target; give one, like --ttft 1s --tpot 50ms")
    return slo


def _check_setup(mixes: Sequence[Mix], gpu: str) -> None:
    if reasons := list(differences(mixes)):
        raise InputError(*reasons)
    names = gpu, mixes[0].setup.get("gpu", "")
    asked, tested = ({card.name for card in matching_gpus(load_catalog(), n)} for n in names)
    if asked and tested and asked.isdisjoint(tested):
        raise InputError(f"they ran on {shown(names[1])}, not {shown(gpu)}; give that as --gpu")


def _offers(spec: _Options, provider: str | None, gpus: int) -> list[str]:
    if spec.price is not None and provider is not None:
        raise InputError("give either --price, which is your own, or --prices, not both")
    if spec.price is not None:
        return [
            "# Prices are for one GPU for one hour. GPUs are rented gpus_per_node at a time.",
            "offers:",
            f"  cloud: {{kind: on_demand, gpu: {_inline(spec.gpu)}, "
            f"price_per_gpu_hour: {spec.price!r}, gpus_per_node: {gpus}}}",
        ]
    card = gpu_key(load_catalog(), spec.gpu)
    if not (prices := [price for price in example_prices() if price.gpu.casefold() == card]):
        raise InputError(
            f"--gpu: the catalog has no example price for {shown(spec.gpu)}; give your own per "
            "GPU-hour, like --price 4.50"
        )
    return example_offers(prices, provider, "this GPU")


def example_offers(prices: Sequence[ExamplePrice], provider: str | None, gpus: str) -> list[str]:
    """The lines of `offers`, from one provider or from all. `gpus` says what the prices are of."""

    def seller(price: ExamplePrice) -> str:
        return price.provider.lower().replace(" ", "_")

    if provider is not None:
        with located(f"--prices (providers with a price for {gpus})"):
            provider = one_of(provider, sorted(set(map(seller, prices))))
        prices = [price for price in prices if seller(price) == provider]
    lines = [
        "# Example list prices, not quotes. Remove example_price_date once a price is your own.",
        *(f"# Source: {sources()[key]}" for key in dict.fromkeys(price.source for price in prices)),
        "offers:",
    ]
    for price in prices:
        name = "-".join(filter(None, (seller(price), price.gpu.lower(), price.term)))
        kind = f"committed, term: {price.term}" if price.term else "on_demand"
        node_gpus, rate = price.gpus_per_node or 1, price.price_per_gpu_hour
        lines += [
            f"  {name}: {{kind: {kind}, gpu: {price.gpu}, gpus_per_node: {node_gpus},",
            f"    price_per_gpu_hour: {rate}, example_price_date: {price.date}}}"
            + "  # its node size is not known: check it" * (price.gpus_per_node is None),
        ]
    return lines


def _inline(text: str) -> str:
    plain = re.fullmatch(r"[A-Za-z][\w-]*", text) and text.lower() != "null"
    return text if plain else json.dumps(text, ensure_ascii=False)
