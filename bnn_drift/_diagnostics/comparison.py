"""Comparing runs by their prequential scores."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.typing import ArrayLike
from numpyro.diagnostics import autocovariance

from bnn_drift._filter import Info
from bnn_drift.models import as_array

if TYPE_CHECKING:
    import pandas as pd


def compare(runs: Mapping[str, Info | ArrayLike]) -> "pd.DataFrame":
    """Rank runs over the same stream by their prequential log density.

    Parameters
    ----------
    runs : dict
        For each name, a `History`, or any method's log densities with shape (rows,).

    Returns
    -------
    pandas.DataFrame
        A line for each run, the best first. ``log_predictive`` is the mean for a row,
        ``difference`` is that minus the best run's, and ``standard_error`` is the difference's,
        allowing for autocorrelation. ``rows`` counts the rows that every run scored.

    Examples
    --------
    >>> table = bd.compare({"a": [-1.0, -2.0, -1.5], "b": [-1.0, -1.0, -1.0]})
    >>> table["difference"].to_dict()
    {'b': 0.0, 'a': -0.5}
    """
    import pandas as pd

    if not isinstance(runs, Mapping) or not runs:
        raise TypeError('runs must be a dict of histories, such as {"drift": a, "static": b}')
    scores = aligned_scores(list(runs.items()))
    scores = scores[:, ~np.isnan(scores[0])]
    means = scores.mean(1)
    best = np.argmax(means)
    with np.errstate(invalid="ignore"):  # a run that called a row impossible scores −∞
        gaps = scores - scores[best]
    gaps[best] = 0
    columns = {
        "log_predictive": means,
        "difference": gaps.mean(1),
        "standard_error": [_standard_error(gap) for gap in gaps],
        "rows": scores.shape[1],
    }
    return pd.DataFrame(columns, index=list(runs)).iloc[np.argsort(-means, kind="stable")]


def aligned_scores(runs: list[tuple[str, Any]]) -> np.ndarray:
    """Shape (runs, rows), with NaN for all runs where any has no score."""
    scores = []
    for name, run in runs:
        own = as_array(f"the run {name!r}", run.log_predictive if isinstance(run, Info) else run)
        if own.ndim != 1:
            raise ValueError(f"The scores of {name!r} must have shape (rows,), got {own.shape}")
        scores.append(np.asarray(own, float))
    if len({len(own) for own in scores}) > 1:
        lengths = {name: len(own) for (name, _), own in zip(runs, scores, strict=True)}
        raise ValueError(f"Runs must cover the same rows, but their lengths are {lengths}")
    missing = np.isnan(np.stack(scores))
    if missing.any(0).all():
        raise ValueError("No row has a score in every run")
    if uneven := np.sum(missing.any(0) & ~missing.all(0)):
        warnings.warn(
            f"{uneven} row(s) have a score in only some runs, and are left out of all",
            RuntimeWarning,
            stacklevel=3,
        )
    return np.where(missing.any(0), np.nan, scores)


def _standard_error(series: np.ndarray) -> float:
    """Of the mean, by Geyer's initial positive sequence, which needs no bandwidth."""
    if len(series) < 2 or not np.isfinite(series).all():
        return np.nan
    if np.ptp(series) == 0:
        return 0.0
    lags = autocovariance(series, bias=True)
    pairs = lags[: len(lags) // 2 * 2].reshape(-1, 2).sum(1)
    long_run = 2 * pairs[np.logical_and.accumulate(pairs > 0)].sum() - lags[0]
    # Never less than for independent rows: negative estimates of correlation are mostly noise.
    return float(np.sqrt(max(long_run, lags[0]) / (len(series) - 1)))
