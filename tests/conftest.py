import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads would spin beside the workers
gc.set_threshold(50_000, 20, 100)  # as the command line does; tracing makes many objects


@pytest.fixture(scope="session")
def shared_data():
    """The directory of public data sets, which is not part of the project."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def nir():
    """The optional `nir` package."""
    reason = "nir is not installed: it needs h5py, which has no build for Python 3.15"
    return pytest.importorskip("nir", reason=reason)


@pytest.fixture(scope="session")
def command():
    """Run `trialwise` in a new process, as a user would."""

    def run_command(*arguments, cwd=None):
        command_line = [sys.executable, "-m", "trialwise", *map(str, arguments)]
        return subprocess.run(command_line, capture_output=True, text=True, cwd=cwd, check=False)

    return run_command
