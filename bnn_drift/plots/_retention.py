"""Each task's accuracy as later ones are learned."""

import numpy as np

from bnn_drift._diagnostics import Retention
from bnn_drift.plots._axes import Axes, axes, legend

_MOST_NAMED = 10


def retention(table: Retention, *, ax: "Axes | None" = None) -> Axes:
    """Draw each task's test accuracy from when it was learned, and the mean over those so far.

    Parameters
    ----------
    table : Retention
        From `bd.retention`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(table, Retention):
        raise TypeError(f"table must come from bd.retention, got {type(table).__name__}")
    ax, learned = axes(ax), np.arange(1, len(table.matrix) + 1)
    for task, accuracy in enumerate(table.matrix.T):
        label = f"task {task + 1}" if len(learned) <= _MOST_NAMED else None
        ax.plot(learned[task:], accuracy[task:], "o-", markersize=3, linewidth=1, label=label)
    ax.plot(learned, np.tril(table.matrix).sum(1) / learned, "k--", linewidth=2, label="mean")
    ax.set(xlabel="tasks learned", ylabel="test accuracy", ylim=(0, 1.02))
    ax.locator_params(axis="x", integer=True)
    ax.grid(axis="y", alpha=0.3)
    legend(ax, 4)
    return ax
