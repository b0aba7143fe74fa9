"""Where to cut a stream into segments, given the evidence for a cut between any two rows."""

import dataclasses
import itertools
from typing import Protocol

import numpy as np
from scipy import ndimage, special

_PRIOR_ODDS = 0.15
"""Of a first change somewhere in the stream. Each one that is found makes another likelier."""
_MOST_ROUNDS, _LONGEST_TRIAL = 30, 2000
_LEVEL = 0.9
SHORTEST, SHORTEST_WITH_INPUTS = 3, 10


class Segments(Protocol):
    rows: int
    shortest: int
    """The fewest rows in a segment. Fewer could be outliers."""

    def log_factors(self, start: int, stop: int) -> np.ndarray:
        """Those rows' evidence for one change at each of start, ..., stop, against none."""
        ...

    def log_evidence(self, start: int, stop: int) -> float:
        """Of those rows as one segment."""
        ...

    def first_cuts(self) -> list[int]:
        """Rows to start the search from."""
        ...

    def guesses(self, start: int, stop: int) -> list[int]:
        """Rows among those whose changes, if there are any, would show only together."""
        ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Change:
    row: int
    earliest: int
    latest: int
    probability: float
    start: int
    stop: int
    """The change's neighbours, or the ends of the stream."""


def _log_odds(
    segments: Segments, start: int, stop: int, others: int, room: int | None = None
) -> np.ndarray:
    """Of one change at each of start, ..., stop, against none. It leaves `room` before `stop`."""
    odds = segments.log_factors(start, stop) + np.log((_PRIOR_ODDS + others / 2) / segments.rows)
    odds[: segments.shortest] = odds[-(room or segments.shortest) :] = -np.inf
    return odds


def proposals(segments: Segments, start: int, stop: int, others: int = 0) -> list[int]:
    """The best row of each stretch in which a change is more likely than none."""
    odds = _log_odds(segments, start, stop, others)
    if not special.logsumexp(odds) > 0:
        return []
    stretches, _ = ndimage.label(odds >= min(odds.max(), 0))
    return [start + at.start + int(odds[at].argmax()) for (at,) in ndimage.find_objects(stretches)]


def _reconsidered(segments: Segments, edges: list[int], outside: int) -> list[int]:
    """Move each inner edge to the best row between its neighbours, or drop it."""
    kept = edges[:1]
    for done, stop in enumerate(edges[2:], 3):
        others = outside + len(kept) - 1 + len(edges) - done
        # The next cut will make way, or two could hold each other on either side of a change.
        odds = _log_odds(segments, kept[-1], stop, others, 1 if stop < edges[-1] else None)
        if special.logsumexp(odds) > 0:
            kept.append(kept[-1] + int(odds.argmax()))
    return [*kept, edges[-1]]


def _settled(segments: Segments, edges: list[int], outside: int = 0) -> list[int]:
    """Add, move and drop inner edges until none of that helps. `outside` counts other changes."""
    seen, edges = list[list[int]](), _reconsidered(segments, edges, outside)
    while edges not in seen and len(seen) < _MOST_ROUNDS:
        seen.append(edges)
        spans, others = itertools.pairwise(edges), outside + len(edges) - 2
        added = [cut for span in spans for cut in proposals(segments, *span, others)]
        edges = _reconsidered(segments, sorted(edges + added), outside)
    return edges


def _log_odds_of_all(segments: Segments, edges: list[int], outside: int) -> float:
    """For all the inner edges, against none.

    Segments that are judged apart share nothing, and each pays for all its parameters. What a cut
    gains by sharing is known from its own odds.
    """
    parts = list(itertools.starmap(segments.log_evidence, itertools.pairwise(edges)))
    total = sum(parts) - segments.log_evidence(edges[0], edges[-1])
    for count, (start, stop) in enumerate(zip(edges, edges[2:], strict=False)):
        apart = parts[count] + parts[count + 1] - segments.log_evidence(start, stop)
        total += special.logsumexp(_log_odds(segments, start, stop, outside + count)) - apart
    return total


def _describe(segments: Segments, cuts: list[int]) -> list[Change]:
    """How likely each change is, and where it may lie, given its neighbours."""
    edges, found = [0, *cuts, segments.rows], []
    for start, row, stop in zip(edges, cuts, edges[2:], strict=False):
        odds = _log_odds(segments, start, stop, len(cuts) - 1)
        ends = np.searchsorted(special.softmax(odds).cumsum(), [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2])
        found.append(
            Change(
                row=row,
                earliest=min(row, start + int(ends[0])),
                latest=max(row, start + int(ends[1])),
                probability=float(special.expit(special.logsumexp(odds))),
                start=start,
                stop=stop,
            )
        )
    return found


def find(segments: Segments) -> list[Change]:
    """Settle the cuts, and then try several at once in each segment that is left."""
    edges = _settled(segments, [0, *segments.first_cuts(), segments.rows])
    others, added = len(edges) - 2, []
    for start, stop in itertools.pairwise(edges):
        parts = np.linspace(start, stop, 2 + (stop - start) // _LONGEST_TRIAL).astype(int).tolist()
        for first, last in itertools.pairwise(parts):
            if guesses := segments.guesses(first, last):
                own = _settled(segments, [first, *guesses, last], others)
                if len(own) > 2 and _log_odds_of_all(segments, own, others) > 0:
                    added += own[1:-1]
    edges = _settled(segments, sorted(edges + added)) if added else edges
    return [change for change in _describe(segments, edges[1:-1]) if change.probability > 0.5]
