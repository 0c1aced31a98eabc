"""One training step (forward, backward, Adam; batch 64) beside traceTorch, snnTorch and Spyx.

    python benchmarks/spiking_speed.py [--libraries trialwise spyx] [--layers LIB]

Each library runs in its own process, and a peer that is not installed is left out. Every network
is linear maps between spiking layers, then a leaky integrator, with the loss at the last step.
A PyTorch peer is timed with its linear maps inside the loop over time and outside it; the faster
way counts. "plain" is trialwise under one ordinary `filter_jit`, without `train_step`.
"""

import argparse
import importlib.util
import json
import os
import resource
import subprocess
import sys
import time
from itertools import pairwise

import numpy as np

BATCH = 64
RECURRENT = "recurrent LIB"
CASES = [
    ("LIB", (784, 128, 10), 100),
    ("LIB", (1, 128, 128, 10), 784),
    (RECURRENT, (784, 128, 10), 100),
    (RECURRENT, (1, 128, 128, 10), 784),
    ("DSRLITS", (784, 128, 10), 100),
    ("DSRLITS", (1, 128, 128, 10), 784),
]
PEER_LAYERS = {"tracetorch": ("LIB", "DSRLITS"), "snntorch": ("LIB",), "spyx": ("LIB", RECURRENT)}
LIBRARIES = ("trialwise", "plain", *PEER_LAYERS)


def build_trialwise_step(name, widths, x, y, *, plain):
    import equinox as eqx
    import jax
    import optax

    from trialwise import spiking

    stages = []
    for index, (inputs, n) in enumerate(pairwise(widths)):
        if index == len(widths) - 2:
            cell = spiking.layer("LI", n)
        elif name == RECURRENT:
            weights = np.random.default_rng(index).normal(0, 0.01, (n, n))
            cell = spiking.layer("LIB", n, recurrent_weights=weights)
        else:
            cell = spiking.layer(name, n)
        stages += [eqx.nn.Linear(inputs, n, key=jax.random.key(index)), cell]
    network, adam = spiking.Network(stages), optax.adam(1e-3)
    training_state = [network, adam.init(eqx.filter(network, eqx.is_array))]

    def loss(network, batch):
        logits = network.run(batch[0] if plain else batch[0].swapaxes(0, 1))[0][-1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[1]).mean(), None

    @eqx.filter_jit
    def update(network, state, batch):
        updates, state = adam.update(eqx.filter_grad(loss, has_aux=True)(network, batch)[0], state)
        return eqx.apply_updates(network, updates), state

    batch = jax.device_put((x if plain else x.swapaxes(0, 1).copy(), y))
    pieces = spiking.count_pieces(BATCH, len(x), max(widths), recurrent=name == RECURRENT)

    def step():
        if plain:
            training_state[:] = update(*training_state, batch)
        else:
            training_state[:] = spiking.train_step(
                training_state[0], adam, training_state[1], loss, batch, pieces
            )[:2]
        jax.block_until_ready(training_state)

    return step


def build_pytorch_step(library, name, widths, x, y, *, precompute_linear):
    import torch

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    if library == "tracetorch":
        from tracetorch import snn

        cells = [getattr(snn, name)(n) for n in widths[1:-1]] + [snn.LI(widths[-1])]
    else:
        import snntorch

        def build_leaky(n, **options):
            learned = {"learn_beta": True, "learn_threshold": not options}
            return snntorch.Leaky(torch.full((n,), 0.9), torch.ones(n), **learned, **options)

        cells = [*map(build_leaky, widths[1:-1]), build_leaky(widths[-1], reset_mechanism="none")]
    linears = [torch.nn.Linear(*pair) for pair in pairwise(widths)]
    adam = torch.optim.Adam(torch.nn.ModuleList(linears + cells).parameters(), 1e-3)
    x, y = torch.from_numpy(x), torch.from_numpy(y).long()

    def advance(cell, current):
        if library == "tracetorch":
            return cell(current)
        return cell(current)[1 if cell is cells[-1] else 0]

    def step():
        for cell in cells:
            cell.reset_states() if library == "tracetorch" else cell.reset_mem()
        if precompute_linear:
            signal = x
            for linear, cell in zip(linears, cells, strict=True):
                signal = torch.stack(
                    [advance(cell, step_input) for step_input in linear(signal).unbind()]
                )
            signal = signal[-1]
        else:
            for signal in x:
                for linear, cell in zip(linears, cells, strict=True):
                    signal = advance(cell, linear(signal))
        adam.zero_grad()
        torch.nn.functional.cross_entropy(signal, y).backward()
        adam.step()

    return step


def build_spyx_step(name, widths, x, y):
    import jax
    import optax
    from flax import nnx
    from spyx import nn

    rngs, stages, adam = nnx.Rngs(0), [], optax.adam(1e-3)
    for index, (inputs, n) in enumerate(pairwise(widths)):
        cell = nn.LI if index == len(widths) - 2 else nn.RLIF if name == RECURRENT else nn.LIF
        stages += [nnx.Linear(inputs, n, rngs=rngs), cell((n,), rngs=rngs)]
    graph, parameters = nnx.split(nn.Sequential(*stages))
    training_state, batch = [parameters, adam.init(parameters)], jax.device_put((x, y))

    def loss(parameters, x, y):
        logits = nn.run(nnx.merge(graph, parameters), x)[0][-1]
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    @jax.jit
    def update(parameters, state, x, y):
        updates, state = adam.update(jax.grad(loss)(parameters, x, y), state)
        return optax.apply_updates(parameters, updates), state

    def step():
        training_state[:] = jax.block_until_ready(update(*training_state, *batch))

    step(), step()  # its weakly typed parameters make JAX compile three times
    return step


def time_step(step):
    """The median wall time of 5 to 21 steps, after one to warm up."""
    step()
    times = []
    while len(times) < 5 or (len(times) < 21 and sum(times) < 3):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def measure_library(library, layers):
    """Seconds for each case, and the process's peak memory in GB."""
    results, rng = {}, np.random.default_rng(0)
    for name, widths, steps in CASES:
        if name not in layers or name not in PEER_LAYERS.get(library, layers):
            continue
        x = np.float32(rng.random((steps, BATCH, widths[0])) < (0.03 if widths[0] > 1 else 0.2))
        y = rng.integers(10, size=BATCH, dtype=np.int32)
        if library in ("trialwise", "plain"):
            variants = [build_trialwise_step(name, widths, x, y, plain=library == "plain")]
        elif library == "spyx":
            variants = [build_spyx_step(name, widths, x, y)]
        else:
            variants = [
                build_pytorch_step(library, name, widths, x, y, precompute_linear=variant)
                for variant in (False, True)
            ]
        results[f"{name} {'-'.join(map(str, widths))} x {steps}"] = min(map(time_step, variants))
    return results | {"peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--layers", nargs="+", default=[name for name, _, _ in CASES])
    arguments = parser.parse_args()

    import pandas as pd

    columns = {}
    for library in arguments.libraries:
        if library == "plain" or importlib.util.find_spec(library):
            command = [sys.executable, __file__, "--child", library, *arguments.layers]
            output = subprocess.check_output(command, text=True)
            columns[library] = json.loads(output.splitlines()[-1])
    table = pd.DataFrame(columns)
    print(f"Seconds a step:\n{table.round(4)}\n")
    print(f"As a multiple of trialwise's:\n{table.div(table.trialwise, axis=0).round(2)}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure_library(sys.argv[2], sys.argv[3:])))
    else:
        main()
