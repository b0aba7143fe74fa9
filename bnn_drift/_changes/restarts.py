"""Any model's segments: a change is where some or all parameters had better start afresh.

A segment's evidence is the product of its prequential scores, averaged over rates of gradual drift,
so that slow movement is no change. The kernel is the same backwards in time, and a filter that
reads the rows in reverse gives the evidence of every tail in one pass.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import signal, special

from bnn_drift._changes import search
from bnn_drift._changes.table import Finding, Moves
from bnn_drift._filter import (
    Filter,
    Spec,
    State,
    belief_of,
    compiled,
    prior_belief,
    site_names,
    spec_of,
)
from bnn_drift._math import flatten
from bnn_drift._util import PyTree, take
from bnn_drift.drift import fixed
from bnn_drift.inference import gauss_newton
from bnn_drift.models import Model

_RATES = np.array([0, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2], np.float32)
_BLOCK = 128
_LARGEST_FULL = 128
_SPIKE = 10.0
"""The nats below the median score that make a row an outlier, if seen from both directions."""
_MOST_GUESSES = 50
_WORST_SCORE = -1e6
_FUNCTION = "prediction"


def _latents(spec: Spec, state: State) -> jax.Array:
    """Means and variances, shape (2, P), in units of the prior.

    P is 0 where the two sides of a change cannot be compared one parameter at a time.
    """
    if not spec.identifiable or spec.model.size > _LARGEST_FULL:
        return jnp.zeros((2, 0))
    (mean, variance), (centre, unit) = (
        (flatten(own.mean, own.mean), flatten(own.marginal_variance(), own.mean))
        for own in (belief_of(spec, state, 0), prior_belief(spec, state))
    )
    return jnp.stack([(mean - centre) / jnp.sqrt(unit), variance / unit])


@compiled()
def _run_block(spec: Spec, states: State, rows: PyTree) -> tuple[State, PyTree]:
    """One filter for each rate, over rows (x, y, gaps): states, scores and latents."""

    def run(rate: jax.Array, state: State) -> tuple[State, PyTree]:
        flt = Filter(
            spec.model, fixed(delta=rate), spec.inference, prior_scale=1.0, calibrate=False
        )

        def step(state: State, row: PyTree) -> tuple[State, PyTree]:
            x, y, gap = take(row, None)
            state, info = flt.step(state, x, spec.model.program.by_name(y, cast=False) or y, dt=gap)
            return state, (info.log_predictive[0], _latents(spec, state))

        return jax.lax.scan(step, state, rows)

    return jax.vmap(run, out_axes=(0, 1))(jnp.asarray(_RATES, float), states)


@dataclasses.dataclass
class _Reading:
    """The filters that started at one edge, as far as they have got."""

    states: State
    totals: np.ndarray
    """Each filter's evidence before any row, and after each. Shape (1 + rows, rates)."""
    latents: np.ndarray
    """Those of the filter that then had the most, shape (1 + rows, 2, P)."""


def _log_gain_if_few_move(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The evidence if each parameter may also have stayed, over that if all started afresh.

    With posteriors q₁ and q₂ from the two sides, one that stays gains the factor ∫ q₁q₂ / prior.
    As likely as not all move, and otherwise about one does.
    """
    if not (size := before.shape[2]):
        return np.zeros(len(before))
    means, variances = np.stack([before, after], axis=1).transpose(2, 1, 0, 3).astype(float)
    variances = np.minimum(variances, 1)
    precision, pull = np.sum(1 / variances, axis=0) - 1, np.sum(means / variances, axis=0)
    own = np.sum(means**2 / variances + np.log(variances), axis=0)
    stays = (pull**2 / precision - np.log(precision) - own) / 2
    few = np.logaddexp(0, stays + np.log(size)) - np.log(size + 1)
    # Less the case in which none moves, which is no change.
    none = np.sum(stays + np.log(size / (size + 1)), axis=1)
    some = few.sum(1) + np.log(-np.expm1(np.minimum(none - few.sum(1), -1e-9)))
    return np.logaddexp(0, some) - np.log(2)


class Restarts:
    shortest = search.SHORTEST_WITH_INPUTS

    def __init__(self, model: Model, x: PyTree, y: np.ndarray) -> None:
        inference = gauss_newton("full" if model.size <= _LARGEST_FULL else "diagonal")
        self._filter = Filter(model, fixed(1.0), inference, prior_scale=1.0, calibrate=False)
        first = jax.device_get(self._filter.init(jax.random.key(0)))
        self._unread = _Reading(
            states=jax.tree.map(lambda leaf: np.stack([leaf] * len(_RATES)), first),
            totals=np.zeros((1, len(_RATES))),
            latents=np.asarray(_latents(spec_of(self._filter), first))[None],
        )
        self.rows, self._model, self._x, self._y = len(y), model, x, y.copy()
        self._readings: dict[tuple[int, int], _Reading] = {}
        # A change surprises the filter that comes from one side, and an outlier both.
        if (spikes := np.minimum(*self._surprises()) > _SPIKE).any():
            self._y[spikes] = np.nan
            self._readings.clear()

    def _surprises(self) -> tuple[np.ndarray, np.ndarray]:
        """By how much each row's best score is below the median, read forwards and backwards."""
        ahead, behind = (
            np.diff(self._reading(edge, direction, self.rows).totals, axis=0).max(1)[::direction]
            for edge, direction in ((0, 1), (self.rows, -1))
        )
        scored = (ahead != 0) & (behind != 0)
        usual = np.median(ahead[scored]) if scored.any() else 0
        return scored * (usual - ahead), scored * (usual - behind)

    def first_cuts(self) -> list[int]:
        """Look closely where both directions stumble. Over many changes, one cut gains little."""
        ahead, behind = (np.cumsum(np.append(0, own)) for own in self._surprises())
        rows, reach = np.arange(self.shortest, self.rows - self.shortest + 1), self.shortest // 2
        lost = ahead[rows + reach] - ahead[rows] + behind[rows] - behind[rows - reach]
        peaks, _ = signal.find_peaks(lost, distance=_BLOCK // 2)
        return sorted(
            {
                cut
                for row in rows[peaks[np.argsort(-lost[peaks])[:_MOST_GUESSES]]].tolist()
                for cut in search.proposals(
                    self, max(row - _BLOCK // 2, 0), min(row + _BLOCK // 2, self.rows)
                )
            }
        )

    def _read_on(self, reading: _Reading, edge: int, direction: int, count: int) -> _Reading:
        """Take the rows in that lie within `count` of the edge."""
        states, totals, latents = reading.states, [reading.totals], [reading.latents]
        for done in range(len(reading.totals) - 1, count, _BLOCK):
            offsets = done + np.arange(_BLOCK)
            real = offsets < count
            rows = edge + direction * np.minimum(offsets, count - 1) - (direction < 0)
            x, y = take((self._x, self._y), rows)
            y[~real] = np.nan
            states, found = _run_block(spec_of(self._filter), states, (x, y, real.astype(y.dtype)))
            scores, own = take(jax.device_get(found), real)
            scores = np.maximum(scores, _WORST_SCORE)
            totals.append(totals[-1][-1] + np.nancumsum(scores, axis=0, dtype=float))
            latents.append(own[np.arange(len(own)), totals[-1].argmax(1)])
        return _Reading(states, np.concatenate(totals), np.concatenate(latents))

    def _reading(self, edge: int, direction: int, count: int) -> _Reading:
        known = self._readings.get((edge, direction), self._unread)
        self._readings[edge, direction] = self._read_on(known, edge, direction, count)
        return self._readings[edge, direction]

    def _side(self, edge: int, direction: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The evidence and the latents from the edge to each possible cut, in the rows' order."""
        reading = self._reading(edge, direction, count)
        totals, latents = take((reading.totals, reading.latents), slice(count + 1))
        evidence = special.logsumexp(totals, axis=1) - np.log(len(_RATES))
        return evidence[::direction], latents[::direction]

    def log_factors(self, start: int, stop: int) -> np.ndarray:
        heads, before = self._side(start, 1, stop - start)
        tails, after = self._side(stop, -1, stop - start)
        # The two readings of the whole differ if they are approximate. The better is to be beaten.
        return heads + tails - max(heads[-1], tails[0]) + _log_gain_if_few_move(before, after)

    def _best_state(self, edge: int, direction: int, count: int) -> State:
        reading = self._read_on(self._unread, edge, direction, count)
        return take(jax.device_get(reading.states), reading.totals[-1].argmax())

    def moves(self, change: search.Change, start: int, stop: int) -> Moves:
        """Between what the rows before the change say of its eve, and those after of its day."""
        sides = (
            self._best_state(start, 1, change.row - start),
            self._best_state(stop, -1, stop - change.row),
        )
        if self._model.is_network:
            return {_FUNCTION: self._function_move(sides, change.row)}
        before, after = (jax.device_get(self._filter.posterior(state)) for state in sides)
        return {
            name: (
                after.mean[site][index] - before.mean[site][index],
                np.hypot(after.scale[site][index], before.scale[site][index]),
            )
            for name, (site, index) in elements(self._model).items()
        }

    def _function_move(self, sides: tuple[State, State], row: int) -> tuple[float, float]:
        """The root mean square change in E[y | x], over inputs near the change."""
        near = np.clip(row + np.arange(-_BLOCK, _BLOCK), 0, self.rows - 1)
        x = jax.tree.map(lambda own: np.nan_to_num(own[near]), self._x)
        before, after = (jax.device_get(self._filter.moments(s, x, dt=0.0)) for s in sides)

        def flat(tree: PyTree) -> np.ndarray:
            return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])

        variance = flat(before.parameter_variance) + flat(after.parameter_variance)
        return np.mean((flat(after.mean) - flat(before.mean)) ** 2) ** 0.5, np.mean(variance) ** 0.5


def elements(model: Model) -> dict[str, tuple[str, tuple[Any, ...]]]:
    """Each number in the model's sites, under a name such as "w[0, 1]"."""
    shapes = jax.eval_shape(model.constrain, model.template)
    return {
        f"{site}[{', '.join(map(str, index))}]" if index else site: (site, index)
        for site in site_names(model)
        for index in np.ndindex(shapes[site].shape)
    }


def quantities(model: Model) -> list[str]:
    """A network's weights sit in another mode on either side, so its function stands for them."""
    return [_FUNCTION] if model.is_network else list(elements(model))


def find(model: Model, x: PyTree, y: np.ndarray) -> list[Finding]:
    restarts = Restarts(model, x, y)
    spans = search.with_neighbours(search.find(restarts), len(y))
    return [(span[0], restarts.moves(*span)) for span in spans]
