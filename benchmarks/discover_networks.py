"""One pass of the network stage over Dezfouli's training blocks: ours beside SPICE's.

Both have the four-module working-memory architecture, the residual cell and ten members.
Our sindy_weight is 0.01, and SPICE has its default. Compilation is left out on both sides.
SPICE must be importable.

python benchmarks/discover_networks.py dezfouli2019_choices_diagno.csv.gz
"""

import contextlib
import json
import sys
import time

import pandas as pd
from measure import measure

MEMBERS = 10


def training_trials(path):
    frame = pd.read_csv(path).query("trial not in (3, 6, 9)")
    columns = {"participant": pd.factorize(frame["ID"])[0], "block": frame["trial"]}
    choice = (frame["key"] == "R2").astype(int)
    return pd.DataFrame(columns | {"choice": choice, "reward": frame["reward"]}).reset_index(
        drop=True
    )


def clocks():
    return time.perf_counter(), time.process_time()


def ours(frame):
    import jax
    import numpy as np

    from trialwise import read_trials
    from trialwise._utils.threads import map_in_threads
    from trialwise.discovery import load_architecture
    from trialwise.discovery.architecture.dynamics import Dynamics
    from trialwise.discovery.architecture.packing import pack_table
    from trialwise.discovery.equations.library import build_library
    from trialwise.discovery.networks import training as networks

    table = read_trials(frame)
    dynamics = Dynamics.from_table(load_architecture("working-memory"), table)
    data = pack_table(dynamics, table, shuffle=0)
    library, _ = build_library(dynamics, data)

    def one_pass(seed):
        rng = np.random.default_rng(seed)
        member = networks.init_member(library, "residual", len(table.participants), rng)
        adam = networks.OPTIMIZER.init(member)
        for people, chunk in zip(data.lanes.participant, data.chunks, strict=True):
            noise = rng.normal(0, 0.2, (8, len(people)))
            batch = networks.TrainingBatch(chunk, people, noise, 0.01, 0.01, 1e4)
            step = networks.train_step(library, "residual", member, adam, batch)
            member, adam = jax.block_until_ready(step)

    one_pass(0)
    stamps = [clocks()]
    for _ in range(3):
        map_in_threads(one_pass, range(MEMBERS))
        stamps.append(clocks())
    return stamps


def spice(frame):
    from spice import SpiceEstimator, csv_to_dataset
    from spice.precoded import workingmemory

    data = csv_to_dataset(frame)
    estimator = SpiceEstimator(
        workingmemory.SpiceModel,
        workingmemory.CONFIG,
        n_participants=frame["participant"].nunique(),
        ensemble_size=MEMBERS,
        epochs=1000,
        kwargs_spice_class={"reward_binary": True},
    )
    stamps = []

    def after_each_epoch(*_):  # an epoch is one full-batch step
        stamps.append(clocks())
        if len(stamps) == 3:
            raise TimeoutError

    estimator.rnn_optimizer.register_step_post_hook(after_each_epoch)
    with contextlib.suppress(TimeoutError):
        estimator.fit(data.xs, data.ys)
    return stamps


if __name__ == "__main__":
    if sys.argv[2:]:
        stamps = {"ours": ours, "spice": spice}[sys.argv[2]](training_trials(sys.argv[1]))
        print("\n" + json.dumps(pd.DataFrame(stamps).diff().min().tolist()))
    else:
        passes = {}
        for side in ("ours", "spice"):
            cost = measure(__file__, sys.argv[1], side)
            wall, cpu = passes[side] = json.loads(cost.output.splitlines()[-1])
            print(
                f"{side}: {wall:.2f} s wall, {cpu:.2f} s CPU a pass; {cost.gigabytes:.2f} GB",
                flush=True,
            )
        wall, cpu = (b / a for a, b in zip(*passes.values(), strict=True))
        print(f"SPICE takes {wall:.1f} times the wall time and {cpu:.1f} times the CPU time.")
