"""Agreement with people's marks, as van den Burg and Williams (arXiv 2003.06222) score it."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

MARGIN = 5


def _matched(marks: Iterable[int], found: Iterable[int]) -> int:
    """The marks that have a found change near them. Each found change serves one mark."""
    unused, count = set(found), 0
    for mark in sorted(marks):
        if near := [row for row in sorted(unused) if abs(row - mark) <= MARGIN]:
            unused.remove(min(near, key=lambda row: abs(row - mark)))
            count += 1
    return count


def f1(found: Sequence[int], annotators: Sequence[Sequence[int]]) -> float:
    """Precision against all marks together, and recall for each annotator. Row 0 is a change."""
    ours, theirs = {0, *found}, [{0, *marks} for marks in annotators]
    precision = _matched(set().union(*theirs), ours) / len(ours)
    recall = np.mean([_matched(marks, ours) / len(marks) for marks in theirs])
    return float(2 * precision * recall / (precision + recall))


def pooled_f1(runs: Iterable[tuple[Sequence[int], Sequence[int]]]) -> float:
    """Over the found and the true changes of many series. Row 0 is none."""
    hits, total = np.sum(
        [(_matched(true, own), len(true) + len(own)) for own, true in runs], axis=0
    )
    return float(2 * hits / total)


def cover(found: Sequence[int], annotators: Sequence[Sequence[int]], rows: int) -> float:
    """Each marked segment's best overlap with a found one, averaged by length and annotator."""

    def segments(cuts: Sequence[int]) -> list[tuple[int, int]]:
        return list(itertools.pairwise(sorted({0, *cuts, rows})))

    def covered(a: int, b: int) -> float:
        overlaps = ((min(b, d) - max(a, c)) / (max(b, d) - min(a, c)) for c, d in segments(found))
        return (b - a) / rows * max(overlaps)

    return float(np.mean([sum(covered(*own) for own in segments(marks)) for marks in annotators]))
