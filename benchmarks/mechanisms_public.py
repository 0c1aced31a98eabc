"""The mechanism search on public data: accuracy, agreement between halves, and coverage.

python benchmarks/mechanisms_public.py accuracy|halves|gru|coverage DATA_DIRECTORY NAME [NAME ...]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import trialwise
from trialwise.data.exclusions import take_participants
from trialwise.data.splits import make_test_split
from trialwise.discovery.automatic import fit_mechanism_stages
from trialwise.discovery.mechanisms.result import fit_mechanisms
from trialwise.discovery.mechanisms.stability import ESTABLISHED_FREQUENCY
from trialwise.discovery.settings import Settings
from trialwise.studies.candidates import candidate

DATA_SETS = {
    "dezfouli": "dezfouli2019_choices_diagno.csv.gz participant=ID block=trial choice=key",
    "bahrami": "bahrami2020_four_armed.csv.gz participant=session",
    "gershman": "gershman2018_data2.csv participant=subject",
    "witte": "witte2025_restless.csv.gz participant=ID block=session choice=chosen",
    "steingroever": "steingroever2015_iowa.csv.gz participant=Subj",
    "ganesh": "ganesh2024.csv.gz participant=ID block=blocks trial=trials reward=correct "
    "stimuli=contrast_left,contrast_right",
    "braun": "braun2018.csv.gz participant=subject choice=transcode reward=none trial=none "
    "stimuli=difference,current,other",
    "zorowitz": "zorowitz2023_gonogo.csv.gz participant=subject session=session reward=outcome "
    "cue=stimulus stimuli=valence",
    "collins": "collins2014_rlwm.csv.gz participant=subno reward=rew missing=-1 cue=stimseq "
    "stimuli=ns",
}
TEST_BLOCKS = dict.fromkeys(["dezfouli", "ganesh", "braun"], "3,6,9")
FIELD_MODELS = {"zorowitz": "gonogo", "collins": "rlwm"}


def read_data_set(name, directory):
    file_name, *roles = DATA_SETS[name].split()
    frame = pd.read_csv(Path(directory, file_name))
    if name == "steingroever":
        frame["reward"] = frame["wi"] + frame["lo"]
    elif name == "braun":  # an id that goes through the blocks twice counts as two participants
        frame["subject"] = ((frame["subject"].diff() != 0) | (frame["block"].diff() < 0)).cumsum()
    elif name == "zorowitz":
        screening = pd.read_csv(Path(directory, "zorowitz2023_gonogo_people.csv.gz"))
        frame = frame[frame["subject"].isin(screening.query("reject == 0")["subject"])]
    table = trialwise.read_trials(frame, **dict(role.split("=") for role in roles))
    return table, make_test_split(table, TEST_BLOCKS.get(name))


def score_test_trials(case, directory):
    """Score one data set. `case` may end in a limit on the terms, as in `dezfouli-9`."""
    name, _, max_terms = case.partition("-")
    table, split = read_data_set(name, directory)
    training, rows = table.select(split.train), table.scored & split.test
    settings = Settings(max_terms=int(max_terms or Settings.max_terms))
    fit = fit_mechanism_stages(training, None, settings, by_block=split.by_block).fit
    population = fit.population_fit
    score = np.exp(fit.model.replay_table(fit.model.prepare(table)).log_probability[rows].mean())
    print(f"{case}: {score:.4f}, {len(fit.parameters)} terms, {fit!r}")
    if "pavlovian_weight" in population.form.parameters:
        weights = fit.estimates.values[:, population.form.indices["pavlovian_weight"]]
        trials = {"go": training.choice, "valence": training.stimuli["valence"]}
        rates = pd.DataFrame(trials).groupby([training.participant, "valence"])["go"].mean()
        correlation = np.corrcoef(weights, rates[:, 1] - rates[:, 0])[0, 1]
        print(f"  Pavlovian weight and raw bias correlate {correlation:.2f}")
    if name in FIELD_MODELS:
        score_model(name, directory, FIELD_MODELS[name])


def score_model(name, directory, model_name="gru"):
    table, split = read_data_set(name, directory)
    model = candidate(model_name).fit(table.select(split.train), by_block=split.by_block)
    log_probability = model.replay_table(model.prepare(table)).log_probability
    print(f"{name}, {model_name}: {np.exp(log_probability[table.scored & split.test].mean()):.4f}")


def compare_halves(name, directory):
    table, split = read_data_set(name, directory)
    training = table.select(split.train)
    indices = np.random.default_rng(1).permutation(len(table.participants))
    halves = [take_participants(training, np.sort(indices[first::2])) for first in (0, 1)]
    fits = [fit_mechanisms(half, by_block=split.by_block) for half in halves]
    selections = [fit.population_fit.mechanisms for fit in fits]
    matches = []
    for fit, selected, other in zip(fits, selections, selections[::-1], strict=True):
        established = [
            mechanism
            for mechanism in selected
            if fit.stability.compute_frequency(mechanism, selected) >= ESTABLISHED_FREQUENCY
        ]
        families = {mechanism.family for mechanism in other}
        matches += [(m in other, m.family in families) for m in established]
        print(" ", [m.key + "*" * (m in established) for m in selected])
    by_name, by_family = map(sum, zip(*matches, strict=True))
    print(
        f"{name}: of {len(matches)} established, the other half has {by_name} by name and "
        f"{by_family} by family",
        flush=True,
    )


def measure_coverage(name, directory, study_count=3):
    """Simulate studies from the population that is discovered in a data set, and refit them."""
    table, split = read_data_set(name, directory)
    found = fit_mechanisms(table.select(split.train), by_block=split.by_block)
    fit, records = found.pool.fit, []
    mean, covariance = fit.posterior.weights[0], fit.posterior.covariance
    for seed in range(100, 100 + study_count):
        rng = np.random.default_rng(seed)
        truth = rng.multivariate_normal(mean, covariance, len(table.participants))
        truth = fit.form.constrain(np.where(fit.is_personal, truth, mean))
        frame = trialwise.simulate(
            replace(found.model, values=truth), data=found.training, seed=seed
        )
        simulated = trialwise.read_trials(frame[["participant", "block", "choice", "reward"]])
        refit = fit_mechanisms(simulated, found.architecture, by_block=split.by_block)
        order = [refit.population_fit.form.indices[name] for name in fit.form.parameters]
        estimates = type(refit.estimates)(*(field[..., order] for field in refit.estimates))
        is_covered = (estimates.lower <= truth) & (truth <= estimates.upper)
        covers_mean = (estimates.mean_lower <= mean) & (mean <= estimates.mean_upper)
        records.append([is_covered.mean(axis=0), covers_mean, estimates.ess])
    personal, population, ess = np.mean(records, axis=0)
    personal = personal[fit.is_personal]
    print(
        f"{name}: {len(personal)} personal parameters cover {personal.mean():.3f} "
        f"({personal.min():.2f} to {personal.max():.2f}), population means "
        f"{population.mean():.2f}; ESS {np.median(ess):.0f}"
    )


if __name__ == "__main__":
    mode, data_directory, *cases = sys.argv[1:]
    run_case = {
        "accuracy": score_test_trials,
        "halves": compare_halves,
        "gru": score_model,
        "coverage": measure_coverage,
    }[mode]
    for case_name in cases:
        run_case(case_name, data_directory)
        sys.stdout.flush()
