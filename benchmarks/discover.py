"""Accuracy, time and memory of `trialwise discover`, each run from a cold start.

python benchmarks/discover.py DATA_DIRECTORY example dezfouli participants [--baseline SOURCE]

SOURCE is the `src` directory of another version, which is then timed on the same files.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd
from measure import measure

import trialwise

DEZFOULI = "--participant ID --block trial --choice key --test-blocks 3,6,9"
PUBLIC = {
    "dezfouli": ("dezfouli2019_choices_diagno.csv.gz", DEZFOULI),
    "bahrami": ("bahrami2020_four_armed.csv.gz", "--participant session --test-last 0.25"),
    "gershman": ("gershman2018_data2.csv", "--participant subject --test-blocks 4,8,12,16,20"),
    "steingroever": ("steingroever2015_iowa.csv.gz", "--participant Subj --test-last 0.25"),
}
SCALINGS = {"participants": (1000, 4, 100), "trials": (100, 4, 1000)}


def run_discover(name, data, flags="", source=None):
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = "discover", Path(data).resolve(), "--out", output_directory, *flags.split()
        cost = measure("-m", "trialwise", *arguments, source=source)
        summary = json.loads(Path(output_directory, "summary.json").read_text())
    print(f"{name}: {cost}")
    for model, score in summary["scores"].items():
        terms = score["terms_per_participant"]
        print(f"  {model:30} {score['test_likelihood']:.4f}", f"{terms:.1f}" if terms else "")
    return cost


def run_case(name, data_directory, scratch_file, baseline):
    if name in SCALINGS:
        costs = []
        for design in ((100, 4, 100), SCALINGS[name]):
            trialwise.example(*design).to_csv(scratch_file, index=False)
            costs.append(run_discover(f"participants, blocks, trials = {design}", scratch_file))
        print(f"Ten times the {name} take {costs[1].wall / costs[0].wall:.1f} times as long.")
        return
    data, flags = scratch_file, ""
    if name == "example":
        trialwise.example().to_csv(data, index=False)
    else:
        data, flags = data_directory / PUBLIC[name][0], PUBLIC[name][1]
    if name == "steingroever":
        frame, data = pd.read_csv(data), scratch_file
        frame["reward"] = frame.pop("wi") + frame.pop("lo")
        frame.to_csv(data, index=False)
    cost = run_discover(name, data, flags)
    if baseline:
        ratio = run_discover(f"{name}, baseline", data, flags, baseline).wall / cost.wall
        print(f"{name}: {ratio:.1f} times as fast as the baseline.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("cases", nargs="+", choices=["example", *PUBLIC, *SCALINGS])
    parser.add_argument("--baseline")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for case in options.cases:
            run_case(case, options.data_directory, Path(scratch, "data.csv"), options.baseline)
