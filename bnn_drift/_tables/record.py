"""A run so far: what it has learned and scored, and the rows that a later table may yet change."""

import copy
import dataclasses
from typing import Any

import numpy as np

from bnn_drift._reading import TARGET, Rows, Schema
from bnn_drift._tables.ledger import Ledger
from bnn_drift._tables.overlap import answered
from bnn_drift._tables.predictions import Predictions
from bnn_drift._tables.predictor import Predictor
from bnn_drift._tables.scores import Scores
from bnn_drift._tables.timetable import Timetable


def ledger_for(schema: Schema) -> type[Ledger | Timetable]:
    return Ledger if schema.time is None else Timetable


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """Like its predictor, it never changes."""

    predictor: Predictor
    pending: np.ndarray
    """Rows that did not fill a batch. The next table completes it, as in one long run."""
    scores: Scores = dataclasses.field(default_factory=Scores)
    ledger: Ledger | Timetable
    bookmark: list[int] | None = None
    """How far the command line has written predictions.csv, if it began this run."""

    @classmethod
    def start(cls, predictor: Predictor) -> "Record":
        nothing = np.zeros((0, predictor.schema.width))
        ledger = ledger_for(predictor.schema)(open_rows=nothing)
        return cls(predictor=predictor, pending=nothing, ledger=ledger)

    def turn_to(self, rows: Rows, name: str) -> tuple["Record", int, np.ndarray]:
        """Get ready for a table. Also returns what `Timetable.begin` does."""
        ledger = copy.copy(self.ledger)
        start, sources = ledger.begin(rows, name)
        predictor = dataclasses.replace(self.predictor, schema=rows.schema)
        return dataclasses.replace(self, predictor=predictor, ledger=ledger), start, sources

    def take(self, block: np.ndarray, following: np.ndarray) -> tuple["Record", Predictions | None]:
        """Add the table's next rows, and learn from every whole batch that is settled.

        `following` holds the row after them, if there is one.
        """
        ledger, size = copy.copy(self.ledger), self.predictor.settings.batch_size
        waiting = np.vstack([self.pending, ledger.take(block, self.predictor.schema, following)])
        ready, pending = np.split(waiting, [len(waiting) // size * size])
        later = dataclasses.replace(self, ledger=ledger, pending=pending)
        if not len(ready):
            return later, None
        predictor, said = self.predictor.learn(ready)
        return dataclasses.replace(later, predictor=predictor, scores=self.scores.add(said)), said

    def conclude(self) -> tuple["Record", Predictions | None]:
        """Go through the unsettled rows too. The result is for looking at, not for carrying on."""
        block = np.vstack([self.pending, self.ledger.open_rows])
        if not len(block):
            return self, None
        predictor, said = self.predictor.learn(block)
        # Rows that come after others with no target, or begin a series, are reached by paths.
        last = answered(self.ledger.open_rows)
        far = said.known > self.ledger.run_rows + last
        far |= (said.number >= self.ledger.run_rows + last) & np.isnan(said.prediction)
        if far.any():
            ahead, changed = self.answered().forecast(self.ledger.open_rows[last:]), {}
            for name in ("prediction", "probabilities", "lower", "upper"):
                if (near := getattr(said, name)) is not None:
                    changed[name] = near.copy()
                    changed[name][far] = getattr(ahead, name)[far[-len(ahead.number) :]]
            said = dataclasses.replace(said, **changed)
        return dataclasses.replace(self, predictor=predictor, scores=self.scores.add(said)), said

    def forecast(self, rows: Rows, paths: int) -> Predictions:
        """Predict rows that follow the run, after any of its open rows that come before them."""
        open_rows = self.ledger.open_rows
        between = open_rows[answered(open_rows) : self.ledger.open_before(rows)]
        block = np.vstack([between, *rows.blocks()])
        block[:, TARGET] = np.nan
        return dataclasses.replace(self.answered(), schema=rows.schema).forecast(block, paths)

    def summary(self) -> dict[str, Any]:
        schema, settings = self.predictor.schema, self.predictor.settings
        return {
            **self.scores.summary(classifying=bool(schema.classes)),
            "task": schema.task,
            "likelihood": self.predictor.likelihood(),
            "target": schema.target,
            **({"classes": list(schema.classes)} if schema.classes else {}),
            "numeric": list(schema.numeric),
            "categorical": list(schema.categories),
            "settings": dataclasses.asdict(settings),
        }

    def answered(self) -> Predictor:
        """The predictor that has learned every target."""
        open_rows = self.ledger.open_rows
        block = np.vstack([self.pending, open_rows[: answered(open_rows)]])
        return self.predictor.learn(block)[0] if len(block) else self.predictor
