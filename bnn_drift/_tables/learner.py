"""`Learner`: from a raw table to predictions in the target's own units."""

from __future__ import annotations

import os
import time as clock
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bnn_drift._filter import Filter, State
from bnn_drift._reading import Format, Rows, UserError, in_python, note, read
from bnn_drift._tables import layout, plan
from bnn_drift._tables.predictions import Predictions
from bnn_drift._tables.predictor import Predictor
from bnn_drift._tables.record import Record
from bnn_drift._tables.values import checked, whole
from bnn_drift._tables.verdict import defeat, in_words

if TYPE_CHECKING:
    import pandas as pd

_FIRST_STRETCH, _LONGEST_STRETCH, _MOST_CELLS = 256, 4096, 2**17
_MOST_PATHS, _ROWS_TO_JUDGE = 10_000, 200


class Learner:
    """A forecaster for a table as it is, which keeps learning from each table that it is given.

    It adds lags of the target and a calendar to the table's own columns, standardises them by the
    past alone, and filters a linear part and a small network. The keywords are the options of
    ``bnn-drift run``, and all but `target` can be left out.

    Parameters
    ----------
    target : str
        The column to predict. All the others are features, unless named below.
    task : {"regression", "classification", "count"}, optional
        By default it is inferred from the first table's target.
    time : str, optional
        A column of dates or numbers. Lags are found by it, and a longer gap allows more drift.
    group : str, optional
        The column that tells several series apart. They share a model, and have their own lags.
    ignore, categorical : list of str, optional
        Columns to leave out, and columns that are categories whatever they look like.
    classes : list, optional
        All the target's classes, if the first table lacks some.
    lags : "auto", False, int or list of int
        A number is that many of the latest targets. A list says how many steps back each one is.
    calendar : "auto", False or list of {"minute", "hour", "day", "week", "year"}
        The cycles within which a row's place is a feature.
    horizon : int
        Each row is predicted from what was known this many steps before it. The default is 1.
    hidden : list of int, optional
        The widths of the hidden layers; 0 leaves the linear part alone.
    likelihood : str, optional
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
        self._ended: Record | None = None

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
            parts += [with_offsets(said, rows.schema)] if said else []
            found = as_frame(parts, table, rows, np.append(sources, np.arange(start, rows.count)))
            if len(found) >= _ROWS_TO_JUDGE and (sentence := defeat(ended.summary())):
                note(sentence)
        self._record, self._ended = record, ended
        return found

    def forecast(self, future: Any, *, paths: int = 0) -> pd.DataFrame:
        """Predict the rows that come next, and learn nothing.

        Many paths are drawn, and in each one a drawn target serves as a lag of the rows after it.
        Row k is thus predicted k steps ahead.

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
            try:
                paths = whole(0, _MOST_PATHS)(paths)
            except UserError as error:
                raise UserError(f"paths: {error}") from None
            rows = self._read(future, record.predictor.schema, need_target=False)
            said = record.forecast(rows, paths)
            columns = with_offsets(said, rows.schema)
            for name in ("target", "log_loss", "gamma", "outlier"):
                del columns[name]
            assert said.draws is not None
            columns |= {f"path_{index + 1}": said.draws[:, index] for index in range(paths)}
            return as_frame([columns], future, rows, np.arange(rows.count))

    def summary(self) -> dict[str, Any]:
        """The scores of all rows so far, beside two baselines'. ``print(learner)`` words them.

        Returns
        -------
        dict
            With the keys of summary.json, such as ``mae``, ``baseline_mae`` and ``crps``.
        """
        return self._concluded().summary()

    @property
    def filter(self) -> Filter:
        """The `Filter`. Its model takes standardised inputs, and predicts in standardised units."""
        return self._started().predictor.flt

    @property
    def state(self) -> State:
        """The filter's state after all rows so far."""
        return self._concluded().predictor.caught_up()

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
            record = Record.start(Predictor.start(rows.schema, settings))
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
        size, is_last = min(_FIRST_STRETCH, longest), False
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

    def _started(self) -> Record:
        if self._record is None:
            raise UserError("This learner has had no table yet: call run first")
        return self._record

    def _concluded(self) -> Record:
        if self._ended is None:
            self._ended = self._started().conclude()[0]
        return self._ended


def _checkpoint_in(path: str | os.PathLike[str]) -> Path:
    return Path(path, layout.CHECKPOINT) if Path(path).is_dir() else Path(path)
