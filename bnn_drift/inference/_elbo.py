"""Minimising the tempered ELBO by sampling."""

import dataclasses
from typing import ClassVar, cast

import jax
import jax.numpy as jnp
import optax

from bnn_drift._likelihoods import Outputs
from bnn_drift._math import SMALLEST_VARIANCE, Diagonal, Gaussian
from bnn_drift._util import PyTree, Sites, all_finite, checks, key_for, pytree, static, take
from bnn_drift.inference import _temperature
from bnn_drift.inference._batch import Batch
from bnn_drift.inference._evidence import laplace_evidence
from bnn_drift.inference._objective import terms
from bnn_drift.inference._rule import Carry, Inference, Prediction, Update
from bnn_drift.inference._temperature import TemperatureLike
from bnn_drift.models import Model


def _square(scale: Sites) -> Sites:
    return jax.tree.map(lambda s: jnp.maximum(s * s, SMALLEST_VARIANCE), scale)


@pytree
class Elbo(Inference):
    linearizes: ClassVar[bool] = False

    num_steps: int = static()
    num_samples: int = static()
    num_predictive_samples: int = static()
    minibatch_size: int | None = static()
    optimizer: optax.GradientTransformation | None = static()
    scale_optimizer: optax.GradientTransformation | None = static()
    report_objective: bool = static(default=False)
    shares_draws: bool = static(default=True)
    """Whether a score's rows share each draw of θ. If not, each draws its layers' sums."""

    def init(self, belief: Gaussian) -> Carry:
        carry = super().init(belief)
        if self.optimizer is None or self.scale_optimizer is None:
            return carry
        scale = jax.tree.map(jnp.sqrt, belief.marginal_variance())
        states = self.optimizer.init(belief.mean), self.scale_optimizer.init(scale)
        return dataclasses.replace(carry, optimizer=states)

    def outputs(self, model: Model, prediction: Prediction, x: PyTree, key: jax.Array) -> Outputs:
        belief, count = prediction.belief, self.num_predictive_samples
        draws, unlearned = model.draw_outputs(
            belief.mean, belief.marginal_variance(), x, key, count, self.shares_draws
        )
        centre = draws.mean(0)
        return Outputs(centre=centre, offsets=(draws - centre).swapaxes(0, 1), unlearned=unlearned)

    def log_evidence(
        self, model: Model, prediction: Prediction, batch: Batch, rows: jax.Array
    ) -> jax.Array:
        # An average of the likelihood over draws would be far too noisy for a whole batch.
        belief, together = prediction.belief, batch.rows > 1 and self.is_exact(batch.rows)
        jacobian = model.jacobian(belief.mean, batch.x) if together else None
        return laplace_evidence(model, belief, batch, rows, jacobian, self.rough)

    def minimize(
        self,
        model: Model,
        prediction: Prediction,
        carry: Carry,
        batch: Batch,
        temperature: Sites,
        key: jax.Array,
    ) -> Update:
        start = cast(Diagonal, prediction.belief)
        # One step starts where the KL is flat, so it can do without. It also takes the score's
        # own draws, on purpose: the two then share a forward pass.
        single = self.num_steps == 1
        own_key = key_for("update", key)

        @jax.grad
        def gradient(q: Diagonal, key: jax.Array) -> jax.Array:
            rows, weight = self._minibatch(batch, key)
            found = terms(key, model, q, start, rows, temperature, self.num_samples)
            return (0 if single else found.kl) - weight * found.log_likelihood

        if self.optimizer is None:
            result = self._descend_naturally(gradient, start, temperature, own_key), carry.optimizer
        else:
            result = self._descend(gradient, start, carry.optimizer, key if single else own_key)
        # Without data, an optimiser's momentum or weight decay would still move the belief.
        q, states = optax.tree.where(batch.observed.any(), result, (start, carry.optimizer))
        value = None
        if self.report_objective:
            draws = self.num_predictive_samples
            value = terms(key_for("objective", key), model, q, start, batch, temperature, draws)
        return Update(
            belief=q,
            carry=dataclasses.replace(carry, optimizer=states),
            finite=all_finite((q, states)),
            unsettled=jnp.array(False),
            objective=value,
        )

    def _minibatch(self, batch: Batch, key: jax.Array) -> tuple[Batch, jax.Array | float]:
        """Observed rows drawn with replacement, and the weight that keeps the sum unbiased."""
        if self.minibatch_size is None or self.minibatch_size >= batch.rows:
            return batch, 1.0
        count = jnp.sum(batch.observed)
        ranks = jax.random.randint(key_for("minibatch", key), (self.minibatch_size,), 0, count)
        chosen = jnp.argsort(~batch.observed, stable=True)[ranks]
        return take(batch, chosen), count / self.minibatch_size

    def _descend(
        self, gradient: PyTree, prediction: Diagonal, carry: PyTree, key: jax.Array
    ) -> tuple[Diagonal, PyTree]:
        """The user's optimisers, on (m, √v) in the latents' own units (eq. 14)."""
        optimizers = (self.optimizer, self.scale_optimizer)

        def step(now: tuple[Diagonal, PyTree], key: jax.Array) -> tuple[PyTree, None]:
            belief, states = now
            scale = jax.tree.map(jnp.sqrt, belief.variance)
            slopes = gradient(belief, key)
            by_scale = jax.tree.map(lambda g, s: 2 * s * g, slopes.variance, scale)
            moved, new_states = [], []
            for optimizer, slope, state, params in zip(
                optimizers, (slopes.mean, by_scale), states, (belief.mean, scale), strict=True
            ):
                assert optimizer is not None
                updates, state = optimizer.update(slope, state, params)
                moved.append(cast(Sites, optax.apply_updates(params, updates)))
                new_states.append(state)
            return (Diagonal(mean=moved[0], variance=_square(moved[1])), tuple(new_states)), None

        if self.num_steps == 1:
            return step((prediction, carry), key)[0]
        return jax.lax.scan(step, (prediction, carry), jax.random.split(key, self.num_steps))[0]

    def _descend_naturally(
        self, gradient: PyTree, prediction: Diagonal, temperature: Sites, key: jax.Array
    ) -> Diagonal:
        """The default: steps in the posterior's own units, so that no rate needs tuning."""
        # With ε = 1, Adam is plain descent while gradients are small, as they are for one more
        # row of a long stream, and normalises them when they are large.
        rate = optax.cosine_decay_schedule(0.5, self.num_steps)
        optimizer = optax.adam(rate, b1=0.5, b2=0.8, eps=1.0)

        def step(now: tuple[Diagonal, PyTree], inputs: PyTree) -> tuple[PyTree, None]:
            (belief, state), (index, key) = now, inputs
            slopes = gradient(belief, key)
            # Between the current and the predicted scale: the first alone would strand a mean
            # that has far to go, and the second would be too coarse to settle.
            unit = jax.tree.map(lambda a, b: (a * b) ** 0.25, belief.variance, prediction.variance)
            shift, state = optimizer.update(jax.tree.map(jnp.multiply, slopes.mean, unit), state)
            mean = jax.tree.map(lambda m, u, d: m + u * d, belief.mean, unit, shift)

            def average(variance: jax.Array, slope: jax.Array, lam: jax.Array) -> jax.Array:
                # A natural-gradient step makes the precision a running mean of its estimates.
                growth = 1 + 2 / (index + 3) * 2 * slope * variance / jnp.maximum(lam, 1e-20)
                return jnp.maximum(variance / jnp.clip(growth, 0.25, 4), SMALLEST_VARIANCE)

            variance = jax.tree.map(average, belief.variance, slopes.variance, temperature)
            return (Diagonal(mean=mean, variance=variance), state), None

        inputs = jnp.arange(self.num_steps), jax.random.split(key, self.num_steps)
        return jax.lax.scan(step, (prediction, optimizer.init(prediction.mean)), inputs)[0][0]


def elbo(
    *,
    num_steps: int = 50,
    num_samples: int = 8,
    minibatch_size: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
    scale_optimizer: optax.GradientTransformation | None = None,
    temperature: TemperatureLike = 1.0,
    num_predictive_samples: int = 32,
    report_objective: bool = False,
) -> Inference:
    """Minimise the tempered ELBO over a mean-field Gaussian, by reparameterised sampling.

    The objective is E_q[−log p(y | x, θ)] + Σᵢ λᵢ KL(qᵢ ‖ predictionᵢ), eq. 11 of Galashov et
    al. (2024), with the log-likelihood summed over the batch. Each update starts from the
    prediction.

    Parameters
    ----------
    num_steps : int
        Gradient steps in each update, I. Epochs belong here: calling ``update`` twice would
        count the batch twice.
    num_samples : int
        Draws in each step, M, in antithetic pairs.
    minibatch_size : int, optional
        Each step looks at only this many of the batch's rows, chosen at random.
    optimizer : optax.GradientTransformation, optional
        Moves the means. Its state, schedules included, runs on from one batch to the next. The
        default scales its steps by the posterior itself and has no rate to set.
    scale_optimizer : optax.GradientTransformation, optional
        Moves the standard deviations. The default is `optimizer`.
    temperature : float, dict of arrays, or `variance_scaled`
        λ ≥ 0. 1 is Bayes' rule. Sites that a dict leaves out get 1. It has no effect when
        `num_steps` is 1, as the KL is flat where the update starts.
    num_predictive_samples : int
        Draws behind each score. Few draws make scores noisy and too low.
    report_objective : bool
        Put `objective` after each update in ``info.objective``, and its terms in
        ``info.log_likelihood`` and ``info.kl``, from `num_predictive_samples` fresh draws.

    Returns
    -------
    rule
        An inference rule.

    Examples
    --------
    >>> rule = bd.inference.elbo(num_steps=10, num_samples=1, optimizer=optax.adam(1e-3))
    """
    checks.count("num_steps", num_steps)
    checks.count("num_samples", num_samples)
    checks.count("num_predictive_samples", num_predictive_samples)
    if minibatch_size is not None:
        checks.count("minibatch_size", minibatch_size)
    for name, value in (("optimizer", optimizer), ("scale_optimizer", scale_optimizer)):
        if value is not None and not isinstance(value, optax.GradientTransformation):
            raise TypeError(f"{name} must be an Optax optimiser, such as optax.adam(1e-3)")
    if optimizer is None and scale_optimizer is not None:
        raise ValueError("scale_optimizer needs an optimizer for the means beside it")
    return Elbo(
        temperature=_temperature.checked(temperature, allow_zero=True),
        num_steps=num_steps,
        num_samples=num_samples,
        num_predictive_samples=num_predictive_samples,
        minibatch_size=minibatch_size,
        optimizer=optimizer,
        scale_optimizer=optimizer if scale_optimizer is None else scale_optimizer,
        report_objective=bool(report_objective),
    )
