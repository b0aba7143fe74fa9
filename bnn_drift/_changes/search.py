"""Where to cut a stream into segments, given the evidence for a cut between any two rows."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy import ndimage, special

_FIRST_ODDS, _SECOND_ODDS, _MORE_ODDS = 0.2, 1.2, 0.3
"""The prior odds of a first change somewhere in the stream, of a second, and what each one adds.

The last must be well below 1, or weak changes would keep each other in and breed more.
"""
LOG_COST_OF_FIRST = np.log(_SECOND_ODDS / _FIRST_ODDS)
_MOST_ROUNDS, _NEAR, _BRIEF = 30, 10, 32
_LEVEL = 0.9
SHORTEST, SHORTEST_WITH_INPUTS = 3, 10


class Segments(Protocol):
    rows: int
    shortest: int
    """The fewest rows in a segment. Fewer could be outliers."""

    def log_factors(self, start: int, stop: int) -> np.ndarray:
        """Those rows' evidence for one change at each of start, ..., stop, against none."""
        ...

    def first_cuts(self) -> list[int]:
        """Rows to start the search from."""
        ...


class Change(NamedTuple):
    row: int
    earliest: int
    latest: int
    probability: float
    kinds: tuple[int, ...] = ()
    """Which of the quantities the evidence is for, if it says."""


def _log_odds(
    segments: Segments, start: int, stop: int, others: int, room: int | None = None
) -> np.ndarray:
    """Of one change at each of start, ..., stop, against none. It leaves `room` before `stop`."""
    prior = _SECOND_ODDS + _MORE_ODDS * (others - 1) if others else _FIRST_ODDS
    odds = segments.log_factors(start, stop) + np.log(prior / segments.rows)
    odds[: segments.shortest] = odds[-(room or segments.shortest) :] = -np.inf
    return odds


def proposals(segments: Segments, start: int, stop: int, others: int = 0) -> list[int]:
    """The best row of each stretch in which a change is more likely than none."""
    odds = _log_odds(segments, start, stop, others)
    if not special.logsumexp(odds) > 0:
        return []
    stretches, _ = ndimage.label(odds >= min(odds.max(), 0))
    return [start + at.start + int(odds[at].argmax()) for (at,) in ndimage.find_objects(stretches)]


def _reconsidered(segments: Segments, edges: list[int]) -> list[int]:
    """Move each inner edge to the best row between its neighbours, or drop it."""
    kept = edges[:1]
    for done, stop in enumerate(edges[2:], 3):
        others = len(kept) - 1 + len(edges) - done
        # The next cut will make way, or two could hold each other on either side of a change.
        odds = _log_odds(segments, kept[-1], stop, others, 1 if stop < edges[-1] else None)
        if special.logsumexp(odds) > 0:
            kept.append(kept[-1] + int(odds.argmax()))
    return [*kept, edges[-1]]


def _settled(segments: Segments, edges: list[int]) -> list[int]:
    """Add, move and drop inner edges until none of that helps."""
    seen, edges = list[list[int]](), _reconsidered(segments, edges)
    while edges not in seen and len(seen) < _MOST_ROUNDS:
        seen.append(edges)
        spans, others = itertools.pairwise(edges), len(edges) - 2
        added = [cut for span in spans for cut in proposals(segments, *span, others)]
        edges = _reconsidered(segments, sorted(edges + added))
    return edges


def _stand_together(segments: Segments, edges: list[int], others: int) -> bool:
    """Whether two cuts beat none and any one, by the odds of one alone and the other given it."""
    start, first, second, stop = edges
    given = [_log_odds(segments, *span, others + 1) for span in ((start, second), (first, stop))]
    alone = _log_odds(segments, start, stop, others)
    leading = alone[[first - start, second - start]] - [own.max() for own in given]
    return sum(map(special.logsumexp, given)) + leading.max() > max(alone.max(), 0)


def _without_blips(segments: Segments, edges: list[int]) -> list[int]:
    """The cuts on either side of a few odd rows can hold each other in."""
    for at in reversed(range(len(edges) - 3)):
        is_brief = len(own := edges[at : at + 4]) == 4 and own[2] - own[1] < _BRIEF
        if is_brief and not _stand_together(segments, own, len(edges) - 4):
            edges = edges[: at + 1] + edges[at + 3 :]
    return edges


def described(row: int, log_odds: float, places: np.ndarray, start: int = 0) -> Change:
    """The change at `row`. `places` holds the log odds of its lying at each row from `start` on."""
    ends = np.searchsorted(special.softmax(places).cumsum(), [(1 - _LEVEL) / 2, (1 + _LEVEL) / 2])
    earliest, latest = min(row, start + int(ends[0])), max(row, start + int(ends[1]))
    return Change(row, earliest, latest, float(special.expit(log_odds)))


def _central(places: np.ndarray) -> int:
    """The mean of the rows near the likeliest, which may itself be a lone peak."""
    (near,) = np.nonzero(abs(np.arange(len(places)) - places.argmax()) <= _NEAR)
    return round(near @ special.softmax(places[near]))


def find(segments: Segments) -> list[Change]:
    """The changes that are each more likely than not, given their neighbours."""
    edges = _settled(segments, [0, *segments.first_cuts(), segments.rows])
    edges = _settled(segments, _without_blips(segments, edges))
    found, others, strongest = list[Change](), len(edges) - 3, -np.inf
    for stop in edges[2:]:
        start = found[-1].row if found else 0
        if (total := special.logsumexp(odds := _log_odds(segments, start, stop, others))) > 0:
            found.append(described(start + _central(odds), total, odds, start))
            strongest = max(strongest, total)
    # Each was judged as one among others, but the strongest must stand as the first.
    return found if not others or strongest > LOG_COST_OF_FIRST else []


def with_neighbours(changes: list[Change], rows: int) -> Iterator[tuple[Change, int, int]]:
    """Each change, with the rows of those beside it or the ends of the stream."""
    edges = [0, *(change.row for change in changes), rows]
    return zip(changes, edges, edges[2:], strict=False)
