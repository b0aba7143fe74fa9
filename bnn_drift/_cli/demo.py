"""``bnn-drift demo``: two networks alike but for drift, on a curve that changes."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import bnn_drift as bd
from bnn_drift._cli.cache import reuse_compiled_code
from bnn_drift._reading import UserError

_BEFORE, _AFTER, _WINDOW = 3000, 500, 250
_NOISE = 0.15
_GRID = np.linspace(-2, 2, 80, dtype=np.float32)[:, None]


def _curve(x: np.ndarray, shifted: Any) -> np.ndarray:
    return np.where(shifted, -np.sin(1.5 * x[:, 0]), np.sin(1.5 * x[:, 0]))


def demo(out: Path, seed: int) -> None:
    figure = Figure(figsize=(11, 7), layout="constrained")
    if out.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise UserError(f"--out {out} is not the name of an image, such as demo.png")
    out.parent.mkdir(parents=True, exist_ok=True)
    reuse_compiled_code()

    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, (_BEFORE + _AFTER, 1))
    truth = _curve(x, np.arange(len(x)) >= _BEFORE)
    y = truth + _NOISE * random.normal(size=len(x))
    print(f"A curve flips at row {_BEFORE:,} of {len(x):,}. Two Bayesian networks predict each row")
    print("before they learn from it. Their mean absolute error:\n")
    print(f"{'':16}{'before the shift':>18}{'just after':>12}{'at the end':>12}", flush=True)

    flt = bd.Filter(bd.models.mlp(1, hidden=(16,)))
    (left, right), (errors, gammas) = figure.subplots(2, 2)
    # Where no time passes nothing drifts, so the twin needs no compilation of its own.
    for name, dt, colour, ax in (
        ("learned drift", 1.0, "C0", left),
        ("no drift", 0.0, "C1", right),
    ):
        state, history = flt.run(flt.init(jax.random.key(seed)), x, y, dt=dt)
        error = np.abs(np.asarray(history.prediction) - y)
        _print_errors(name, error)

        _, forecast = flt.run(state, _GRID, np.full(len(_GRID), np.nan), dt=0.0)
        _draw_forecast(ax, forecast, colour)
        ax.plot(x[-_WINDOW:], y[-_WINDOW:], "k.", markersize=3, label="latest rows")
        ax.set(title=f"{name.capitalize()}, {_AFTER:,} rows after the shift", ylim=(-2.5, 2.5))
        errors.plot(np.arange(25, len(x), 50), error.reshape(-1, 50).mean(1), colour, label=name)
        if dt:
            bd.plots.gamma(history, ax=gammas).set(title="The drift that was learned")
    _print_errors("the true curve", np.abs(truth - y))

    errors.axvline(_BEFORE, color="grey", linestyle=":", label="shift")
    errors.set(title="Mean absolute error", xlabel="row", ylim=(0, None))
    errors.legend()
    left.legend(fontsize="small", ncols=3)
    figure.savefig(out, dpi=120)
    print(f"\nwrote {out}")


def _print_errors(name: str, error: np.ndarray) -> None:
    before, after, end = (
        error[start:][:_WINDOW].mean() for start in (_BEFORE - _WINDOW, _BEFORE, -_WINDOW)
    )
    print(f"{name:16}{before:18.2f}{after:12.2f}{end:12.2f}", flush=True)


def _draw_forecast(ax: Axes, forecast: bd.History, colour: str) -> None:
    mean = np.asarray(forecast.prediction)
    reach = 2 * np.sqrt(
        np.asarray(forecast.noise_variance) + np.asarray(forecast.parameter_variance)
    )
    ax.fill_between(_GRID[:, 0], mean - reach, mean + reach, color=colour, alpha=0.25, linewidth=0)
    ax.plot(_GRID, mean, colour, label="forecast ± 2 sd")
    ax.plot(_GRID, _curve(_GRID, False), "--", color="grey", label="old curve")
    ax.set(xlabel="x", ylabel="y")
