"""Exact maps from standard normal latents to a prior: θ = F⁻¹(Φ(z)).

The kernel keeps z ~ N(0, 1) stationary, so it keeps the user's prior stationary too, with no
correction term that a filter would count again at every step.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from bnn_drift._likelihoods import elementwise_constraint, unwrap
from bnn_drift.models._quantiles import (
    CLOSED_FORM,
    REACH,
    half_normal,
    inside_unit,
    look_up,
    table_for,
)

OPTIONAL_CONSTANTS = frozenset({"loc", "scale", "centre"})
"""Those of `constants` that a `Transport` can do without, if they depend on other sites."""
SIGNED_CONSTANTS = frozenset({"loc", "centre", "cut"})
_SYMMETRIC = (dist.Normal, dist.StudentT, dist.Cauchy, dist.Laplace, dist.Logistic)


def _peel(prior: dist.Distribution) -> tuple[dist.Distribution, list[Any], tuple[int, ...]]:
    """The innermost distribution, the transforms from it, and the shape of its draws."""
    shape, chain = prior.shape(), list[Any]()
    base = unwrap(prior)
    while isinstance(base, dist.TransformedDistribution):
        for transform in reversed(base.transforms):
            shape = transform.inverse_shape(shape)
        chain = [*base.transforms, *chain]
        base = unwrap(base.base_dist)
    return base, chain, tuple(shape)


def objection(prior: dist.Distribution) -> str | None:
    """Why the prior cannot be mapped, with the fix, or None."""
    base = _peel(prior)[0]
    kind, name = type(base), type(base).__name__
    if kind in (dist.Normal, dist.MultivariateNormal, dist.GaussianRandomWalk):
        return None
    if kind in CLOSED_FORM or table_for(base):
        return None
    if isinstance(base, dist.ImproperUniform | dist.MaskedDistribution):
        return "has an improper or masked prior, so drift has nowhere to return to; make it proper"
    if base.support.is_discrete:
        return f"is discrete ({name}); sum it out, for example with dist.Mixture"
    if not base.event_shape:
        try:
            jax.eval_shape(jax.grad(lambda u: base.icdf(u).sum()), jnp.full(base.batch_shape, 0.5))
        except (NotImplementedError, ImportError):
            pass
        else:
            return None
    return (
        f"has a {name} prior, for which there is no exact map from Gaussian latents; use "
        "another family, such as a Normal, LogNormal, Gamma, Beta or StudentT, or for a covariance "
        "an LKJCholesky beside HalfNormal scales"
    )


def constants(prior: dist.Distribution) -> dict[str, Any]:
    """The parameters that `Transport` wants to know beforehand."""
    base, chain, _ = _peel(prior)
    kinds = [type(transform) for transform in chain]
    found = table.constants(base) if (table := table_for(base)) else {}
    if type(base) is dist.Normal and kinds in ([], [transforms.ExpTransform]):
        found |= {"loc": base.loc, "scale": base.scale}
    elif type(base) in _SYMMETRIC and kinds[:1] == [transforms.AbsTransform]:
        found["centre"] = base.loc
    return found


class Transport:
    """The map between one site's latents and its values, given its current distribution.

    A Normal or LogNormal prior with fixed parameters keeps its own unconstrained units, with
    N(loc, scale²) as the latents' prior. All other latents are standard normal.
    """

    def __init__(self, prior: dist.Distribution, fixed: dict[str, np.ndarray]) -> None:
        base, chain, self.shape = _peel(prior)
        self.loc, self.scale = fixed.get("loc", np.zeros(())), fixed.get("scale", np.ones(()))
        self._own_units = "loc" in fixed
        self.is_identity = self._own_units and not chain
        self.is_elementwise = not base.event_shape and not any(t.domain.event_dim for t in chain)
        self.is_linear = not chain and type(base) in (dist.Normal, dist.MultivariateNormal)
        self.is_real = elementwise_constraint(prior.support) is constraints.real
        # Folded at its centre, a prior would start at 0, with a mode on either side of that.
        self.is_half = "centre" in fixed and not np.any(fixed["centre"])
        if table := table_for(base):
            own = [np.asarray(fixed[name], np.float64) for name in table.constants(base)]
            settings = np.stack(
                np.broadcast_arrays(*(table.entries(*own) if table.entries else own)), -1
            )
            distinct, which = np.unique(
                settings.reshape(-1, settings.shape[-1]), axis=0, return_inverse=True
            )
            self._table = table.tabulate(*distinct.T[..., None])
            self._table_row = which.reshape(settings.shape[:-1])
            if table.entries:
                self.shape = (*self.shape[: -base.event_dim], settings.shape[-2])

    def to_value(self, prior: dist.Distribution, latent: jax.Array) -> jax.Array:
        base, chain, _ = _peel(prior)
        value = latent if self._own_units else self._from_standard(base, latent)
        for transform in chain:
            value = transform(value)
        return value

    def to_latent(self, prior: dist.Distribution, value: jax.Array) -> jax.Array:
        base, chain, _ = _peel(prior)
        for transform in reversed(chain):
            # A folded value is its own positive preimage.
            value = value if type(transform) is transforms.AbsTransform else transform.inv(value)
        if self._own_units:
            return value
        if type(base) is dist.Normal and not self.is_half:
            return (value - base.loc) / base.scale
        if type(base) is dist.MultivariateNormal:
            factor = jnp.broadcast_to(base.scale_tril, (*value.shape, value.shape[-1]))
            return jnp.linalg.solve(factor, (value - base.loc)[..., None])[..., 0]
        if type(base) is dist.GaussianRandomWalk:
            return jnp.diff(value, prepend=0.0) / jnp.expand_dims(base.scale, -1)
        table = table_for(base)
        forward: Any = functools.partial(self._from_standard, base)
        wanted = value
        if table and table.from_value:
            forward, wanted = self._look_up, table.from_value(value)

        def bisect(round_: jax.Array, z: jax.Array) -> jax.Array:
            return z + jnp.sign(wanted - forward(z)) * REACH * 0.5 ** (round_ + 1)

        found = jax.lax.fori_loop(0, 26, bisect, jnp.zeros_like(wanted))
        return found if base.event_shape else jnp.where(base.support(value), found, jnp.nan)

    def _from_standard(self, base: dist.Distribution, z: jax.Array) -> jax.Array:
        kind, z = type(base), half_normal(jnp.clip(z, -REACH, REACH)) if self.is_half else z
        if kind is dist.Normal:
            return base.loc + base.scale * z
        if kind is dist.MultivariateNormal:
            return base.loc + (base.scale_tril @ z[..., None])[..., 0]
        if kind is dist.GaussianRandomWalk:
            return jnp.cumsum(z, axis=-1) * jnp.expand_dims(base.scale, -1)
        z = jnp.clip(z, -REACH, REACH)
        if kind in CLOSED_FORM:
            return CLOSED_FORM[kind](base, z)
        if table := table_for(base):
            return table.to_value(base, self._look_up(z))
        return base.icdf(inside_unit(z))

    def _look_up(self, z: jax.Array) -> jax.Array:
        return look_up(self._table, self._table_row, z)
