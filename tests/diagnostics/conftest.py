import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def cases():
    """The simulated learners and architectures that the benchmarks use."""
    path = Path(__file__).resolve().parents[2] / "benchmarks" / "diagnostics_cases.py"
    return SimpleNamespace(**runpy.run_path(str(path)))
