"""Which starting decays suit which task? Each initialiser on each task, at one budget.

    python benchmarks/spiking_initializers.py MNIST_FOLDER results.csv [--tasks sequential]

Runs are scored on 5,000 images taken out of the training set, so that a default can be chosen
from the table without touching the test set. Runs that are in the CSV file are not repeated.
"""

import argparse
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise.spiking import read_sequences, train_classifier
from trialwise.spiking.networks.initializers import INITIALIZERS
from trialwise.spiking.training import loop

EPOCHS = {"sequential": 1.6, "rate": 6, "shuffled": 4}  # each about two minutes on one core
OPTIONS = {"reset": "subtract", "firing_penalty": 0.0, "baselines": False}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist")
    parser.add_argument("results", type=Path)
    parser.add_argument("--tasks", nargs="+", default=EPOCHS)
    arguments = parser.parse_args()
    loop.VALIDATION_COUNT = 1  # every run is scored after its last step
    rows = pd.read_csv(arguments.results).to_dict("records") if arguments.results.exists() else []
    for task in arguments.tasks:
        data = read_sequences(arguments.mnist, task)
        test_indices, train_indices = np.split(np.arange(len(data.train)), [5000])
        data = data._replace(
            train=data.train.select(train_indices), test=data.train.select(test_indices)
        )
        for seed, init in product(range(3), INITIALIZERS):
            if any((row["task"], row["init"], row["seed"]) == (task, init, seed) for row in rows):
                continue
            start = time.process_time()
            options = OPTIONS | {"init": init, "epochs": EPOCHS[task], "seed": seed}
            accuracy = train_classifier(data, **options).accuracy
            run = {"task": task, "init": init, "seed": seed, "accuracy": 100 * accuracy}
            rows.append(run | {"cpu_seconds": time.process_time() - start})
            pd.DataFrame(rows).to_csv(arguments.results, index=False)
    groups = pd.DataFrame(rows).groupby(["task", "init"], sort=False)
    print(groups.agg({"accuracy": ["mean", "std"], "cpu_seconds": "mean"}).round(1))


if __name__ == "__main__":
    main()
