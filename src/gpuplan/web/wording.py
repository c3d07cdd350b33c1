"""The library speaks of flags and of a plan's keys. This says the same in a form's words.

Some advice is first rephrased as a whole. Then each flag or key gives way to its field's label.
"""

import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from importlib import resources

from gpuplan.core.errors import shown
from gpuplan.core.units import listed
from gpuplan.plan.file.json_schema import MEANINGS
from gpuplan.report.document import Block, Bullets, Group, Paragraph, Table
from gpuplan.web.forms import SHAPE_LABELS, Calculator

_Phrases = Mapping[str, str | Callable[[re.Match[str]], str]]

PLAN_FIELDS = tomllib.loads((resources.files(__package__) / "plan_fields.toml").read_text("utf-8"))
_PLAN_KEYS = {key for keys in MEANINGS.values() for key in keys}
_CHOICES = SHAPE_LABELS | {"on_demand": "on demand"}
_IN_TEXT = "under “Edit as text”"
# What is quoted, and a file's name, come out as one word, and so stay as they are.
_WORD = re.compile(r"(?<!\w)'[^']*'|“[^”]*”|`[^`]*`|[\w./-]*\w")

_FOR_A_PLAN: _Phrases = {
    r"(--column \S+ or --column \S+) \(in a plan, .*?\)": r"\1",
    r"--[a-z-]+(?: '[^']*'| [^\s(]+)? \(in a plan, (\w+: \{.*?\}|.*?)\)": r"\1",
    r"--column '?(\w+)=([^\s,;']+)'?": r"columns: {\1: \2}",
}
_FOR_A_CALCULATOR: _Phrases = {
    r"^--[a-z-]+: |; files go with .*|,? with no unit or separator": "",
    r"(--[a-z-]+ (?!and |or )[^\s,;]+) (?=--)": r"\1 and ",
    r"add (--[a-z-]+) (?!and )(?=\w)": r"set \1 to ",
    r"for a GPU-hour as (?=--)": "in ",
    r"name it as the model": "paste its config.json",
    r"give (that|its file) as \S*load_tests": "add its file in the planner",
    r"add it in a catalog file.*": "choose a listed one",
    r"(?<=no sparse rate; )leave it out": "choose Dense",
    r"(?<=like )\S+=": "",
    r"(\d)ms, (\S+s), \S+m or \S+h$": r"\1ms or \2",
    r"50ms, 2s, 5m, .*": "50ms or 2s",
}


def _columns(read: re.Match[str]) -> str:
    """A column that is named for what it holds needs no remark."""
    pairs = re.findall(r"""(\w+) from (['"])(.*?)\2""", read[0])
    odd = [
        f"'{name}' as {role.replace('_', ' ')}" for role, _, name in pairs if name.lower() != role
    ]
    return f"It reads {listed(odd, len(odd))}. " if odd else ""


_FOR_THE_PLANNER: _Phrases = {
    r"Read timestamp from .*?\. (?=Times are)": _columns,
    r", rps=NAME for a rate, or gpus=NAME for a demand series": " or columns.rps",
    r"(give )?'?\b(\w+_tokens)=([^';]+)'?": r"say columns: {\2: \3}",
    r"(name it with|say) (?=columns: )": "fill in ",
    r"columns: \{(\w+): NAME\}": r"columns.\1",
    r"columns: \{(\w+): (.*?)\}": r"columns.\1 as “\2”",
    r"--column\b": "--columns",
    r"\b(where|exclude):( \{.*?\})?": rf"“\g<0>” {_IN_TEXT}",
    r"--set (\S+)=(\w+)": rf"“\1: \2” {_IN_TEXT}",
    r"date_order: dmy, or mdy": "date_order",
    r"set shape: \w+; the shapes are [\w, ]+": "choose a --shape",
    r"sum_repeats: true": "sum_repeats to “Add them up”",
    r"\b([sS]et) ([a-z_]+): (?=[\w%/])": r"\1 --\2 to ",
    r"(give its file as|add its file to) pools\..+?\.load_tests": "add its file in step 2",
    r"first add --ttft .* slo": "first fill in slo.ttft, and decide again",
    r"(prompt_tokens), (output_tokens) and (\w+_ms)": r"the columns '\1', '\2' and '\3'",
    r",? with no unit or separator": "",
}
# Complaints about several keys: the key of the field to mend, and what to say there.
_RULES = {
    "(needs either traffic|is empty; give traffic).*": (
        "traffic",
        "Add a traffic file, or fill in requests_per_day.",
    ),
    "give either files or requests_per_day.*": (
        "traffic",
        "Give either traffic files or requests_per_day: one of them, not both.",
    ),
    "described traffic needs a shape.*": (
        "shape",
        "Choose how the requests are spread over a day.",
    ),
    "a pool with traffic needs configs.*": (
        "configs",
        "Add a load test for this pool, or a config with none.",
    ),
    "a pool with demand needs gpu.*": ("gpu", "Say which GPU the file counts."),
    "needs either load_tests or goodput_rps$": (
        "goodput_rps",
        "Empty this, or untick the load tests: a config takes one or the other.",
    ),
    "needs either load_tests.*": (
        "load_tests",
        "Add a load test, or fill in goodput_rps. For an estimate, fill in “Model” in step 1.",
    ),
    r"[\w ]+ against an slo; .*": ("slo.ttft", "Say how fast the replies must be, like 2s."),
    "no offer open to it prices (.*); add one, or .*": (
        "gpu",
        r"No offer in step 3 is for \1. Add one, or spell the GPU alike in both places.",
    ),
    "policy.max_capital needs.*": (
        "node_price",
        "A max_capital needs the purchase price. Fill this in, and empty the price per hour.",
    ),
    "policy.max_power_kw needs.*": (
        "node_power_kw",
        "A max_power_kw needs this, and the purchase price.",
    ),
    "is missing; add it, or price_per_node_hour": ("", "Fill in the price, or remove this offer."),
    "is missing; add it$": ("", "Fill this in."),
    "is already on line.*": ("", "Another has this name; change one of them."),
    "is empty; add at least one.*": ("", "Add at least one."),
    "(.*): no such file; .*": ("", r"\1 has not been added. Add it, or untick it."),
    "(both start at .*?); remove one or, .*": (
        "sum_repeats",
        r"\1. If each is a part of the traffic, choose “Add them up”. If one is a copy, remove it.",
    ),
    "(.*); read together only files of one layout.*": (
        "",
        r"\1. Export them alike, or give each a pool of its own.",
    ),
}


def for_a_plan(text: str) -> str:
    """Of the two ways to set an option, the one for a plan's text."""
    return _rephrased(text, _FOR_A_PLAN)


def for_the_planner(text: str) -> str:
    return _labelled(_rephrased(for_a_plan(text), _FOR_THE_PLANNER), _planners_label)


def planners_problem(message: str) -> tuple[str, str | None]:
    """And how the key of the field to mend ends, where that may not be the key at fault."""
    for complaint, (mend, words) in _RULES.items():
        text, found = re.subn(f"(?:^|(?<=: )){complaint}", words, message, count=1)
        if found:
            return for_the_planner(text), mend or None
    text = for_the_planner(message)
    asked = re.findall(r"; [^“]*“(.*?)”", text)[:1]
    return text, next((key for key, field in PLAN_FIELDS.items() if field["label"] in asked), None)


def _planners_label(key: str) -> str | None:
    for name, field in PLAN_FIELDS.items():
        if f".{name}".endswith(f".{key}"):
            return f"“{field['label']}”"
    is_key = key.startswith("columns.") or _PLAN_KEYS.issuperset(key.split("."))
    return f"“{key}” {_IN_TEXT}" if is_key else None


def for_a_calculator(calculator: Calculator, text: str) -> str:
    labels = {name: calculator.called(name) for name in calculator.fields}
    labels.setdefault("context", "context")  # which the first answer has no field for
    return _labelled(_rephrased(text, _FOR_A_CALCULATOR), labels.get)


def calculators_problem(calculator: Calculator, text: str, given: Mapping[str, object]) -> str:
    """It starts with the flag of the field that it concerns, if there is one."""
    names = [key for key in map(_key, _WORD.findall(text)) if key in calculator.fields]
    if not text.startswith("--"):  # of the fields that it names, an empty one is the one to fill
        names.sort(key=lambda name: name in given)
    names += [name for name, value in given.items() if shown(value) in text]
    text = for_a_calculator(calculator, text)
    if not names:
        return text
    field = calculator.fields[names[0]]
    example = field.example or ("4.50" if field.kind == "price" else "1,000")
    return f"{field.flag}: {text.replace('like 1500 or 4.50', f'like {example}')}"


def worded(blocks: Iterable[Block], reword: Callable[[str], str]) -> list[Block]:
    """A command to paste keeps its flags."""

    def one(block: Block) -> Block:
        match block:
            case Paragraph(str(text)):
                return block._replace(text=reword(text))
            case Bullets(items):
                return Bullets([*map(reword, items)])
            case Table(rows):  # whose advice, if it has any, is in its last column
                return block._replace(rows=[[*row[:-1], reword(row[-1])] for row in rows])
            case Group(inner):
                return block._replace(blocks=worded(inner, reword))
        return block

    return [*map(one, blocks)]


def _rephrased(text: str, phrases: _Phrases) -> str:
    for pattern, words in phrases.items():
        text = re.sub(pattern, words, text)
    return text


def _labelled(text: str, label: Callable[[str], str | None]) -> str:
    def named(word: re.Match[str]) -> str:
        key = _key(word[0])
        return _CHOICES.get(key) or (key and label(key)) or word[0]

    return _WORD.sub(named, text)


def _key(word: str) -> str:
    """Empty for a plain word, even one such as `model` that is also a key."""
    if word.startswith("--"):
        return word[2:].replace("-", "_")
    return word if "_" in word or "." in word else ""
