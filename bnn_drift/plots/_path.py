"""A parameter's posterior over time."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from bnn_drift._filter import History
from bnn_drift._util import checks
from bnn_drift.plots._axes import Axes, axes, element_name, legend, step_ends, time_line

Index = int | tuple[int, ...]
_MOST_ELEMENTS = 6
_FILTERED: dict[str, Any] = {"linewidth": 0.7, "alpha": 0.6}


def path(
    history: History,
    site: str,
    *,
    index: Index | list[Index] | None = None,
    level: float = 0.9,
    time: Any = None,
    changes: Any = None,
    ax: "Axes | None" = None,
) -> Axes:
    """Draw the posterior mean of a site over time, with a band.

    A smoothed run has the filtered mean behind it, as a faint line.

    Parameters
    ----------
    history : History
        From ``run(..., record=[site])``, with or without ``smooth=True``.
    site : str
        For a run with ``at=``, the observed site gives the function at those inputs.
    index : int, tuple, or list of them, optional
        Which elements of the site. The default is the first six.
    level : float
        The band's probability, for a normal distribution with the recorded mean and scale.
    time : array of numbers or dates, shape (rows,), optional
    changes : DataFrame, optional
        From `bd.changes`. Each is a dashed line, in a strip over the rows where it may lie.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    checks.unit_interval("level", level)
    if not isinstance(history, History):
        raise TypeError(f"history must come from run, got {type(history).__name__}")
    if history.path is None or site not in history.path.mean:
        raise ValueError(f"The run has no path for {site!r}; keep one with run(record=[{site!r}])")
    mean, scale = np.asarray(history.path.mean[site]), np.asarray(history.path.scale[site])
    shape, rows = mean.shape[1:], len(history.log_predictive)
    elements: list[Any]
    if index is None:
        first = range(min(mean[0].size, _MOST_ELEMENTS))
        elements = [np.unravel_index(flat, shape) for flat in first]
    else:
        elements = [np.index_exp[one] for one in (index if isinstance(index, list) else [index])]
    labels = [element_name(site, element, shape) for element in elements]
    ax = axes(ax)
    time = time_line(ax, time, rows)
    at, filtered = (
        time[step_ends(rows, history.batch_size)[history.path.step]],
        history.path.filtered,
    )
    for element, label in zip(elements, labels, strict=True):
        centre, half = mean[:, *element], ndtri(0.5 + level / 2) * scale[:, *element]
        (line,) = ax.plot(at, centre, linewidth=1.2 if filtered is None else 1.6, label=label)
        colour = line.get_color()
        ax.fill_between(at, centre - half, centre + half, color=colour, alpha=0.2, linewidth=0)
        if filtered is not None:
            ax.plot(at, np.asarray(filtered.mean[site])[:, *element], color=colour, **_FILTERED)
    if filtered is not None:
        ax.plot([], [], color="black", label=_unless_shown(ax, "filtered"), **_FILTERED)
    if changes is not None:
        _mark_changes(ax, time, changes)
    kind = "mean" if filtered is None else "smoothed"
    ax.set_ylabel(f"{site} ({kind}, {100 * level:g}% band)", parse_math=False)
    if len(ax.get_legend_handles_labels()[0]) > 1 or shape:
        legend(ax, 3)
    return ax


def _unless_shown(ax: Axes, label: str) -> str | None:
    return None if label in ax.get_legend_handles_labels()[1] else label


def _mark_changes(ax: Axes, time: np.ndarray, changes: Any) -> None:
    columns = ["earliest", "row", "latest"]
    if not set(columns) <= set(getattr(changes, "columns", ())):
        raise TypeError(f"changes must be a table from bd.changes, got {type(changes).__name__}")
    for earliest, row, latest in changes[columns].to_numpy(int):
        if latest >= len(time):
            raise ValueError(f"changes has one at row {row}, but the run has {len(time)} rows")
        ax.axvspan(time[earliest], time[latest], color="black", alpha=0.08, linewidth=0)
        label = _unless_shown(ax, "change")
        ax.axvline(time[row], color="black", linestyle="--", linewidth=0.9, label=label)
