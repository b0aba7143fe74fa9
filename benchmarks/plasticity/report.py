"""Tables and figures."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from benchmarks.plasticity.methods import METHODS, Settings

BASELINES = ("sgd", "l2_init", "shrink_and_perturb", "hard_reset", "hard_reset_last")
RECYCLERS = ("continual_backprop", "redo", "self_normalized")
_MOST_POINTS = 20
_COLORS = {
    "sgd": "tab:blue",
    "adam": "tab:blue",
    "ten_steps": "navy",
    "l2_init": "tab:orange",
    "shrink_and_perturb": "tab:green",
    "hard_reset": "tab:brown",
    "hard_reset_last": "tab:gray",
    "continual_backprop": "tab:red",
    "redo": "tab:purple",
    "self_normalized": "tab:cyan",
    "default": "black",
    "default_tuned_rate": "goldenrod",
    "default_adam": "black",
    "one_pass": "tab:cyan",
    "soft_reset": "tab:red",
    "towards_zero": "tab:olive",
    "per_parameter": "tab:pink",
    "more_compute": "darkred",
    "proximal": "gold",
    "bayesian": "tab:purple",
    "bayesian_default": "plum",
    "bayesian_proximal": "magenta",
    "bayesian_per_parameter": "teal",
    "perfect": "tab:red",
    "perfect_same_rate": "tab:blue",
}


@dataclasses.dataclass(frozen=True)
class Report:
    text: str
    figure: Figure


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return f"{title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n"


def spread(accuracy: np.ndarray) -> str:
    """The mean over (seeds, tasks), and the standard deviation between seeds."""
    by_seed = accuracy.mean(-1)
    return f"{by_seed.mean():.3f}" + (f" ± {by_seed.std(ddof=1):.3f}" if len(by_seed) > 1 else "")


def spell(settings: Settings) -> str:
    return ", ".join(f"{name} {value:g}" for name, value in settings.items())


def panels(rows: int, columns: int, height: float = 3.2, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(min(5.5 * columns + 3, 13), height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def curve(ax: Axes, method: str, x: Any, by_seed: np.ndarray, **options: Any) -> None:
    """The mean of (seeds, points), in a band from the lowest seed to the highest."""
    color = _COLORS[method]
    style = "--" if method in (*BASELINES, *RECYCLERS, "ten_steps", "adam") else "-"
    ax.plot(x, by_seed.mean(0), style, color=color, label=METHODS[method].label, **options)
    ax.fill_between(x, by_seed.min(0), by_seed.max(0), color=color, alpha=0.12, linewidth=0)
    ax.grid(True, alpha=0.3)


def by_task(ax: Axes, title: str, scores: dict[str, np.ndarray], measure: str = "accuracy") -> None:
    """Each method's (seeds, tasks). A long run is averaged over stretches of tasks."""
    for method, by_seed in scores.items():
        tasks = np.arange(by_seed.shape[1])
        stretches = np.array_split(tasks, min(len(tasks), _MOST_POINTS))
        means = np.stack([by_seed[:, own].mean(1) for own in stretches], 1)
        curve(ax, method, [1 + own.mean() for own in stretches], means)
    ax.set(title=title, xlabel="task", ylabel=f"{measure} before training on the batch")
    ax.xaxis.get_major_locator().set_params(integer=True)


def gamma_map(ax: Axes, method: str, forget: np.ndarray, layers: list[str]) -> Any:
    """1 − γ of one run, shape (tasks, stretches, layers), on a logarithmic scale."""
    image = ax.imshow(
        np.maximum(forget.reshape(-1, len(layers)).T, 1e-5),
        norm=LogNorm(1e-5, 1e-1),
        extent=(0, len(forget), len(layers) - 0.5, -0.5),
        cmap="magma_r",
        aspect="auto",
        interpolation="nearest",
    )
    ax.set_yticks(range(len(layers)), layers, fontsize=8)
    ax.set_title(METHODS[method].label, fontsize=9, loc="left")
    ax.xaxis.get_major_locator().set_params(integer=True)
    return image


def legend(figure: Figure) -> None:
    """One legend for all panels."""
    lines = {line.get_label(): line for ax in figure.axes for line in ax.get_lines()}
    figure.legend(lines.values(), lines, loc="outside right upper", fontsize=8, frameon=False)
