"""Track drifting regression weights, against the Kalman filter that is told the true γ."""

import argparse

import jax
import numpy as np

import bnn_drift as bd
from benchmarks._table import Table
from benchmarks.hindsight import peers

FEATURES, NOISE = 5, 0.5
# The most regret allowed to the mean-field and the full covariance.
TARGETS = {"constant": (0.01, 0.01), "OU, γ = 0.998": (0.06, 0.03), "redrawn": (0.12, 0.07)}


def true_gammas(kind: str, rows: int) -> np.ndarray:
    if kind == "redrawn":
        return np.where(np.arange(rows) % 250 == 0, 0.0, 1.0)
    return np.full(rows, 1.0 if kind == "constant" else 0.998)


def simulate(gammas: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    x, w = random.normal(size=(len(gammas), FEATURES)), random.normal(size=FEATURES)
    y = NOISE * random.normal(size=len(gammas))
    for row, gamma in enumerate(gammas):
        w = gamma * w + np.sqrt(1 - gamma**2) * random.normal(size=FEATURES)
        y[row] += x[row] @ w
    return x, y


def measure(flt: bd.Filter, kind: str, rows: int, seed: int) -> tuple[float, float, float]:
    """The oracle's log loss, the filter's, and the coverage of its 90% intervals."""
    gammas = true_gammas(kind, rows)
    x, y = simulate(gammas, seed)
    _, history = flt.run(flt.init(jax.random.key(seed)), x, y, num_samples=2000)
    return (
        -peers.kalman(x, y, np.outer(gammas, np.ones(FEATURES)), NOISE).llf_obs.mean(),
        -np.mean(np.asarray(history.log_predictive)),
        bd.coverage(history, y),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    model = bd.models.linear(FEATURES, noise=NOISE, bias=False)
    full = bd.inference.gauss_newton("full")
    mean_field = bd.Filter(model, inference=bd.inference.gauss_newton("diagonal"))
    filters = {"mean-field": mean_field, "full": bd.Filter(model)}
    static = bd.Filter(model, bd.drift.fixed(1.0), full, max_surprise=None)

    def average(flt: bd.Filter, kind: str) -> list[float]:
        runs = [measure(flt, kind, options.rows, seed) for seed in options.seeds]
        return np.mean(runs, axis=0).tolist()

    table = Table("Weights", "Filter", "Measure", "Kalman log loss", "Result")
    for kind, limits in TARGETS.items():
        oracle, loss, _ = average(static, kind)
        table.note(kind, "no drift", "regret", oracle, loss - oracle)
        for (name, flt), limit in zip(filters.items(), limits, strict=True):
            oracle, loss, coverage = average(flt, kind)
            table.row(kind, name, "regret", oracle, loss - oracle, value=loss - oracle, high=limit)
            table.row(kind, name, "90% coverage", "", coverage, value=coverage, low=0.87, high=0.93)


if __name__ == "__main__":
    main()
