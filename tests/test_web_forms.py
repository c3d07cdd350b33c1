"""Numbers as people type them into a form."""

import pytest
from helpers import refusal

from gpuplan.core.typed_numbers import read_number


@pytest.mark.parametrize(
    ("kind", "readings"),
    [
        ("number", {"1,200": "1200", "1,200,000.5": "1200000.5", "8k": "8000", "2M": "2000000"}),
        ("number", {"1\u202f200": "1200", "1'200": "1200", "1.5 million": "1500000", ".5": "0.5"}),
        ("number", {" 12 ": "12", "1e6": "1000000", "−3": "-3", "1.250k": "1250", "": ""}),
        ("price", {"$4.50": "4.50", "4.50 USD": "4.50", "US$ 4": "4", "$4.50/hr": "4.50"}),
        ("price", {"30,000": "30000", "2.200": "2.200", "market": "market", "-$4": "-4"}),
        ("price", {"$2 per GPU-hour": "2", "$30k": "30000", "4.5$": "4.5", "usd 4": "4"}),
        ("money", {"$450,000": "450000", "$1,200": "1200", "$1.2M": "1200000"}),
        ("percent", {"80": "80%", "80 %": "80%", "0.8%": "0.8%", "-15": "-15%", "0": "0%"}),
        ("context", {"8k": "8k", "8,192": "8192", "1 million": "1m"}),  # a plan's 8k is 8,192
        ("quantity", {"1,410 MHz": "1410MHz", "5m": "5m", "1m30s": "1m30s", "50": "50"}),
        ("range", {"300..3,000": "300..3000", "1k-2k": "1000..2000", "1 to 2": "1..2"}),
        ("range", {"50-2k": "50..2000"}),
    ],
)
def test_what_is_read(kind, readings):
    assert {typed: read_number(typed, kind) for typed in readings} == readings


@pytest.mark.parametrize(
    ("kind", "typed", "cause"),
    [
        ("price", "4,50", "use a point, like 4.50"),
        ("price", "0,125", "like 0.125"),
        ("price", "2,125", "could mean 2.125 or 2125"),
        ("price", "€4.50", "in €, but the currency is USD"),
        ("price", "$900/mo", "not the price of one hour"),
        ("money", "450.000", "could mean 450 or 450000"),
        ("money", "1.200,50", "like 1200.50"),
        ("number", "1,200k", "could mean 1.2 or 1200"),
        ("number", "2.000.000", "not grouped in thousands"),
        ("number", "12 20", "not grouped in thousands"),
        ("number", "10%", "leave out '%'"),
        ("number", "$12", "leave out '$'"),
        ("number", "4x8", "write one number"),
        ("percent", "0.8", "could mean 0.8% or 80%"),
        ("percent", "1", "could mean 1% or 100%"),
        ("percent", "8k", "not a percentage"),
        ("quantity", "1,5s", "like 1.5"),
        ("range", "1-2k", "could mean 1 or 1000"),
    ],
)
def test_what_is_refused(kind, typed, cause):
    assert cause in refusal(read_number, typed, kind)


def test_a_price_is_read_in_its_own_currency():
    assert read_number("4.50 €", "price", "eur") == "4.50"
    assert read_number("¥1,200", "price", "JPY") == "1200"
    assert "currency is EUR" in refusal(read_number, "$4.50", "price", "EUR")
