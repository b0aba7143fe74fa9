"""Drift at a pace in the data's units, with a rate for each coefficient."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._math import Prior, flatten, kernel, unflatten
from bnn_drift._util import PyTree, Sites, pytree
from bnn_drift.drift._changepoint import probability_of_change
from bnn_drift.drift._fixed import Fixed
from bnn_drift.drift._rule import Evidence, Rule
from bnn_drift.drift._units import Units

_JUMP = 100.0
"""The variance of a jump in each coefficient, over that of the noise."""


@pytree
class Still(Fixed):
    """No drift. Its member holds over half of the weight at first, and revisits the early rows."""


@pytree
class Paced(Rule):
    """In a unit of time, each coefficient adds `rate` · `pattern` noise variances to its effect."""

    learns: ClassVar[bool] = False

    rate: jax.Array
    pattern: Sites
    level: jax.Array
    """What also multiplies the pace of the first output's intercept."""
    centred: jax.Array
    """1 if slopes turn about the mean of their inputs, and 0 if about zero."""
    delta: Sites | None = None
    """The rates in the prior's units, once `in_units` has found them."""

    def describe(self) -> str:
        moving = [name for name, own in self.pattern.items() if np.any(own)]
        which = "the level" if self.level > 1 else "all"
        if len(moving) == 1 and not self.centred:
            entries = np.argwhere(own := np.asarray(self.pattern[moving[0]]))
            which = moving[0] + (str(entries[0].tolist()) if len(entries) < own.size else "")
        return f"{which} at pace {self.rate * self.level:.3g}"

    def _rates(self, pace: jax.Array, units: Units, prior: Prior) -> Sites:
        """The δ at which the kernel adds that much, which is never above the pace itself."""
        variance = flatten(prior.variance, prior.mean)
        variance = jnp.where(self.centred > 0, units.shear().variance(variance), variance)
        pace *= flatten(self.pattern, prior.mean) * jnp.where(units.intercepts()[0], self.level, 1)
        return unflatten(
            pace / (1 + 2 * variance * units.information(self.centred > 0)), prior.mean
        )

    def in_units(self, units: Units, prior: Prior) -> Rule:
        return dataclasses.replace(self, delta=self._rates(self.rate, units, prior))

    def turns(self) -> jax.Array:
        return self.centred

    def before(self, carry: PyTree, params: PyTree, dt: jax.Array) -> PyTree:
        usual = jax.tree.map(lambda own: self.rate * self.level * own, self.pattern)
        return Fixed(delta=self.delta or usual).before(carry, params, dt)


@pytree
class Jump(Paced):
    """Rare jumps of 10 √`pattern` noise standard deviations, at the hazard `rate`."""

    learns: ClassVar[bool] = True
    jumps: ClassVar[bool] = True

    def describe(self) -> str:
        return f"a jump at hazard {kernel.forget_at_rate(self.rate, 1.0):.3g}"

    def in_units(self, units: Units, prior: Prior) -> Rule:
        return dataclasses.replace(self, delta=self._rates(jnp.asarray(_JUMP), units, prior))

    def before(self, carry: PyTree, params: PyTree, dt: jax.Array) -> PyTree:
        # One Gaussian cannot show a slim chance of a long way, so scores leave it out.
        return jax.tree.map(jnp.zeros_like, self.pattern)

    def revise(self, carry: PyTree, evidence: Evidence) -> tuple[PyTree, PyTree]:
        whole = jax.tree.map(lambda delta: kernel.forget_at_rate(delta, 1.0), self.delta)
        # Left in doubt, false alarms would add up to fast drift.
        jumped = probability_of_change(self.rate, whole, evidence) > 0.5
        return jax.tree.map(lambda own: jumped * own, whole), carry
