"""A series or a linear regression, as segments with their own trend, coefficients and noise."""

import functools
import itertools
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from scipy import special

from bnn_drift._changes import lines, outline, search, shocks
from bnn_drift._changes.cycles import seasonal_part
from bnn_drift._changes.shocks import LEVEL, SLOPE
from bnn_drift._changes.spikes import find_spikes, is_sparse, normal_scores, unrounded
from bnn_drift._changes.tails import Tails, size_of

if TYPE_CHECKING:
    import pandas as pd

Time: TypeAlias = "pd.Index | None"
Found: TypeAlias = tuple[list[search.Change], np.ndarray]
"""The changes, and the values from which to take their sizes."""

_REACH, _WINDOW = 384, 1536
"""The evidence for a change rests on at least so many rows on either side, if there are any."""
_SIDES = np.array([-_WINDOW, _WINDOW])
_PART = 800
"""So many rows are sketched at a time."""
_STEP_GAIN, _TURN_GAIN = 2.5, 3.0
"""The nats that a sketch's breaks must gain on average, to be tried."""
_NOISE_LASTS, _APART = 24, 16


class Series:
    """The evidence for a change, as `search` asks for it."""

    def __init__(self, y: np.ndarray, x: np.ndarray) -> None:
        self.rows, self._y, self._x = len(y), y, x
        self.shortest = search.SHORTEST_WITH_INPUTS if x.shape[1] else search.SHORTEST
        self._within = functools.cache(self._log_factors_within)
        known, inputs = np.flatnonzero(~np.isnan(y)), x.shape[1]
        design = np.column_stack([np.ones(len(y)), np.arange(len(y)) / len(y), x])[known]
        self._spread = np.std(y[known] - design @ np.linalg.lstsq(design, y[known])[0]) + 1e-300
        kinds = [0.4, 0.2, 0.2, 0.2]
        if inputs:
            kinds = [0.25, 0.05, *[0.35 / inputs] * inputs, 0.2, 0.15]
        self._log_kinds = np.log(kinds)

    def read(
        self, start: int, stop: int, direction: int = 1, tilts: bool = False
    ) -> shocks.Stretch:
        """With `tilts`, the level has a slope whatever its dynamics."""
        y, x = (own[start:stop][::direction] for own in (self._y, self._x))
        return shocks.filtered(y, x, turns=[0] if tilts else [])

    def log_evidence(self, start: int, stop: int) -> float:
        edges = np.linspace(start, stop, 2 + (stop - start) // (2 * _WINDOW)).astype(int)
        spans = [
            own for own in itertools.pairwise(edges) if not np.isnan(self._y[slice(*own)]).all()
        ]
        return sum(self.read(*span).log_evidence for span in spans)

    def log_factors(self, start: int, stop: int) -> np.ndarray:
        if stop - start <= _WINDOW + 2 * _REACH:
            return np.append(self._within(start, stop), -np.inf)
        # On a fixed grid, so that a cut costs only the windows around it.
        parts, edges = [], np.clip(np.arange(0, self.rows + _WINDOW, _WINDOW), start, stop)
        for first, last in itertools.pairwise(np.unique(edges).tolist()):
            begins = max(first - _REACH, start)
            parts.append(
                self._within(begins, min(last + _REACH, stop))[first - begins : last - begins]
            )
        return np.concatenate([*parts, [-np.inf]])

    def _log_factors_within(self, start: int, stop: int) -> np.ndarray:
        y, x = self._y[start:stop], self._x[start:stop]
        before = np.cumsum(seen := ~np.isnan(y)) - seen
        is_possible = (before >= self.shortest) & (seen.sum() - before >= self.shortest)
        if not is_possible.any():
            return np.full(stop - start, -np.inf)
        stretch = shocks.filtered(y, x)
        tails = Tails(stretch.innovations)
        # Where the level wanders far, as that of a price does, the noise usually wanders too.
        is_slight = size_of(stretch.innovations)[0] < np.nanstd(y) / 2
        noise = tails.log_factors(0.9 if stretch.likeliest.wanders or is_slight else 0)
        kinds = np.column_stack([_shocks(y, stretch, tails, self._spread), noise])
        return np.where(is_possible, special.logsumexp(kinds + self._log_kinds, axis=1), -np.inf)

    def first_cuts(self) -> list[int]:
        """Many steps together pass for a random walk, turns for a curve, and noise for growth."""
        edges = np.linspace(0, self.rows, 2 + self.rows // _PART).astype(int).tolist()
        return [a + row for a, b in itertools.pairwise(edges) for row in self._promising(a, b)]

    def _promising(self, start: int, stop: int) -> list[int]:
        """Correlated noise seems to break every few rows, and trying them all would be slow."""
        y, x = self._y[start:stop], self._x[start:stop]
        if np.isnan(y).all():
            return []
        whole, rest = shocks.filtered(y, x), _rest(y, x)

        def gains(cuts: list[int]) -> bool:
            none = list[int]()
            trials = (cuts, none, _STEP_GAIN), (none, cuts, _TURN_GAIN), (cuts, cuts, _TURN_GAIN)
            return bool(cuts) and any(
                shocks.filtered(y, x, *own).log_evidence > whole.log_evidence + gain * len(cuts)
                for *own, gain in trials
            )

        cuts: list[int] = next(
            filter(gains, (own(rest) for own in (lines.detailed, lines.rough))), []
        )
        noise = lines.detailed(whole.innovations, _NOISE_LASTS)
        return sorted(cuts + [row for row in noise if all(abs(row - own) > _APART for own in cuts)])

    def changes(self, is_relative: bool) -> list[search.Change]:
        """Those that show alone, and then those that show together."""
        found = search.find(self)
        rows = lines.rough(np.exp(self._y) if is_relative else _rest(self._y, self._x))
        return sorted(found + outline.find(self._y, self._x, rows, [own.row for own in found]))

    def moves(self, change: search.Change, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The sizes and their errors: of the level, the slope, the noise and each coefficient."""
        known = np.flatnonzero(~np.isnan(self._y))
        first, last = known.take(np.searchsorted(known, change.row) + _SIDES, mode="clip").tolist()
        before = self.read(max(start, first), change.row, 1, SLOPE in change.kinds)
        after = self.read(change.row, min(stop, last + 1), -1, SLOPE in change.kinds)
        later = after.mean.copy()
        later[LEVEL], later[SLOPE] = later[LEVEL] - later[SLOPE], -later[SLOPE]
        sizes, errors = later - before.mean, np.sqrt(before.variance + after.variance)
        # Lines that bend are apart at any row but the true one. A 90% range is 3.3 deviations.
        errors[LEVEL] = np.hypot(
            errors[LEVEL], sizes[SLOPE] * (change.latest - change.earliest) / 3.3
        )
        (low, low_error), (high, high_error) = (size_of(own.innovations) for own in (before, after))
        sizes[shocks.NOISE], errors[shocks.NOISE] = high - low, np.hypot(low_error, high_error)
        return sizes, errors


def _shocks(y: np.ndarray, stretch: shocks.Stretch, tails: Tails, spread: float) -> np.ndarray:
    """The evidence for each kind, against heavy tails that reach as far as the series' spread."""
    (rows,), found = np.nonzero(~np.isnan(y)), stretch.log_factors()
    size = np.nan_to_num(abs(stretch.innovations[rows])) / spread
    is_large = stretch.likeliest.wanders * np.clip(size - 0.75, 0, 1)
    forgiven = np.append(tails.forgiven()[rows] * (1 - is_large), [0, 0])
    # A shock first shows at the next known row, and one to the slope a row later.
    shows = np.searchsorted(rows, np.arange(len(y)))[:, None] + (np.arange(found.shape[1]) == SLOPE)
    return found - forgiven[shows]


def _rest(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    return y - x @ shocks.rough_coefficients(y, x)


def _cleaned(y: np.ndarray, x: np.ndarray, time: Time, steps: Any = 0) -> np.ndarray:
    """Without its cycles and its spikes."""
    rest = _rest(y, x)
    cycles = seasonal_part(rest - steps, time)
    return np.where(find_spikes(rest - cycles), np.nan, y - cycles)


def _in_events(given: np.ndarray, x: np.ndarray, time: Time) -> Found:
    """Their spikes are all that they have to say, so these are tamed and not left out."""
    both = normal_scores(given), given
    scores, values = (own - seasonal_part(_rest(own, x), time) for own in both)
    return Series(scores, x).changes(is_relative=False), values


def _in_amounts(given: np.ndarray, x: np.ndarray, time: Time) -> Found:
    y = unrounded(given)
    values, is_relative = _cleaned(y, x, time), False
    # Growth by a share has cycles and noise in proportion, which its logarithm makes steady.
    if not x.shape[1] and 0 < 2 * np.nanmin(y) < np.nanmax(y):
        logs = _cleaned(np.log(y), x, time)
        both = 0 * values * logs
        own, theirs = (Series(part + both, x).log_evidence(0, len(y)) for part in (values, logs))
        if is_relative := theirs - np.nansum(np.log(y) + both) > own:
            y, given, values = np.log(y), np.log(given), logs
    changes = (series := Series(values, x)).changes(is_relative)
    if changes and np.nanmax(abs(values - y)):
        # A step leaks into the first estimate of a cycle, and so has echoes of up to half its size.
        steps = np.zeros(len(y))
        for span in search.with_neighbours(changes, len(y)):
            steps[span[0].row] = series.moves(*span)[0][LEVEL]
        values = _cleaned(y, x, time, np.cumsum(steps * (abs(steps) > abs(steps).max() / 2)))
        changes = Series(values, x).changes(is_relative)
    values = values - y + given
    return changes, np.exp(values) if is_relative else values


def find(
    y: np.ndarray, x: np.ndarray, time: Time
) -> list[tuple[search.Change, tuple[np.ndarray, np.ndarray]]]:
    """`x` is standardised, and may have no columns."""
    if len(np.unique(y[~np.isnan(y)])) < 2:
        return []
    changes, values = (_in_events if is_sparse(y) else _in_amounts)(y, x, time)
    series = Series(values, x)
    return [(span[0], series.moves(*span)) for span in search.with_neighbours(changes, len(y))]
