"""A forecaster's model for rows that come one at a time, with no times and no scores."""

import dataclasses

import numpy as np

from bnn_drift import _series
from bnn_drift._reading import TIME, Schema
from bnn_drift._tables.bank import Bank
from bnn_drift._tables.settings import Settings


class RowForecaster:
    """The last row waits for the next, as one compiled call learns a row and predicts another."""

    def __init__(self, schema: Schema, settings: Settings, bank: Bank) -> None:
        """`bank` has learned all its rows."""
        self.schema, self.settings, self._waiting = schema, settings, bank.waiting
        self._hold(bank.designed_for(1.0, schema, settings))

    def _hold(self, bank: Bank, block: np.ndarray | None = None) -> None:
        """Take the bank's belief, with room for the block's categories."""
        block = self._waiting if block is None else block
        self._bank = bank.encoded(block, self.schema, self.settings)[0]
        self._single = _series.Single(*self._bank.model, self._bank.beliefs[0])
        self._rows = bank.rows

    def caught_up(self) -> Bank:
        """The bank that has learned every row."""
        if len(self._waiting):
            self.expect(self._waiting[0])
        return self._as_learned()

    def _as_learned(self) -> Bank:
        beliefs = [self._single.packed()]
        return dataclasses.replace(self._bank, beliefs=beliefs, rows=self._rows, learned=self._rows)

    def learn(self, block: np.ndarray) -> tuple["RowForecaster"]:
        for row in block:
            if len(self._waiting):
                self._turn(row)
            self._waiting = row[None]
        return (self,)

    def expect(self, row: np.ndarray) -> np.ndarray:
        """The next row's prediction."""
        return _series.Mixture(self._bank.model[1], self._turn(row)).median()[0]

    def _turn(self, row: np.ndarray) -> _series.Said:
        learns = len(self._waiting)
        block = np.stack([self._waiting[0] if learns else row, row])
        block[:, TIME] = self._rows + 1, self._rows + 1 + learns
        bank, rows = self._bank.encoded(block, self.schema, self.settings)
        if bank.model[0] is not self._bank.model[0]:
            self._hold(self._as_learned(), block)
        said = self._single.turn(rows, learns=bool(learns))
        self._waiting, self._rows = self._waiting[:0], self._rows + learns
        return said
