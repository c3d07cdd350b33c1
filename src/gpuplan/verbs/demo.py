"""`demo` and `init`: the worked example, or a first plan for the user's own files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from gpuplan.core.errors import InputError
from gpuplan.core.files import scratch_folder, write_together
from gpuplan.core.results import Notice
from gpuplan.decision.result import Decision
from gpuplan.hardware.catalog import example_prices
from gpuplan.verbs import synthetic
from gpuplan.verbs.arguments import Duration, Number, Paths
from gpuplan.verbs.bill_plan import bill_plan, for_traffic
from gpuplan.verbs.decide import decide
from gpuplan.verbs.own_plan import example_offers, own_plan
from gpuplan.verbs.schema import schema_text


def demo() -> Decision:
    """The decision for a synthetic example."""
    with scratch_folder() as folder:
        return init(folder)


def init(
    path: str | Path = ".",
    *,
    prices: str | None = None,
    force: bool = False,
    traffic: Paths | None = None,
    tests: Paths | None = None,
    gpu: str | None = None,
    gpus: Number | None = None,
    price: Number | None = None,
    ttft: Duration | None = None,
    tpot: Duration | None = None,
    itl: Duration | None = None,
    e2e: Duration | None = None,
    percentile: Number | None = None,
    error_rate: Number | None = None,
    columns: Mapping[str, str] | None = None,
    where: Mapping[str, str | Sequence[str]] | None = None,
    exclude: Mapping[str, str | Sequence[str]] | None = None,
    time_unit: str | None = None,
    time_zone: str | None = None,
    date_order: str | None = None,
    step: Duration | None = None,
    bill: Paths | None = None,
) -> Decision:
    """Write a commented plan, and return its decision.

    With `traffic`, `tests` and `gpu` it is a plan for those files, at your own on-demand `price`
    per GPU-hour or else at example prices. What is not given of the objective comes from a saved
    `loadtest`. With none of them it is the example, and its synthetic data is written too.

    A `bill` gives the offers, their prices and today's cost. With no traffic, the GPUs that it
    shows in use are the demand, which is written beside the plan.

    `path` is a folder, or the plan's own name. A file that differs is replaced only with `force`.
    `prices` names a provider whose dated example prices are used.
    """
    plan, _, notices = write_plan(**locals())
    decision = decide(plan)
    return replace(decision, warnings=(*notices, *decision.warnings))


def write_plan(
    path: str | Path, prices: str | None, force: bool, **options: Any
) -> tuple[Path, str, tuple[Notice, ...]]:
    """The plan's path, a few words on what it holds, and what there is to say of its bill."""
    plan, files, billed = plan_path(path), dict[Path, str](), None
    if given := {name: value for name, value in options.items() if value not in (None, [], {})}:
        if plan.parent.is_file():
            raise InputError(
                f"{plan.parent}: is a file, not a folder for the plan; for several files, repeat "
                f"{'--bill, ' * ('bill' in given)}--traffic or --tests, or quote a glob"
            )
        if "bill" in given and (prices or "price" in given):
            raise InputError("--bill gives the prices; remove --price or --prices")
        if "bill" in given and given.keys().isdisjoint({"traffic", "tests"}):
            text, series, billed = bill_plan(plan.stem, given)
            files = {plan.with_name(name): text for name, text in series.items()}
            holds = f"{billed.holds}, and the GPUs in use beside it"
        else:
            if "bill" in given:
                billed = for_traffic(given.pop("bill"), given.get("gpu"))
                given.setdefault("gpu", billed.gpus[0])
            text, holds = own_plan(plan.parent, prices, given, billed)
    else:
        files = {plan.with_name(name): text for name, text in example_data().items()}
        text, holds = example_plan(prices), "synthetic traffic and load tests beside it"
    files |= {plan.with_name("plan.schema.json"): schema_text("plan"), plan: text}
    try:
        taken = [f for f, text in files.items() if f.exists() and f.read_bytes() != text.encode()]
        if taken and not force:
            fix = "choose another folder, or add --force"
            raise InputError(*(f"{file}: already exists; {fix}" for file in taken))
        plan.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; choose another folder") from None
    write_together({file: [text] for file, text in files.items()})
    return plan, holds, billed.notices if billed else ()


def example_data() -> dict[str, str]:
    return {
        "synthetic-traffic.csv": synthetic.traffic_csv(),
        "synthetic-h100.csv": synthetic.load_test_csv(12.5, 122, 12),
        "synthetic-a100.csv": synthetic.load_test_csv(7.5, 124, 17),
    }


def example_plan(provider: str | None = None) -> str:
    text = (resources.files("gpuplan.verbs") / "example" / "plan.yaml").read_text("utf-8")
    if provider is None:
        return text
    usable = [price for price in example_prices() if f"gpu: {price.gpu}," in text]
    lines = example_offers(usable, provider, "the example's GPUs")
    text = re.sub(r"(?m)^offers:\n(?:  .*\n)+", lambda _: "\n".join(lines) + "\n", text)
    return text.replace("\ncurrent:", "\n# current:").replace(
        ", load tests and prices", " and load tests"
    )


def plan_path(path: str | Path) -> Path:
    path = Path(path)
    return path if path.suffix.lower() in (".yaml", ".yml") else path / "plan.yaml"
