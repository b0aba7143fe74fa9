"""Learned rates and smoothed paths, on streams whose true path is known."""

import argparse
import functools
from typing import Any

import jax
import numpy as np
from scipy import stats

import bnn_drift as bd
from benchmarks._table import Table
from benchmarks.hindsight import peers

KEY, NOISE = jax.random.key(0), 0.5
RATES = np.array([1e-2, 1e-4, 0, 0])
MODEL = bd.models.linear(len(RATES), noise=NOISE, bias=False)
INFERENCES = {
    "mean-field": bd.inference.gauss_newton("diagonal"),
    "full": bd.inference.gauss_newton("full"),
}


def simulate(gamma: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x, y and the weights, each of which keeps `gamma` on the way into each row."""
    random = np.random.default_rng(seed)
    x, weights = random.normal(size=gamma.shape), [random.normal(size=gamma.shape[1])]
    for kept in gamma:
        weights.append(kept * weights[-1] + np.sqrt(1 - kept**2) * random.normal(size=len(kept)))
    path = np.array(weights[1:])
    return x, np.sum(x * path, axis=1) + NOISE * random.normal(size=len(x)), path


def smoothed(flt: bd.Filter, x: np.ndarray, y: np.ndarray, **options: Any) -> bd.History:
    options |= {"smooth": True, "max_records": len(y), "num_paths": 1}
    return jax.device_get(flt.run(flt.init(KEY), x, y, **options)[1])


def distance(path: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sqrt(np.mean((path - truth) ** 2)))


def coverage(mean: np.ndarray, scale: np.ndarray, truth: np.ndarray) -> float:
    return float(np.mean(np.abs(mean - truth) < stats.norm.ppf(0.95) * scale))


def exact(table: Table, options: argparse.Namespace) -> None:
    flt, worst = bd.Filter(MODEL, bd.drift.fixed(delta={"w": RATES}), INFERENCES["full"]), []
    for seed in range(options.seeds):
        random = np.random.default_rng([seed, 1])
        gaps = random.exponential(size=options.rows)
        gamma = np.exp(-gaps[:, None] * RATES)
        x, y, _ = simulate(gamma, seed)
        y[random.random(options.rows) < 0.2] = np.nan
        path = smoothed(flt, x, y, dt=gaps, record="w").path
        mean, scale = peers.smoothed_moments(peers.kalman(x, y, gamma, NOISE))
        worst.append([abs(path.mean["w"] - mean).max(), abs(path.scale["w"] / scale - 1).max()])
    for name, gap in zip(("means", "scales, relative"), np.max(worst, axis=0), strict=True):
        measure = f"largest difference from statsmodels: {name}"
        table.row(
            "gaps, missing rows", "fixed, full", measure, "", f"{gap:.0e}", value=gap, high=1e-3
        )


def rates(table: Table, options: argparse.Namespace) -> None:
    gamma = np.tile(np.exp(-RATES), (options.rows, 1))
    streams = [simulate(gamma, seed) for seed in range(options.seeds)]
    told = [peers.kalman(x, y, gamma, NOISE) for x, y, _ in streams]

    drifts = {
        "told the rates": bd.drift.fixed(delta={"w": RATES}),
        "auto": bd.drift.auto(),
        "adaptive": bd.drift.adaptive("parameter"),
    }

    def error(paths: list[np.ndarray]) -> float:
        pairs = zip(paths, streams, strict=True)
        return np.mean([distance(own[:, 2:], truth[:, 2:]) for own, (*_, truth) in pairs])

    for covariance, inference in INFERENCES.items():
        for name, drift in drifts.items():
            flt = bd.Filter(MODEL, drift, inference)
            run = functools.partial(flt.run, flt.init(KEY), record="w", max_records=options.rows)
            runs = [jax.device_get(run(x, y)[1]) for x, y, _ in streams]
            regret = np.mean([k.llf_obs for k in told]) - np.mean([h.log_predictive for h in runs])
            errors = (
                error([kalman.filtered_state.T for kalman in told]),
                error([history.path.mean["w"] for history in runs]),
            )
            for measure, pair, most in (
                ("regret, nats a row", (0.0, regret), 0.025),
                ("error of the constant weights", errors, 0.06),
            ):
                cells = "four rates", f"{name}, {covariance}", measure, *pair
                if name == "adaptive":
                    table.row(*cells, value=pair[1], high=most)
                else:
                    table.note(*cells)


def bands(table: Table, options: argparse.Namespace) -> None:
    shape = options.rows, len(RATES)
    kinds = {
        "gradual": np.full(shape, 0.998),
        "abrupt": np.ones(shape) * (np.arange(options.rows) % 250 > 0)[:, None],
    }
    for kind, gamma in kinds.items():
        streams = [simulate(gamma, seed) for seed in range(options.seeds)]
        truth = np.stack([weights for *_, weights in streams])
        told = [peers.smoothed_moments(peers.kalman(x, y, gamma, NOISE)) for x, y, _ in streams]
        best_mean, best_scale = np.stack(told, axis=1)
        for covariance, inference in INFERENCES.items():
            for name, drift in (("auto", None), ("adaptive", bd.drift.adaptive())):
                flt = bd.Filter(MODEL, drift, inference)
                paths = [smoothed(flt, x, y, record="w").path for x, y, _ in streams]
                mean, scale = np.stack([(own.mean["w"], own.scale["w"]) for own in paths], axis=1)
                shares = coverage(best_mean, best_scale, truth), coverage(mean, scale, truth)
                cells = kind, f"{name}, {covariance}"
                table.row(*cells, "90% coverage", *shares, value=shares[1], low=0.85, high=0.95)
                table.note(*cells, "error", distance(best_mean, truth), distance(mean, truth))


def rules(table: Table, options: argparse.Namespace) -> None:
    """Every other drift rule and covariance, on the gradual stream."""
    gamma, drift = np.full((options.rows, len(RATES)), 0.998), bd.drift
    streams, known = [simulate(gamma, seed) for seed in range(options.seeds)], drift.fixed(0.998)
    truth = np.stack([weights for *_, weights in streams])
    filters = {
        "fixed, mean-field": bd.Filter(MODEL, known, INFERENCES["mean-field"]),
        "fixed, rank 2": bd.Filter(MODEL, known, bd.inference.gauss_newton("low_rank", rank=2)),
        "fixed, elbo": bd.Filter(MODEL, known, bd.inference.elbo()),
        "custom": bd.Filter(MODEL, drift.custom(lambda _, carry: ({"w": 0.998}, carry))),
        "changepoint": bd.Filter(MODEL, drift.changepoint()),
        "gradient": bd.Filter(MODEL, drift.gradient()),
        "linearized": bd.Filter(MODEL, drift.linearized()),
    }
    for name, flt in filters.items():
        paths = [smoothed(flt, x, y, record="w").path for x, y, _ in streams]
        found = []
        for kind in ([own.filtered for own in paths], paths):
            mean, scale = np.stack([(own.mean["w"], own.scale["w"]) for own in kind], axis=1)
            found.append((distance(mean, truth), coverage(mean, scale, truth)))
        for measure, pair in zip(("error", "90% coverage"), np.transpose(found), strict=True):
            table.note("gradual", f"{name}; the peer is unsmoothed", measure, *pair)


def network(table: Table, options: argparse.Namespace) -> None:
    """The function at a few inputs, beside the same run's filtered one."""
    progress, flt = np.linspace(0, 1, options.rows), bd.Filter(bd.models.mlp(2))

    def function(x: np.ndarray, phase: np.ndarray) -> np.ndarray:
        return np.cos(x[..., 0] + phase) + np.tanh(x[..., 1]) * np.sin(phase) / 2

    for kind, phase in {
        "turning curve": 4 * progress,
        "jumping curve": 2 * (3 * progress // 1),
    }.items():
        found = []
        for seed in range(options.seeds):
            random = np.random.default_rng(seed)
            x, at = random.normal(size=(options.rows, 2)), random.uniform(-1.5, 1.5, (10, 2))
            y = function(x, phase) + 0.3 * random.normal(size=options.rows)
            path, truth = smoothed(flt, x, y, at=at).path, function(at, phase[:, None])
            found.append(
                [
                    (distance(own.mean["y"], truth), coverage(own.mean["y"], own.scale["y"], truth))
                    for own in (path.filtered, path)
                ]
            )
        for measure, pair in zip(("error", "90% coverage"), np.mean(found, axis=0).T, strict=True):
            table.note(kind, "network; the peer is unsmoothed", measure, *pair)
