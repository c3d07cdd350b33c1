"""`peak`: a card's arithmetic rate, with its working."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isclose
from pathlib import Path
from typing import ClassVar, Literal

from gpuplan.core.errors import InputError, located, one_of
from gpuplan.core.results import Notice, Result
from gpuplan.core.units import figure, listed, parse_clock_hz, parse_positive, parse_size
from gpuplan.hardware.catalog import Catalog, load_catalog
from gpuplan.hardware.gpu import PRECISIONS, Gpu, peak_tflops
from gpuplan.hardware.names import find_gpu
from gpuplan.report.document import Block, Document, Figure, Figures, Paragraph, Table, assumptions
from gpuplan.verbs.arguments import Number, read_from

_UNITS, _AMD_UNITS = ("CUDA cores", "tensor cores"), ("vector units", "matrix cores")
_REAL_WORK = Notice(
    "real_work",
    "Real work reaches only part of the peak: large matrix multiplies get 50% to 90% of it, and "
    "decoding, which waits on memory, far less.",
)
_SPARSE = Notice(
    "sparse", "Sparse rates need two of every four weights to be zero, which few models have."
)


@dataclass(frozen=True)
class PrecisionPeak:
    precision: str
    tflops: float  # of all the GPUs; for int8, tera-operations
    tflops_per_gpu: float
    method: Literal["formula", "catalog"]  # the latter where a figure of the formula is unpublished
    fma_per_clock: float | None
    clock_hz: float | None
    catalog_tflops: float  # dense, for one GPU
    units: str
    accumulates_in: str
    used_for: str


@dataclass(frozen=True, kw_only=True)
class Peak(Result):
    """The top-level figures are those of the precision asked for, or else of FP16."""

    kind: ClassVar[str] = "peak"
    gpu: str | None = None
    gpus: int
    sparse: bool = False
    precision: str | None = None
    tflops: float
    tflops_per_gpu: float
    sms: int | None
    clock_hz: float | None
    fma_per_clock: float | None  # dense, for one SM
    precisions: tuple[PrecisionPeak, ...] = ()


def peak(
    gpu: str | None = None,
    *,
    precision: str | None = None,
    sparse: bool = False,
    sms: int | str | None = None,
    clock: str | None = None,
    fma_per_clock: Number | None = None,
    gpus: int | str = 1,
    catalog: str | Path | None = None,
) -> Peak:
    """The peak rate of a catalog card, or from `sms`, `clock` ("1.41GHz") and `fma_per_clock`."""
    typed = [value is not None for value in (sms, clock, fma_per_clock)]
    if any(typed) if gpu is not None else not all(typed):
        raise InputError("give either a GPU, or all of --sms, --clock and --fma-per-clock")
    known = load_catalog(catalog)
    with located("--gpus"):
        count = parse_size(gpus)
    if gpu is not None:
        return read_from(_of_card(known, gpu, precision, sparse, count), [catalog])
    if precision is not None or sparse:
        raise InputError("--precision and --sparse go with a GPU's name; leave them out")
    with located("--sms"):
        units = parse_size(sms)
    with located("--clock"):
        clock_hz = parse_clock_hz(clock)
    with located("--fma-per-clock"):
        fma = parse_positive(fma_per_clock)
    tflops = peak_tflops(fma, units, clock_hz)  # what was typed, whether or not a card agrees
    result = Peak(
        gpus=count,
        tflops=tflops * count,
        tflops_per_gpu=tflops,
        sms=units,
        clock_hz=clock_hz,
        fma_per_clock=fma,
        assumptions=(),
        warnings=(*_against_catalog(known, units, clock_hz / 1e6, fma), _REAL_WORK),
    )
    return read_from(result, [catalog])


def _of_card(catalog: Catalog, named: str, precision: str | None, sparse: bool, gpus: int) -> Peak:
    gpu, warnings = find_gpu(catalog, named, lambda card: [card.tflops(p) for p in card.peaks])
    if precision is not None:
        with located("--precision"):
            asked = one_of(precision, [*PRECISIONS, "bf16", "fp64", "int4"])
            precision = "fp16" if asked == "bf16" and gpu.has_bf16 else asked
            if precision not in gpu.peaks:
                fix = f"use one of: {', '.join(gpu.peaks)}"
                raise InputError(f"{gpu.name} has no {asked} rate in the catalog; {fix}")
    if sparse and not gpu.sparsity:
        raise InputError(f"--sparse: {gpu.name} has no sparse rate; leave it out")
    if sparse and precision and not PRECISIONS[precision].tensor:
        cause = f"only matrix units have a sparse rate, and {precision} does not use them"
        raise InputError(f"--sparse: {cause}")
    every = [name for name in gpu.peaks if PRECISIONS[name].tensor or not sparse]
    chosen = [precision] if precision else every
    rows = {name: _row(gpu, name, 2 if sparse else 1, gpus) for name in chosen}
    main = rows[precision or "fp16"]
    return Peak(
        gpu=gpu.name,
        gpus=gpus,
        sparse=sparse,
        precision=main.precision,
        tflops=main.tflops,
        tflops_per_gpu=main.tflops_per_gpu,
        sms=gpu.sms,
        clock_hz=main.clock_hz,
        fma_per_clock=main.fma_per_clock,
        precisions=tuple(rows.values()),
        assumptions=(*_notes(gpu, list(rows.values()), sparse), _REAL_WORK),
        warnings=(*warnings, *[_SPARSE] * sparse),
    )


def _row(gpu: Gpu, name: str, factor: int, gpus: int) -> PrecisionPeak:
    rate, precision, clock_mhz = gpu.peaks[name], PRECISIONS[name], gpu.clock_mhz(name)
    plain_units, matrix_units = _AMD_UNITS if gpu.vendor == "AMD" else _UNITS
    return PrecisionPeak(
        precision=name,
        tflops=gpu.tflops(name) * factor * gpus,
        tflops_per_gpu=gpu.tflops(name) * factor,
        method="formula" if rate.fma_per_clock and gpu.sms and clock_mhz else "catalog",
        fma_per_clock=rate.fma_per_clock,
        clock_hz=None if clock_mhz is None else clock_mhz * 1e6,
        catalog_tflops=rate.tflops,
        units=matrix_units if precision.tensor else plain_units,
        accumulates_in=precision.accumulates_in,
        used_for=precision.used_for,
    )


def _notes(gpu: Gpu, rows: list[PrecisionPeak], sparse: bool) -> Iterator[Notice]:
    if gpu.note:
        yield Notice("card", f"{gpu.name}: {gpu.note}")
    if gpu.tensor_mhz and gpu.boost_mhz and gpu.tensor_mhz != gpu.boost_mhz:
        yield Notice(
            "tensor_clock",
            f"Its tensor peak holds at {gpu.tensor_mhz:,g} MHz, not at the boost clock of "
            f"{gpu.boost_mhz:,g} MHz.",
        )
    quoted = [row.precision for row in rows if row.method == "catalog"]
    if quoted := [name for name in quoted if not gpu.peaks[name].measured]:
        lacking = "tensor clock" if rows[-1].clock_hz is None else "FMA rate"
        cause = f"No {lacking} is published for {listed(quoted, 9)}"
        yield Notice("published_peak", f"{cause}, so the published peak is given.")
    for row in rows:
        if not isclose(gpu.tflops(row.precision), row.catalog_tflops, rel_tol=0.01):
            message = f"The published {row.precision} figure is {row.catalog_tflops:g}."
            yield Notice("published_differs", message)
    if any(row.precision == "fp16" for row in rows):
        yield Notice("bf16", "BF16 runs at the FP16 rate." if gpu.has_bf16 else "It has no BF16.")
    if gpu.sparsity and not sparse:
        message = "These rates are dense. Headlines often quote twice as much, with sparsity."
        yield Notice("dense", message)


def _against_catalog(catalog: Catalog, sms: int, clock_mhz: float, fma: float) -> list[Notice]:
    def near(one: float | None, other: float) -> bool:
        return one is not None and isclose(one, other, rel_tol=0.01)

    same_sms = (gpu for gpu in catalog.gpus.values() if gpu.sms == sms)
    cards = [g for g in same_sms if near(g.boost_mhz, clock_mhz) or near(g.tensor_mhz, clock_mhz)]
    if not cards:
        return []
    tflops = peak_tflops(fma, sms, clock_mhz * 1e6)
    for gpu in cards:
        same_fma = (p for p, rate in gpu.peaks.items() if rate.fma_per_clock == fma)
        if same := [p for p in same_fma if near(gpu.tflops(p), tflops)]:
            return [Notice("matches_catalog", f"This is the {listed(same)} rate of {gpu.name}.")]
    gpu = cards[0]
    own = [(p, rate.fma_per_clock) for p, rate in gpu.peaks.items() if rate.fma_per_clock]
    if clocked := next((p for p, known in own if known == fma), None):
        true_mhz = gpu.clock_mhz(clocked)
        why = f"holds at {true_mhz:,g} MHz" if true_mhz else "does not hold at the boost clock"
        detail = f"its {clocked} peak is {figure(gpu.tflops(clocked))} TFLOPS, and {why}"
    else:
        rates = [f"{known:,g} in {p} ({figure(gpu.tflops(p))} TFLOPS)" for p, known in own]
        detail = f"its FMA per clock per SM are {listed(rates, 9)}"
        if any(near(gpu.tflops(p) / share, fma) for p in gpu.peaks for share in (1, 2)):
            detail += f"; {fma:g} looks like a figure in TFLOPS"
    return [Notice("check_units", f"{gpu.name} has this SM count and clock, but {detail}")]


def document(peak: Peak) -> Document:
    uses = [[row.precision, row.units, row.accumulates_in, row.used_for] for row in peak.precisions]
    table = Table([["", "Runs on", "Accumulates in", "Used for"], *uses], left=range(4))
    return Document([*steps(peak), table], assumptions(peak))


def steps(peak: Peak) -> list[Block]:
    subject = " x ".join([f"{peak.gpus:,}"] * (peak.gpus > 1) + [peak.gpu or "this GPU"])
    kind = f" in {peak.precision}, {'sparse' if peak.sparse else 'dense'}" * bool(peak.precision)
    figures = []
    for row in peak.precisions or (peak,):
        name, formula = row.precision or "Peak", "from the catalog"
        if row.fma_per_clock and peak.sms and row.clock_hz:
            formula = (
                f"{row.fma_per_clock:,g} FMA x 2 x {peak.sms} SMs x {row.clock_hz / 1e9:g} GHz"
            )
        formula += " x 2 sparse" * peak.sparse
        formula += f" = {_rate(name, row.tflops_per_gpu)}, x {peak.gpus:,} GPUs" * (peak.gpus > 1)
        bar = row.tflops if peak.precisions[1:] else None
        figures.append(Figure(name, _rate(name, row.tflops), formula, bar))
    verdict = f"The peak of {subject} is {_rate(peak.precision, peak.tflops)}{kind}."
    rule = "Peak = FMA per clock per SM x 2 operations x SMs x clock."
    return [Paragraph(verdict, "verdict"), Paragraph(rule), Figures(figures, "steps")]


def _rate(precision: str | None, tflops: float) -> str:
    digits = f"{tflops:,.2f}" if tflops < 100 else f"{tflops:,.1f}"
    return f"{digits} {'TOPS' if precision == 'int8' else 'TFLOPS'}"
