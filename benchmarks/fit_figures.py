"""Fit the step model's figures to the measurements whose licences allow that, and write them.

    python benchmarks/fit_figures.py

Every parameter is the logarithm of a common figure, or of a trait's factor on one, with a normal
prior. Each tested setup (a publisher's engine, model and GPU) has factors of its own too, which
are not shipped: they keep one large sweep, or one badly set-up server, from deciding the rest.

Servers left at their defaults were slower than those that their vendor ran, and share one more set
of factors. The shipped figures lie between the two.
"""

import numpy as np
from measured import DATA, rows, usable
from scipy import linalg, sparse

from gpuplan.hardware.catalog import DATA as SHIPPED
from gpuplan.hardware.catalog import load_catalog
from gpuplan.hardware.figures import Figures, families, traits
from gpuplan.hardware.roofline import AtPeak
from gpuplan.hardware.step import Work, steady, work_of

# Each figure's prior: its centre, and the standard deviation of its logarithm.
COMMON = {
    "bandwidth": (0.85, 0.1),
    "compute": (0.7, 0.2),
    "expert_bandwidth": (0.8, 0.2),
    "expert_compute": (0.5, 0.3),
    "cache_bandwidth": (0.8, 0.2),
    "attention_compute": (0.5, 0.3),
    "link": (0.6, 0.3),
    "step_s": (5e-4, 0.7),
    "layer_s": (4e-5, 0.5),
    "sequence_s": (1e-5, 0.7),
    "exchange_s": (5e-6, 0.3),
    "launch_s": (5e-4, 0.7),
    "first_token_s": (0.015, 0.7),
    "layer_passes": (12, 0.5),
    "expert_passes": (5, 0.4),
    "spread": (0.9, 0.1),
}
# The figures that each sort of trait may change, and by how much.
FAMILY = dict.fromkeys(("bandwidth", "compute", "expert_bandwidth", "cache_bandwidth"), 0.1)
FAMILY |= dict.fromkeys(("expert_compute", "attention_compute", "link", "exchange_s"), 0.15)
FAMILY |= {"layer_s": 0.15, "expert_passes": 0.3}
WEIGHTS = {"bandwidth": 0.15, "compute": 0.3, "layer_s": 0.15}
EXPERTS = {"expert_bandwidth": 0.2, "expert_compute": 0.3, "expert_passes": 0.2, "layer_s": 0.15}
KINDS = {
    "experts": {"layer_s": 0.5, "launch_s": 0.7, "first_token_s": 1},
    "latent attention": {"layer_s": 0.3, "cache_bandwidth": 0.3, "launch_s": 0.3},
    "shared experts": {"layer_s": 0.3, "launch_s": 0.3},
    "states": {"layer_s": 0.3, "launch_s": 0.3, "cache_bandwidth": 0.3},
    "8-bit cache": {"cache_bandwidth": 0.2},
    "PCIe": {"link": 0.4, "exchange_s": 0.5},
}
# No run that may be fitted has an indexer. In NVIDIA's timings on a B200, one token takes 197 us
# in a layer of DeepSeek's sparse attention and 95 in its latent attention; whole layers take 150.
UNFITTED = {"sparse attention": {"layer_s": 1.6}}
BY_DEFAULT = "setup by default"
SHARE_BY_DEFAULT = 0.3  # half of the fitted points are then faster than predicted, and half slower
SETUP = {"layer_s": 0.35, "step_s": 0.5, "sequence_s": 0.8, "launch_s": 0.7, "compute": 0.12}
SETUP |= {"expert_bandwidth": 0.2, "expert_compute": 0.3, "cache_bandwidth": 0.25, "link": 0.2}
SETUP |= {"bandwidth": 0.05, "layer_passes": 0.3, "first_token_s": 0.8, "spread": 0.05}
RUN_ERROR, TTFT_ERROR, KERNEL_ERROR = 0.08, 0.3, 0.1
INDEPENDENT_POINTS = 12  # a setup's further points mostly repeat what these say
HEADER = """\
# Written by benchmarks/fit_figures.py; docs/estimates.md explains the figures. [common] has their
# values, and each other table has factors on them. They were fitted to measurements by:
#   NVIDIA: aiconfigurator's own runs and kernel timings, and TensorRT-LLM's tables (Apache-2.0)
#   the SGLang project: its cookbook (Apache-2.0)
#   CloudRift: deplodock (Apache-2.0)
#   llm-inferno/model-trainer, kubernetes-sigs/inference-perf and tsho/vllm-benchmark-scripts
#   (Apache-2.0)
"""


def doubts(trait):
    if trait.startswith("setup"):
        return SETUP
    if trait in KINDS:
        return KINDS[trait]
    return WEIGHTS if "weights" in trait else EXPERTS if "experts" in trait else FAMILY


def stacked(some):
    pairs = [work_of(each.replica, each.prompt_tokens, each.output_tokens) for each in some]
    works, peaks = (np.array(part, dtype=float).T for part in zip(*pairs, strict=True))
    return Work(*works), AtPeak(*peaks)


def setup(point):
    weights = point.replica.model.format.name
    return f"setup {point.source} {point.engine} {point.model} {weights} {point.gpu}"


def kernels(without_gpu=None):
    """Each as its traits, the figure that it measures, and the value."""
    gpus = load_catalog().gpus
    return [
        (
            [*families(gpus[row["gpu"]]), *filter(None, row["traits"].split(";"))],
            row["figure"],
            float(row["value"]),
        )
        for row in rows(DATA / "kernel_shares.csv")
        if row["gpu"] != without_gpu
    ]


def fit(some, timed):
    """The table that makes these points and kernel timings likeliest."""
    names, count = Figures._fields, len(some)
    held = [{"common", *traits(p.replica), setup(p), *[BY_DEFAULT] * p.by_default} for p in some]
    held += [{"common", *its} for its, _, _ in timed]
    priors = {("common", name): (np.log(value), sd) for name, (value, sd) in COMMON.items()}
    for trait in sorted(set().union(*held) - {"common"}):
        priors |= {(trait, name): (0, sd) for name, sd in doubts(trait).items()}
    centres, sds = np.array(list(priors.values())).T
    applies = np.array([[trait in its for trait, _ in priors] for its in held], dtype=float)
    figure = np.array([names.index(name) for _, name in priors])
    of_figure = np.eye(len(names))[figure]

    work, peak = stacked(some)
    in_flight = np.minimum([each.in_flight for each in some], work.room)
    measured = np.array([(p.rate_rps, p.tpot_s or 1, p.ttft_s or 1) for p in some]).T
    setups = np.unique([setup(each) for each in some], return_inverse=True)[1]
    weight = np.minimum(INDEPENDENT_POINTS / np.bincount(setups)[setups], 1)
    calm = np.array([not each.queued for each in some])
    in_step = np.array([each.in_step for each in some])
    alone = calm & (in_flight == 1)
    weights = np.concatenate(
        [weight, weight * (calm & ~in_step) / 2, weight * alone, np.ones(len(timed))]
    )
    errors = np.repeat([RUN_ERROR, RUN_ERROR, TTFT_ERROR, KERNEL_ERROR], [count] * 3 + [len(timed)])
    errors[3 * count :] *= [1 + name.startswith("expert") for _, name, _ in timed]
    row_of = np.concatenate([np.tile(np.arange(count), 3), count + np.arange(len(timed))])
    kernel_figure = [names.index(name) for _, name, _ in timed]
    kernel_logs = np.log([value for _, _, value in timed])

    def misses(logs):
        by = Figures(*np.exp(logs[:count].T))
        at = steady(work, peak, by, in_flight, in_step)
        runs = np.log(np.array([at.rate_rps, at.tpot_s, at.prompt_s + by.first_token_s]) / measured)
        shares = logs[count + np.arange(len(timed)), kernel_figure] - kernel_logs
        return np.concatenate([runs.ravel(), shares]) / errors

    row, column = np.nonzero(applies[row_of])
    found, shape = centres.copy(), (len(row_of), len(priors))
    for _ in range(40):  # Gauss-Newton, reweighted for Student's t errors
        logs = applies @ (found[:, None] * of_figure)
        now = misses(logs)
        slopes = np.array(
            [(misses(logs + 1e-5 * unit) - now) / 1e-5 for unit in np.eye(len(names))]
        )
        root = np.sqrt(weights * 5 / (4 + now**2))
        jacobian = sparse.csr_array((slopes[figure[column], row] * root[row], (row, column)), shape)
        gradient = jacobian.T @ (root * now) + (found - centres) / sds**2
        curvature = (jacobian.T @ jacobian).toarray() + np.diag(sds**-2)
        move = linalg.cho_solve(linalg.cho_factor(curvature), gradient)
        found -= move * min(0.5 / np.abs(move).max(), 0.8)
        if np.abs(move).max() < 5e-3:
            break
    fitted = {}
    for (trait, name), log in zip(priors, found, strict=True):
        fitted.setdefault(trait, {})[name] = np.exp(log)
    return shipped(fitted)


def shipped(fitted):
    """Rounded, without the setups' own factors or those too near 1 to matter."""
    slower = fitted[BY_DEFAULT]
    common = {n: v * slower.get(n, 1) ** SHARE_BY_DEFAULT for n, v in fitted["common"].items()}
    table = {}
    for trait, values in (fitted | {"common": common} | UNFITTED).items():
        kept = {n: float(f"{v:.3g}") for n, v in values.items() if abs(np.log(v)) >= 0.02}
        if kept and not trait.startswith("setup"):
            table[trait] = kept
    return table


def main():
    table = fit([each for each in usable() if each.fitted], kernels())
    lines = [HEADER]
    for trait, values in table.items():
        lines += [f'["{trait}"]', *(f"{name} = {value}" for name, value in values.items()), ""]
    (SHIPPED / "figures.toml").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
