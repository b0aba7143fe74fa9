"""One column, read in each way that it may turn out to need."""

from typing import Literal

import numpy as np
import pyarrow.compute as pc

from bnn_drift._reading.cells import Cells
from bnn_drift._reading.columns.dates import Dates
from bnn_drift._reading.columns.gaps import Gaps
from bnn_drift._reading.columns.numbers import Numbers
from bnn_drift._reading.columns.tally import Tally
from bnn_drift._reading.columns.times import looks_like_date
from bnn_drift._reading.labels import label_key
from bnn_drift._reading.options import MAX_CATEGORIES, MAX_SERIES
from bnn_drift._reading.schema import Schema

Holds = Literal["anything", "numbers", "labels", "times", "dates"]
"""What a column is known to hold, which spares it the other readings."""
Readings = dict[str, np.ndarray]
"""A stretch of cells, as read by each decimal mark or order of dates, and as labels."""


class Column:
    def __init__(self, name: str, gaps: Gaps, holds: Holds, schema: Schema) -> None:
        self.name, self._gaps, self._holds = name, gaps, holds
        self.labels = Tally(name, gaps, MAX_SERIES if name == schema.group else MAX_CATEGORIES)
        self.numbers, self.dates = Numbers(gaps), Dates(schema)
        self._is_labelled = holds == "labels" or name == schema.group
        self._is_time = name == schema.time
        self.values = self.datelike = 0
        self.words: set[str] = set()
        """Its different values that are no numbers."""

    @property
    def is_numeric(self) -> bool:
        has_words = "word" in self.numbers.first
        return not has_words and (self.numbers.count > 0 or not self.labels.spellings)

    @property
    def is_hopeless(self) -> bool:
        return len(self.labels.spellings if self._is_labelled else self.words) > self.labels.limit

    def add(self, cells: Cells, series: np.ndarray | None) -> Readings:
        found = self.labels.add(cells) if self._holds in ("anything", "labels") else {}
        if self._holds == "labels":
            return found
        written, cells = cells, self._gaps.without_words(cells)
        words = cells.present
        if self._holds != "dates":
            cells, words, readings = self.numbers.add(cells)
            found |= readings
        self.values += int(cells.present.sum())
        if self._is_time:
            written.refuse(~cells.present, "gives no time, and --time needs one in every row")
        if self._holds in ("times", "dates"):
            found |= self.dates.add(cells, series, has_words=bool(words.any()))
        elif self._holds == "anything" and words.any():
            self.datelike += int(looks_like_date(cells.text).sum())
            self.words.update(map(label_key, pc.unique(cells.text.filter(words)).to_pylist()))
        return found
