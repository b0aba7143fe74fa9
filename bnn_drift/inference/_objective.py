"""The tempered ELBO (eq. 11), and its two terms."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from bnn_drift._math import Diagonal
from bnn_drift._util import Sites, add_up, checks, count_rows, pytree
from bnn_drift.inference import _temperature
from bnn_drift.inference._batch import Batch, make_batch
from bnn_drift.models import Model, check_finite, check_inputs, check_targets

Normals = tuple[Mapping[str, ArrayLike], Mapping[str, ArrayLike]]


@pytree
class Terms:
    """Eq. 11, taken apart.

    Attributes
    ----------
    log_likelihood : Array, shape ()
        E_q log p(y | x, θ), summed over the rows.
    kl : Array, shape ()
        Σᵢ λᵢ KL(qᵢ ‖ priorᵢ), temperatures included.
    """

    log_likelihood: jax.Array
    kl: jax.Array

    @property
    def value(self) -> jax.Array:
        """``kl - log_likelihood``, which at temperature 1 is minus the ELBO."""
        return self.kl - self.log_likelihood


def objective(
    key: jax.Array,
    model: Model,
    q: Normals,
    prior: Normals,
    x: Any,
    y: Any,
    *,
    temperature: ArrayLike | Mapping[str, ArrayLike] = 1.0,
    num_samples: int = 8,
    mask: Any = None,
) -> Terms:
    """Eq. 11 of Galashov et al. (2024): E_q[−log p(y | x, θ)] + Σᵢ λᵢ KL(qᵢ ‖ priorᵢ).

    It is what `elbo` minimises, with the drifted posterior as `prior`. It works under ``jit``,
    ``grad`` and ``vmap``. The KL is exact, and the expectation is sampled.

    Parameters
    ----------
    key : Array
    model
        From `bd.models`.
    q, prior : (loc, scale), each a dict of arrays
        Mean-field Gaussians over the latents, with an entry for every site that broadcasts to its
        shape. A `Posterior`'s ``latent_mean`` and ``latent_scale`` are such a pair.
    x, y, mask
        As in `Filter.step`.
    temperature : float, or dict of arrays
        λ ≥ 0. Sites that a dict leaves out get 1. Eq. 12 has λ̂σ², with σ from before the drift.
    num_samples : int
        Draws of the expectation, M, in antithetic pairs.

    Returns
    -------
    Terms
        With the scalars ``value``, ``log_likelihood`` and ``kl``. The first two are NaN if a
        target is impossible under the model.

    Examples
    --------
    >>> model = bd.models.linear(1, noise=0.5, bias=False)
    >>> q, prior = ({"w": 2.0}, {"w": 1.0}), ({"w": 0.0}, {"w": 1.0})
    >>> terms = bd.inference.objective(jax.random.key(0), model, q, prior, [[1.0]], [2.0])
    >>> float(terms.kl)
    2.0
    """
    checks.key(key)
    checks.count("num_samples", num_samples)
    if not isinstance(model, Model):
        raise TypeError("model must come from bd.models; wrap a function with from_numpyro")
    lam = _temperature.checked(temperature, allow_zero=True)
    if isinstance(lam, _temperature.VarianceScaled):
        raise TypeError(
            "variance_scaled needs the scales from before the drift, which only a filter has: "
            "give temperature={site: lam * scale**2}"
        )
    lam.check(model.template)
    x = check_inputs(model, x)
    check_finite(x)
    batch = make_batch(model, x, jnp.asarray(check_targets(model, y, count_rows(x), mask)))
    beliefs = _belief("q", q, model), _belief("prior", prior, model)
    found = terms(key, model, *beliefs, batch, lam.resolve(model.template, None), num_samples)
    return Terms(
        log_likelihood=jnp.where(batch.invalid.any(), jnp.nan, found.log_likelihood), kl=found.kl
    )


def terms(
    key: jax.Array,
    model: Model,
    q: Diagonal,
    prior: Diagonal,
    batch: Batch,
    temperature: Sites,
    num_samples: int,
) -> Terms:
    """`objective`, once its arguments are checked."""

    def tempered_kl(name: str) -> jax.Array:
        ratio = q.variance[name] / prior.variance[name]
        square = (q.mean[name] - prior.mean[name]) ** 2 / prior.variance[name]
        return 0.5 * jnp.sum(temperature[name] * (square + ratio - 1 - jnp.log(ratio)))

    return Terms(
        log_likelihood=expected_log_likelihood(model, q.mean, q.variance, batch, key, num_samples),
        kl=add_up(map(tempered_kl, q.mean)),
    )


def expected_log_likelihood(
    model: Model,
    mean: Sites,
    variance: Sites,
    batch: Batch,
    key: jax.Array,
    count: int,
    shared: bool = False,
) -> jax.Array:
    """E_q log p(y | x, θ), summed over the observed rows, from `count` draws."""
    x = model.shield(batch.x, batch.observed)
    draws, unlearned = model.draw_outputs(mean, variance, x, key, count, shared)
    return jnp.mean(jax.vmap(lambda eta: batch.log_likelihood(model, eta, unlearned))(draws))


def _belief(label: str, pair: Any, model: Model) -> Diagonal:
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    if not (is_pair and all(isinstance(part, Mapping) for part in pair)):
        raise TypeError(f"{label} must be a pair (loc, scale), each a dict with an array by site")

    def spread(part: str, values: Mapping[str, ArrayLike]) -> Sites:
        if values.keys() != model.template.keys():
            raise ValueError(
                f"{label}'s {part} names {list(values)}, but the sites are {list(model.template)}"
            )
        for name, like in model.template.items():
            if not checks.broadcasts(shape := jnp.asarray(values[name]).shape, like.shape):
                raise ValueError(
                    f"{label}'s {part}[{name!r}] has shape {shape}, which does not fit the shape "
                    f"{like.shape} of that site's latents"
                )
        return {
            name: jnp.broadcast_to(jnp.asarray(values[name], float), like.shape)
            for name, like in model.template.items()
        }

    mean, scale = map(spread, ("loc", "scale"), pair)
    for name, own in pair[1].items():
        checks.positive(f"{label}'s scale[{name!r}]", own)
    return Diagonal(mean=mean, variance=jax.tree.map(jnp.square, scale))
