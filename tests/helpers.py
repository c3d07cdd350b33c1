import pytest

import gpuplan

DEFAULT_CLOUD = {"kind": "on_demand", "gpu": "H100", "price_per_gpu_hour": 4}
CLOUD = DEFAULT_CLOUD | {"startup_delay": "0s"}  # follows demand exactly, as hand arithmetic does
BUY = {"kind": "owned", "gpu": "H100", "price_per_gpu_hour": 1.5}


def table(header, rows):
    lines = (",".join("" if cell is None else str(cell) for cell in row) for row in rows)
    return "\n".join([header, *lines]) + "\n"


def series(values, step_s=3600, column="requests", start_s=0):
    return table(f"timestamp,{column}", ((start_s + i * step_s, v) for i, v in enumerate(values)))


def codes(result):
    return {warning.code for warning in result.warnings}


def assumed(result):
    return {assumption.code for assumption in result.assumptions}


def warned(result, code):
    """The messages under this code, as one text."""
    return "\n".join(warning.message for warning in result.warnings if warning.code == code)


def refusal(verb, *arguments, **options):
    with pytest.raises(gpuplan.InputError) as raised:
        verb(*arguments, **options)
    return str(raised.value)


def hourly(decision):
    return {
        option.strategy: pytest.approx(option.monthly_cost / 730) for option in decision.options
    }
