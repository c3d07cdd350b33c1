"""What a user can say about traffic that its files do not."""

from collections.abc import Mapping
from dataclasses import dataclass, field

ROLES = ("timestamp", "requests", "rps", "prompt_tokens", "output_tokens", "gpus")
TIME_UNITS_S = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
TIME_UNITS = (*TIME_UNITS_S, "excel")
DATE_ORDERS = ("dmy", "mdy")


@dataclass(frozen=True)
class TrafficOptions:
    columns: Mapping[str, str] = field(default_factory=dict)  # role to header
    time_unit: str | None = None
    time_zone: str | None = None
    date_order: str | None = None
    step_s: float | None = None
    sum_repeats: bool = False
    gap_after_s: float | None = None
    shape: str | None = None
    requests_per_day: float | None = None
    prompt_tokens: float | None = None
    output_tokens: float | None = None


def option(name: str, value: str = "") -> str:
    """How to set an option, on the command line and in a plan."""
    flag = f"--{name.replace('_', '-')} {value}".strip()
    return f"{flag} (in a plan, {name}: {value or 'true'})"
