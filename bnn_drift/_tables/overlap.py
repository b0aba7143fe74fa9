"""Finding the rows that a table shares with the end of a run, from a checksum of each row.

Equal rows prove nothing where rows are often equal, as in a table of a few flags. So a match
counts only if it is well longer than any stretch that the run itself has had twice.
"""

import zlib

import numpy as np

from bnn_drift._reading import TARGET, Schema

REMEMBERED, MOST_OPEN = 8192, 4096
"""How many of a run's last rows have their checksums kept, and how many may be held open."""
_LONGEST_REPEAT = 64
_ENOUGH_ROWS = 50
"""If so many rows are all different, even one that comes again is a copy."""
_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def room_for(schema: Schema, rows: int) -> int:
    """One of those limits, which is for up to a thousand series and grows with more."""
    return rows * max(len(schema.series), 1000) // 1000


def answered(block: np.ndarray) -> int:
    """The number of rows up to and with the last target."""
    return int(np.flatnonzero(~np.isnan(block[:, TARGET])).max(initial=-1)) + 1


def row_checksums(block: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(row.tobytes()) for row in block], np.uint32)


def shared_start(tail: np.ndarray, table: np.ndarray) -> int:
    """How many of the table's first rows lead up to the end of `tail`, or 0."""
    if not len(tail) or not (ends := np.flatnonzero(table == tail[-1]) + 1).size:
        return 0
    all_differ = len(np.unique(tail)) == len(tail) and len(tail) >= _ENOUGH_ROWS
    needed = 1 if all_differ else 2 * _unique_length(tail)
    for back in range(2, min(len(tail), _LONGEST_REPEAT) + 1):
        ends = ends[(ends < back) | (table[np.maximum(ends - back, 0)] == tail[-back])]
    for end in ends[::-1][:_LONGEST_REPEAT]:
        shared = tail[-end:]
        is_telling = len(_changes(shared)) >= needed and len(tail) >= 20
        if is_telling and np.array_equal(shared, table[end - len(shared) : end]):
            return int(end)
    return 0


def first_copied(tail: np.ndarray, table: np.ndarray) -> int | None:
    """The first of the table's rows that begins a stretch of `tail`, if one does."""
    if not np.isin(table, tail).any() or (length := _unique_length(tail)) > _LONGEST_REPEAT:
        return None
    known, found = (_windows(own, 3 * length + 2) for own in (_spells(tail), _spells(table)))
    copied = np.flatnonzero(np.isin(found, known))
    return int(_changes(table)[copied[0]]) if copied.size else None


def _changes(checksums: np.ndarray) -> np.ndarray:
    """The rows that differ from the one before. A stuck sensor's repeats say nothing."""
    return np.flatnonzero(np.append(True, checksums[1:] != checksums[:-1])[: len(checksums)])


def _spells(checksums: np.ndarray) -> np.ndarray:
    """One number for each spell of equal rows, made of their checksum and their count."""
    starts = _changes(checksums)
    return checksums[starts] + (np.diff(starts, append=len(checksums)).astype(np.uint64) << 32)


def _unique_length(tail: np.ndarray) -> int:
    """The fewest spells that make a stretch unique. It is past every limit for a periodic tail."""
    distinct = _spells(tail)
    for length in range(1, min(len(distinct) // 4 + 1, _LONGEST_REPEAT) + 1):
        windows = _windows(distinct, length)
        if len(np.unique(windows)) == len(windows):
            return length
    return 2**31


def _windows(checksums: np.ndarray, length: int) -> np.ndarray:
    """A checksum of each stretch of `length` rows."""
    found = np.zeros(max(len(checksums) - length + 1, 0), np.uint64)
    for offset in range(length):
        found = found * _FACTOR + checksums[offset : offset + len(found)]
    return found
