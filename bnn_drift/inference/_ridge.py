"""Drawing along a hierarchy's curved ridge.

A group's value is a mean plus a scale times its latent. Once rows pin the value down, scale and
latent can only move along a curve, and the belief describes its tangent. Plain draws would leave
the curve, and make the value look unsure. So each value follows the tangent as far as the data
have pinned it, and the model's own map as far as it is still the prior's.
"""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from numpyro.distributions import Distribution

from bnn_drift._math import (
    Full,
    Gaussian,
    SquareRoot,
    flatten,
    lapack,
    linalg,
    standard_points,
    unflatten,
)
from bnn_drift._util import PyTree, Sites, all_finite, pytree, take
from bnn_drift.models import Model

FEW = 24
"""Parameters. Beyond that there are so many groups that their ridge is short."""
_POINTS = 512


def _curved_sites(model: Model) -> list[str]:
    """The hierarchical sites whose values are linear in their own latents."""
    names = [] if model.is_network else sorted(model.hierarchical)
    return [name for name in names if model.sites[name].is_linear]


def _centred(model: Model, latents: Sites) -> Sites:
    """The latents, but for the curved sites their values."""
    values = model.constrain(latents)
    return latents | {name: values[name] for name in _curved_sites(model)}


@pytree
class Ridge:
    mean: Sites
    shares: Sites
    """Of each curved latent's precision, given all others, how much is from data."""

    @classmethod
    def of(cls, model: Model, belief: Gaussian) -> "Ridge":
        """Only a full covariance can describe the tangent."""
        if not _curved_sites(model) or not isinstance(belief, Full | SquareRoot):
            return cls(mean=belief.mean, shares={})
        inverse = linalg.solve_lower(belief.root(), jnp.eye(model.size))
        shares = unflatten(jnp.maximum(1 - 1 / jnp.sum(inverse**2, axis=0), 0), belief.mean)
        return cls(mean=belief.mean, shares={name: shares[name] for name in _curved_sites(model)})

    def latents(self, model: Model, deviation: Sites) -> Sites:
        """The draw that a deviation from the mean stands for."""
        plain = optax.tree.add(self.mean, deviation)
        if not self.shares:
            return plain
        line = optax.tree.add(*jax.jvp(lambda at: _centred(model, at), (self.mean,), (deviation,)))
        return _towards(model, plain, line, self.shares)

    def log_volume(self, model: Model, deviation: Sites) -> jax.Array:
        """The log determinant of the slope of `latents`."""
        if not self.shares:
            return jnp.zeros(())
        like = self.mean
        slopes = jax.jacfwd(lambda at: flatten(self.latents(model, unflatten(at, like)), like))
        # Each site depends on earlier ones alone, so the matrix is triangular in their order.
        return jnp.sum(jnp.log(abs(jnp.diagonal(slopes(flatten(deviation, like))))))


def turned(model: Model, updated: Gaussian, before: Sites) -> Gaussian:
    """An updated belief, turned to the tangent at its new mean.

    Otherwise each row would see the ridge from a new angle, and seem to teach the scale. That
    matters with few groups, and is dear with many.
    """
    if not _curved_sites(model) or model.size > FEW:
        return updated
    ridge = dataclasses.replace(Ridge.of(model, updated), mean=before)
    _, slope = jax.linearize(
        lambda step: flatten(ridge.latents(model, unflatten(step, before)), before),
        flatten(updated.mean, before) - flatten(before, before),
    )
    factor = linalg.lower_factor(jax.vmap(slope)(updated.root().T))
    return updated.with_root(updated.mean, jnp.where(all_finite(factor), factor, updated.root()))


def matching(model: Model, draws: Sites, along_ridge: bool) -> SquareRoot:
    """The belief with the moments of drawn latents, or whose tangent has the curved sites' own."""
    like = model.template

    def chart(flat: jax.Array) -> jax.Array:
        return flatten(_centred(model, unflatten(flat, like)), like) if along_ridge else flat

    points = jax.vmap(lambda own: chart(flatten(own, like)))(draws)
    mean, rows = unflatten(points.mean(0), like), points - points.mean(0)
    if along_ridge:
        mean = _towards(model, mean, mean, dict.fromkeys(_curved_sites(model), 1.0))
        rows = lapack.guarded(jnp.linalg.solve)(jax.jacfwd(chart)(flatten(mean, like)), rows.T).T
    return SquareRoot(mean=mean, factor=linalg.lower_factor(rows / len(rows) ** 0.5))


def closest(model: Model, draws: Sites) -> SquareRoot:
    """Whichever of the two ways of `matching` gives the sites' moments better."""
    both = [matching(model, draws, along_ridge) for along_ridge in (False, True)]
    stacked = jax.tree.map(lambda *own: jnp.stack(own), *both)
    return take(stacked, jnp.argmin(misfits(model, stacked, draws)))


def misfits(model: Model, beliefs: Gaussian, draws: Sites, x: PyTree = None) -> jax.Array:
    """For each of a stack of beliefs, the worst error of a mean, in sds, or log ratio of sds.

    It is over the sites and the outputs at `x`: a product can be wrong with both factors right.
    """
    points = jnp.asarray(standard_points(max(_POINTS, 8 * model.size), model.size), float)

    def values(latents: Sites) -> jax.Array:
        sites = lapack.guarded(lambda at: model.run(at).values)(latents)
        outputs = [] if x is None else [model.outputs(latents, x)[0]]
        return jnp.hstack([own.ravel() for own in (*sites.values(), *outputs)])

    exact = jax.vmap(values)(draws)
    mean, scale = exact.mean(0), exact.std(0)

    def misfit(belief: Gaussian) -> jax.Array:
        ridge = Ridge.of(model, belief)
        found = jax.vmap(lambda own: values(ridge.latents(model, unflatten(own, belief.mean))))(
            points @ belief.root().T
        )
        worst = jnp.maximum(abs(found.mean(0) - mean) / scale, abs(jnp.log(found.std(0) / scale)))
        # Some entries are constant, as a correlation matrix's corners are.
        return jnp.max(jnp.where(scale > 1e-6 * abs(mean), worst, 0))

    return jnp.nan_to_num(jax.vmap(misfit)(beliefs), nan=jnp.inf)


def _towards(model: Model, plain: Sites, point: Sites, shares: Sites) -> Sites:
    """The latents `plain`, with each curved site's value moved its share of the way to `point`."""

    @lapack.guarded
    def moved(plain: Sites, point: Sites, shares: Sites) -> Sites:
        latents = dict(plain)

        def value(name: str, prior: Distribution) -> jax.Array:
            found = model.sites[name].to_value(prior, plain[name])
            if name in shares:
                found = shares[name] * point[name] + (1 - shares[name]) * found
                latents[name] = model.sites[name].to_latent(prior, found)
            return found

        example = jax.tree.map(jnp.asarray, (model.example_x, model.example_y))
        model.program.run(value, *take(example, None))
        return latents

    return moved(plain, point, shares)
