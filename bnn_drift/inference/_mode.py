"""The posterior mode of a linearised model, by damped Newton steps on its likelihood.

One step is exact for a Gaussian with known noise. Exponential links and unknown scales need
several, and none of these touches the model or, for a small batch, the parameters.
"""

import dataclasses
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift import _linalg
from bnn_drift._linalg import matmul, matvec
from bnn_drift._pytree import Sites, pytree
from bnn_drift.inference._batch import Batch
from bnn_drift.models._likelihoods import Likelihood

_MOST_STEPS = 40
_SETTLED = 3e-3
"""The squared length, in posterior standard deviations, of a step that ends the search."""
_FRACTIONS = np.array([1.0, 0.7, 0.5, 0.25, *4.0 ** -np.arange(2, 13), 0.0])
_SHORTEST = 2.0**-25


def whiten_rows(whiten: jax.Array, matrix: jax.Array) -> jax.Array:
    """Apply each row's (K, K) matrix to its K rows of an (n, m) matrix."""
    return matmul(whiten, matrix.reshape(*whiten.shape[:2], -1)).reshape(matrix.shape)


def _solve(factor: jax.Array, right: jax.Array) -> jax.Array:
    return _linalg.solve_lower(factor, _linalg.solve_lower(factor, right), transpose=True)


@pytree
class OutputSpace:
    """The n outputs have this covariance S, and move by S c. For n below P."""

    covariance: jax.Array

    def variance(self) -> jax.Array:
        return jnp.diagonal(self.covariance)

    def origin(self) -> jax.Array:
        return jnp.zeros(len(self.covariance))

    def shift(self, c: jax.Array) -> jax.Array:
        return matvec(self.covariance, c)

    def dual(self, c: jax.Array) -> jax.Array:
        """The vector whose product with `c` is the move's squared prior distance."""
        return self.shift(c)

    def solve(self, whiten: jax.Array, target: jax.Array) -> tuple[jax.Array, ...]:
        cross = whiten_rows(whiten, self.covariance)
        factor = _linalg.cholesky(jnp.eye(len(cross)) + whiten_rows(whiten, cross.T))
        c = matvec(whiten.mT, _solve(factor, target.ravel()).reshape(target.shape)).ravel()
        explained = jnp.sum(_linalg.solve_lower(factor, cross) ** 2, axis=0)
        return c, jnp.maximum(self.variance() - explained, 0), _linalg.log_determinant(factor)


@pytree
class ParameterSpace:
    """The n outputs move by Z c, with c ~ N(0, I) of size P. For P up to n."""

    design: jax.Array

    def variance(self) -> jax.Array:
        return jnp.sum(self.design**2, axis=1)

    def origin(self) -> jax.Array:
        return jnp.zeros(self.design.shape[1])

    def shift(self, c: jax.Array) -> jax.Array:
        return self.design @ c

    def dual(self, c: jax.Array) -> jax.Array:
        return c

    def solve(self, whiten: jax.Array, target: jax.Array) -> tuple[jax.Array, ...]:
        rows = whiten_rows(whiten, self.design)
        factor = _linalg.cholesky(jnp.eye(rows.shape[1]) + rows.T @ rows)
        spread = jnp.sum(_linalg.solve_lower(factor, self.design.T) ** 2, axis=0)
        return _solve(factor, target.ravel() @ rows), spread, _linalg.log_determinant(factor)


Space: TypeAlias = OutputSpace | ParameterSpace


@pytree
class Mode:
    coefficients: jax.Array
    shift: jax.Array
    """How far the outputs moved, shape (rows, K)."""
    spread: jax.Array
    """Their posterior variances."""
    whiten: jax.Array
    target: jax.Array
    """Near the mode, the batch acts as the observation target = whiten · shift + N(0, I)."""
    log_determinant: jax.Array


def total_loss(
    likelihood: Likelihood, batch: Batch, eta: jax.Array, known: Sites, spread: jax.Array
) -> jax.Array:
    return jnp.sum(batch.keep(jax.vmap(likelihood.loss)(eta, known, batch.y, spread)))


def expand(
    likelihood: Likelihood, batch: Batch, eta: jax.Array, known: Sites, spread: jax.Array
) -> tuple[jax.Array, jax.Array]:
    whiten, residual = jax.vmap(likelihood.expand)(eta, known, batch.y, spread)
    return batch.keep(whiten), batch.keep(residual)


def best_fraction(merit: Any, fractions: np.ndarray) -> jax.Array:
    """The fraction of a step with the lowest merit, trying all at once."""
    options = jnp.asarray(fractions, float)
    values = jax.vmap(merit)(options)
    return options[jnp.argmin(jnp.where(jnp.isnan(values), jnp.inf, values))]


def _backtrack(merit: Any, slope: jax.Array, needed: jax.Array) -> jax.Array:
    """Halve a step until it gains a quarter of what its slope promises (Armijo's rule)."""
    before = merit(0.0)

    def too_long(t: jax.Array) -> jax.Array:
        return needed & (t > _SHORTEST) & ~(before - merit(t) >= t * slope / 4)

    t = jax.lax.while_loop(too_long, lambda t: t / 2, jnp.ones(()))
    return jnp.where(t > _SHORTEST, t, 0)


def find_mode(
    likelihood: Likelihood, batch: Batch, base: jax.Array, known: Sites, space: Space
) -> Mode:
    """Condition outputs with prior mean `base`, shape (rows, K), on the batch."""

    def newton(c: jax.Array, shift: jax.Array, spread: jax.Array) -> Mode:
        whiten, residual = expand(likelihood, batch, base + shift, known, spread)
        target = residual + matvec(whiten, shift)
        c, spread, log_determinant = space.solve(whiten, target)
        return Mode(
            coefficients=c,
            shift=space.shift(c).reshape(base.shape),
            spread=spread.reshape(base.shape),
            whiten=whiten,
            target=target,
            log_determinant=log_determinant,
        )

    still = jnp.zeros_like(base)
    if likelihood.quadratic:
        return newton(space.origin(), still, still)

    # Without a dispersion to settle, Newton's error is the square of its last step.
    settled = _SETTLED**0.5 if likelihood.bounded_slope else _SETTLED

    def improve(carry: tuple[Mode, jax.Array, jax.Array]) -> tuple[Mode, jax.Array, jax.Array]:
        old, _, count = carry
        new = newton(old.coefficients, old.shift, old.spread)
        step, move = new.coefficients - old.coefficients, new.shift - old.shift
        dual = space.dual(step)
        linear, square = jnp.sum(dual * old.coefficients), jnp.sum(dual * step)

        def merit(t: Any) -> jax.Array:
            loss = total_loss(likelihood, batch, base + old.shift + t * move, known, old.spread)
            return loss + t * linear + 0.5 * t * t * square

        length = square + jnp.sum(matvec(new.whiten, move) ** 2)
        # A tiny step is taken whole, as float32 could not rank its fractions.
        unsettled = length > settled
        if likelihood.bounded_slope:
            # Here the whole step is nearly always right, so trying every fraction is a waste.
            t = _backtrack(merit, length, unsettled)
        else:
            t = jnp.where(unsettled, best_fraction(merit, _FRACTIONS), 1.0)
        damped = dataclasses.replace(
            new, coefficients=old.coefficients + t * step, shift=old.shift + t * move
        )
        return damped, unsettled & (t > 0), count + 1

    whiten, _ = expand(likelihood, batch, base, known, still)
    variance = space.variance().reshape(base.shape)
    start = Mode(
        coefficients=space.origin(),
        shift=still,
        spread=variance / (1 + variance * jnp.sum(whiten**2, axis=1)),
        whiten=whiten,
        target=still,
        log_determinant=jnp.zeros(()),
    )
    return jax.lax.while_loop(
        lambda carry: carry[1] & (carry[2] < _MOST_STEPS),
        improve,
        (start, jnp.array(True), jnp.array(0)),
    )[0]
