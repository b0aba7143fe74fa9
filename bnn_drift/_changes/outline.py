"""Changes that show only together, as each alone would pass for a curve or a random walk.

A sketch in straight lines proposes them. The whole series, with shocks at all of them, judges them.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bnn_drift._changes import search, shocks
from bnn_drift._changes.shocks import LEVEL, SLOPE

_MOST_ROWS = 1024
"""A longer series is thinned to so many. Means of blocks would give a plain walk momentum."""
_APART, _NEAR, _FAR = 0.04, 0.05, 0.1
"""Shares of the series: a cut keeps the first from a known change, may move by the second, and is
bounded within the third."""
_BOTH = -1
_MOVED = {LEVEL: (LEVEL,), SLOPE: (SLOPE,), _BOTH: (LEVEL, SLOPE)}
_KINDS = list(_MOVED)


class _Cut(NamedTuple):
    row: int
    kind: int
    log_odds: float = 0.0
    """Of its being near its row, given the other cuts."""
    log_doubt: float = 0.0
    """What the other rows and kinds add to that."""
    places: np.ndarray = np.zeros(0)

    def described(self, log_odds_of_all: float) -> search.Change:
        change = search.described(self.row, min(self.log_odds, log_odds_of_all), self.places)
        return change._replace(kinds=_MOVED[self.kind])


@dataclasses.dataclass(frozen=True)
class _Outline:
    y: np.ndarray
    x: np.ndarray
    known: list[_Cut]

    def _read(self, cuts: Sequence[_Cut]) -> shocks.Stretch:
        steps = [cut.row for cut in (*self.known, *cuts) if cut.kind != SLOPE]
        turns = [cut.row for cut in (*self.known, *cuts) if cut.kind != LEVEL]
        return self._with_prior(shocks.filtered(self.y, self.x, steps, turns), len(cuts))

    def _with_prior(self, stretch: shocks.Stretch, count: int) -> shocks.Stretch:
        """With the prior odds of so many more cuts, which depend on the dynamics."""
        odds = stretch.ways.log_odds_of_change - np.log(len(_KINDS) * len(self.y))
        gain = special.logsumexp(weights := stretch.log_weights + count * odds)
        return dataclasses.replace(
            stretch, log_weights=weights - gain, log_evidence=stretch.log_evidence + gain
        )

    def _best_near(self, row: int, others: list[_Cut]) -> _Cut:
        more = self._with_prior(without := self._read(others), 1)
        odds = more.log_factors()[:, _KINDS] + more.log_evidence - without.log_evidence
        seen = np.append(0, np.cumsum(~np.isnan(self.y)))
        for taken in seen.take(
            [0, len(odds), *(own.row for own in self.known + others)], mode="clip"
        ):
            odds[abs(seen[:-1] - taken) < search.SHORTEST] = -1e9
        away = abs(np.arange(len(odds)) - row)[:, None]
        near, far = (
            np.where(away <= max(2, round(share * len(odds))), odds, -np.inf)
            for share in (_NEAR, _FAR)
        )
        (best, kind), total = divmod(int(near.argmax()), len(_KINDS)), special.logsumexp(near)
        return _Cut(best, _KINDS[kind], total, total - near.max(), special.logsumexp(far, axis=1))

    def changes_near(self, rows: Iterable[int]) -> list[search.Change]:
        """Drop the weakest until each is more likely than not. All must then beat none."""
        cuts = {row: _Cut(row, _BOTH) for row in rows}
        while cuts:
            for row in cuts:
                cuts[row] = self._best_near(row, [cuts[own] for own in cuts if own != row])
            if cuts[weakest := min(cuts, key=lambda row: cuts[row].log_odds)].log_odds > 0:
                kept = list(cuts.values())
                total = self._read(kept).log_evidence - self._read([]).log_evidence
                total += sum(cut.log_doubt for cut in kept) - (
                    0 if self.known else search.LOG_COST_OF_FIRST
                )
                return [cut.described(total) for cut in kept if total > 0]
            del cuts[weakest]
        return []


def find(y: np.ndarray, x: np.ndarray, rows: list[int], known: list[int]) -> list[search.Change]:
    """Those near the proposed `rows`, beside the changes at the `known` ones."""
    width, apart = -(-len(y) // _MOST_ROWS), max(4, _APART * len(y))
    taken = np.arange(np.isnan(y).argmin() % width, len(y), width)
    rows = [row for row in rows if all(abs(row - own) > apart for own in known)]
    # A change shows at the first row that is taken after it.
    cuts = [_Cut(row, _BOTH) for row in np.unique(taken.searchsorted(known)).tolist()]
    found = _Outline(y[taken], x[taken], cuts).changes_near(taken.searchsorted(rows).tolist())
    return [
        own._replace(
            row=int(taken[own.row]),
            earliest=int(taken[own.earliest]) - width + 1,
            latest=int(taken[own.latest]),
        )
        for own in found
    ]
