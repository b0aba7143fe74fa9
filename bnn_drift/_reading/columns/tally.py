"""A column as labels: each spelling gets a number, and what it means is settled at the end."""

import collections
import dataclasses
from collections.abc import Callable, Iterable

import numpy as np

from bnn_drift._reading.cells import Cell, Cells
from bnn_drift._reading.columns.gaps import Gaps
from bnn_drift._reading.labels import written_key


class Tally:
    def __init__(self, name: str, gaps: Gaps, limit: int) -> None:
        self.name, self.gaps, self.limit, self.is_typed = name, gaps, limit, False
        self.spellings: dict[str, list[str]] = {}
        """Those of each label, until there are more labels than the limit."""
        self.absent: set[str] = set()
        """The words that are taken for gaps."""
        self.aliases: dict[str, str] = {}
        """Labels that are another spelling of a known one."""
        self.counts: collections.Counter[str] = collections.Counter()
        self.numbers: dict[str, int] = {}
        self._first_rows: list[int] = []
        self._example: Cell | None = None

    def add(self, cells: Cells) -> dict[str, np.ndarray]:
        if len(self.spellings) > self.limit:
            return {}
        self.is_typed |= not cells.is_text
        self._example = self._example or cells.at(0)
        encoded = cells.text.fill_null("").dictionary_encode()
        indices = encoded.indices.to_numpy()
        _, firsts, counts = np.unique(indices, return_index=True, return_counts=True)
        numbers = np.zeros(len(counts), np.min_scalar_type(len(self.numbers) + len(counts)))
        for index, label in enumerate(encoded.dictionary.to_pylist()):
            if label not in self.numbers:
                if len(self.spellings) > self.limit:
                    break
                self._meet(label, int(cells.rows[firsts[index]]))
            numbers[index] = self.numbers[label]
            self.counts[label] += int(counts[index])
        return {"label": numbers[indices]}

    def _meet(self, label: str, row: int) -> None:
        self.numbers[label] = len(self.numbers)
        self._first_rows.append(row)
        if self.gaps.is_gap(label):
            self.absent.add(label)
        else:
            self.spellings.setdefault(written_key(label), []).append(label)

    def take_as_label(self, word: str) -> None:
        """Undo taking this word for a gap."""
        self.absent.remove(word)
        self.spellings.setdefault(written_key(word), []).append(word)

    def commonest(self, spellings: Iterable[str]) -> str:
        return max(spellings, key=self.counts.__getitem__)

    def first(self, spellings: Iterable[str]) -> Cell:
        """The first cell with one of these."""
        assert self._example is not None
        label = min(spellings, key=self.numbers.__getitem__)
        row = self._first_rows[self.numbers[label]]
        return dataclasses.replace(self._example, text=label, row=row)

    def codes(
        self, known: list[str], most: int, problem: str, key_of: Callable[[str], str] = written_key
    ) -> np.ndarray:
        """Each spelling's position in `known`, which grows up to `most`. NaN for a gap."""
        position, codes = {key: code for code, key in enumerate(known)}, []
        for label in self.numbers:
            key = self.aliases.get(key_of(label), key_of(label))
            codes.append(
                np.nan if label in self.absent else position.setdefault(key, len(position))
            )
            if len(position) > most:
                raise self.first([label]).error(problem)
        known[:] = position
        return np.array(codes)
