"""Run a command in a process of its own, and measure it."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Cost(NamedTuple):
    wall: float
    cpu: float
    gigabytes: float
    output: str

    def __str__(self):
        return f"{self.wall:.1f} s wall, {self.cpu:.1f} s CPU, {self.gigabytes:.2f} GB"


def measure(*arguments, cache=None, cwd=None, python=sys.executable, source=None):
    """Run `python ARGUMENTS`. Without a `cache` directory, compilation caches start empty.

    `source` is a directory from which trialwise is imported instead.
    """
    with tempfile.TemporaryDirectory() as empty_directory, tempfile.TemporaryFile("w+") as output:
        cache_directory = str(cache or empty_directory)
        environment = {"XDG_CACHE_HOME": cache_directory, "NUMBA_CACHE_DIR": cache_directory}
        environment["JAX_COMPILATION_CACHE_DIR"] = os.path.join(cache_directory, "jax")
        environment |= {"PYTHONPATH": str(source)} if source else {}
        command_line, start = [python, *map(str, arguments)], time.perf_counter()
        process = subprocess.Popen(
            command_line, stdout=output, env=os.environ | environment, cwd=cwd
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command_line)
        output.seek(0)
        units_per_gigabyte = 1e9 if sys.platform == "darwin" else 1e9 / 1024
        return Cost(
            wall,
            usage.ru_utime + usage.ru_stime,
            usage.ru_maxrss / units_per_gigabyte,
            output.read(),
        )
