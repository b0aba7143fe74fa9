"""A series' past, its forecast and its components, on Matplotlib's axes."""

import dataclasses
from typing import Any

import numpy as np

from bnn_drift._reading import TIME, Schema
from bnn_drift._tables import memory
from bnn_drift._tables.components import draw_components, rows_ahead
from bnn_drift._tables.forecaster import Forecaster
from bnn_drift._tables.overlap import answered
from bnn_drift._tables.predictions import Predictions
from bnn_drift._tables.record import Record

PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}
"""Names and labels are the user's text: "cost in $ or US$" is not a formula."""
_MOST_PARTS, _DRAWS, _STEPS_AHEAD = 7, 400, 28


@dataclasses.dataclass(frozen=True, kw_only=True)
class Picture:
    title: str
    past: tuple[np.ndarray, np.ndarray]
    time: np.ndarray
    said: Predictions
    parts: dict[str, np.ndarray]
    """The level, and then the largest of the others: draws (draws, rows)."""

    @classmethod
    def of(cls, forecaster: Forecaster, code: int, block: np.ndarray | None) -> "Picture":
        """With no rows, it looks some steps ahead, with each feature at its mean."""
        schema, entries = forecaster.schema, forecaster.past["entries"]
        block = rows_ahead(forecaster, code, _STEPS_AHEAD)[1:] if block is None else block
        parts, entries = {}, entries[entries[:, memory.SERIES] == code]
        if len(entries):
            parts = draw_components(forecaster, block, _DRAWS).parts
        sizes = {name: abs(own.mean(axis=0)).max() for name, own in parts.items()}
        shown = {"level", *sorted(sizes, key=sizes.__getitem__)[-_MOST_PARTS:]}
        times = block[:, TIME]
        if schema.time is None:
            times = entries[:, memory.TIME].max(initial=0) + 1 + np.arange(len(block))
        offsets = schema.offsets_of(block)
        return cls(
            title=short(schema.target)
            + (f": {short(schema.series[code])}" if schema.group else ""),
            past=(_on_axis(schema, entries[:, memory.TIME] + offsets[0]), entries[:, memory.VALUE]),
            time=_on_axis(schema, times + offsets),
            said=forecaster.forecast(block),
            parts={name: own for name, own in parts.items() if name in shown},
        )

    @classmethod
    def of_run(cls, record: Record) -> "Picture | None":
        """Of a run's first series of numbers, over its last rows with no target if it has any."""
        predictor, block = record.answered(), record.ledger.open_rows
        if not (isinstance(predictor, Forecaster) and predictor.has_targets().any()):
            return None
        code, block = int(predictor.has_targets().argmax()), block[answered(block) :]
        block = block[predictor.schema.series_of(block) == code]
        return cls.of(predictor, code, block if len(block) else None)

    def draw_forecast(self, ax: Any) -> None:
        said = self.said
        ax.plot(*self.past, "k.-", markersize=3, linewidth=0.5, label="observed")
        ax.fill_between(self.time, said.lower, said.upper, alpha=0.25, lw=0, label="90% interval")
        ax.plot(self.time, said.prediction, ".-", markersize=3, label="forecast")
        ax.set_title(self.title)
        ax.legend(fontsize="small", ncols=3)
        _label_time(ax, self.time)

    def draw_part(self, ax: Any, name: str) -> None:
        low, middle, high = np.quantile(self.parts[name], [0.05, 0.5, 0.95], axis=0)
        (line,) = ax.plot(self.time, middle, ".-", markersize=3, label=short(name))
        ax.fill_between(self.time, low, high, alpha=0.2, lw=0, color=line.get_color())
        _label_time(ax, self.time)

    def figure(self) -> Any:
        from matplotlib import pyplot

        heights = [2.5, *[1] * len(self.parts)]
        with pyplot.rc_context(PLAIN_TEXT):
            figure = pyplot.figure(figsize=(9, 1.3 * sum(heights)), layout="constrained")
            first, *rest = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
            self.draw_forecast(first)
            for ax, name in zip(rest, self.parts, strict=True):
                self.draw_part(ax, name)
                ax.set_ylabel(short(name))
        return figure


def short(text: str) -> str:
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= 30 else text[:29] + "…"


def _on_axis(schema: Schema, times: np.ndarray) -> np.ndarray:
    if schema.dated:
        return (times * 1e3).astype(np.int64).astype("datetime64[ms]")
    return times


def _label_time(ax: Any, time: np.ndarray) -> None:
    from matplotlib import dates

    if time.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
