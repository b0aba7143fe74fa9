"""The evidence for a shock at every row of a stretch, from one Kalman filter and its smoother.

The state is the level, the slope, the correlated noise and the coefficients. The smoother's score
and information at a row give the exact effect of a shock there on the likelihood (de Jong and
Penzer, 1998). The noise's variance is integrated out. Arrays end in an axis for the dynamics.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from bnn_drift._changes.dynamics import Dynamics, dynamics

LEVEL, SLOPE, NOISE, COEFFICIENTS = 0, 1, 2, 3
SIZES = np.array([0.6, 1.2, 2.5])
"""A shock's standard deviation is one of these, times the stretch's."""
RISE = 6.0
"""The same holds for what a slope adds over this fraction of the stretch, inverted."""
_VAGUE, _BLOCK = 10.0, 128


def _onwards(ways: Dynamics, own: jax.Array) -> jax.Array:
    """The transition, along the first axis."""
    level = own[:1] + own[1:2] + ways.momentum * own[2:3]
    return jnp.concatenate([level, own[1:2], ways.correlation * own[2:3], own[3:]])


def _backwards(ways: Dynamics, own: jax.Array) -> jax.Array:
    noise = ways.correlation * own[2:3] + ways.momentum * own[:1]
    return jnp.concatenate([own[:1], own[:1] + own[1:2], noise, own[3:]])


def _on_both_sides(apply: Any, ways: Dynamics, matrix: jax.Array) -> jax.Array:
    return apply(ways, apply(ways, matrix).swapaxes(0, 1))


@jax.jit
def _filter(ways: Dynamics, belief: Any, rows: Any) -> Any:
    size = len(belief[0])
    steps = jnp.stack([ways.walk, ways.bend, ways.noise, *[ways.drift] * (size - COEFFICIENTS)])

    def step(belief: Any, row: Any) -> Any:
        (mean, covariance), (y, design, is_seen, shock, is_real) = belief, row
        covariance = covariance.at[LEVEL, LEVEL].add(shock[LEVEL])
        covariance = covariance.at[SLOPE, SLOPE].add(shock[SLOPE])
        along = jnp.sum(covariance * design[:, None], axis=1)
        precision = is_seen / jnp.sum(along * design[:, None], axis=0).clip(1e-12)
        error = y - jnp.sum(mean * design[:, None], axis=0)
        mean, covariance = (
            mean + along * precision * error,
            covariance - along[:, None] * along * precision,
        )
        covariance = _on_both_sides(_onwards, ways, covariance) + jnp.eye(size)[..., None] * steps
        later = jax.tree.map(
            lambda a, b: jnp.where(is_real, a, b), (_onwards(ways, mean), covariance), belief
        )
        return later, (along * precision, error, precision)

    return jax.lax.scan(step, belief, rows)


@jax.jit
def _smooth(ways: Dynamics, later: Any, rows: Any, fit: Any) -> Any:
    """Each row's log evidence for a shock to each part of the state alone, and then to all."""
    log_weights, squares, count, variances = fit

    def step(later: Any, row: Any) -> Any:
        design, gain, error, precision = row
        design = design[:, None]
        score = _backwards(ways, later[0])
        score += design * (error * precision - jnp.sum(gain * score, axis=0))
        information = _on_both_sides(_backwards, ways, later[1])
        along = jnp.sum(information * gain, axis=1)
        middle = precision + jnp.sum(along * gain, axis=0)
        information += design[:, None] * (middle * design - along) - along[:, None] * design
        return (score, information), (score, information)

    later, (score, information) = jax.lax.scan(step, later, rows, reverse=True)
    size = len(variances)
    # Each of these has the axes (rows, parts, sizes, dynamics).
    own = jnp.stack([information[:, index, index] for index in range(size)], axis=1)[:, :, None]
    wide = variances[:, None, None] * SIZES[:, None] ** 2

    def log_factor(gain: jax.Array, growth: jax.Array) -> jax.Array:
        # Logarithms are most of the cost, and need few digits.
        left, growth, weights = (
            part.astype(jnp.float32)
            for part in ((1 - gain / squares).clip(1e-12), growth, log_weights)
        )
        terms = weights - (jnp.log(growth) + count.astype(jnp.float32) * jnp.log(left)) / 2
        return jax.nn.logsumexp(terms, axis=(2, 3)) - np.log(terms.shape[2]).item()

    parts = np.delete(np.arange(size), NOISE)
    growth = (1 + wide * own)[:, parts]
    alone = log_factor((score[:, :, None] ** 2 * wide)[:, parts] / growth, growth)
    gain, cost = (own[:, None, None] for own in _all_at_once(score, information, variances))
    least = cost.min(axis=3, keepdims=True)
    together = log_factor(gain, jnp.exp(cost - least)) - least[:, :, 0, 0] / 2
    return later, jnp.concatenate([alone, together], axis=1)


def _all_at_once(score: jax.Array, information: jax.Array, variances: jax.Array) -> Any:
    """The fall in the sum of squares, and the log determinant, by taking in one shock at a time."""

    def take_in(index: jax.Array, found: Any) -> Any:
        score, information, gain, cost = found
        own, along = score[:, index], information[:, index]
        factor = 1 + variances[index] * along[:, index]
        share = along * (variances[index] / factor)[:, None]
        gain, cost = gain + own**2 * variances[index] / factor, cost + jnp.log(factor)
        return (
            score - share * own[:, None],
            information - share[:, None] * along[:, :, None],
            gain,
            cost,
        )

    zero = jnp.zeros_like(score[:, 0])
    return jax.lax.fori_loop(0, len(variances), take_in, (score, information, zero, zero))[2:]


@dataclasses.dataclass(frozen=True)
class Stretch:
    """Rows that have been filtered, in units of `unit`."""

    ways: Dynamics
    blocks: list[Any]
    unit: float
    variances: np.ndarray
    """Of the shocks of the middle size."""
    innovations: np.ndarray
    """Under the likeliest dynamics, and scaled to be alike. NaN where there is none yet."""
    log_evidence: float
    log_weights: np.ndarray
    squares: np.ndarray
    count: int
    mean: np.ndarray
    variance: np.ndarray
    """Of the state one row after the last, in the units of y."""

    @property
    def likeliest(self) -> Dynamics:
        return Dynamics(*(own[self.log_weights.argmax()] for own in self.ways))

    def log_factors(self) -> np.ndarray:
        """Shape (rows, kinds): the level, the slope, each coefficient, and all of them."""
        size, ways = len(self.variances), len(self.squares)
        fit = self.log_weights, self.squares, float(self.count), self.variances
        later, found = (np.zeros((size, ways)), np.zeros((size, size, ways))), []
        with jax.enable_x64(True):
            for block in reversed(self.blocks):
                later, own = _smooth(self.ways, later, block, fit)
                found.append(own)
        return np.concatenate(found[::-1])[: len(self.innovations)]


def filtered(y: np.ndarray, x: np.ndarray, steps: Any = (), turns: Any = ()) -> Stretch:
    """`y` has a known value, and `x` is standardised.

    The level has a shock at each row of `steps`, and the slope at each of `turns`.
    """
    rows, seen, ways = len(y), ~np.isnan(y), dynamics(bool(x.shape[1]))
    known, design = y[seen], np.column_stack([np.tile([1.0, 0, 1], (rows, 1)), x])
    moves = np.diff(known) - np.diff(x[seen], axis=0) @ rough_coefficients(known, x[seen])
    rough = 1.05 * np.median(abs(moves - np.median(moves))) if len(moves) else 0
    spread = known.std() or 1e-8 * abs(known[0]) or 1e-100
    unit = max(rough, 1e-4 * spread)
    variances = (spread / unit * np.array([1, RISE / rows, 0, *[1] * x.shape[1]])) ** 2
    first = np.outer(_VAGUE * variances, np.ones(len(ways.noise)))
    # A slope that moves freely has done so before the first row too.
    first[SLOPE] = ways.tilts * variances[SLOPE] + ways.wanders * ways.bend * rows
    first[NOISE] = ways.noise / (1 - ways.correlation**2)

    values = np.nan_to_num(y - known.mean()) / unit
    shocks = variances[:NOISE] * np.transpose([np.isin(range(rows), own) for own in (steps, turns)])
    columns = values, design, seen, shocks, np.ones(rows, bool)
    padded = [np.pad(own, [(0, -rows % _BLOCK)] + [(0, 0)] * (own.ndim - 1)) for own in columns]
    belief, blocks = (0 * first, np.eye(len(first))[..., None] * first), []
    with jax.enable_x64(True):
        for start in range(0, rows, _BLOCK):
            block = [own[start : start + _BLOCK] for own in padded]
            belief, found = _filter(ways, belief, block)
            blocks.append((block[1], *found))
    error, precision = (np.concatenate([own[i] for own in blocks])[:rows][seen] for i in (2, 3))
    squares = np.sum((error**2 + 1e-6) * precision, axis=0)
    count = len(known)
    evidence = ways.log_prior + (np.log(precision).sum(0) - count * np.log(squares * unit**2)) / 2
    # The state's moments leave out unlikely dynamics, whose far wider spread would swamp them.
    best = evidence.argmax()
    weights = special.softmax(np.where(evidence > evidence[best] - 2, evidence, -np.inf))

    innovations = np.full(rows, np.nan)
    usual = np.median(precision[:, best])
    is_informed = precision[:, best] > usual / 4
    innovations[np.flatnonzero(seen)[is_informed]] = (unit * error * np.sqrt(precision / usual))[
        is_informed, best
    ]
    means, covariance = (np.asarray(own) for own in belief)
    mean = means @ weights
    variance = (
        np.einsum("iig->ig", covariance) * squares / count + (means - mean[:, None]) ** 2
    ) @ weights
    return Stretch(
        ways=ways,
        blocks=blocks,
        unit=unit,
        variances=variances,
        innovations=innovations,
        log_evidence=special.logsumexp(evidence)
        + special.gammaln(count / 2)
        - count / 2 * np.log(np.pi),
        log_weights=special.log_softmax(evidence),
        squares=squares,
        count=count,
        mean=unit * mean + known.mean() * (np.arange(len(mean)) == LEVEL),
        variance=unit**2 * variance,
    )


def rough_coefficients(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """From the differences between known rows, which a trend or a step hardly disturbs."""
    y, x = y[~np.isnan(y)], x[~np.isnan(y)]
    if len(y) < 2 * x.shape[1] + 2 or not x.shape[1]:
        return np.zeros(x.shape[1])
    return np.linalg.lstsq(np.diff(x, axis=0), np.diff(y))[0]
