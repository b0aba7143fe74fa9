"""Rows that come for times which the run has had already: repeated, late, tied or corrected."""

import collections

import numpy as np

from bnn_drift._reading import TARGET, TIME, Rows, Schema, UserError, note
from bnn_drift._tables.overlap import answered, row_checksums

SERIES, INPUTS, WHOLE = 1, 2, 3
"""The columns of `marks_of`, after the time."""
_USUAL_SHARE = 0.1


def checksums_of(block: np.ndarray, schema: Schema) -> np.ndarray:
    """Without the offsets from UTC, so that a moment is the same in any zone."""
    return row_checksums(block[:, : schema.features.stop])


def marks_of(block: np.ndarray, schema: Schema) -> np.ndarray:
    """Each row's time and series, and the checksums of its features and of all its values."""
    checksums = row_checksums(block[:, schema.features]), checksums_of(block, schema)
    return np.column_stack([block[:, TIME], schema.series_of(block), *checksums])


def count_ties(marks: np.ndarray, schema: Schema, earlier: np.ndarray | None = None) -> np.ndarray:
    """For each series: its rows, those with another's time, and those with its features too."""
    size = max(len(schema.series), 1)
    kinds = marks, np.unique(marks[:, :INPUTS], axis=0), np.unique(marks[:, :WHOLE], axis=0)
    rows, *distinct = (np.bincount(own[:, SERIES].astype(int), minlength=size) for own in kinds)
    found = np.column_stack([rows, *(rows - own for own in distinct)])
    return found if earlier is None else found + np.pad(earlier, [(0, size - len(earlier)), (0, 0)])


class Arrivals:
    """A table's rows from `start` to `stop`, beside the open ones."""

    def __init__(self, rows: Rows, start: int, stop: int, open_rows: np.ndarray) -> None:
        self._rows, self._start, self._block = rows, start, rows.between(start, stop)
        self._new, self._held = marks_of(self._block, rows.schema), marks_of(open_rows, rows.schema)
        self._open, self._sources, self._replaced = list(open_rows), [-1] * len(open_rows), 0
        self._answered = answered(open_rows)

    def merge(
        self, closing: np.ndarray, unclaimed: collections.Counter[int], ties: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The open rows with the table's news, and which of its rows each one is, or -1.

        The arguments describe the settled rows, as in `Settled`.
        """
        schema, settled, held = self._rows.schema, _by_moment(closing), _by_moment(self._held)
        ties, earlier = count_ties(self._held, schema, ties), self._rows.blocks(stop=self._start)
        begun = {code for own in earlier for code in np.unique(schema.series_of(own)).tolist()}
        for (time, series), own in _by_moment(self._new).items():
            known = np.vstack([closing[settled[time, series]], self._held[held[time, series]]])
            fresh, absent = self._strike_repeats(own, held[time, series], unclaimed)
            repeats = len(own) - len(fresh)
            # A log that was cut in the middle of a time goes on after the last row that is known.
            goes_on = series not in begun and fresh == own[repeats:]
            goes_on &= not repeats or self._new[own[repeats - 1], WHOLE] in known[-1:, WHOLE]
            count, *tied = ties[int(series)]
            inputs, filled = set(known[:, INPUTS].tolist()), self._replaced
            for row in fresh:
                is_known = self._new[row, INPUTS] in inputs
                is_usual = tied[is_known] >= max(_USUAL_SHARE * count, 2)
                has_all = repeats + self._replaced - filled >= len(known)
                is_further = has_all or (goes_on and is_usual)
                self._place(row, absent, is_further=is_further, is_known=is_known)
            begun.add(series)
        if self._replaced:
            note(f"this table takes the place of {self._replaced:,} row(s) that had no target")
        merged = np.reshape(self._open, (-1, schema.width))
        order = np.lexsort([schema.series_of(merged), merged[:, TIME]])
        return merged[order], np.array(self._sources, int)[order]

    def _strike_repeats(
        self, own: list[int], held: list[int], unclaimed: collections.Counter[int]
    ) -> tuple[list[int], list[int]]:
        """The table's rows that are not known, and the open rows still without their target."""
        waiting, fresh = collections.defaultdict(list), []
        for slot in held:
            waiting[self._held[slot, WHOLE]].append(slot)
        for row in own:
            if unclaimed[checksum := int(self._new[row, WHOLE])]:
                unclaimed[checksum] -= 1
            elif not waiting[checksum]:
                fresh.append(row)
            elif (slot := waiting[checksum].pop(0)) >= self._answered:
                self._sources[slot] = self._start + row  # a forecast is made again
        return fresh, sorted(s for slots in waiting.values() for s in slots if self._is_blank(s))

    def _place(self, row: int, blanks: list[int], *, is_further: bool, is_known: bool) -> None:
        """A row whose features are known fills in only a blank that has them."""
        twins = [slot for slot in blanks if self._held[slot, INPUTS] == self._new[row, INPUTS]]
        if is_further and not twins:
            self._open.append(self._block[row])
            self._sources.append(self._start + row)
        elif twins or (blanks and not is_known):
            blanks.remove(slot := (twins or blanks)[0])
            self._open[slot], self._sources[slot] = self._block[row], self._start + row
            self._replaced += 1
        elif not np.isnan(self._block[row, TARGET]):
            raise UserError(
                f"{self._rows.where(self._start + row)}: another row with this time was learned "
                "before, and cannot be revised. Leave this one out or, if it is a further row at "
                "that time, give it together with those that were learned"
            )

    def _is_blank(self, slot: int) -> bool:
        return bool(np.isnan(self._open[slot][TARGET]))


def _by_moment(marks: np.ndarray) -> dict[tuple[float, ...], list[int]]:
    found = collections.defaultdict(list)
    for index, moment in enumerate(marks[:, :INPUTS].tolist()):
        found[tuple(moment)].append(index)
    return found
