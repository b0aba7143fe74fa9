"""A covariance that is full on some sites, a network's last layer, and diagonal on the others."""

import math
from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._math.diagonal import Diagonal
from bnn_drift._math.full import Full
from bnn_drift._math.gaussian import Gaussian, Prior, Sampler, flatten, positions
from bnn_drift._util import Sites, pytree


def only(values: Sites, part: Gaussian) -> Sites:
    """The entries for the sites of one part."""
    return {name: values[name] for name in part.mean}


@pytree
class _Samplers:
    parts: tuple[Sampler, ...]
    names: tuple[Sites, ...]
    """Each part's sites, as keys."""

    def deviation(self, noise: Sites) -> Sites:
        pairs = zip(self.parts, self.names, strict=True)
        return _merged([part.deviation({n: noise[n] for n in own}) for part, own in pairs])


@pytree
class InParts(Gaussian):
    """Independent Gaussians, each over some of the sites."""

    def parts(self) -> tuple[Gaussian, ...]:
        raise NotImplementedError

    def marginal_variance(self) -> Sites:
        return _merged([part.marginal_variance() for part in self.parts()])

    def times(self, vector: Sites) -> Sites:
        return _merged([part.times(only(vector, part)) for part in self.parts()])

    def multiply(self, rows: jax.Array) -> jax.Array:
        return self._join([part.multiply(own) for part, own in self._split(rows)])

    def solve(self, rows: jax.Array) -> jax.Array:
        return self._join([part.solve(own) for part, own in self._split(rows)])

    def among(self, names: Collection[str]) -> jax.Array:
        like = {name: self.mean[name] for name in names}
        found = jnp.zeros((flatten(like, like).size,) * 2)
        for part in self.parts():
            if own := part.mean.keys() & like:
                found = found.at[np.ix_(*[positions(own, like)] * 2)].set(part.among(own))
        return found

    def sampler(self) -> _Samplers:
        return _Samplers(
            parts=tuple(part.sampler() for part in self.parts()),
            names=tuple(dict.fromkeys(part.mean) for part in self.parts()),
        )

    def _split(self, rows: jax.Array) -> list[tuple[Gaussian, jax.Array]]:
        """Each part, with its columns."""
        columns = _by_site(rows, self.mean)
        return [(part, _side_by_side(only(columns, part))) for part in self.parts()]

    def _join(self, columns: list[jax.Array]) -> jax.Array:
        pairs = zip(self.parts(), columns, strict=True)
        return _side_by_side(_merged([_by_site(own, part.mean) for part, own in pairs]))


@pytree
class LastLayer(InParts):
    variance: Sites
    """Of the sites outside the block."""
    covariance: jax.Array
    """Of the others, in the order of their names."""

    @classmethod
    def of(cls, outside: Gaussian, block: Gaussian) -> "LastLayer":
        mean = outside.mean | block.mean
        return cls(mean=mean, variance=outside.marginal_variance(), covariance=block.matrix())

    def parts(self) -> tuple[Diagonal, Full]:
        inside = {name: own for name, own in self.mean.items() if name not in self.variance}
        return (
            Diagonal(
                mean={name: self.mean[name] for name in self.variance}, variance=self.variance
            ),
            Full(mean=inside, covariance=self.covariance),
        )

    def is_dense_on(self, names: Collection[str]) -> bool:
        return self.variance.keys().isdisjoint(names)

    def drift(self, prior: Prior, forget: Sites) -> "LastLayer":
        return self.of(
            *(part.drift(prior_of(prior, part), only(forget, part)) for part in self.parts())
        )

    def rescaled(self, factor: jax.Array) -> "LastLayer":
        return self.of(*(part.rescaled(own) for part, own in self._split(factor)))

    def sharpest_directions(self, most: int) -> jax.Array:
        block = self.parts()[1]
        rows = block.sharpest_directions(most)
        everywhere = jnp.zeros((len(rows), flatten(self.mean, self.mean).size))
        return everywhere.at[:, positions(block.mean, self.mean)].set(rows)

    def absorb(self, rows: jax.Array) -> "LastLayer":
        return self.of(*(part.absorb(own) for part, own in self._split(rows)))


def prior_of(prior: Prior, part: Gaussian) -> Prior:
    return Prior(mean=only(prior.mean, part), variance=only(prior.variance, part))


def _merged(parts: list[Sites]) -> Sites:
    return {name: own for part in parts for name, own in part.items()}


def _by_site(rows: jax.Array, like: Sites) -> Sites:
    sizes = [math.prod(like[name].shape) for name in sorted(like)]
    return dict(zip(sorted(like), jax.lax.split(rows, sizes, rows.ndim - 1), strict=True))


def _side_by_side(columns: Sites) -> jax.Array:
    return jnp.concatenate([columns[name] for name in sorted(columns)], axis=-1)
