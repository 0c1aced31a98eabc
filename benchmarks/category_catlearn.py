"""Time `slp_diva` and catlearn's `slpDIVA` alternately, on the same lists of the six types.

    python benchmarks/category_catlearn.py [slpDIVA.R]

Needs `Rscript` on the PATH, and either catlearn or the path of its source file. Times are CPU time
after compilation. catlearn runs 12 learners of 256 trials, since it takes one trial at a time.
"""

import json
import subprocess
import sys
import time

import numpy as np
from sweep_inputs import build_catlearn_input

from trialwise.category import slp_diva

ROUND_COUNT, TRIAL_COUNT, PEER_LEARNERS = 5, 256, 12
LISTS = {
    "60 learners": [TRIAL_COUNT] * 60,
    "600 learners": [TRIAL_COUNT] * 600,
    "6,000 learners": [TRIAL_COUNT] * 6000,
    "one learner": [TRIAL_COUNT * 100],
}
R_PROGRAM = """
arguments <- commandArgs(TRUE)
if (length(arguments)) source(arguments[1]) else library(catlearn)
input <- jsonlite::fromJSON(file("stdin"))
colnames(input$tr) <- c("ctrl", "x1", "x2", "x3", "t1", "t2")
invisible(slpDIVA(input$st, input$tr[1:256, ]))
cat(sum(system.time(slpDIVA(input$st, input$tr))[1:2]))
"""


def time_catlearn(source_arguments):
    """Return catlearn's CPU seconds per trial."""
    st, tr = build_catlearn_input("diva", [TRIAL_COUNT] * PEER_LEARNERS)
    result = subprocess.run(
        ["Rscript", "-e", R_PROGRAM, *source_arguments],
        input=json.dumps({"st": st, "tr": tr.tolist()}),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return float(result.stdout) / len(tr)


def time_trialwise(st, tr):
    """Return the CPU seconds per trial of `slp_diva`."""
    start = time.process_time()
    slp_diva(st, tr, seed=0)
    return (time.process_time() - start) / len(tr)


if __name__ == "__main__":
    inputs = {name: build_catlearn_input("diva", lengths) for name, lengths in LISTS.items()}
    for st, tr in inputs.values():
        slp_diva(st, tr[: 100 * TRIAL_COUNT], seed=0)
    rounds = [
        [time_catlearn(sys.argv[1:]), *(time_trialwise(*pair) for pair in inputs.values())]
        for _ in range(ROUND_COUNT)
    ]
    for name, seconds in zip(["catlearn", *LISTS], np.transpose(rounds), strict=True):
        ratios = np.array(rounds)[:, 0] / seconds
        print(
            f"{name}: {1 / np.median(seconds):,.0f} trials a second, {np.median(ratios):.0f} times "
            f"catlearn ({ratios.min():.0f} to {ratios.max():.0f})"
        )
