"""Gauss-Newton with the Jacobian written out, solved exactly."""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift import _linalg
from bnn_drift._gaussian import Diagonal, Gaussian, flatten, unflatten
from bnn_drift._linalg import matvec
from bnn_drift._pytree import PyTree, Sites, add_scaled, pytree
from bnn_drift.inference import _mode
from bnn_drift.inference._batch import Batch
from bnn_drift.models._likelihoods import Outputs
from bnn_drift.models._model import Model

_LARGEST_ROW_JACOBIAN = 2**14
_MOST_OPERATIONS = 2**29
_FAITHFUL = 0.05
"""The squared error, in noise units, up to which the tangent counts as the model."""
_FRACTIONS = np.array([1.0, 0.5, 0.2, 0.05, 0.0])

Linearization: TypeAlias = tuple[jax.Array, Sites, jax.Array]
"""Outputs (rows, K), known parameters, and the Jacobian (rows · K, P)."""


def is_affordable(model: Model, belief: Gaussian, rows: int) -> bool:
    """Whether to write the Jacobian out. Covariances beyond the diagonal always need it."""
    outputs, size = rows * model.likelihood.size, model.size
    return not isinstance(belief, Diagonal) or (
        model.likelihood.size * size <= _LARGEST_ROW_JACOBIAN
        and outputs * size * min(outputs, size) <= _MOST_OPERATIONS
    )


def linearize(model: Model, mean: Sites, x: PyTree) -> Linearization:
    def one_row(row: PyTree) -> tuple[jax.Array, Sites, jax.Array]:
        eta, pull_back, known = jax.vjp(lambda at: model.row_outputs(at, row), mean, has_aux=True)
        return eta, known, jax.vmap(lambda e: flatten(pull_back(e)[0], mean))(jnp.eye(len(eta)))

    eta, known, jacobian = jax.vmap(one_row)(x)
    return eta, known, jacobian.reshape(eta.size, -1)


def outputs(model: Model, belief: Gaussian, x: PyTree) -> tuple[Outputs, Linearization]:
    eta, known, jacobian = linear = linearize(model, belief.mean, x)
    cross = belief.multiply(jacobian).reshape(*eta.shape, -1)
    covariance = _linalg.inner(cross, jacobian.reshape(cross.shape))
    return jax.vmap(model.likelihood.gaussian)(eta, covariance, known), linear


def _reduce(
    belief: Gaussian, jacobian: jax.Array, temperature: jax.Array | float
) -> tuple[_mode.Space, Callable[[jax.Array], tuple[jax.Array, jax.Array]]]:
    """The smaller space to solve in, and the way from it to a step d and to λΣ⁻¹d."""
    if jacobian.shape[0] < jacobian.shape[1]:
        cross = belief.multiply(jacobian) / temperature
        return (
            _mode.OutputSpace(covariance=_linalg.inner(cross, jacobian)),
            lambda c: (matvec(cross.T, c), matvec(jacobian.T, c)),
        )
    root = belief.root() / jnp.sqrt(temperature)
    return (
        _mode.ParameterSpace(design=jacobian @ root),
        lambda c: (root @ c, _linalg.solve_lower(root, c, transpose=True)),
    )


def log_evidence(model: Model, belief: Gaussian, batch: Batch) -> jax.Array:
    """The joint density of the batch by Laplace's method; exact for a linear-Gaussian model."""
    eta, known, jacobian = linearize(model, belief.mean, batch.x)
    space, _ = _reduce(belief, jacobian, 1.0)
    mode = _mode.find_mode(model.likelihood, batch, eta, known, space)
    fit = batch.keep(jax.vmap(model.likelihood.log_prob)(eta + mode.shift, known, batch.y))
    distance = jnp.sum(mode.coefficients * space.dual(mode.coefficients))
    return jnp.sum(fit) - 0.5 * (distance + mode.log_determinant)


@pytree
class _Iterate:
    step: jax.Array
    dual: jax.Array
    rows: jax.Array
    """The whitened Jacobian that gave this step."""
    go_on: jax.Array
    count: jax.Array


def update(
    model: Model,
    belief: Gaussian,
    batch: Batch,
    temperature: Sites,
    max_steps: int,
    at_mean: Linearization | None = None,
) -> Gaussian:
    """Solve the linearised problem, and linearise again while the model disagrees with it."""
    likelihood, lam = model.likelihood, flatten(temperature, belief.mean)

    def moved(step: jax.Array) -> Sites:
        return add_scaled(belief.mean, 1.0, unflatten(step, belief.mean))

    def improve(old: _Iterate, linear: Linearization | None = None) -> _Iterate:
        eta, known, jacobian = linear or linearize(model, moved(old.step), batch.x)
        base = eta - (jacobian @ old.step).reshape(eta.shape)
        space, lift = _reduce(belief, jacobian, lam)
        mode = _mode.find_mode(likelihood, batch, base, known, space)
        step, dual = lift(mode.coefficients)
        rows = _mode.whiten_rows(mode.whiten, jacobian)
        if max_steps == 1:
            return _Iterate(step=step, dual=dual, rows=rows, go_on=old.go_on, count=old.count)

        def towards(t: jax.Array) -> tuple[jax.Array, jax.Array]:
            return old.step + t * (step - old.step), old.dual + t * (dual - old.dual)

        def merit(t: jax.Array) -> jax.Array:
            part, part_dual = towards(t)
            actual = model.outputs(moved(part), batch.x)[0]
            loss = _mode.total_loss(likelihood, batch, actual, known, mode.spread)
            return loss + 0.5 * jnp.sum(part * part_dual)

        error = model.outputs(moved(step), batch.x)[0] - (base + mode.shift)
        faithful = jnp.sum(batch.keep(matvec(mode.whiten, error)) ** 2) <= _FAITHFUL
        t = jnp.where(faithful, 1.0, _mode.best_fraction(merit, _FRACTIONS))
        step, dual = towards(t)
        return _Iterate(
            step=step, dual=dual, rows=rows, go_on=~faithful & (t > 0), count=old.count + 1
        )

    start = _Iterate(
        step=jnp.zeros_like(lam),
        dual=jnp.zeros_like(lam),
        rows=jnp.zeros((batch.rows * likelihood.size, len(lam))),
        go_on=jnp.array(True),
        count=jnp.array(0),
    )
    if max_steps == 1:
        end = improve(start, at_mean)
    else:
        end = jax.lax.while_loop(lambda now: now.go_on & (now.count < max_steps), improve, start)
    return dataclasses.replace(belief.absorb(end.rows / jnp.sqrt(lam)), mean=moved(end.step))
