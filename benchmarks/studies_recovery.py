"""Recovery of terms and learning rates: 100 simulated people of 800 trials.

python benchmarks/studies_recovery.py [RUNS] [MEMBERS]
"""

import sys

import numpy as np

from trialwise.discovery import Architecture, Module
from trialwise.studies import plant, recover

WITH_LAGS = Architecture(
    states={"value": 0.0},
    signals={
        "chosen_1": "lag(chosen, 1)",
        "chosen_2": "lag(chosen, 2)",
        "paid_1": "lag(chosen * reward, 1)",
    },
    modules={
        "value_chosen": Module("value", "chosen", ["reward"], degree=1),
        "value_unchosen": Module("value", "not chosen", degree=1),
        "recent": Module(None, inputs=["chosen_1", "chosen_2", "paid_1"], degree=1),
    },
)


def weak_and_correlated(rng, n=100):
    """Terms half as strong; two lags that mimic each other, and a decoy that mimics learning."""
    rate, sensitivity = rng.beta(3, 4, n), rng.lognormal(np.log(4), 0.2, n)
    forgets, perseveres = (rng.permutation(n) % 2 for _ in range(2))
    coefficients = {
        "value_chosen: value": -rate,
        "value_chosen: reward": rate * sensitivity,
        "value_unchosen: value": -forgets * rng.beta(6, 42, n),
        "recent: chosen_1": perseveres * rng.normal(0.4, 0.1, n),
        "recent: chosen_2": perseveres * rng.normal(0.3, 0.1, n),
    }
    return plant(WITH_LAGS, coefficients)


if __name__ == "__main__":
    runs, members = map(int, [*sys.argv[1:], *["10", "0"][len(sys.argv) - 1 :]])
    design = {"participants": 100, "blocks": 8, "trials": 100, "settings": {"members": members}}
    for people in ("equations", {"weak": weak_and_correlated(np.random.default_rng(0))}):
        print(recover(None, people, runs=runs, **design), end="\n\n", flush=True)
