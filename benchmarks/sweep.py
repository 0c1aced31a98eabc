"""Time every command and public function, cold and warm, on a small and a large input.

    python benchmarks/sweep.py DIRECTORY [--only PATTERN] [--sizes small large] [--seed N] [--rerun]
        [--baseline SOURCE]

The cases are in sweep.toml and the sizes in sweep_inputs.py. DIRECTORY gets the inputs and
sweep.csv; cases that are already there are repeated only with --rerun. Each case has a new process
and empty compilation caches. Cold is its first run; for a function, pandas and the case's setup are
loaded by then. Warm is a command's second run, with the caches that the first left, or a
function's second call. Memory is the cold process's peak. A peer, if installed, runs in a process
of its own and is compared with the warm time. SOURCE is the `src` directory of another version,
whose commands are then timed cold as well.
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from itertools import product
from pathlib import Path

import pandas as pd
from measure import measure
from sweep_inputs import SIZES, build_catlearn_input

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
CASES = tomllib.loads((BENCHMARK_DIRECTORY / "sweep.toml").read_text())
COSTS = ["cold_s", "cold_cpu_s", "warm_s", "warm_cpu_s", "peak_gb"]
COLUMNS = ["case", "size", *COSTS, "times_faster", "peer", "baseline_cold_s", "baseline_cold_cpu_s"]


def time_call(function, *arguments):
    """Wall seconds and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    function(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu


def run_case_in_process(name, size, implementation):
    """In the case's own process: print the seconds of two calls, or of the peer."""
    case = CASES["functions"][name]
    namespace = SIZES[size] | {"time_call": time_call, "build_catlearn_input": build_catlearn_input}
    exec("import numpy as np, pandas as pd, trialwise as tw", namespace)
    try:
        exec(CASES["setups"].get(case.get("setup"), ""), namespace)
        if implementation == "peer":
            exec(case["peer_seconds"], namespace)
            seconds = [namespace["seconds"]]
        else:
            seconds = [time_call(exec, case["call"], namespace) for _ in range(2)]
    except ModuleNotFoundError:
        if implementation != "peer":
            raise
        seconds = [None]
    print("\n" + json.dumps(seconds))


def run_function(name, size, directory, peer_python):
    def measure_implementation(implementation, python=sys.executable):
        cost = measure(
            __file__, "--in-process", name, size, implementation, cwd=directory, python=python
        )
        return cost, json.loads(cost.output.splitlines()[-1])

    case = CASES["functions"][name]
    cost, (cold, warm) = measure_implementation("ours")
    row = dict(zip(COSTS, [*cold, *warm, cost.gigabytes], strict=True))
    if "peer" in case and (peer := measure_implementation("peer", peer_python)[1][0]):
        row |= {"peer": case["peer"], "times_faster": peer / row["warm_s"]}
    return row


def build_command_line(name, size):
    line = shlex.split(f"{name} {CASES['commands'][name]}".format(**SIZES[size]))
    return ["-m", "trialwise", *line, *["--overwrite"] * ("--out" in line)]


def run_command(name, size, directory):
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (
            measure(*build_command_line(name, size), cache=cache, cwd=directory) for _ in range(2)
        )
    return dict(zip(COSTS, [*cold[:2], *warm[:2], cold.gigabytes], strict=True))


def run_baseline(name, size, directory, source):
    """Time another version's command on copies of the inputs, since model files differ."""
    copy = directory.with_name(f"{size}-baseline")
    copy.mkdir(exist_ok=True)
    for path in filter(Path.is_file, directory.iterdir()):
        shutil.copy(path, copy)
    try:
        cost = measure(*build_command_line(name, size), cwd=copy, source=source.resolve())
    except subprocess.CalledProcessError:  # that version lacks the command
        return {}
    return {"baseline_cold_s": cost.wall, "baseline_cold_cpu_s": cost.cpu}


def prepare_inputs(case, size, directory, seed):
    """Simulate the inputs, and run the commands whose model files the case reads."""
    if not (directory / "text.txt").exists():
        directory.mkdir(parents=True, exist_ok=True)
        script = [sys.executable, BENCHMARK_DIRECTORY / "sweep_inputs.py", size, str(seed)]
        subprocess.run(script, cwd=directory, check=True)
    text = (
        case if isinstance(case, str) else case["call"] + CASES["setups"].get(case.get("setup"), "")
    )
    for out in re.findall(r"(\w+)/model\.trialwise", text):
        if not (directory / out / "model.trialwise").exists():
            producer = next(
                name for name, line in CASES["commands"].items() if line.endswith(f" {out}")
            )
            measure(*build_command_line(producer, size), cwd=directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--sizes", nargs="+", default=["small", "large"])
    parser.add_argument("--seed", type=int, default=0, help="input seed, used in a new DIRECTORY")
    parser.add_argument("--rerun", action="store_true")
    parser.add_argument("--peer-python", default=sys.executable, help="interpreter with peers")
    parser.add_argument("--baseline", type=Path, help="the src directory of another version")
    arguments = parser.parse_args()
    results = arguments.directory / "sweep.csv"
    previous_rows = pd.read_csv(results).to_dict("records") if results.exists() else []
    rows = {(row["case"], row["size"]): row for row in previous_rows}
    cases = {f"trialwise {name}": (name, case) for name, case in CASES["commands"].items()}
    cases |= {name: (name, case) for name, case in CASES["functions"].items()}
    selected = [title for title in cases if re.search(arguments.only, title)]
    failed = []
    for size in arguments.sizes:
        directory = arguments.directory.resolve() / size
        for title in selected:
            if (title, size) in rows and not arguments.rerun:
                continue
            name, case = cases[title]
            try:
                prepare_inputs(case, size, directory, arguments.seed)
                if isinstance(case, str):
                    row = run_command(name, size, directory)
                    if source := arguments.baseline:
                        row |= run_baseline(name, size, directory, source)
                else:
                    row = run_function(name, size, directory, arguments.peer_python)
            except subprocess.CalledProcessError:
                failed.append(f"{title}, {size}")
                continue
            rows[title, size] = {"case": title, "size": size} | row
            pd.DataFrame(rows.values(), columns=COLUMNS).to_csv(results, index=False)
            print(
                f"{title}, {size}: {row['cold_s']:.2f} s cold, {row['warm_s']:.3f} s warm",
                flush=True,
            )
    selected_rows = [rows[key] for key in product(selected, arguments.sizes) if key in rows]
    table = pd.DataFrame(selected_rows, columns=COLUMNS).set_index(["case", "size"])
    print(table.to_string(na_rep="", float_format="{:.3g}".format))
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    run_case_in_process(*sys.argv[2:]) if sys.argv[1:2] == ["--in-process"] else main()
