"""YAML as plain data, with the line of every key. Values stay text until the schema reads them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.scanner import Scanner, ScannerError

from gpuplan.core.errors import InputError
from gpuplan.hardware.market import MarketPrice
from gpuplan.readers.files import Source

Key = tuple[str | int, ...]
Fault = tuple[Key, str]
Raw = dict[str, Any]

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000  # aliases can make a small file expand without end
MAX_DEPTH = 20
NOT_YAML = YAMLError, RecursionError, AssertionError  # what composing it may raise


@dataclass
class Document:
    path: Path
    text: str
    data: Any = None
    lines: dict[Key, int] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    overridden: list[Key] = field(default_factory=list)
    ranges: dict[tuple[str, ...], tuple[float, float, float]] = field(default_factory=dict)
    market: dict[str, MarketPrice] = field(default_factory=dict)  # by the offer's name

    def line(self, key: Key) -> int:
        """The line of a key, or of its nearest parent that is there."""
        return next(
            (self.lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self.lines), 1
        )

    def place(self, *key: str | int) -> str:
        dotted = ".".join(part for part in key if isinstance(part, str))
        if any(key[: len(changed)] == changed for changed in self.overridden):
            return f"--set {dotted}"
        return f"{self.path}, line {self.line(key)}: {dotted}".removesuffix(": ")

    def refuse(self, faults: Sequence[Fault]) -> None:
        if faults:
            raise InputError(*(f"{self.place(*key)}: {text}" for key, text in faults))

    def build(self, node: Node, key: Key) -> Any:
        if len(self.lines) > MAX_VALUES or len(key) > MAX_DEPTH:
            raise InputError(f"{self.path}: nests or repeats far more than a plan can; simplify it")
        if isinstance(node, MappingNode):
            return self._mapping(node, key)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self.lines[*key, index] = item.start_mark.line + 1
            return [self.build(item, (*key, index)) for index, item in enumerate(node.value)]
        if str(node.tag).endswith(":null"):
            self.faults.append((key, "has no value; give it one, or remove it"))
            return None
        return node.value

    def _mapping(self, node: MappingNode, key: Key) -> dict[str, Any]:
        found: Raw = {}
        own: dict[str, int] = {}
        for name_node, value in node.value:
            name, line = name_node.value, name_node.start_mark.line + 1
            if not isinstance(name, str):
                raise InputError(f"{self.path}, line {line}: a key must be a plain name")
            self.lines[*key, name] = line
            if name in own:
                self.faults.append(((*key, name), f"is already on line {own[name]}; keep one"))
            own[name] = line
            built = self.build(value, (*key, name))
            if name != "<<":
                found[name] = built
                continue
            for inherited in built if isinstance(built, list) else [built]:
                if not isinstance(inherited, dict):
                    raise InputError(f"{self.path}, line {line}: << must refer to a mapping")
                found = inherited | found
        return found


class _Scanner(Scanner):
    def fetch_more_tokens(self) -> Any:
        # The library's time grows with the square of the brackets that are open.
        if self.flow_level > MAX_DEPTH:
            raise ScannerError(None, None, "its brackets nest too deeply", self.reader.get_mark())
        try:
            return super().fetch_more_tokens()
        except (ValueError, OverflowError):  # it leaves the range of \U99999999 unchecked
            problem = "an escape or a version is out of range"
            raise ScannerError(None, None, problem, self.reader.get_mark()) from None


def mapping(parent: Raw, key: str) -> Raw:
    """Anything misshapen is taken as empty, since the schema has its own error for it."""
    return found if isinstance(found := parent.get(key), dict) else {}


def entries(parent: Raw, key: str) -> dict[str, Raw]:
    """The named mappings under a key."""
    named = mapping(parent, key)
    return {name: mapping(named, name) for name in named}


def load(plan: str | Path) -> Document:
    """A folder stands for its plan.yaml."""
    path = Path(plan, "plan.yaml") if Path(plan).is_dir() else Path(plan)
    if not path.is_file():
        raise InputError(
            f"{path}: no such plan file; check the name, or start one with `gpuplan init`"
        )
    with Source(path).open_text() as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_BYTES:,} characters; is it a plan?")
    return parse(text, path)


def compose(text: str) -> Node | None:
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _Scanner
    yaml.composer.warn_double_anchors = False  # YAML allows them: an alias means the latest
    root: Node | None = yaml.compose(text)
    return root


def parse(text: str, path: Path) -> Document:
    # What a plan picks up when it is copied from a page or a chat.
    plain = re.sub(r"(?m)^```\w*\r?$", "", text.replace("\N{NO-BREAK SPACE}", " "))
    try:
        root = compose(plain)
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        problem = str(error.problem)
        fix = "check its indentation, colons and brackets"
        if "escape" in problem:
            fix = "put text with backslashes in single quotes"
        elif "\\t" in problem:
            fix = "indent with spaces"
        raise InputError(f"{path}, line {line}: not valid YAML ({problem}); {fix}") from None
    except NOT_YAML:
        raise InputError(f"{path}: not a YAML text file; start one with `gpuplan init`") from None
    if not isinstance(root, MappingNode):
        found = "is empty" if root is None else "is not a plan"
        raise InputError(f"{path}: {found}; it needs pools and offers, as `gpuplan init` shows")
    document = Document(path, text)
    document.data = document.build(root, ())
    return document
