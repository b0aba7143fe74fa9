"""One pass over the table, to learn what each column holds and how it is spelled."""

import collections
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from bnn_drift._tables.errors import UserError
from bnn_drift._tables.options import MAX_CATEGORIES
from bnn_drift._tables.reader import numbers, times
from bnn_drift._tables.reader.cells import Cell, Cells, flags
from bnn_drift._tables.reader.date_order import DateOrder
from bnn_drift._tables.reader.digits import Layouts
from bnn_drift._tables.reader.gaps import Gaps
from bnn_drift._tables.reader.labels import label_codes, label_key, written_key
from bnn_drift._tables.reader.table import Table

Holds = Literal["anything", "numbers", "labels", "times", "dates"]
"""What a column is known to hold, which spares the survey from looking for the rest."""


class Survey:
    """What has been seen of one column."""

    def __init__(self, name: str, gaps: Gaps, holds: Holds, latest: float | None = None) -> None:
        self.name, self.gaps, self._holds = name, gaps, holds
        self.values = self.numbers = self.dates = 0
        self.is_typed = False
        self.first: dict[str, Cell] = {}
        """The first cell of each kind: any "value", a "word", a "percent", a "plain" number other
        than 0, one "above one", proof of the mark "." or ",", and a mark that could be read two
        ways, "either ." or "either ,"."""
        self.currencies: dict[str, Cell] = {}
        self.labels: dict[str, collections.Counter[str]] = {}
        """The spellings of each distinct value, until there are too many to be categories."""
        self.absent: dict[str, Cell] = {}
        """The first cell of each word that was taken for a gap among the labels."""
        self.aliases: dict[str, str] = {}
        """Labels that are another spelling of a known one."""
        self.words: set[str] = set()
        self.date_order = DateOrder(latest) if holds in ("times", "dates") else None
        self.layouts = Layouts()

    @property
    def is_numeric(self) -> bool:
        return "word" not in self.first and (self.numbers > 0 or not self.labels)

    @property
    def mark(self) -> str | None:
        """The decimal mark, if the column's own values prove it."""
        proven = [mark for mark in ".," if mark in self.first]
        return proven[0] if len(proven) == 1 else None

    def key_of(self, label: str) -> str | None:
        """What a label is known by, or None for a gap."""
        if self.gaps.is_gap(label):
            return None
        key = written_key(label)
        return self.aliases.get(key, key)

    def take_as_label(self, word: str) -> None:
        """Undo taking this word for a gap."""
        del self.absent[word]
        self.gaps = self.gaps.apart_from([word])
        self.labels[written_key(word)] = collections.Counter([word])

    def add(self, raw: Cells, series: np.ndarray | None) -> None:
        self.is_typed |= not raw.is_text
        if self._holds in ("anything", "labels") and len(self.labels) <= MAX_CATEGORIES:
            self._add_labels(raw)
        if self._holds == "labels":
            return
        cells = self.gaps.without_numbers(self.gaps.without_words(raw))
        count = int(cells.present.sum())
        self.values += count
        if not cells.is_text and not cells.is_numeric:
            self.dates += count * cells.is_dated
            if self.date_order is None:
                self._remember(cells, {"word": cells.present})
        elif cells.is_numeric:
            self.numbers += count
        elif self._holds != "dates":
            self._add_text(cells)
        if self.date_order is not None and cells.is_text:
            self.date_order.add(cells, series)
        if self._holds == "times":
            self.layouts.add(cells)

    def _add_labels(self, cells: Cells) -> None:
        for entry in pc.value_counts(cells.text.drop_null()).to_pylist():
            label = entry["values"]
            if (key := self.key_of(label)) is not None:
                self.labels.setdefault(key, collections.Counter())[label] += entry["counts"]
            elif label not in self.absent and (
                cell := cells.first(flags(pc.equal(cells.text, label)))
            ):
                self.absent[label] = cell
            if len(self.labels) > MAX_CATEGORIES:
                break

    def _add_text(self, cells: Cells) -> None:
        text = numbers.undecorated(cells.text)
        dot, comma = numbers.readable(text, "."), numbers.readable(text, ",")
        number = dot | comma
        word, percent = cells.present & ~number, number & flags(pc.ends_with(text, "%"))
        kinds = {"value": cells.present, "word": word, ".": dot & ~comma, ",": comma & ~dot}
        for mark in ".,":
            kinds[f"either {mark}"] = dot & comma & flags(pc.match_substring(text, mark))
        kinds["percent"] = percent
        for kind, pattern in (
            ("plain", "^[^eE]*[1-9]"),
            ("above one", r"^-?([2-9]|[1-9]\d)[^eE]*$"),
        ):
            if kind not in self.first:
                kinds[kind] = number & ~percent & flags(pc.match_substring_regex(text, pattern))
        self._remember(cells, kinds)
        self.numbers += int(number.sum())
        if text is not cells.text:
            signs = numbers.currencies(cells.text)
            for sign in set(pc.unique(signs).to_pylist()) - {None, *self.currencies}:
                if cell := cells.first(number & flags(pc.equal(signs, sign))):
                    self.currencies[sign] = cell
        if self._holds == "anything" and word.any():
            self.dates += int(times.looks_like_date(cells.text).sum())
            self.words.update(map(label_key, pc.unique(cells.text.filter(word)).to_pylist()))

    def _remember(self, cells: Cells, kinds: Mapping[str, np.ndarray]) -> None:
        for kind, where in kinds.items():
            if kind not in self.first and (cell := cells.first(where)):
                self.first[kind] = cell


def survey(table: Table, surveys: Mapping[int, Survey], group: str | None) -> int:
    """Fill in the surveys and count the rows. Stops early at a column with too many words."""
    rows, groups = 0, list[str]()
    grouping = next((index for index, column in surveys.items() if column.name == group), None)
    for chunk in table.chunks(list(surveys)):
        series = (
            None if grouping is None else label_codes(chunk.cells[grouping], groups, written_key)
        )
        for index, column in surveys.items():
            column.add(chunk.cells[index], series)
        rows += len(chunk.rows)
        words = max((len(column.words) for column in surveys.values()), default=0)
        if max(words, len(groups) / 2) > MAX_CATEGORIES:
            break
    if rows == 0:
        raise UserError("the table has column names but no rows")
    return rows
