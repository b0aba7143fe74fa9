"""An even sample of all rows so far, which the filter goes on learning from."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._util import PyTree, pytree, take, where_rows
from bnn_drift.inference import Batch, Pulls
from bnn_drift.models import Model


@pytree
class Reservoir:
    x: list[jax.Array]
    """The leaves of the inputs, as `Model.prepare` leaves them."""
    y: jax.Array
    count: jax.Array
    """Of the places in use, which are the first."""
    seen: jax.Array
    pulls: Pulls
    """With a leading axis for the members."""

    @classmethod
    def empty(cls, model: Model, size: int, members: int) -> "Reservoir":
        def repeated(row: Any) -> jax.Array:
            return jnp.repeat(row, size, axis=0)

        zeros = jnp.zeros((members, size, model.likelihood.size))
        return cls(
            x=[repeated(own) for own in jax.tree.leaves(_example(model))],
            y=repeated(jnp.asarray(model.example_y, float).reshape(1, -1)),
            count=jnp.zeros((), jnp.int32),
            seen=jnp.zeros(()),
            pulls=Pulls(slope=zeros, outputs=zeros, left=zeros[..., 0]),
        )

    def batch(self, model: Model, places: jax.Array) -> Batch:
        like = jax.tree.structure(jax.eval_shape(lambda: _example(model)))
        x, y = take((jax.tree.unflatten(like, self.x), self.y), places)
        used = places < self.count
        return Batch(x=x, y=y, observed=used, usable=used, invalid=used & False)

    def with_rows(self, batch: Batch, pulls: Pulls, key: jax.Array) -> "Reservoir":
        """Vitter's algorithm R, for the observed rows."""
        size, order = len(self.y), jnp.cumsum(batch.observed, dtype=jnp.int32)
        # A key for each observed row, so that padding leaves the choice as it is.
        chance = jax.vmap(lambda own: jax.random.uniform(jax.random.fold_in(key, own)))(order)
        drawn = jnp.minimum(chance * (self.seen + order), size).astype(jnp.int32)
        places = jnp.where(self.count + order <= size, self.count + order - 1, drawn)
        places = jnp.where(batch.observed, places, size)
        latest = jnp.full(size, -1).at[places].max(jnp.arange(batch.rows), mode="drop")

        def admitted(kept: PyTree, new: PyTree) -> PyTree:
            new = jax.tree.map(lambda old, rows: rows[latest].astype(old.dtype), kept, new)
            return where_rows(latest >= 0, new, kept)

        x, y = admitted((self.x, self.y), (jax.tree.leaves(batch.x), batch.y))
        return Reservoir(
            x=x,
            y=y,
            count=jnp.minimum(self.count + order[-1], size),
            seen=self.seen + order[-1],
            pulls=jax.vmap(admitted)(self.pulls, pulls),
        )

    def filled_from(self, other: "Reservoir", source: jax.Array) -> "Reservoir":
        """With as many of another's rows as fit, and for each member the pulls of its `source`."""
        size = min(len(self.y), len(other.y))

        def copied(own: PyTree, old: PyTree) -> PyTree:
            return jax.tree.map(lambda a, b: a.at[:size].set(b[:size]), own, old)

        x, y = copied((self.x, self.y), (other.x, other.y))
        pulls = jax.vmap(copied)(self.pulls, take(other.pulls, source))
        count = jnp.minimum(other.count, size)
        return dataclasses.replace(other, x=x, y=y, count=count, pulls=pulls)


def _example(model: Model) -> PyTree:
    return model.prepare(jax.tree.map(lambda row: jnp.asarray(row)[None], model.example_x))
