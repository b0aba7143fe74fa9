"""Fit a network of 50 units to two UCI regressions, and score it on the standard test rows."""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import bnn_drift as bd
from benchmarks._table import Table

# The published test log-likelihood of dropout, over 20 splits, and our aim for a full covariance.
SETS = {"concrete": (-2.93, -3.05), "energy": (-1.21, -0.8)}


def log_likelihood(x: Any, y: Any, test: Any, covariance: Any, seed: int, units: int = 50) -> float:
    """The mean over the test rows, in the target's own units."""
    scale = y[~test].std()
    x, y = ((a - a[~test].mean(0)) / a[~test].std(0) for a in (x, y))
    model = bd.models.mlp(x.shape[1], hidden=(units,))
    flt = bd.Filter(model, bd.drift.fixed(1.0), bd.inference.gauss_newton(covariance))
    state = flt.fit(flt.init(jax.random.key(seed)), x[~test], y[~test])
    return float(np.mean(flt.score(state, x[test], y[test])) - np.log(scale))


def read(path: Path) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Inputs, targets, and each split's test rows."""
    frame = pd.read_csv(path)
    splits = [frame.pop(name).to_numpy(bool) for name in frame.filter(regex=r"^test\d+$")]
    y = frame.pop("y").to_numpy(float)
    return frame.to_numpy(float), y, splits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, help="holds uci/concrete.csv and uci/energy.csv"
    )
    folder = parser.parse_args().data / "uci"
    table = Table("Data", "Covariance", "Dropout, published", "Test log-likelihood")
    for name, (published, aim) in SETS.items():
        x, y, splits = read(folder / f"{name}.csv")
        for covariance in ("full", "diagonal"):
            scores = [log_likelihood(x, y, test, covariance, i) for i, test in enumerate(splits)]
            mean, error = np.mean(scores), np.std(scores, ddof=1) / len(scores) ** 0.5
            cells = name, covariance, published, f"{mean:.2f} ± {error:.2f}"
            if covariance == "full":
                table.row(*cells, value=mean, low=aim)
            else:
                table.note(*cells)


if __name__ == "__main__":
    main()
