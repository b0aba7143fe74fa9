"""The rule that users choose, and its settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, cast

import jax
import jax.numpy as jnp
import optax

from bnn_drift._likelihoods import Outputs
from bnn_drift._math import Gaussian, Observation, flatten
from bnn_drift._util import PyTree, Sites, checks, count_rows, pytree, static
from bnn_drift.inference import _temperature
from bnn_drift.inference._batch import Batch
from bnn_drift.inference._evidence import laplace_evidence
from bnn_drift.inference._gauss_newton.exact import Exact, whitened_rows
from bnn_drift.inference._gauss_newton.iterative import USUAL_STEPS, Iterative
from bnn_drift.inference._gauss_newton.update import Solver, find_move
from bnn_drift.inference._rule import Carry, Inference, Prediction, Update
from bnn_drift.inference._temperature import TemperatureLike, VarianceScaled
from bnn_drift.models import Jacobian, Model

_ROWS_IN_A_PART = 16


@pytree
class GaussNewton(Inference):
    """A setting that is None is the filter's plan to choose."""

    linearizes: ClassVar[bool] = True

    covariance: str | None = static()
    rank: int = static()
    solver: str | None = static()
    """After the plan, None means that it depends on the batch: see `exact_rows`."""
    num_steps: int | None = static()
    cg_steps: int | None = static()
    usual_steps: int = static(default=1)
    """What `num_steps` is for an exact solve, if it was not given."""
    observes: bool = static(default=True)
    """Whether a row's Jacobian is small enough to show to a drift rule that learns rates."""

    def _solver(self, model: Model, rows: int) -> Solver:
        if self.is_exact(rows):
            return Exact(model, self.rough)
        return Iterative(model, self.cg_steps, bool(self.form.wirings))

    @property
    def most_cg_steps(self) -> int:
        return self.cg_steps or USUAL_STEPS

    def linearizations(self, exact: bool) -> int:
        """The most that one update makes."""
        return self.num_steps or (self.usual_steps if exact else 1)

    def _takes_parts(self, batch: Batch) -> bool:
        """A solve is cubic in the rows, and a network's tangent is too rough to repay that."""
        return (
            self.rough and self.form.kind in ("full", "low_rank") and batch.rows > _ROWS_IN_A_PART
        )

    def floats_in_a_row(self, model: Model) -> int:
        if self.form.kind in ("diagonal", "layer") and not self.observes:
            return model.structure.floats_in_a_row(model)
        return super().floats_in_a_row(model)

    def prediction(self, model: Model, belief: Gaussian, x: PyTree) -> Prediction:
        tangent = self._solver(model, count_rows(x)).linearize(belief.mean, x)
        return Prediction(belief=belief, tangent=tangent)

    def outputs(self, model: Model, prediction: Prediction, x: PyTree, key: jax.Array) -> Outputs:
        solver = self._solver(model, count_rows(x))
        return solver.outputs(prediction.belief, prediction.tangent, x, key)

    def log_evidence(
        self, model: Model, prediction: Prediction, batch: Batch, rows: jax.Array
    ) -> jax.Array:
        if self._takes_parts(batch):

            def of_part(part: Batch, own: jax.Array) -> jax.Array:
                there = self.prediction(model, prediction.belief, part.x)
                return self.log_evidence(model, there, part, own)

            parts = batch.in_parts(_ROWS_IN_A_PART)
            return jnp.sum(jax.vmap(of_part)(parts, jnp.resize(rows, parts.observed.shape)))
        written_out = prediction.tangent if isinstance(prediction.tangent, Jacobian) else None
        return laplace_evidence(model, prediction.belief, batch, rows, written_out, self.rough)

    def minimize(
        self,
        model: Model,
        prediction: Prediction,
        carry: Carry,
        batch: Batch,
        temperature: Sites,
        key: jax.Array,
    ) -> Update:
        if self._takes_parts(batch):
            return self._part_by_part(model, prediction.belief, carry, batch, temperature, key)
        belief, solver = prediction.belief, self._solver(model, batch.rows)
        exact = self.is_exact(batch.rows)
        steps = self.linearizations(exact)
        move = find_move(solver, belief, prediction.tangent, batch, temperature, steps, key)
        # Short of the mode, the curvature is that of the wrong place, and would make it look right.
        whiten = jnp.where(move.unsettled, 0, move.information)
        taught = dataclasses.replace(batch, observed=batch.observed & ~move.unsettled)
        shrunk = solver.absorb(belief, move.tangent, whiten, taught, temperature, key)
        updated = dataclasses.replace(shrunk, mean=optax.tree.add(belief.mean, move.step))
        seen = None
        if exact or self.observes:  # this is compiled only for a drift rule that reads it
            slopes = move.tangent if exact else model.jacobian(belief.mean, batch.x)
            lam = flatten(temperature, belief.mean)
            seen = Observation(
                rows=whitened_rows(slopes, whiten, taught) / jnp.sqrt(lam),
                pull=flatten(move.pull, belief.mean) / lam,
            )
        return Update(
            belief=updated,
            carry=carry,
            finite=solver.is_finite(updated, move),
            unsettled=move.unsettled,
            observation=seen,
        )

    def _part_by_part(
        self, model: Model, start: Gaussian, carry: Carry, batch: Batch, *rest: Any
    ) -> Update:
        def take_in(belief: Gaussian, part: Batch) -> tuple[Gaussian, Any]:
            own = self.minimize(model, self.prediction(model, belief, part.x), carry, part, *rest)
            return own.belief, (own.finite, own.unsettled, cast(Observation, own.observation).rows)

        belief, found = jax.lax.scan(take_in, start.settled(), batch.in_parts(_ROWS_IN_A_PART))
        step = flatten(optax.tree.sub(belief.mean, start.mean), start.mean)
        return Update(
            belief=belief,
            carry=carry,
            finite=found[0].all(),
            unsettled=found[1].any(),
            observation=Observation(rows=jnp.vstack(found[2]), pull=start.solve(step[None])[0]),
        )


def gauss_newton(
    covariance: Literal["diagonal", "full", "low_rank", "layer", "last_layer"] | None = None,
    *,
    temperature: TemperatureLike = 1.0,
    rank: int | None = None,
    solver: Literal["exact", "conjugate_gradients"] | None = None,
    num_steps: int | None = None,
    cg_steps: int | None = None,
) -> Inference:
    """Minimise the tempered ELBO in closed form, with no step size to choose.

    With g and H the gradient and Gauss-Newton matrix of the negative log-likelihood, the mean
    solves (diag(λ/σ̃²) + H)(m − μ̃) = −g, and the precision grows by H/λ. For a linear-Gaussian
    model this is the exact mean-field optimum or, with a full covariance, the Kalman filter.
    Scores and forecasts use the model's tangent at the mean, which is what the covariance
    describes.

    Parameters
    ----------
    covariance : {"diagonal", "full", "low_rank", "layer", "last_layer"}, optional
        For P parameters, the first three take O(P), O(P²) and O(P · rank) of memory. "layer" gives
        each of a network's layers one matrix over its inputs, which its units share. "last_layer"
        is full on the last layer and any noise scale. Both are diagonal elsewhere. The default is
        full up to 400 parameters and low-rank beyond. A network gets "layer" if that is affordable,
        and otherwise it is diagonal, as a large model is.
    temperature : float, dict of arrays, or `variance_scaled`
        λ > 0, which multiplies the KL against the summed log-likelihood at every step. 1 is
        Bayes' rule. Sites that a dict leaves out get 1. Only a diagonal covariance takes more
        than one number.
    rank : int, optional
        For "low_rank": the number of directions kept beside the diagonal. The default is 10.
    solver : {"exact", "conjugate_gradients"}, optional
        How the mean's equation is solved. The exact solve is cubic in the batch size, and a full
        or low-rank covariance always takes it, for a network 16 rows at a time. With the others,
        the default is conjugate gradients for a network with layers, a large model or a large
        batch.
    num_steps : int, optional
        The most times that one update linearises the model. It stops once the tangent is right.
        The default is 1 with conjugate gradients. With the exact solve it is 30, but 1 for a
        linear model, 5 for a network, and 1 for a network that classifies.
    cg_steps : int, optional
        The conjugate-gradient steps in each solve. The default is 6, or the number of outputs in
        a batch if that is less, which makes the solve exact.

    Returns
    -------
    rule
        An inference rule.

    Examples
    --------
    >>> kalman = bd.inference.gauss_newton("full")
    """
    if covariance is not None:
        kinds = "diagonal", "full", "low_rank", "layer", "last_layer"
        checks.one_of("covariance", covariance, kinds)
    if solver is not None:
        checks.one_of("solver", solver, ("exact", "conjugate_gradients"))
    if solver == "conjugate_gradients" and covariance in ("full", "low_rank"):
        raise ValueError(f"A {covariance!r} covariance needs the exact solver")
    if num_steps is not None:
        checks.count("num_steps", num_steps)
    if cg_steps is not None:
        checks.count("cg_steps", cg_steps)
    if rank is not None:
        if covariance != "low_rank":
            raise ValueError('rank applies only to covariance="low_rank"')
        checks.count("rank", rank)
    if covariance not in ("diagonal", None) and isinstance(temperature, Mapping | VarianceScaled):
        raise ValueError('A temperature for each parameter needs covariance="diagonal"')
    return GaussNewton(
        temperature=_temperature.checked(temperature, allow_zero=False),
        covariance=covariance,
        rank=rank or 0,
        solver=solver,
        num_steps=num_steps,
        cg_steps=cg_steps,
    )
