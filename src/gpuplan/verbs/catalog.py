"""`catalog`: what gpuplan knows of accelerators, models and prices."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import ClassVar

from gpuplan.core.errors import one_of
from gpuplan.core.results import ADDED, Notice, Result
from gpuplan.core.units import figure, money
from gpuplan.hardware.api_prices import ApiPrice, api_prices
from gpuplan.hardware.catalog import ExamplePrice, example_prices, load_catalog, sources
from gpuplan.hardware.gpu import Gpu
from gpuplan.hardware.market import MarketPrice, market_prices, old_prices
from gpuplan.hardware.model import Model
from gpuplan.hardware.replica import GIB
from gpuplan.report.cells import NONE, cell, span
from gpuplan.report.document import Block, Document, Group, Heading, Paragraph, Table, assumptions
from gpuplan.verbs.arguments import read_from

_SECTIONS = ("gpus", "models", "prices", "sources")
_NOT_QUOTES = Notice(
    "example_prices",
    "These are dated list prices, not quotes. A plan uses one only where it says "
    "price_per_gpu_hour: market, or comes from init --prices.",
)
_HOW_DERIVED = (
    "A commitment's range is the on-demand one less Google's discount. One from under five list "
    "prices is widened. Derived from gpurentalprices.com (CC BY 4.0) and Nils Knieling's Google "
    "Cloud price list (Apache-2.0)."
)
_usd = partial(money, currency="USD")


@dataclass(frozen=True)
class ListedModel:
    name: str
    parameters: int
    active_parameters: int
    attention: str
    weights: str
    weights_gib: float
    max_context: int
    source: tuple[str, ...]


@dataclass(frozen=True)
class CatalogListing(Result):
    """A section that was not asked for is empty."""

    kind: ClassVar[str] = "catalog"
    currency: str
    gpus: tuple[Gpu, ...]
    models: tuple[ListedModel, ...]
    prices: tuple[ExamplePrice, ...]
    sources: Mapping[str, str]
    market: tuple[MarketPrice, ...] = field(metadata=ADDED)
    api_prices: Mapping[str, tuple[ApiPrice, ...]] = field(metadata=ADDED)  # by the model's name


def catalog(section: str | None = None, *, catalog: str | Path | None = None) -> CatalogListing:
    """List the catalog, or one `section` of it: gpus, models, prices or sources."""
    wanted = _SECTIONS if section is None else [one_of(section, _SECTIONS)]
    known, priced = load_catalog(catalog), "prices" in wanted
    market = tuple(market_prices()) * priced
    result = CatalogListing(
        currency="USD",
        gpus=tuple(known.gpus.values()) if "gpus" in wanted else (),
        models=tuple(map(_listed, known.models.values())) if "models" in wanted else (),
        prices=tuple(example_prices()) * priced,
        sources=sources() if "sources" in wanted else {},
        market=market,
        api_prices={m: tuple(hosts) for m in known.models if priced and (hosts := api_prices(m))},
        assumptions=(_NOT_QUOTES,) * priced,
        warnings=tuple(old_prices(price.date for price in market)),
    )
    return read_from(result, [catalog])


def _listed(model: Model) -> ListedModel:
    counts = model.parameters, model.active_parameters
    weights = model.format.name, model.weight_bytes / GIB
    return ListedModel(
        model.name, *counts, model.attention, *weights, model.max_context, model.source
    )


def document(listing: CatalogListing) -> Document:
    gpus = [["GPU", "Architecture", "Usable GiB", "GB/s", "FP16 TFLOPS", "Precisions"]]
    for g in listing.gpus:
        figures = map(cell, (g.memory_gib, g.bandwidth_gb_s, g.tflops("fp16")))
        precisions = " ".join(name for name in g.peaks if "acc" not in name)
        gpus.append([g.name, g.architecture or NONE, *figures, precisions])
    models = [["Model", "Billions", "Active", "Weights", "GiB", "Context", "Attention"]]
    for m in listing.models:
        billions = figure(m.parameters / 1e9), figure(m.active_parameters / 1e9)
        gib, context = figure(m.weights_gib), f"{m.max_context:,}"
        models.append([m.name, *billions, m.weights, gib, context, m.attention])
    cited = [Paragraph(text, lead=f"  {key}: ", hanging=4) for key, text in listing.sources.items()]
    titled = Group([Heading("Sources"), *cited] if cited else [])
    prices = _prices(listing) if listing.prices else []
    body = Table(gpus, (0, 1, 5)), Table(models, (0, 3, 6)), *prices, titled
    return Document(body, assumptions(listing))


def _prices(listing: CatalogListing) -> list[Block]:
    market = [["GPU", "Term", "Low", "Middle", "High", "List prices", "Date"]]
    for p in listing.market:
        term, quotes = p.term or p.kind.replace("_", " "), "derived" if p.discount else p.quotes
        market.append([p.gpu, term, *map(_usd, (p.low, p.middle, p.high)), str(quotes), p.date])
    hosted = [["Model", "Hosts", "Input", "Output", "Date"]]
    for model, hosts in listing.api_prices.items():
        inputs = [host.price_per_million_input_tokens for host in hosts]
        outputs = [host.price_per_million_output_tokens for host in hosts]
        spans = (span(_usd(min(prices)), _usd(max(prices))) for prices in (inputs, outputs))
        hosted.append([model, str(len(hosts)), *spans, hosts[0].date])
    examples = [["Provider", "GPU", "Term", "Per GPU-hour", "Date", "Source"]] + [
        [p.provider, p.gpu, p.term or "on demand", _usd(p.price_per_gpu_hour), p.date, p.source]
        for p in listing.prices
    ]
    return [
        Group([Heading("Market prices for a GPU-hour")]),
        Table(market, (0, 1, 6)),
        Paragraph(_HOW_DERIVED, "note"),
        Group([Heading("API prices for a million tokens, from genai-prices (MIT)")]),
        Table(hosted, (0, 2, 3, 4)),
        Group([Heading("Example prices, by provider")]),
        Table(examples, (0, 1, 2, 4, 5)),
    ]
