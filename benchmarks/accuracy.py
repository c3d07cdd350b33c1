"""How well the token-mix correction predicts a mix that it was not fitted to.

Usage: python benchmarks/accuracy.py [FOLDER], where FOLDER holds load tests of one config at
four or more token mixes.
"""

import statistics
import sys
from pathlib import Path

import gpuplan
from gpuplan.capacity.work_model import WorkModel

PUBLIC_SWEEPS = Path(__file__).resolve().parents[2] / "shared/data/loadtests/guidellm"


def corrected(lengths, rates_rps, asked):
    return WorkModel.fit(lengths, rates_rps).rate_rps(*asked)


def from_one_mix(lengths, rates_rps, asked):
    """What a user with a single load test gets, taking each other mix as that test."""
    pairs = zip(lengths, rates_rps, strict=True)
    return statistics.median(corrected([mix], [rate_rps], asked) for mix, rate_rps in pairs)


def by_total_tokens(lengths, rates_rps, asked):
    """The usual rule of thumb: a replica handles so many tokens a second."""
    pairs = zip(lengths, rates_rps, strict=True)
    return statistics.median(sum(mix) * rate_rps for mix, rate_rps in pairs) / sum(asked)


def left_out_errors(folder, figure, predict=corrected):
    mixes = gpuplan.goodput(folder, ttft="500ms", tpot="25ms").mixes
    lengths = [(mix.prompt_tokens, mix.output_tokens) for mix in mixes]
    rates = [getattr(mix, figure) for mix in mixes]
    return [
        predict(lengths[:i] + lengths[i + 1 :], rates[:i] + rates[i + 1 :], lengths[i]) / rates[i]
        - 1
        for i in range(len(mixes))
    ]


def main():
    folder = Path(sys.argv[1]) if sys.argv[1:] else PUBLIC_SWEEPS
    if not folder.exists():
        print(f"skipped: {folder} is absent")
        return
    for figure in ("top_throughput_rps", "goodput_rps"):
        for predict in (corrected, from_one_mix, by_total_tokens):
            errors = left_out_errors(folder, figure, predict)
            print(
                f"{figure:19} {predict.__name__:16} median error "
                f"{statistics.median(map(abs, errors)):6.1%}, from {min(errors):+.0%} to "
                f"{max(errors):+.0%} over {len(errors)} mixes"
            )


if __name__ == "__main__":
    main()
