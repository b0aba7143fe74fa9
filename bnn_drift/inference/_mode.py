"""The posterior mode of a linearised model, by damped Newton steps on its likelihood.

One step is exact for a Gaussian with known noise. Exponential links and unknown scales need
several, and none of these touches the model or, for a small batch, the parameters.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._likelihoods import Likelihood
from bnn_drift._math import kalman, matvec
from bnn_drift._util import Sites, pytree
from bnn_drift.inference._batch import Batch

_MOST_STEPS = 40
_SETTLED = 3e-3
"""The squared length, in posterior standard deviations, of a step that ends the search."""
_FRACTIONS = np.array([1.0, 0.7, 0.5, 0.25, *4.0 ** -np.arange(2, 13), 0.0])
_SHORTEST = 2.0**-25
# A step calls each of these several times with the same shapes, and tracing is half of the wait.
_traced_once = functools.partial(jax.jit, static_argnums=0)


@pytree
class Mode:
    coefficients: jax.Array
    shift: jax.Array
    """How far the outputs moved, shape (rows, K)."""
    spread: jax.Array
    """Their posterior covariances, shape (rows, K, K)."""
    whiten: jax.Array
    target: jax.Array
    """Near the mode, the batch acts as the observation target = whiten · shift + N(0, I)."""
    log_determinant: jax.Array
    unsettled: jax.Array
    """Whether the last step was still longer than a standard deviation."""


@_traced_once
def total_loss(
    likelihood: Likelihood, batch: Batch, eta: jax.Array, unlearned: Sites, spread: jax.Array
) -> jax.Array:
    return jnp.sum(batch.keep(jax.vmap(likelihood.loss)(eta, unlearned, batch.y, spread)))


@_traced_once
def expand(
    likelihood: Likelihood, batch: Batch, eta: jax.Array, unlearned: Sites, spread: jax.Array
) -> tuple[jax.Array, jax.Array]:
    whiten, residual = jax.vmap(likelihood.expand)(eta, unlearned, batch.y, spread)
    return batch.keep(whiten), batch.keep(residual)


def no_spread(eta: jax.Array) -> jax.Array:
    return jnp.zeros((*eta.shape, eta.shape[-1]))


def diagonals(spread: jax.Array) -> jax.Array:
    """Each row's variances, shape (rows, K), by a sum that fuses where a gather would not."""
    return jnp.sum(spread * jnp.eye(spread.shape[-1]), axis=-1)


def moderation(likelihood: Likelihood, spread: jax.Array) -> jax.Array:
    """What shrinks logits so that they give the probabilities' means, after MacKay: (rows, K)."""
    variance = jnp.mean(diagonals(spread), axis=1, keepdims=True)
    return jax.lax.rsqrt(1 + likelihood.logits * np.pi / 8 * variance)


def information(
    likelihood: Likelihood,
    batch: Batch,
    base: jax.Array,
    unlearned: Sites,
    mode: Mode,
    settled: jax.Array | None = None,
) -> jax.Array:
    """Each row's `Likelihood.information` at the mode."""
    at = base + mode.shift, unlearned, batch.y, mode.spread, mode.whiten, settled
    return batch.keep(jax.vmap(likelihood.information)(*at))


def output_information(
    likelihood: Likelihood, batch: Batch, eta: jax.Array, unlearned: Sites
) -> jax.Array:
    """The Fisher information of each output of each observed row, shape (rows, K)."""
    return jnp.sum(expand(likelihood, batch, eta, unlearned, no_spread(eta))[0] ** 2, axis=1)


def best_fraction(merit: Any, fractions: np.ndarray) -> tuple[jax.Array, jax.Array]:
    """The fraction of a step with the lowest merit, and its gain over the last fraction."""
    options = jnp.asarray(fractions, float)
    values = jax.vmap(merit)(options)
    values = jnp.where(jnp.isnan(values), jnp.inf, values)
    best = jnp.min(values)
    # Fractions fall, so this is the first of the best, without a gather.
    return jnp.max(jnp.where(values == best, options, 0)), values[-1] - best


def _backtrack(merit: Any, slope: jax.Array, needed: jax.Array) -> jax.Array:
    """Halve a step until it gains a quarter of what its slope promises (Armijo's rule)."""
    before = merit(0.0)

    def too_long(t: jax.Array) -> jax.Array:
        return needed & (t > _SHORTEST) & ~(before - merit(t) >= t * slope / 4)

    t = jax.lax.while_loop(too_long, lambda t: t / 2, jnp.ones(()))
    return jnp.where(t > _SHORTEST, t, 0)


@functools.partial(jax.jit, static_argnums=(0, 5))
def find_mode(
    likelihood: Likelihood,
    batch: Batch,
    base: jax.Array,
    unlearned: Sites,
    space: kalman.Space,
    rough: bool = False,
) -> Mode:
    """Condition outputs with prior mean `base`, shape (rows, K), on the batch.

    A network's tangent is itself an approximation, so its mode may be `rough`. A batch then stops
    at the first step within a standard deviation, where a dispersion would creep on for dozens.
    """
    rough = rough and batch.rows > 1 and not likelihood.bounded_slope

    def newton(c: jax.Array, shift: jax.Array, spread: jax.Array) -> Mode:
        whiten, residual = expand(likelihood, batch, base + shift, unlearned, spread)
        target = residual + matvec(whiten, shift)
        c, spread, log_determinant = space.solve(whiten, target)
        return Mode(
            coefficients=c,
            shift=space.shift(c).reshape(base.shape),
            spread=spread,
            whiten=whiten,
            target=target,
            log_determinant=log_determinant,
            unsettled=jnp.array(False),
        )

    still, sharp = jnp.zeros_like(base), no_spread(base)
    if likelihood.quadratic:
        return newton(space.origin(), still, sharp)

    # Without a dispersion to settle, Newton's error is the square of its last step.
    settled = _SETTLED**0.5 if likelihood.bounded_slope else _SETTLED

    def improve(carry: tuple[Mode, jax.Array, jax.Array]) -> tuple[Mode, jax.Array, jax.Array]:
        old, _, count = carry
        new = newton(old.coefficients, old.shift, old.spread)
        step, move = new.coefficients - old.coefficients, new.shift - old.shift
        dual = space.dual(step)
        linear, square = jnp.sum(dual * old.coefficients), jnp.sum(dual * step)

        def merit(t: Any) -> jax.Array:
            loss = total_loss(likelihood, batch, base + old.shift + t * move, unlearned, old.spread)
            return loss + t * linear + 0.5 * t * t * square

        length = square + jnp.sum(matvec(new.whiten, move) ** 2)
        # A tiny step is taken whole, as float32 could not rank its fractions.
        unsettled = length > settled
        if likelihood.bounded_slope:
            # Here the whole step is nearly always right, so trying every fraction is a waste.
            t = _backtrack(merit, length, unsettled)
        else:
            t = jnp.where(unsettled, best_fraction(merit, _FRACTIONS)[0], 1.0)
        damped = dataclasses.replace(
            new,
            coefficients=old.coefficients + t * step,
            shift=old.shift + t * move,
            unsettled=t * t * length > 1,
        )
        return damped, damped.unsettled if rough else unsettled & (t > 0), count + 1

    whiten, _ = expand(likelihood, batch, base, unlearned, sharp)
    spread = space.spread(len(base))
    left = jax.lax.rsqrt(1 + diagonals(spread) * jnp.sum(whiten**2, axis=1))
    start = Mode(
        coefficients=space.origin(),
        shift=still,
        spread=spread * left[:, :, None] * left[:, None, :],
        whiten=whiten,
        target=still,
        log_determinant=jnp.zeros(()),
        unsettled=jnp.array(True),
    )
    return jax.lax.while_loop(
        lambda carry: carry[1] & (carry[2] < _MOST_STEPS),
        improve,
        (start, jnp.array(True), jnp.array(0)),
    )[0]
