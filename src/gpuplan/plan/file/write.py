"""A plan's data as the YAML that a person would write."""

import io
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

_HEADING = "# Save it beside the files that it names, and run: gpuplan decide plan.yaml\n"
# Of a plan that `init` writes for the user's own files.
FIRST_LINES = """\
# yaml-language-server: $schema=plan.schema.json
# Run it with `gpuplan decide`. Paths are relative to this file.
version: 1
"""
_BARE = {"int": r"-?(0|[1-9]\d*)", "float": r"-?\d+\.\d+", "bool": "true|false"}


class _AsTyped(SafeRepresenter):
    """Every value is held as text; a number needs no quotes to be read back as that text."""

    def text(self, value: str) -> Any:
        tag = next((tag for tag, bare in _BARE.items() if re.fullmatch(bare, value)), "str")
        return self.represent_scalar(f"tag:yaml.org,2002:{tag}", value)


_AsTyped.add_representer(str, _AsTyped.text)
_AsTyped.add_representer(float, lambda self, value: self.text(repr(value).removesuffix(".0")))


def as_yaml(data: Any) -> str:
    return _HEADING + yaml_lines(data)


def yaml_lines(*documents: Any, style: type[SafeRepresenter] = _AsTyped, width: int = 100) -> str:
    yaml, out = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = style, False, width
    yaml.representer.sort_base_mapping_type_on_output = False  # a plan's order matters
    yaml.dump_all(documents, out)
    return out.getvalue()


def label(text: str) -> str:
    """A name for a pool, config or offer: `H100 SXM` gives `h100-sxm`."""
    return "-".join(re.findall(r"\w+", text.lower())) or "unnamed"
