"""How often the predictive checks flag a wrong model and the true one, in ten simulated studies."""

import trialwise
from trialwise.studies import candidate, run_predictive_checks

CASES = [  # the true model, the wrong one, the design, and its roles
    ("gonogo", "rw", {"blocks": 2, "trials": 120}, {"cue": "cue", "no_response": "nogo"}),
    ("rw-sticky", "rw", {"blocks": 4, "trials": 60}, {}),
    ("rw-sticky", "rw", {"task_settings": {"n_options": 24}, "blocks": 2, "trials": 120}, {}),
    ("rw-sticky", "rw", {"task": "reversal", "blocks": 2, "trials": 120}, {}),
]

if __name__ == "__main__":
    for true_model, wrong_model, design, roles in CASES:
        flagged_counts = {true_model: [], wrong_model: []}
        for seed in range(10, 20):
            frame = trialwise.simulate(true_model, participants=30, spread=1, seed=seed, **design)
            table = trialwise.read_trials(frame, **roles)
            for name, counts in flagged_counts.items():
                checks = run_predictive_checks(candidate(name).fit(table), table, seed=seed)
                counts.append(checks.flagged_count)
        for name, counts in flagged_counts.items():
            print(
                f"{name} on {true_model}, {design}: flagged in {sum(map(bool, counts))}; {counts}"
            )
