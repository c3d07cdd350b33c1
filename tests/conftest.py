import sys
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from gpuplan.cli.main import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture
def shared():
    """The public traces and load tests, which are read in place and never copied."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the public data is absent: ../shared/data")
    return SHARED


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file in the test's own folder, which becomes the working directory."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
        return path

    return write


@pytest.fixture
def run(capsys, monkeypatch, write):
    """Run the command line; gives its status and both streams."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpuplan", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code, out=out, err=err)

    return run
