"""`demo` and `init`: the worked example."""

import tempfile
from importlib import resources
from pathlib import Path

from gpuplan.api import synthetic
from gpuplan.api.decide import decide
from gpuplan.core.errors import InputError
from gpuplan.core.files import write_whole
from gpuplan.planning.decision import Decision


def demo() -> Decision:
    """The decision for a synthetic example."""
    with tempfile.TemporaryDirectory(prefix="gpuplan-") as folder:
        return init(folder)


def init(path: str | Path = ".", *, force: bool = False) -> Decision:
    """Write the example's commented plan and its data, and return their decision.

    `path` is a folder, or the plan's own name. A file that differs is replaced only with `force`.
    """
    plan = plan_path(path)
    files = {
        plan.with_name("synthetic-traffic.csv"): synthetic.traffic_csv(),
        plan.with_name("synthetic-h100.csv"): synthetic.load_test_csv(12.5, 122, 12),
        plan.with_name("synthetic-a100.csv"): synthetic.load_test_csv(7.5, 124, 17),
        plan: (resources.files("gpuplan.api") / "example" / "plan.yaml").read_text("utf-8"),
    }
    try:
        taken = [f for f, text in files.items() if f.exists() and f.read_bytes() != text.encode()]
        if taken and not force:
            raise InputError(
                *(
                    f"{file}: already exists; choose another folder, or add --force"
                    for file in taken
                )
            )
        plan.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; choose another folder") from None
    for file, text in files.items():
        write_whole(file, text)
    return decide(plan)


def plan_path(path: str | Path) -> Path:
    path = Path(path)
    return path if path.suffix.lower() in (".yaml", ".yml") else path / "plan.yaml"
