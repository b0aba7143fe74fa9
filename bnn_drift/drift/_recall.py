"""Past beliefs, kept in case their regime returns."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from bnn_drift._util import PyTree, pytree
from bnn_drift.drift._layers import fill
from bnn_drift.drift._rule import Rule

_RECENT = 10
"""Rows, within which a restart and a change of the leader count as one event."""
_FIRST_RETURNS, _FIRST_ROWS = 1e-4, 100
"""A belief's hazard is its returns over its age, counted from these. It starts so low since any
weight on a distant belief widens the predictions."""


@pytree
class Shelf:
    """What is known of each place for a belief. Times are in rows."""

    filled: jax.Array
    age: jax.Array
    idle: jax.Array
    """Since it last led."""
    stay: jax.Array
    """How long it led then."""
    returns: jax.Array

    def hazard(self, rows: jax.Array) -> jax.Array:
        """The probability that each belief's regime returns within so many rows."""
        rate = self.filled * (self.returns + _FIRST_RETURNS) / (self.age + _FIRST_ROWS)
        return jnp.minimum(rows * rate, 0.25 / len(rate))

    def place_for(self, restarted: jax.Array, leads: jax.Array) -> jax.Array:
        """Flags the place for the belief that a restart has replaced, unless it is here already."""
        known = jnp.any(self.filled & (self.idle <= _RECENT) & (self.stay > _RECENT))
        longest_idle = jnp.argmax(jnp.where(self.filled, ~leads * self.idle, jnp.inf))
        return restarted & ~known & ~leads & (jnp.arange(len(self.idle)) == longest_idle)

    def after(self, rows: jax.Array, leads: jax.Array, stored: jax.Array) -> "Shelf":
        returned = leads & (self.idle > _RECENT)
        return Shelf(
            filled=self.filled | stored,
            age=jnp.where(stored, 0, self.age + rows),
            idle=jnp.where(stored | leads, 0, self.idle + rows),
            stay=jnp.where(stored, _RECENT + 1, ~returned * self.stay + leads * rows),
            returns=jnp.where(stored, 0, self.returns + returned),
        )


@pytree
class Stored(Rule):
    """A place for one past belief. It never drifts, and learns only while it leads.

    The member after the last such place is the one whose restarts fill them.
    """

    learns: ClassVar[bool] = False

    place: jax.Array

    def describe(self) -> str:
        return f"past belief {self.place:.0f}"

    def drifts(self) -> bool:
        return False

    def init(self, params: PyTree) -> Shelf:
        zero = jnp.zeros(())
        return Shelf(filled=jnp.array(False), age=zero, idle=zero, stay=zero, returns=zero)

    def before(self, carry: PyTree, params: PyTree, dt: jax.Array) -> PyTree:
        return fill(0.0, params)


def places(count: int) -> list[Rule]:
    return [Stored(place=jnp.asarray(place + 1, float)) for place in range(count)]
