"""One step's data, with missing targets made harmless."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._util import PyTree, Sites, along_rows, pytree, take, where_rows
from bnn_drift.models import Model


@pytree
class Batch:
    x: PyTree
    """As `Model.prepare` leaves it."""
    y: jax.Array
    """Shape (rows, D), with NaN for missing entries. A row with none at all holds a stand-in."""
    observed: jax.Array
    """The rows that count."""
    usable: jax.Array
    """Rows whose inputs are finite and index nothing amiss. The others hold a stand-in."""
    invalid: jax.Array
    """Rows whose target is there but cannot be used, which cannot raise an error under jit."""

    @property
    def rows(self) -> int:
        return len(self.y)

    def without(self, rows: jax.Array) -> "Batch":
        """The batch in which these rows, if they were observed, are invalid."""
        return dataclasses.replace(
            self, observed=self.observed & ~rows, invalid=self.invalid | (self.observed & rows)
        )

    def in_parts(self, size: int) -> "Batch":
        """With a leading axis of parts of so many rows. The last is filled up with idle ones."""
        index = np.arange(self.rows + -self.rows % size).reshape(-1, size)
        parts = take(self, np.minimum(index, self.rows - 1))
        return dataclasses.replace(parts, observed=parts.observed & (index < self.rows))

    def keep(self, per_row: jax.Array) -> jax.Array:
        """Zero the rows that are not observed."""
        return jnp.where(along_rows(self.observed, per_row), per_row, 0)

    def log_likelihood(self, model: Model, eta: jax.Array, unlearned: Sites) -> jax.Array:
        """log p(y | outputs), summed over the observed rows."""
        return jnp.sum(self.keep(jax.vmap(model.likelihood.log_prob)(eta, unlearned, self.y)))


def make_batch(model: Model, x: PyTree, y: jax.Array) -> Batch:
    y = y.reshape(len(y), -1)
    there = model.likelihood.usable(y)
    labelled = there.any(1)
    possible = (~there | (model.likelihood.accepts(y) & jnp.isfinite(y))).all(1)
    usable = jnp.ones(len(y), bool) if model.stray_indices is None else ~model.stray_indices(x)
    for leaf in jax.tree.leaves(x):
        usable &= jnp.isfinite(leaf).reshape(len(y), -1).all(1)
    return Batch(
        x=model.prepare(where_rows(usable, x, model.example_x)),
        y=where_rows(
            labelled & possible,
            jnp.where(there, y, jnp.nan),
            model.example_y.ravel().astype(y.dtype),
        ),
        observed=labelled & possible & usable,
        usable=usable,
        invalid=labelled & ~(possible & usable),
    )
