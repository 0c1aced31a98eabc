"""Coverage of the 90% intervals of category models whose likelihood is too rough to sample.

python benchmarks/category_intervals.py STUDIES MODEL [MODEL ...]

In each study, 16 simulated learners do 96 trials of type IV. Every parameter varies around its
default, with its prior SD.
"""

import sys

import numpy as np
import pandas as pd

from trialwise import category, read_trials, simulate
from trialwise.inference.likelihood import build_cohort
from trialwise.inference.parameters import Parameters
from trialwise.tasks import CategoryTask

PARTICIPANT_COUNT, TRIAL_COUNT = 16, 96


def run_study(model, seed):
    """Return each parameter's coverage with and without the bootstrap."""
    task = CategoryTask("type-4")
    learner = category.make_learner(model, task, lapse=0.03)
    parameters = Parameters.from_learner(learner)
    centre, _, spread = parameters.build_hyperprior(learner)
    truth = np.random.default_rng(seed).normal(centre, spread, (PARTICIPANT_COUNT, len(centre)))
    frame = simulate(build_cohort(learner, parameters, truth), task, trials=TRIAL_COUNT, seed=seed)
    fitted = category.fit_people(read_trials(frame), model)
    values = parameters.constrain_array(truth).ravel()
    tables = {"calibrated": fitted.estimates(), "normal": fitted.drop_training().estimates()}
    return pd.DataFrame(
        {
            name: ((x["low"] <= values) & (values <= x["high"])).groupby(x["parameter"]).mean()
            for name, x in tables.items()
        }
    )


if __name__ == "__main__":
    for model_name in sys.argv[2:]:
        studies = [run_study(model_name, seed) for seed in range(int(sys.argv[1]))]
        coverage = sum(studies) / len(studies)
        print(
            f"{model_name}: {coverage.mean().round(2).to_dict()}\n{coverage.round(2)}", flush=True
        )
