"""report.png and posterior.nc."""

import json
import tempfile
import warnings
from pathlib import Path
from typing import BinaryIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

import bnn_drift as bd
from bnn_drift._reading import Schema
from bnn_drift._tables import PLAIN_TEXT, Picture, Predictor, Scores, as_arviz, short

_DRAWS = 500


def write_report(file: BinaryIO, schema: Schema, scores: Scores, ahead: Picture | None) -> None:
    with matplotlib.rc_context(PLAIN_TEXT), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(11, 10.5 if ahead else 7), layout="constrained")
        figure.suptitle(f"{short(schema.target)}: {scores.rows:,} rows, each predicted beforehand")
        (recent, calibration), (score, gamma), *rest = figure.subplots(3 if ahead else 2, 2)
        _recent(recent, schema, scores)
        _calibration(calibration, schema, scores)
        _score(score, schema, scores)
        at, values = _curve(schema, scores, "gamma")
        bd.plots.gamma(values, time=at, ax=gamma).set_title("Drift")
        for ax in (recent, score, gamma):
            _label_time(ax, schema, scores)
        if ahead:
            _ahead(ahead, *rest[0])
        figure.savefig(file, format="png", dpi=120)


def _ahead(picture: Picture, forecast: Axes, parts: Axes) -> None:
    picture.draw_forecast(forecast)
    forecast.set_title(f"Forecast of {picture.title}")
    names = [name for name in picture.parts if name != "level"] or ["level"]
    for name in names:
        picture.draw_part(parts, name)
    parts.set_title("Components of the forecast")
    parts.legend(parts.lines, [*map(short, names)], fontsize="small", ncols=3)


def _is_timed(schema: Schema, scores: Scores) -> bool:
    return schema.time is not None and scores.has_all_times


def _on_axis(schema: Schema, scores: Scores, at: np.ndarray) -> np.ndarray:
    dated = schema.shows_dates and scores.has_all_times
    return (at * 1e3).astype(np.int64).astype("datetime64[ms]") if dated else at


def _curve(
    schema: Schema, scores: Scores, measure: str, merged: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    at, values = scores.curve(measure, merged, timed=_is_timed(schema, scores))
    return _on_axis(schema, scores, at), values


def _label_time(ax: Axes, schema: Schema, scores: Scores) -> None:
    ax.set_xlabel(short(schema.time or "") if _is_timed(schema, scores) else "row")
    if schema.shows_dates and scores.has_all_times:
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        ax.locator_params(axis="x", nbins=5)
        ax.ticklabel_format(axis="x", style="plain", useOffset=False)


def _keep_in_view(ax: Axes, at: np.ndarray, marked: np.ndarray, values: np.ndarray) -> None:
    """Fit the axis to the usual values, and show at its edge where `marked` goes beyond."""
    values = values[np.isfinite(values)]
    if not len(values):
        return
    low, high = np.quantile(values, [0.1, 0.9], method="nearest")
    usual = values[abs(values - (low + high) / 2) <= 5 * (high - low)]
    if len(usual) == len(values) or not np.ptp(usual):
        return
    low, high = usual.min() - 0.05 * np.ptp(usual), usual.max() + 0.05 * np.ptp(usual)
    ax.set_ylim(low, high)
    beyond = (marked < low) | (marked > high)
    if beyond.any():
        edge = np.clip(marked[beyond], low, high)
        ax.plot(at[beyond], edge, "rx", clip_on=False, label="off the scale")


def _recent(ax: Axes, schema: Schema, scores: Scores) -> None:
    target, prediction, lower, upper, times, numbers = scores.recent.T
    rows = _on_axis(schema, scores, times if _is_timed(schema, scores) else numbers)
    if not schema.classes:
        ax.fill_between(rows, lower, upper, alpha=0.25, linewidth=0, label="90% interval")
    elif len(schema.classes) <= 20:
        ax.set_yticks(range(len(schema.classes)), map(short, schema.classes))
    if len(schema.classes) > 2:
        ax.plot(rows, prediction, "o", fillstyle="none", label="predicted")
    else:
        ax.plot(rows, prediction, label="probability" if schema.classes else "predicted")
    ax.plot(rows, target, "k.", markersize=4, label="observed")
    of_series = "".join(f" of {short(name)}" for name in schema.series[:1])
    ax.set(title=f"The last rows{of_series}", ylabel=short(schema.target))
    if not schema.classes:
        _keep_in_view(ax, rows, target, scores.recent[:, :4])
    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom, top + 0.12 * (top - bottom))
    ax.legend(fontsize="small", loc="upper center", ncols=4, columnspacing=1)


def _calibration(ax: Axes, schema: Schema, scores: Scores) -> None:
    count, levels, hits = scores.calibration.T
    ax.plot([0, 1], [0, 1], ":", color="grey")
    if schema.classes:
        seen = count > 0
        ax.plot(levels[seen] / count[seen], hits[seen] / count[seen], "o-")
        ax.set(xlabel="predicted probability", ylabel="share that came true")
    else:
        below = np.cumsum([0, *count]) / max(count.sum(), 1)
        ax.plot(np.linspace(0, 1, len(below)), below, "o-")
        ax.set(xlabel="predicted quantile", ylabel="share of targets below it")
    ax.set_title("Calibration")


def _score(ax: Axes, schema: Schema, scores: Scores) -> None:
    merged = 8 if scores.rows > 64 else 1
    at, values = _curve(schema, scores, "score", merged)
    ax.plot(at, values, ".-", label="filter")
    shown = [values]
    baselines = {"baseline": ("grey", "repeat the last value")}
    if scores.has_all_times:
        baselines["seasonal_baseline"] = "tan", "repeat a season ago"
    for measure, (colour, label) in baselines.items():
        when, theirs = _curve(schema, scores, measure, merged)
        if len(theirs):
            ax.plot(when, theirs, ".-", color=colour, label=label)
            shown.append(theirs)
    if not schema.classes:
        _keep_in_view(ax, at, values, np.concatenate(shown))
    ax.set_title("Accuracy" if schema.classes else "Mean absolute error")
    ax.legend(fontsize="small")


def write_posterior(file: BinaryIO, predictor: Predictor) -> None:
    idata, schema = as_arviz(predictor, _DRAWS), predictor.schema
    inputs = {"numeric": schema.numeric, "categorical": schema.categories}
    idata.posterior.attrs["inputs"] = json.dumps(inputs)
    with tempfile.TemporaryDirectory() as scratch:  # ArviZ writes only to a path
        idata.to_netcdf(str(path := Path(scratch, "posterior.nc")))
        file.write(path.read_bytes())
