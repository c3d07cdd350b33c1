import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuplan.capacity.work_model import WorkModel


def true_rps(prompt, output, weights=(3e-5, 4e-4, 8e-8)):
    terms = prompt, output, output * (prompt + output / 2)
    return 1 / sum(weight * term for weight, term in zip(weights, terms, strict=True))


@pytest.mark.parametrize(
    ("lengths", "ratio"),
    [((3000, 100), 3), ((100, 400), 2), ((2000, 400), 4), ((500, 100), 0.5)],
)
def test_one_mix_scales_by_the_largest_ratio(lengths, ratio):
    """The ratio is that of the prompts, the outputs, the residencies, and then all of them."""
    assert WorkModel.fit([(1000, 200)], [10]).rate_rps(*lengths) == pytest.approx(10 / ratio)


def test_spread_out_mixes_recover_the_weights():
    tested = [(64, 64), (4096, 64), (64, 4096), (2048, 2048)]
    model = WorkModel.fit(tested, [true_rps(*mix) for mix in tested])
    assert model.rate_rps(1600, 110) == pytest.approx(true_rps(1600, 110))


lengths = st.tuples(st.integers(16, 8000), st.integers(16, 4000))


@given(
    st.lists(
        st.tuples(lengths, st.floats(0.1, 100)), min_size=1, max_size=6, unique_by=lambda m: m[0]
    )
)
def test_a_tested_mix_gets_its_measured_rate(mixes):
    model = WorkModel.fit(*zip(*mixes, strict=True))
    for mix, rate_rps in mixes:
        assert model.rate_rps(*mix) == pytest.approx(rate_rps, rel=1e-4)


@given(st.lists(st.integers(16, 8000), min_size=1, max_size=4, unique=True), lengths)
def test_mixes_that_cannot_fix_the_weights_err_on_the_safe_side(prompts, asked):
    tested = [(prompt, 200) for prompt in prompts]
    model = WorkModel.fit(tested, [true_rps(*mix) for mix in tested])
    assert model.rate_rps(*asked) <= true_rps(*asked) * 1.05
