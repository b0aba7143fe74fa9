"""The Gauss-Newton update, whatever the covariance and however its linear problem is solved."""

import dataclasses
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bnn_drift._likelihoods import Outputs
from bnn_drift._math import Gaussian, matvec
from bnn_drift._util import PyTree, Sites, pytree
from bnn_drift.inference import _mode
from bnn_drift.inference._batch import Batch
from bnn_drift.models import Model

_FAITHFUL = 0.05
"""The squared error, in noise units, up to which the tangent counts as the model."""
_FAR = 1.0
"""An update that ends with a squared error beyond this, for each row, has not settled."""
_FRACTIONS = np.array([1.0, 0.5, 0.2, 0.05, 1e-2, 1e-3, 1e-4, 0.0])


@pytree
class Move:
    """Where an update takes the mean, and what it takes the batch for."""

    step: Sites
    pull: Sites
    """λΣ̃⁻¹ times the step."""
    tangent: PyTree
    information: jax.Array
    """W, shape (rows, K, K). The precision grows by JᵀWᵀWJ / λ, with J from `tangent`."""
    unsettled: jax.Array
    finite: jax.Array


@pytree
class Fit:
    """What the tangent expects of a move, to be held against the model."""

    eta: jax.Array
    whiten: jax.Array
    spread: jax.Array


class Solver(Protocol):
    """A way to solve eq. 11 for a model that is linear in its parameters."""

    @property
    def model(self) -> Model: ...

    def linearize(self, mean: Sites, x: PyTree) -> PyTree:
        """The tangent, in the form that the other methods take."""
        ...

    def outputs(self, belief: Gaussian, tangent: Any, x: PyTree, key: jax.Array) -> Outputs:
        """Each row's outputs under the belief, at whose mean the tangent was taken."""
        ...

    def solve(
        self, belief: Gaussian, tangent: Any, at: Sites | None, batch: Batch, lam: Sites, key: Any
    ) -> tuple[Move, Fit]:
        """The move from the belief's mean, on a tangent taken there or a step `at` away."""
        ...

    def absorb(
        self, belief: Gaussian, tangent: Any, whiten: jax.Array, batch: Batch, lam: Sites, key: Any
    ) -> Gaussian:
        """Add the batch's curvature, by the covariance's own update. The mean stays."""
        ...

    def is_finite(self, updated: Gaussian, move: Move) -> jax.Array: ...


def find_move(
    solver: Solver,
    belief: Gaussian,
    tangent: PyTree,
    batch: Batch,
    lam: Sites,
    most_steps: int,
    key: jax.Array,
) -> Move:
    """Solve the linearised problem, and linearise again while the model disagrees with it."""
    if most_steps == 1:
        return solver.solve(belief, tangent, None, batch, lam, key)[0]
    model = solver.model

    def outputs_at(step: Sites) -> tuple[jax.Array, Sites]:
        return model.outputs(optax.tree.add(belief.mean, step), batch.x)

    def improve(now: tuple[Move, jax.Array, jax.Array]) -> tuple[Move, jax.Array, jax.Array]:
        old, _, count = now
        tangent = solver.linearize(optax.tree.add(belief.mean, old.step), batch.x)
        new, fit = solver.solve(belief, tangent, old.step, batch, lam, key)

        def towards(t: jax.Array) -> tuple[Sites, Sites]:
            ends = (old.step, old.pull), (new.step, new.pull)
            return jax.tree.map(lambda a, b: a + t * (b - a), *ends)

        def merit(t: jax.Array) -> jax.Array:
            step, pull = towards(t)
            loss = _mode.total_loss(model.likelihood, batch, *outputs_at(step), fit.spread)
            return loss + 0.5 * optax.tree.vdot(step, pull)

        error = outputs_at(new.step)[0] - fit.eta
        error = jnp.sum(batch.keep(matvec(fit.whiten, error)) ** 2)
        faithful = error <= _FAITHFUL
        t, gain = _mode.best_fraction(merit, _FRACTIONS)
        t = jnp.where(faithful, 1.0, t)
        # A short step that ends the search has found the mode, however curved the model is there.
        far = ~(error <= _FAR * batch.rows) & (gain > _FAR)
        step, pull = towards(t)
        new = dataclasses.replace(new, step=step, pull=pull, unsettled=far | new.unsettled)
        return new, ~faithful & (t > 0), count + 1

    still, size = optax.tree.zeros_like(belief.mean), model.likelihood.size
    start = Move(
        step=still,
        pull=still,
        tangent=tangent,
        information=jnp.zeros((batch.rows, size, size)),
        unsettled=jnp.array(False),
        finite=jnp.array(True),
    )
    return jax.lax.while_loop(
        lambda now: now[1] & (now[2] < most_steps), improve, (start, jnp.array(True), jnp.array(0))
    )[0]
