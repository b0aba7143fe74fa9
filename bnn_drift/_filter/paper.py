"""Bayesian Soft Reset: the filter with the settings of Galashov et al. (2024)."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from bnn_drift import drift, inference
from bnn_drift._filter.filter import Filter, spec_of, with_spec
from bnn_drift._util import PyTree, checks, take
from bnn_drift.models import Model

_RATE, _SCALE_RATE, _TEMPERATURE = 0.1, 0.01, 0.01
_GAMMA_RATES = {"global": 0.01, "layer": 0.03, "parameter": 1.0}


def bayesian_soft_reset(
    model: Model,
    batch_size: int = 16,
    *,
    steps: int = 1,
    learning_rate: ArrayLike | None = None,
    gamma_rate: ArrayLike | None = None,
    scale_rate: ArrayLike | None = None,
    temperature: ArrayLike | None = None,
    per: drift.Sharing = "layer",
    prior_scale: ArrayLike = 0.05,
    scale: ArrayLike = 0.9,
    prior_mean: Literal["init", "model"] = "init",
    num_samples: int = 1,
    num_predictive_samples: int = 2,
) -> Filter:
    """The method of Galashov et al. (2024), as a filter.

    It has a mean-field posterior, the Ornstein-Uhlenbeck drift (eq. 4), a γ learned by sampling
    (eq. 7), and SGD on eq. 11 with the temperatures of eq. 12. It keeps a network learning, but
    **its posterior is not calibrated**: for uncertainty, use ``bd.Filter(model)``. All rates are
    for the *mean* loss of a batch. Their defaults suit inputs of about unit size. Where the
    likelihood's curvature is above 1, as with a small known noise, they are divided by it.

    Parameters
    ----------
    model
        From `bd.models`.
    batch_size : int
        The rows in each step. `run` takes it as its default, and larger batches are refused.
    steps : int
        Gradient steps on each batch, both J on γ and I on the posterior. The paper's *proximal*
        form takes 10.
    learning_rate : float, optional
        α, for the means. The default is 0.1 / `steps`.
    gamma_rate : float, optional
        η, for γ. The default is 0.03 / `steps`, or 0.01 / `steps` for a global γ and 1 / `steps`
        for a γ for each parameter.
    scale_rate : float, optional
        The rate for the standard deviations. The default is 0.01.
    temperature : float, optional
        λ̂ in λᵢ = λ̂σᵢ². The default is 0.01. It needs two steps or more, because the first starts
        where the KL is flat.
    per : {"global", "layer", "parameter"}
        Which parameters share one γ.
    prior_scale : float
        f. The prior's σ₀ is f times the scale of the model's prior, from which θ₀ is drawn.
    scale : float
        s. The first posterior has the scale sσ₀, unless `init` is given another.
    prior_mean : {"init", "model"}
        μ₀: the drawn θ₀, or the mean of the model's prior.
    num_samples : int
        Draws in each gradient step, both K and M.
    num_predictive_samples : int
        Draws behind each score, and behind the reported terms of eq. 11.

    Returns
    -------
    Filter
        Its histories hold ``objective``, ``log_likelihood`` and ``kl``, summed over each batch.

    Examples
    --------
    >>> model = bd.models.mlp(2, 3, activation="relu", likelihood="categorical")
    >>> flt = bd.bayesian_soft_reset(model, batch_size=16)
    >>> state, history = flt.run(flt.init(jax.random.key(0)), np.ones((32, 2)), np.arange(32) % 3)
    >>> history.gamma.shape
    (2,)
    """
    checks.count("batch_size", batch_size)
    checks.count("steps", steps)
    checks.one_of("per", per, tuple(_GAMMA_RATES))
    if steps == 1 and temperature is not None:
        raise ValueError(
            "temperature can have no effect with steps=1, as that step starts where the KL is "
            "flat. Give steps=2 or more; the paper's proximal form takes 10."
        )

    if not isinstance(model, Model):
        raise TypeError("model must come from bd.models; wrap a function with from_numpyro")

    def number(name: str, value: ArrayLike | None, usual: ArrayLike = 0.0) -> jax.Array:
        checks.scalar(name, value := usual if value is None else value)
        checks.positive(name, value)
        return jnp.asarray(value, float)

    unit = 1 / _curvature(model)
    alpha = number("learning_rate", learning_rate, unit * _RATE / steps)
    eta = number("gamma_rate", gamma_rate, unit * _GAMMA_RATES[per] / steps)
    scale_rate = number("scale_rate", scale_rate, unit * _SCALE_RATE)
    lam = number("temperature", temperature, _TEMPERATURE)
    # The filter sums the log-likelihood over the batch.
    update = inference.elbo(
        num_steps=steps,
        num_samples=num_samples,
        num_predictive_samples=num_predictive_samples,
        optimizer=optax.sgd(alpha / batch_size),
        scale_optimizer=optax.sgd(scale_rate / batch_size),
        temperature=inference.variance_scaled(lam * batch_size),
        report_objective=True,
    )
    rule = drift.gradient(eta, num_steps=steps, num_samples=num_samples, per=per)
    flt = Filter(model, rule, update, prior_mean=prior_mean, prior_scale=prior_scale)
    settings: dict[str, Any] = {"batch_size": batch_size, "first_scale": number("scale", scale)}
    return with_spec(dataclasses.replace(spec_of(flt), **settings))


def _curvature(model: Model) -> jax.Array:
    """The largest Fisher information of a row's outputs at the prior's mean, and at least 1."""

    def largest(x: PyTree, y: jax.Array) -> jax.Array:
        batch = inference.make_batch(model, x, y)
        outputs = model.outputs(model.prior_loc(), batch.x)
        return jnp.fmax(inference.output_information(model.likelihood, batch, *outputs).max(), 1)

    return jax.jit(largest)(*take((model.example_x, np.asarray(model.example_y, float)), None))
