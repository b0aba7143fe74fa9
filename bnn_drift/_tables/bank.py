"""The beliefs of a table's series, and the rows that they have yet to learn."""

import dataclasses
from typing import Any

import jax
import numpy as np

from bnn_drift import _series
from bnn_drift._reading import TARGET, Schema
from bnn_drift._tables.design import Design
from bnn_drift._tables.settings import Settings
from bnn_drift.models import series


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bank:
    waiting: np.ndarray
    """The last rows: those not learned yet, and all of them until the spacing is settled."""
    rows: int = 0
    learned: int = 0
    """How many of the stream's rows have come, and how many the beliefs know."""
    rhythm: float = np.nan
    """The spacing that the design is for."""
    design: Design | None = None
    beliefs: list[np.ndarray] = dataclasses.field(default_factory=list)
    holidays: list[str] = dataclasses.field(default_factory=list)
    """The names that have a slot."""

    @property
    def model(self) -> tuple[series.Structure, series.Members]:
        assert self.design is not None
        return self.design.structure, self.design.members

    def with_rows(self, block: np.ndarray) -> "Bank":
        waiting = np.vstack([self.waiting, block])
        return dataclasses.replace(self, waiting=waiting, rows=self.rows + len(block))

    def without_learned_rows(self) -> "Bank":
        waiting = self.waiting[len(self.waiting) - self.rows + self.learned :]
        return dataclasses.replace(self, waiting=waiting.copy())

    def designed_for(self, rhythm: float, schema: Schema, settings: Settings) -> "Bank":
        """Under another spacing, the beliefs start again from the first row."""
        if self.design and np.array_equal(rhythm, self.rhythm, equal_nan=True):
            return self
        return Bank(
            waiting=self.waiting,
            rows=self.rows,
            learned=self.rows - len(self.waiting),
            rhythm=float(rhythm),
            design=Design.choose(schema, settings, rhythm),
        )

    def encoded(
        self, block: np.ndarray, schema: Schema, settings: Settings
    ) -> tuple["Bank", series.Row]:
        """Also makes room for the series, the categories and the holidays that the rows bring."""
        assert self.design is not None
        design, names, beliefs = self.design, list(self.holidays), self.beliefs
        rows, structure = design.rows(schema, settings, block, names), design.structure
        if (lacking := int(rows.slots.max(initial=0)) + 1 - len(structure.slot_kinds)) > 0:
            # The columns of categories take turns in the last table, so that only it need grow.
            *others, last = structure.tables
            last = last._replace(size=max(1 << (last.size + lacking - 1).bit_length(), 16))
            structure = dataclasses.replace(structure, tables=(*others, last))
        count = max(len(schema.series), 1)
        if structure != design.structure or len(beliefs) < count:
            blank = _series.blank(structure, design.members, settings.seed)
            beliefs = [
                own if len(own) == len(blank) else np.append(own, blank[len(own) :])
                for own in [*beliefs, *[blank] * (count - len(beliefs))]
            ]
        design = dataclasses.replace(design, structure=structure)
        return dataclasses.replace(self, design=design, beliefs=beliefs, holidays=names), rows

    def advanced(
        self, known: np.ndarray, until: int, schema: Schema, settings: Settings
    ) -> tuple["Bank", Any]:
        """Learn up to row `until`. On the way, predict the last rows, each from `known` rows."""
        first, taught = self.rows - len(self.waiting), np.arange(self.learned, until)
        taught = taught[~np.isnan(self.waiting[taught - first, TARGET])]
        at = np.append(np.arange(self.rows - len(known), self.rows), taught) - first
        later = dataclasses.replace(self, learned=max(int(until), self.learned))
        if not len(at):
            return later, None
        owners = schema.series_of(self.waiting)[at]
        order = np.lexsort([np.append(2 * known, 2 * taught + 1), owners])
        at, owners, keeps = at[order], owners[order], order >= len(known)
        # A row that is predicted and at once learned takes a single step.
        is_joined = np.append(False, np.diff(at) == 0)
        keeps[:-1] |= is_joined[1:]
        at, owners, order = (own[~is_joined] for own in (at, owners, order))
        keeps = keeps[~is_joined]

        later, rows = later.encoded(self.waiting[at.min() : at.max() + 1], schema, settings)
        rows = series.Row(*(field[at - at.min()] for field in rows))
        beliefs, said = _series.advance(*later.model, later.beliefs, owners, rows, keeps)
        asked = np.argsort(order)[: len(known)]
        return dataclasses.replace(later, beliefs=beliefs), jax.tree.map(lambda a: a[asked], said)
