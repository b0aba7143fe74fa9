"""A network's mode by Levenberg-Marquardt, with its noise and prior widths set by the evidence.

Each round takes a few damped Gauss-Newton steps, and then makes MacKay's updates: a site's prior
precision becomes the number of its parameters that the data determine, over their sum of squares.
The noise follows from counting the outputs' posterior variance in the residuals, as a step does.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from bnn_drift._math import Gaussian, Layerwise, flatten, unflatten
from bnn_drift._util import PyTree, Sites, pytree
from bnn_drift.inference import _mode
from bnn_drift.inference._batch import Batch
from bnn_drift.inference._block.block import Fitter
from bnn_drift.inference._block.systems import MatrixFree, System, WrittenOut

_STEPS_IN_A_ROUND = 5
_LOOSEST = 0.5
"""No prior's variance grows beyond double, or the last layer's runs away and the fit gets wild."""
_START = 0.3
"""The share of θ₀ to start from. Small weights find smoother modes."""


@pytree
class _Iterate:
    mean: jax.Array
    tightness: jax.Array
    """What multiplies each parameter's prior precision."""
    spread: jax.Array
    """The posterior covariance of each row's outputs, shape (batches, rows, K, K)."""
    damping: jax.Array
    done: jax.Array
    unsettled: jax.Array


@dataclasses.dataclass(frozen=True)
class LeastSquares(Fitter):
    most_rounds: ClassVar[int] = 40

    exact: bool
    """Whether to write the Jacobian out."""
    weights: frozenset[str]
    """The sites that start from a draw."""
    tunes_width: bool
    """Whether the width of their prior is left to the evidence."""

    def _flat(self, sites: Sites) -> jax.Array:
        return flatten(sites, self.belief.mean)

    @property
    def _fresh(self) -> jax.Array:
        """The network's weights, if the belief still has nothing but their prior to go by."""
        ratio = (
            self._flat(self.belief.marginal_variance()) / self._flat(self.model.prior_scale()) ** 2
        )
        weights = self._flat({name: name in self.weights for name in self.model.sites})
        widest = jnp.max(jnp.where(weights, ratio, 0))
        return weights & jnp.all(~weights | (ratio > 0.999 * widest))

    @property
    def _centre(self) -> jax.Array:
        # θ₀ only breaks the symmetry. As the prior's mean, it would be noise to be fitted around.
        # But a layer covariance has only the hidden units' variety to give it doubt in a gap.
        stays = (
            set(self.weights) - self.model.last_layer if isinstance(self.belief, Layerwise) else ()
        )
        centred = self._fresh & self._flat({name: name not in stays for name in self.model.sites})
        return jnp.where(centred, self._flat(self.model.prior_loc()), self._flat(self.belief.mean))

    def _system(self, iterate: _Iterate) -> System:
        mean = unflatten(iterate.mean, self.belief.mean)
        kind = WrittenOut if self.exact else MatrixFree
        return kind(self.model, self.block, self._prior(iterate), mean, iterate.spread)

    def _prior(self, iterate: _Iterate) -> Gaussian:
        return self.belief.rescaled(jax.lax.rsqrt(iterate.tightness))

    def _pull(self, iterate: _Iterate, mean: jax.Array) -> jax.Array:
        return self._prior(iterate).solve((mean - self._centre)[None])[0]

    def _merit(self, iterate: _Iterate, mean: jax.Array) -> jax.Array:
        def loss(batch: Batch, spread: jax.Array) -> jax.Array:
            outputs = self.model.outputs(unflatten(mean, self.belief.mean), batch.x)
            return _mode.total_loss(self.model.likelihood, batch, *outputs, spread)

        distance = (mean - self._centre) @ self._pull(iterate, mean)
        return self.block.total(loss, iterate.spread) + distance / 2

    def start(self) -> _Iterate:
        size, offset = self.model.likelihood.size, self._flat(self.belief.mean) - self._centre
        return _Iterate(
            mean=self._centre + _START * offset,
            tightness=jnp.ones(self.model.size),
            spread=jnp.zeros((*self.block.shape, size, size)),
            damping=jnp.full((), 10.0),
            done=jnp.array(False),
            unsettled=jnp.array(False),
        )

    def _descend(self, iterate: _Iterate) -> _Iterate:
        """One step, with more damping until it lowers the merit."""
        system, before = self._system(iterate), self._merit(iterate, iterate.mean)
        away = iterate.mean - self._centre

        def attempt(now: PyTree) -> PyTree:
            damping = 4 * now[0]
            mean = iterate.mean + system.step(away, 1 + damping)
            return damping, mean, self._merit(iterate, mean) <= before, now[3] + 1

        first = iterate.damping / 4, iterate.mean, jnp.array(False), jnp.array(0)
        damping, mean, lower, _ = jax.lax.while_loop(lambda a: ~a[2] & (a[3] < 12), attempt, first)
        return dataclasses.replace(
            iterate,
            mean=jnp.where(lower, mean, iterate.mean),
            damping=jnp.where(lower, jnp.maximum(damping / 3, 1e-3), iterate.damping),
        )

    def improve(self, iterate: _Iterate) -> _Iterate:
        moved = jax.lax.fori_loop(0, _STEPS_IN_A_ROUND, lambda _, now: self._descend(now), iterate)
        gain = self._merit(iterate, iterate.mean) - self._merit(iterate, moved.mean)
        determined, spread = self._system(moved).uncertainty()
        squares = (moved.mean - self._centre) * self._pull(moved, moved.mean)
        by_site = jax.tree.map(
            # One more of each keeps a site that the data say little about near its prior.
            lambda count, square: (jnp.maximum(count.sum(), 0) + 1) / (square.sum() + 1),
            *(unflatten(each, self.belief.mean) for each in (determined, squares)),
        )
        change = jnp.where(
            self._fresh & self.tunes_width, jnp.clip(self._flat(by_site), 1 / 3, 3), 1
        )
        noise_moved = abs(
            self._merit(moved, moved.mean)
            - self._merit(dataclasses.replace(moved, spread=spread), moved.mean)
        )
        return dataclasses.replace(
            moved,
            tightness=jnp.maximum(moved.tightness * change, _LOOSEST),
            spread=spread,
            done=(gain + noise_moved < 0.05) & (jnp.max(abs(jnp.log(change))) < 0.02),
            unsettled=~jnp.isfinite(gain),
        )

    def finish(self, iterate: _Iterate) -> Gaussian:
        return self._system(iterate).posterior()
