"""`Learner`: from a raw table to predictions in the target's own units."""

from __future__ import annotations

import copy
import dataclasses
import os
import time as clock
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bnn_drift._filter import Filter, State
from bnn_drift._reading import TARGET, Format, Rows, UserError, in_python, note, quote, read
from bnn_drift._tables import backtest, export, layout, plan, predictor
from bnn_drift._tables.components import summarised
from bnn_drift._tables.figure import Picture
from bnn_drift._tables.forecaster import Forecaster
from bnn_drift._tables.predictions import Predictions
from bnn_drift._tables.record import Record
from bnn_drift._tables.settings import MAX_HORIZON
from bnn_drift._tables.values import checked, whole
from bnn_drift._tables.verdict import defeat, in_words

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_FIRST_STRETCH, _LONGEST_STRETCH, _MOST_CELLS = 256, 4096, 2**17
_LONGEST_FOR_A_PANEL = 50_000
_MOST_PATHS, _ROWS_TO_JUDGE = 10_000, 200


class Learner:
    """A forecaster for a table as it is, which keeps learning from each table that it is given.

    A target of numbers gets one Bayesian model: a level and a damped trend, cycles, an
    autoregression, the effects of features and holidays, and a small network. Classes get a network
    on the features, past labels and a calendar. The keywords are the options of ``bnn-drift run``,
    and all but `target` can be left out.

    Parameters
    ----------
    target : str
        The column to predict. All the others are features, unless named below.
    task : {"regression", "classification", "count"}, optional
        By default it is inferred from the first table's target.
    time : str, optional
        A column of dates or numbers. Lags are found by it, and a longer gap allows more drift.
    group : str, optional
        The column that tells several series apart. Each has its own states, and borrows from
        the others where it knows little.
    ignore, categorical : list of str, optional
        Columns to leave out, and columns that are categories whatever they look like.
    classes : list, optional
        All the target's classes, if the first table lacks some.
    lags : "auto", False, int or list of int
        A number is that many of the latest targets. A list says how many steps back each one is.
    calendar : "auto", False or list of {"minute", "hour", "day", "week", "year"}
        The cycles that the target may follow.
    holidays : str or list of dates, optional
        A country or region that the ``holidays`` package knows, such as "DE" or "US-CA".
    horizon : int
        Each row is predicted from what was known this many steps before it. The default is 1.
    hidden : list of int, optional
        The widths of the hidden layers; 0 leaves the linear part alone.
    likelihood : str, optional
        By default, a number's is chosen by the evidence. Otherwise it is
        "student_t" or "gaussian"; "bernoulli" or "categorical"; "negative_binomial" or "poisson".
    drift : {"auto", "none", "changepoint", "gradient", "linearized"} or float
        A number is a fixed γ.
    covariance : {"full", "low_rank", "diagonal"}, optional
        By default, the richest that the model's size allows.
    batch_size : int
        The rows in each update. The default is 1.
    time_unit : float, str or timedelta, optional
        The gap that counts as dt = 1, such as "15min". By default, the mean gap so far.
    seed : int
    **spelling
        How text is to be read, where it does not tell: ``missing`` (further values that mean no
        value), ``decimal``, ``date_order``, and for files ``delimiter``, ``encoding``,
        ``header_line`` and ``sheet``.

    Examples
    --------
    >>> import pandas as pd
    >>> days = pd.date_range("2024-01-01", periods=203)
    >>> noise = np.random.default_rng(0).normal(size=203)
    >>> sales = pd.DataFrame({"date": days, "sales": 50 + 30 * (days.day_of_week == 5) + noise})
    >>> learner = bd.Learner("sales", time="date", hidden=0, drift="none")
    >>> table = learner.run(sales[:200])
    >>> learner.forecast(sales[200:])["prediction"].round(-1).tolist()
    [50.0, 80.0, 50.0]
    """

    def __init__(
        self,
        target: str,
        *,
        task: str | None = None,
        time: str | None = None,
        group: str | None = None,
        ignore: Sequence[str] | None = None,
        categorical: Sequence[str] | None = None,
        classes: Sequence[Any] | None = None,
        lags: str | bool | int | Sequence[int] = "auto",
        calendar: str | bool | Sequence[str] = "auto",
        holidays: str | Sequence[Any] | None = None,
        horizon: int = 1,
        hidden: int | Sequence[int] | None = None,
        likelihood: str | None = None,
        drift: str | float = "auto",
        covariance: str | None = None,
        batch_size: int = 1,
        time_unit: float | str | timedelta | None = None,
        seed: int = 0,
        **spelling: Any,
    ) -> None:
        options = {
            name: value for name, value in locals().items() if name not in ("self", "spelling")
        }
        if unknown := spelling.keys() - plan.among(spelling, Format).keys():
            raise TypeError(f"Learner has no option {min(unknown)!r}")
        with in_python():
            # None would otherwise mean "auto", the opposite of what it says.
            off = {name: False for name in ("lags", "calendar") if options[name] is None}
            self._options = checked(options | off | spelling)
            plan.roles_for(self._options)
        self._record: Record | None = None
        self._summary: dict[str, Any] | None = None
        self._view: tuple[Filter, State] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_view": None}

    def run(self, table: Any) -> pd.DataFrame:
        """Predict each row from the rows before it, and then learn from it.

        Each call carries on from the last. Rows that were learned before are skipped, with a
        warning. A call that fails or is interrupted leaves the learner as it was.

        Parameters
        ----------
        table : pandas or Polars DataFrame, or the path of a CSV, Parquet or Excel file
            A row with no target is predicted, and teaches nothing.

        Returns
        -------
        pandas.DataFrame
            A line for each new row, with the table's own index and the columns of
            predictions.csv: ``prediction``, ``lower_90`` and ``upper_90`` or each class's
            probability, ``log_loss`` and more.

        Raises
        ------
        ValueError
            If the table cannot be read with certainty. The message names the row and the remedy.
        """
        from bnn_drift._tables.output import as_frame, with_offsets

        with in_python():
            record, rows, start, sources = self._open(table)
            parts = []
            for later, said, _ in self._stretches(record, rows, start):
                record = later
                parts += [with_offsets(said, rows.schema)] if said else []
            ended, said = record.conclude()
            summary = ended.summary()
            parts += [with_offsets(said, rows.schema)] if said else []
            found = as_frame(parts, table, rows, np.append(sources, np.arange(start, rows.count)))
            if len(found) >= _ROWS_TO_JUDGE and (sentence := defeat(summary)):
                note(sentence)
        self._record, self._summary, self._view = record, summary, None
        return found

    def forecast(self, future: Any, *, paths: int = 0) -> pd.DataFrame:
        """Predict the rows that come next, and learn nothing.

        Many paths are drawn, each of which goes on from its own earlier rows. Row k is thus
        predicted k steps ahead.

        Parameters
        ----------
        future : table, as in `run`
            With the features and times of the rows. Its targets, if it has any, are not used.
        paths : int
            How many of the paths to return, as the columns ``path_1``, ``path_2`` and so on.
            Use them for anything that spans rows, such as the total of a week.

        Returns
        -------
        pandas.DataFrame
            As from `run`, without the columns that need a target.
        """
        from bnn_drift._tables.output import as_frame, with_offsets

        record = self._started()
        with in_python():
            paths = _count("paths", paths, 0, _MOST_PATHS)
            rows = self._read(future, record.predictor.schema, need_target=False)
            said = record.forecast(rows, paths)
            columns = with_offsets(said, rows.schema)
            for name in ("target", "log_loss", "gamma", "outlier"):
                del columns[name]
            assert said.draws is not None
            columns |= {f"path_{index + 1}": said.draws[:, index] for index in range(paths)}
            return as_frame([columns], future, rows, np.arange(rows.count))

    def components(self, table: Any) -> pd.DataFrame:
        """Split rows into the parts of the model, as it is now, in the target's units.

        Parameters
        ----------
        table : table, as in `run`
            Rows to come, or rows that were learned. The level of the latter is found from their
            targets.

        Returns
        -------
        pandas.DataFrame
            With the table's index: ``level``, a column for each cycle, such as ``weekly``, for the
            ``holidays`` and for each feature, ``interactions`` and ``transient``. Each has its
            standard deviation beside it, as in ``level_sd``.
        """
        from bnn_drift._tables.output import as_frame, places_of

        with in_python():
            forecaster, rows, block = self._facing(table, "components")
            columns = places_of(block, rows.schema) | summarised(forecaster, block)
            return as_frame([columns], table, rows, np.arange(rows.count))

    def plot(self, future: Any = None, *, series: Any = None) -> Figure:
        """Draw the recent past, the forecast with its 90% band, and the largest components.

        Parameters
        ----------
        future : table, as in `forecast`, optional
            By default, the next 28 steps, with each feature at its mean.
        series : optional
            Which series of a panel to draw. By default, the first one in `future`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        with in_python():
            forecaster, block = self._of_numbers("plot"), None
            codes = np.flatnonzero(forecaster.has_targets())
            if future is not None:
                forecaster, rows, block = self._facing(future, "plot")
                self._started().ledger.open_before(rows)
                block[:, TARGET], codes = np.nan, rows.schema.series_of(block)
            if series is not None:
                names = forecaster.schema.series
                if str(series) not in names or names.index(str(series)) not in codes:
                    raise UserError(f"there are no rows of a series {quote(str(series))} to draw")
                codes = np.array([names.index(str(series))])
            if block is not None:
                block = block[forecaster.schema.series_of(block) == codes[0]]
            return Picture.of(forecaster, int(codes[0]), block).figure()

    def to_arviz(self, future: Any = None, *, num_samples: int = 1000) -> Any:
        """Export draws, with named sites and dated coordinates, in the target's units.

        Parameters
        ----------
        future : table, as in `forecast`, optional
        num_samples : int

        Returns
        -------
        arviz.InferenceData, or xarray.DataTree under ArviZ 1.x
            ``posterior`` has ``level``, ``slope``, ``noise`` and each numeric feature's ``effect``
            for one unit, or a classifier's weights. With `future`, it has each component of each
            row too, and ``predictions`` and ``posterior_predictive`` hold the paths of `forecast`.
        """
        from bnn_drift._tables.output import as_frame, places_of

        record = self._started()
        with in_python():
            count = _count("num_samples", num_samples, 1, _MOST_PATHS)
            if future is None:
                return export.as_arviz(record.answered(), count)
            own, rows, block = self._facing(future)
            paths, order = record.forecast(rows, count).draws, np.argsort(rows.positions())
            assert paths is not None
            places = as_frame([places_of(block, rows.schema)], future, rows, np.arange(rows.count))
            block[:, TARGET], labels = np.nan, {name: places[name] for name in places}
            return export.as_arviz(own, count, block, paths[-len(block) :], order, labels)

    def backtest(self, table: Any, horizon: int, *, origins: int = 10) -> pd.DataFrame:
        """Score forecasts at each distance, from several origins near the end of a table.

        The table is learned once, by a copy, which stops at each origin to forecast.

        Parameters
        ----------
        table : table, as in `run`
        horizon : int
            The steps to forecast. With a time column, a step is a distinct time in the table.
        origins : int
            They lie a horizon apart, or closer if half of the table would not hold them.

        Returns
        -------
        pandas.DataFrame
            A line for each horizon from 1 on: ``rows``, ``mae``, ``seasonal_baseline_mae``,
            ``baseline_mae``, ``crps`` and ``coverage_90``, or accuracies for classes.
        """
        import pandas as pd

        with in_python():
            horizon = _count("horizon", horizon, 1, MAX_HORIZON)
            record, rows, start, _ = self._open(table)
            block = rows.between(start, rows.count)
            starts = backtest.step_starts(
                rows.schema, block, horizon, _count("origins", origins, 1, _MOST_PATHS)
            )
            summed = backtest.run(record, block, starts)
        columns = backtest.columns(summed, classifying=bool(rows.schema.classes))
        return pd.DataFrame(columns, pd.RangeIndex(1, horizon + 1, name="horizon"))

    def summary(self) -> dict[str, Any]:
        """The scores of all rows so far, beside two baselines'. ``print(learner)`` words them.

        Returns
        -------
        dict
            With the keys of summary.json, such as ``mae``, ``baseline_mae`` and ``crps``.
        """
        self._summary = self._summary or self._started().conclude()[0].summary()
        return copy.deepcopy(self._summary)

    @property
    def filter(self) -> Filter:
        """A classifier's `Filter`, or one for the regression that holds for numbers now.

        That is ``level + x @ effect`` with Gaussian ``noise``, for the first series. ``x`` has each
        numeric feature less its mean, or as it is if it is a flag.
        """
        return self._as_filter()[0]

    @property
    def state(self) -> State:
        """The state of `filter` after all rows so far."""
        return self._as_filter()[1]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint, from which `load` carries on exactly.

        Parameters
        ----------
        path : str or path
            A file, or a folder that exists, in which it is named as the command line names it.
        """
        layout.save(_checkpoint_in(path), self._started())

    @classmethod
    def load(cls, path: str | os.PathLike[str], **spelling: Any) -> Learner:
        """Open what `save` or the command line wrote.

        Parameters
        ----------
        path : str or path
            A checkpoint, or the folder of a command-line run.
        **spelling
            How the tables to come are to be read, as for a new learner.

        Returns
        -------
        Learner
        """
        if fixed := spelling.keys() - plan.among(spelling, Format).keys():
            raise TypeError(f"A saved learner keeps its settings, so load takes no {min(fixed)!r}")
        record = layout.load(_checkpoint_in(path))
        learner = cls(record.predictor.schema.target, **spelling)
        learner._record = record
        return learner

    def __str__(self) -> str:
        if self._record is None:
            return f"A learner of {self._options['target']!r}, which has had no table yet"
        predictor = self._record.predictor
        return f"{plan.describe(predictor.schema, predictor.settings)}\n{in_words(self.summary())}"

    def _read(self, table: Any, meaning: Any, *, need_target: bool = True) -> Rows:
        spelling = Format(**plan.among(self._options, Format))
        return read(table, spelling, meaning, need_target=need_target)

    def _open(self, table: Any) -> tuple[Record, Rows, int, np.ndarray]:
        """Check a table. Returns its rows, between the results of `Record.turn_to`."""
        record = self._record
        if record is None:
            roles = plan.roles_for(self._options)
            rows = self._read(table, roles)
            settings = plan.settings_for(rows.schema, roles, self._options)
            record = Record.start(predictor.start(rows.schema, settings))
        else:
            rows = self._read(table, record.predictor.schema)
        name = os.fspath(table) if isinstance(table, str | os.PathLike) else "-"
        record, start, sources = record.turn_to(rows, name)
        return record, rows, start, sources

    @staticmethod
    def _stretches(
        record: Record, rows: Rows, start: int
    ) -> Iterator[tuple[Record, Predictions | None, int]]:
        """Take in rows from `start` on. Yields each stretch's record, predictions and length."""
        longest = min(_LONGEST_STRETCH, _MOST_CELLS // rows.width)
        # A stretch costs something for each series, so it should bring each one several rows.
        size, is_last = max(min(_FIRST_STRETCH, longest), 4 * len(rows.schema.series)), False
        longest = max(longest, min(16 * len(rows.schema.series), _LONGEST_FOR_A_PANEL), size)
        while not is_last:  # at least once, as the table may have settled open rows
            began, length = clock.monotonic(), max(size, record.predictor.settings.batch_size)
            block, following = np.split(rows.between(start, start + length + 1), [length])
            record, said = record.take(block, following)
            is_last = not len(following)
            yield record, said, len(block)
            start += len(block)
            # The results do not depend on the stretches, so they follow the machine's speed.
            if clock.monotonic() - began < 2:
                size = min(2 * size, longest)

    def _as_filter(self) -> tuple[Filter, State]:
        self._view = self._view or export.as_filter(self._started().conclude()[0].predictor)
        return self._view

    def _of_numbers(self, method: str) -> Forecaster:
        own = self._started().answered()
        if not isinstance(own, Forecaster):
            raise UserError(f"{method} is for a target of numbers, and this one has classes")
        return own

    def _facing(self, table: Any, method: str = "") -> tuple[Any, Rows, np.ndarray]:
        """The predictor that has learned every target, and further rows for it."""
        own = self._of_numbers(method) if method else self._started().answered()
        rows = self._read(table, own.schema, need_target=False)
        return dataclasses.replace(own, schema=rows.schema), rows, np.vstack([*rows.blocks()])

    def _started(self) -> Record:
        if self._record is None:
            raise UserError("This learner has had no table yet: call run first")
        return self._record


def _count(name: str, value: Any, least: int, most: int) -> int:
    try:
        return whole(least, most)(value)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def _checkpoint_in(path: str | os.PathLike[str]) -> Path:
    return Path(path, layout.CHECKPOINT) if Path(path).is_dir() else Path(path)
