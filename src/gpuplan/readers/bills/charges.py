"""What one kind of FOCUS charge is: a GPU's hours, a cost that goes with them, or neither."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from gpuplan.core.load import Floats
from gpuplan.core.offers import OfferKind
from gpuplan.hardware import instances
from gpuplan.hardware.instances import Instance
from gpuplan.readers.bills.focus import Charge

OTHER = "not GPUs"
EXTRAS = "licences, disks and other extras of GPU instances"
UNKNOWN = "instances that look like GPUs but are not known"
NO_HOURS = "GPU rows that give no hours"
PREPAID = "GPU prepayments that the bill does not spread"
PURCHASES = "purchases"
CREDITS = "credits"
UNUSED_ELSEWHERE = "unused commitment that is not for GPUs"
UNUSED_UNKNOWN = "unused commitment that names no instance"
_CATEGORIES = {"tax": "tax", "credit": CREDITS, "adjustment": "adjustments", "refund": "refunds"}

# Each is billed by the hour under an instance's name, beside the instance's own hours.
_EXTRA = re.compile(
    r"(?<!own )(?<!without )(?<!\bno )licen[cs]|software|marketplace|ai enterprise|management"
    r"|\bpremium\b|ebs.?optimi|surcharge"
    r"|elastic ?map ?reduce|databricks|hostboxusage|(?<![a-z])(ded)?reservation:|per reservation "
)
_UNIT = re.compile(
    r"(?P<count>\d+)? ?(?:(?P<gpu>gpu)|instance|node|server|vm|unit)?s?(?:[ /-]|per )*"
    r"(?P<time>h|hr|hour|s|sec|second|min|minute|d|day|mo|month)s?"
)
_HOURS = {"h": 1, "s": 1 / 3600, "mi": 1 / 60, "d": 24}
_NOT_TIME = re.compile(r"\b[kmgt]i?b|byte|request|iops|core|cpu|token")
_RANDOM_ID = re.compile(r"[A-Z\d]{12,}|[A-F\d-]{14}")  # which may spell anything
_GPU_COUNT = re.compile(r"""gpucount["']?\s*[:=]\s*["']?(\d{1,4}(?:\.\d+)?|null|none)?""")

# A fee is Google's: it pays for a commitment's hours, which the rows of use count again.
Role = Literal["use", "unused", "fee", "cost", "host"]


class Reading(NamedTuple):
    role: Role
    instance: Instance | None = None
    kind: OfferKind = "on_demand"
    gpu_hours: Floats | None = None  # for each period
    host: str | None = None
    is_fee: bool = False


def read_charges(charges: Sequence[Charge]) -> list[tuple[Charge, Reading | str]]:
    """Text is the reason why a charge is left out."""
    has_fees = any(_is_fee(charge) and charge.cost.any() for charge in charges)
    return [(charge, _read(charge, has_fees)) for charge in charges]


def _is_fee(charge: Charge) -> bool:
    return charge["description"].startswith("commitment v") and not charge["status"]


def _read(charge: Charge, has_fees: bool) -> Reading | str:
    cloud, (text, stated_gpus) = instances.cloud_of(charge["provider"]), _text(charge)
    category, corrects = charge["category"], charge.corrects
    instance = _instance(charge, cloud, text, stated_gpus)
    host = None if instance else instances.host_series(cloud, text)
    purpose = " | ".join(charge[role] for role in ("description", "meter", "service"))
    extra = _EXTRA.search(purpose) or charge["reservation"] == "reserved"
    kind = _kind(charge, text)
    if category in _CATEGORIES:
        amends = corrects and category in ("adjustment", "refund")
        # Google takes a commitment's hours off the bill as a credit on each SKU that it covers.
        offsets = category == "credit" and cloud == "google" and has_fees
        if (instance or host) and not extra and (amends or offsets):
            return Reading("cost" if instance else "host", instance, kind, host=host)
        return _CATEGORIES[category]
    if category == "purchase" and not np.nansum(abs(charge.cost)):
        return PURCHASES
    hours = _gpu_hours(charge, instance) if instance else None
    if charge["status"] == "unused":
        return Reading("unused", None if extra else instance, "committed", hours)
    is_fee = _is_fee(charge)
    if host and not extra:
        return Reading("host", None, kind, host=host, is_fee=is_fee)
    if (
        not instance
        and not stated_gpus
        and not instances.looks_like_gpu(cloud, f"{text} {charge['unit']}")
    ):
        return PURCHASES if category == "purchase" else OTHER
    if extra or (hours is None and _NOT_TIME.search(charge["unit"] or charge["consumed_unit"])):
        return EXTRAS
    if not instance:
        return UNKNOWN
    if category == "purchase" and not is_fee:
        spread = (charge.end_h - charge.start_h).min() > 24
        return Reading("cost", instance, "committed") if spread else PREPAID
    if hours is None:
        return Reading("cost", instance, kind) if corrects else NO_HOURS
    idle = charge["reservation"] == "unused" or re.search("unused ?(box|ded|reservation)", text)
    role: Role = "fee" if is_fee else "unused" if idle else "use"
    return Reading(role, instance, kind, hours, is_fee=is_fee)


def _text(charge: Charge) -> tuple[str, float]:
    """All that may name its instance, and the GPUs that FOCUS 1.2 may state for it."""
    count = _GPU_COUNT.search(charge["details"])
    sku = "" if _RANDOM_ID.fullmatch(charge.labels.get("sku", "")) else charge["sku"]
    parts = charge["description"], charge["meter"], sku, _GPU_COUNT.sub("", charge["details"])
    return " | ".join(parts), float(count[1]) if count and (count[1] or "")[:1].isdigit() else 0


def _instance(charge: Charge, cloud: str | None, text: str, stated_gpus: float) -> Instance | None:
    if re.search(r"vgpu|\b1/\d+ |\bmig\b", text) or stated_gpus % 1:  # a part of a GPU
        return None
    known = instances.known_instance(cloud, text)
    # Another seller's "H100 80GB" is not Google's SKU, and may be a whole node.
    if known and (cloud or not charge["provider"] or not known.name.startswith("google")):
        return known
    if (stated_gpus or "gpu" in charge["unit"]) and (card := instances.named_card(text)):
        name = f"{cloud or charge.labels['provider']} {card}".strip()
        return Instance(name, card, stated_gpus or 1, int(stated_gpus) or None)
    return None


def _kind(charge: Charge, text: str) -> OfferKind:
    covered = charge["pricing"] == "committed" or charge["status"] or charge["commitment"]
    if covered or re.search(r"^commitment v|capacity ?block", text):
        return "committed"
    if charge["pricing"] == "dynamic" or re.search(r"\bspot|preemptible|low priority", text):
        return "spot"
    return "serverless" if "cloud run" in charge["service"] else "on_demand"


def _gpu_hours(charge: Charge, instance: Instance) -> Floats | None:
    """From the quantity that was priced, or else the one that was consumed."""
    block = float(charge["block"] or 0) or 1  # Azure prices some meters by 10 or 100 hours
    priced, consumed = ("unit", charge.quantity, block), ("consumed_unit", charge.consumed, 1)
    for role, quantity, size in (priced, consumed):
        if (unit := _UNIT.fullmatch(charge[role])) and not np.isnan(quantity).any():
            time = unit["time"]
            hours = _HOURS.get(time[0]) or _HOURS.get(time[:2]) or _month_hours(charge.start_h)
            gpus = 1 if unit["gpu"] else instance.gpus_billed
            return np.asarray(quantity * float(unit["count"] or size) * hours * gpus)
    return None


def _month_hours(start_h: Floats) -> Floats:
    month = start_h.astype(int).astype("datetime64[h]").astype("datetime64[M]")
    return np.asarray((month + 1).astype("datetime64[h]") - month.astype("datetime64[h]"), float)
