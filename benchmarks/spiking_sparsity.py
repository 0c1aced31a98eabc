"""Test accuracy against sparsity: the default classifier at several firing penalties.

python benchmarks/spiking_sparsity.py [DATA] [--penalties 0 1 10]

Without DATA it takes scikit-learn's digits, pixel by pixel.
"""

import argparse

import pandas as pd

from trialwise import spiking


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--penalties", nargs="+", type=float, default=[0, 1, 4, 16, 64])
    arguments = parser.parse_args()
    data = spiking.read_sequences(arguments.data)
    rows = {}
    for penalty in arguments.penalties:
        result = spiking.train_classifier(data, firing_penalty=penalty, baselines=False)
        rows[penalty] = result.comparison.iloc[0].drop("model")
    print(pd.DataFrame(rows).T.astype(float).round(4).rename_axis("firing_penalty").to_string())


if __name__ == "__main__":
    main()
