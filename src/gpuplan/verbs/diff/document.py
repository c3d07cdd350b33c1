"""What changed between two decisions, and what each change costs."""

import re

from gpuplan.core.units import figure, money, percent, term, unit_price
from gpuplan.report.cells import HALF_CENT, sentence
from gpuplan.report.document import Document, Heading, Table, assumptions
from gpuplan.verbs.diff.result import Change, Diff, Value

_MOST_ROWS = 60
_GIST = re.compile(r"\.(kind|price_per_gpu_hour|price_per_million_\w+)$")


def document(diff: Diff) -> Document:
    effects = _effect_rows(diff)
    body = Heading(_headline(diff), 1), Table(effects), Table(_change_rows(diff), left=(0, 1))
    return Document(body, assumptions(diff) if effects[1:] else [])


def _headline(diff: Diff) -> str:
    old, new, change = diff.old_monthly_cost, diff.new_monthly_cost, diff.monthly_cost_change
    if new is None:
        return diff.why_no_answer or ""
    now = money(new, diff.currency)
    if old is None or change is None:
        return f"There was no fleet, and now there is one for {now} a month."
    text = f"The monthly cost stays at {now}."
    if abs(change) >= HALF_CENT:
        share = f" ({percent(abs(diff.change_share))})" if diff.change_share else ""
        text = (
            f"The monthly cost {'rises' if change > 0 else 'falls'} by "
            f"{money(abs(change), diff.currency)}{share}, "
            f"from {money(old, diff.currency)} to {now}."
        )
    if diff.max_increase is None:
        return text
    verdict = "That is within" if diff.passed else "FAILED: that is past"
    return f"{text} {verdict} the limit of +{percent(diff.max_increase)}."


def _effect_rows(diff: Diff) -> list[list[str]]:
    effects = vars(diff.effects) if diff.effects else {}
    return [["Cause", "A month"]] + [
        [
            sentence(name)
            + " (estimate)" * (name in ("traffic", "goodput"))
            + " (the rest)" * (name == "fleet"),
            "+" * (cost > 0) + money(cost, diff.currency),
        ]
        for name, cost in effects.items()
        if abs(cost) >= HALF_CENT
    ]


def _change_rows(diff: Diff) -> list[list[str]]:
    rows = [
        [
            change.area,
            _name(change),
            *(_value(change, v, diff.currency) for v in (change.old, change.new)),
            _share(change),
        ]
        for change in _told(diff.changes)
    ]
    hidden = len(rows) - _MOST_ROWS
    more = [["", f"and {hidden} more in the JSON", "", "", ""]] * (hidden > 0)
    return [["Area", "What", "Old", "New", "Change"], *rows[:_MOST_ROWS], *more]


def _told(changes: tuple[Change, ...]) -> list[Change]:
    """A fingerprint is news only where no figure beside it changed, and of an offer that came or
    went, only the kind and the price are."""
    whole = tuple(
        each.name.removesuffix("kind")
        for each in changes
        if each.area == "prices" and each.name.endswith(".kind") and None in (each.old, each.new)
    )
    changes = tuple(c for c in changes if not c.name.startswith(whole) or _GIST.search(c.name))
    owners = [change.name.rpartition(".")[0] for change in changes]
    return [
        change
        for change, owner in zip(changes, owners, strict=True)
        if not change.name.endswith(".fingerprint") or owners.count(owner) == 1
    ]


def _name(change: Change) -> str:
    owner, _, key = change.name.partition(".")[2].replace(".configs.", ".").rpartition(".")
    if change.area == "policy":
        return change.name
    if change.name.startswith("best."):
        return f"{key}: {owner.replace('_', ' ').replace('gpu', 'GPU')}" if owner else key
    key = "its data" if key == "fingerprint" else key.removesuffix("_s")
    key = key.replace("_", " ").replace("gpu", "GPU")
    return f"{owner}: {key}"


def _value(change: Change, value: Value, currency: str) -> str:
    if value is None or isinstance(value, str):
        return "-" if value is None else value[: 8 if change.name.endswith("fingerprint") else 60]
    key = change.name.rpartition(".")[2]
    if key.endswith("_s") and value > 0:
        return term(value)
    return unit_price(value, currency) if "price" in key else figure(value)


def _share(change: Change) -> str:
    old, new = change.old, change.new
    if isinstance(old, float | int) and isinstance(new, float | int) and abs(old) > 1e-30:
        return f"{new / old - 1:+.1%}"
    return ""
