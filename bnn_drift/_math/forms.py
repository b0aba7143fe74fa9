"""The forms that a covariance can take, and moving a belief from one to another."""

import dataclasses
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._math import linalg
from bnn_drift._math.diagonal import Diagonal
from bnn_drift._math.full import Full
from bnn_drift._math.gaussian import Gaussian, flatten, unflatten
from bnn_drift._math.kalman import SMALLEST_VARIANCE
from bnn_drift._math.last_layer import LastLayer
from bnn_drift._math.layerwise import Layerwise, Wiring
from bnn_drift._math.low_rank import LowRank
from bnn_drift._math.square_root import SquareRoot
from bnn_drift._util import Sites, take

Kind: TypeAlias = Literal["diagonal", "full", "square_root", "low_rank", "last_layer", "layer"]
_CLASSES: dict[Kind, type[Gaussian]] = {
    "diagonal": Diagonal,
    "full": Full,
    "square_root": SquareRoot,
    "low_rank": LowRank,
    "last_layer": LastLayer,
    "layer": Layerwise,
}


@dataclasses.dataclass(frozen=True)
class Form:
    """How a belief holds its covariance."""

    kind: Kind = "diagonal"
    rank: int = 0
    """Of "low_rank", and no more than there are parameters."""
    block: frozenset[str] = frozenset()
    """The sites on which "last_layer" is full."""
    wirings: tuple[Wiring, ...] = ()
    """The layers to which "layer" gives a matrix."""

    @property
    def is_full(self) -> bool:
        return self.kind in ("full", "square_root")

    def holds(self, belief: Gaussian) -> bool:
        """Whether a belief, or a stack of them, has this form."""
        if isinstance(belief, LowRank) and belief.factor.shape[-2] != self.rank:
            return False
        if isinstance(belief, LastLayer) and belief.mean.keys() - belief.variance != self.block:
            return False
        if isinstance(belief, Layerwise) and belief.wirings != self.wirings:
            return False
        return type(belief) is _CLASSES[self.kind]

    def independent(self, mean: Sites, variance: Sites) -> Gaussian:
        """A belief with no correlations yet. Variances need only broadcast against the means."""
        variance = {
            name: jnp.full(mean[name].shape, jnp.maximum(own, SMALLEST_VARIANCE), float)
            for name, own in variance.items()
        }
        return self.of(Diagonal(mean=mean, variance=variance))

    def of(self, belief: Gaussian) -> Gaussian:
        """The belief with the same marginals, and the correlations that this form has room for."""
        if self.holds(belief):
            return belief
        mean, variance = belief.mean, belief.marginal_variance()
        if self.kind == "diagonal":
            return Diagonal(mean=mean, variance=variance)
        if self.kind == "full":
            return Full(mean=mean, covariance=belief.matrix())
        if self.kind == "square_root":
            return SquareRoot(mean=mean, factor=belief.root())
        if self.kind == "layer":
            return Layerwise.of(belief, self.wirings)
        if self.kind == "last_layer":
            outside = {name: own for name, own in variance.items() if name not in self.block}
            return LastLayer(mean=mean, variance=outside, covariance=belief.among(self.block))
        rows = belief.sharpest_directions(self.rank)
        factor = jnp.pad(rows, [(self.rank - len(rows), 0), (0, 0)])
        shape = LowRank(mean=mean, base=jnp.ones(factor.shape[1]), factor=factor)
        base = flatten(variance, mean) / flatten(shape.marginal_variance(), mean)
        return dataclasses.replace(shape, base=base)

    def grown(
        self, belief: Gaussian, mean: Sites, variance: jax.Array, index: np.ndarray
    ) -> Gaussian:
        """A belief over more parameters. `index` gives the position of each in `belief`.

        One with a negative index is independent of the others, and has the given variance.
        """
        is_new = index < 0
        if self.is_full:
            matrix = belief.matrix()[index][:, index]
            matrix = jnp.where(is_new[:, None] | is_new, jnp.diag(variance), matrix)
            return self.of(Full(mean=mean, covariance=matrix))
        if isinstance(belief := self.of(belief), LowRank):
            base = jnp.where(is_new, variance, belief.base[index])
            return LowRank(
                mean=mean, base=base, factor=jnp.where(is_new, 0, belief.factor[:, index])
            )
        known = flatten(belief.marginal_variance(), belief.mean)[index]
        return self.independent(mean, unflatten(jnp.where(is_new, variance, known), mean))


def collapse(beliefs: Gaussian, weights: jax.Array) -> Gaussian:
    """A stack's mixture, as one Gaussian with its means and variances, and its correlations.

    Of a form that is not full, the correlations are those of the heaviest belief.
    """
    leader = take(beliefs, jnp.argmax(weights))
    like, shares = leader.mean, weights[:, None]
    away = jax.vmap(lambda own: flatten(own, like))(beliefs.mean) - flatten(like, like)
    shift = jnp.sum(shares * away, axis=0)
    mean, apart = unflatten(flatten(like, like) + shift, like), jnp.sqrt(shares) * (away - shift)
    if isinstance(beliefs, SquareRoot):
        within = (jnp.sqrt(shares[..., None]) * beliefs.factor.mT).reshape(-1, len(shift))
        return SquareRoot(mean=mean, factor=linalg.lower_factor(jnp.concatenate([within, apart])))
    if isinstance(beliefs, Full):
        within = jnp.tensordot(weights, beliefs.covariance, 1)
        return Full(mean=mean, covariance=within + apart.T @ apart)
    variances = jax.vmap(lambda own: flatten(own.marginal_variance(), like))(beliefs)
    ratio = jnp.sum(shares * variances + apart**2, 0) / variances[jnp.argmax(weights)]
    return dataclasses.replace(leader.rescaled(jnp.sqrt(ratio)), mean=mean)
