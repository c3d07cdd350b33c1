"""What the workers do. Each task runs in a folder that holds only the files sent with it."""

import pickle
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import gpuplan
from gpuplan.core.allowed_files import fenced
from gpuplan.core.errors import located
from gpuplan.core.files import as_bytes, write_whole
from gpuplan.core.progress import announce
from gpuplan.core.units import money, percent, plural
from gpuplan.decision.curves import variant
from gpuplan.plan.file.document import load
from gpuplan.plan.file.read import read_plan
from gpuplan.report.decision import page
from gpuplan.report.formats.html import fragment
from gpuplan.verbs.recognise import Recognised, recognise
from gpuplan.verbs.render import render
from gpuplan.web.plan_form import PLAN, for_a_decision
from gpuplan.web.planner_answer import display
from gpuplan.web.used_files import UsedFiles
from gpuplan.web.wording import for_the_planner


@dataclass(frozen=True)
class Outcome:
    result: dict[str, Any]
    display: str | None = None
    plan: str | None = None
    decision: bytes | None = None  # pickled by a worker, and only ever read by one


def recognise_files() -> Outcome:
    names, found = sorted(path.name for path in Path().iterdir()), list[object]()
    with fenced(Path()):
        for index, name in enumerate(names):
            announce(f"Reading {name}", index / len(names) if names[1:] else None)
            found += map(_listed, recognise(name))
    return Outcome({"files": found})


def _listed(file: Recognised) -> dict[str, Any]:
    return asdict(file) | {
        "summary": for_the_planner(file.summary),
        "warnings": [asdict(w) | {"message": for_the_planner(w.message)} for w in file.warnings],
        "needs_option": file.kind == "unknown" and " --" in file.summary,
    }


def decide(text: str, trusted: Mapping[str, Path], typed: bool, before: bytes | None) -> Outcome:
    sent = {path for path in Path().rglob("*") if path.is_file()} - {PLAN}
    write_whole(PLAN, text := for_a_decision(text, typed))
    with fenced(Path(), trusted):
        decision = gpuplan.decide(PLAN)
        files = UsedFiles(read_plan(load(PLAN), {})[0], sent)
    announce("Drawing the charts")
    shown = display(decision, pickle.loads(before) if before else None, files)
    return Outcome(decision.to_dict(), shown, text, pickle.dumps(decision))


def download(pickled: bytes, format: str) -> bytes:
    return as_bytes(render(pickle.loads(pickled), format))


def try_fleet(pickled: bytes, gpus: int) -> dict[str, Any]:
    decision = pickle.loads(pickled)
    with located("--gpus"):
        tried = variant(decision, gpus)
    cost, currency = tried.priced.monthly_cost, decision.currency
    extra = cost - decision.best.monthly_cost
    verdict = f"{money(abs(extra), currency)} {'more' if extra > 0 else 'less'} than recommended"
    if gpus == decision.curves.holding.chosen_gpus:
        verdict = "the recommendation"
    elif not tried.survives:
        short = f"{percent(tried.unmet_share)} of the load is not served"
        verdict = f"but {short if tried.unmet_share else 'it fails a required scenario'}"
    lines = tried.priced.bill.lines
    return {
        "gpus": gpus,
        "currency": currency,
        "monthly_cost": cost,
        "unmet_share": tried.unmet_share,
        "feasible": tried.survives,
        "lines": list(map(asdict, lines)),
        "summary": f"{plural(gpus, 'GPU')}: {money(cost, currency)} a month, {verdict}.",
        "display": fragment(page.fleet(tried.curves, lines, currency)),
    }
