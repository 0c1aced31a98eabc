"""Does an exported classifier keep its accuracy in an independent simulator?

    python benchmarks/spiking_nir.py DATA.npz [--no-recurrent] [--peer-python PYTHON]

Trains a default classifier, exports it to a NIR file, and runs the test sequences through that
file in Norse, in a process that does not import trialwise. Norse 1.1 imports no LI node, so the
readout's is mapped to its leaky integrator here. All other nodes use Norse's own importer.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import nir
import numpy as np

DT = 1e-3


def simulate_in_norse(directory):
    import nirtorch
    import torch
    from norse.torch.module.leaky_integrator_box import LIBoxCell, LIBoxParameters
    from norse.torch.utils.import_nir import _import_norse_module

    def import_node(node):
        if not isinstance(node, nir.LI):
            return _import_norse_module(node, dt=DT)
        np.testing.assert_array_equal(node.r, 1)
        inverse_tau = torch.tensor(1 / node.tau, dtype=torch.float32)
        return LIBoxCell(LIBoxParameters(inverse_tau, torch.zeros(len(node.tau))), dt=DT)

    model = nirtorch.load(nir.read(directory / "graph.nir"), import_node)
    test = np.load(directory / "test.npz")
    x, mask = test["x"], test["mask"]
    lengths, predictions = mask.sum(axis=1), np.zeros(len(x), int)
    for length in np.unique(lengths):  # NIR has no masks, so each length is a batch
        rows, state = lengths == length, None
        sequences = torch.tensor(x[rows][mask[rows]].reshape(rows.sum(), length, -1))
        with torch.no_grad():
            for step_input in sequences.float().unbind(1):
                logits, state = model(step_input, state)
        predictions[rows] = logits.argmax(1)
    np.save(directory / "predictions.npy", predictions)


def main():
    from trialwise import spiking

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--recurrent", action=argparse.BooleanOptionalAction)
    parser.add_argument("--peer-python", default=sys.executable, help="interpreter with Norse")
    arguments = parser.parse_args()
    result = spiking.train_classifier(arguments.data, recurrent=arguments.recurrent)
    test = result.sequences
    with tempfile.TemporaryDirectory() as directory:
        nir.write(Path(directory, "graph.nir"), spiking.to_nir(result.model.network, dt=DT))
        np.savez(Path(directory, "test.npz"), x=test.examples, mask=test.step_mask)
        subprocess.run([arguments.peer_python, __file__, "--norse", directory], check=True)
        predictions = np.load(Path(directory, "predictions.npy"))
    differences = (predictions != result.probabilities.argmax(axis=1)).sum()
    print(result)
    print(f"Norse: {(predictions == test.labels).mean():.2%}; {differences} predictions differ.")


if __name__ == "__main__":
    simulate_in_norse(Path(sys.argv[2])) if sys.argv[1:2] == ["--norse"] else main()
