"""One step's data, with missing targets made harmless."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift import _checks
from bnn_drift._pytree import PyTree, pytree
from bnn_drift.models import _data
from bnn_drift.models._model import Model


def along_rows(flags: jax.Array, like: jax.Array) -> jax.Array:
    """Shape per-row values so that they broadcast against an array of rows."""
    return flags.reshape(-1, *[1] * (like.ndim - 1))


@pytree
class Batch:
    x: PyTree
    y: jax.Array
    """Shape (rows, D). A valid stand-in where the row is not observed."""
    observed: jax.Array
    invalid: jax.Array
    """Rows whose target is there but impossible, which cannot raise an error under jit."""

    @property
    def rows(self) -> int:
        return len(self.y)

    def keep(self, per_row: jax.Array) -> jax.Array:
        """Zero the rows that are not observed."""
        return jnp.where(along_rows(self.observed, per_row), per_row, 0)

    def for_fitting(self, model: Model) -> "Batch":
        """Replace the inputs of rows that do not count: masking would leave NaN gradients."""
        if model.dense is not None:
            # These stay finite on finite inputs, and can then share the score's forward pass.
            return self
        x = jax.tree.map(
            lambda leaf, example: jnp.where(along_rows(self.observed, leaf), leaf, example),
            self.x,
            model.example_x,
        )
        return dataclasses.replace(self, x=x)


def make_batch(model: Model, x: PyTree, y: jax.Array) -> tuple[Batch, jax.Array]:
    """The batch, and which of its rows have inputs that are finite and index nothing amiss."""
    y = y.reshape(len(y), -1)
    observed = ~jnp.isnan(y).any(1)
    possible = (model.likelihood.accepts(y) & jnp.isfinite(y)).all(1)
    usable = jnp.ones(len(y), bool) if model.stray_indices is None else ~model.stray_indices(x)
    for leaf in jax.tree.leaves(x):
        usable &= jnp.isfinite(leaf).reshape(len(y), -1).all(1)
    batch = Batch(
        x=jax.tree.map(
            lambda leaf, example: jnp.where(along_rows(usable, leaf), leaf, example),
            x,
            model.example_x,
        ),
        y=jnp.where((observed & possible)[:, None], y, model.example_y.ravel().astype(y.dtype)),
        observed=observed,
        invalid=observed & ~(possible & usable),
    )
    return batch, usable


def check_gaps(dt: Any, rows: int | None = None) -> Any:
    """`dt` as floats: one number, or one for each of so many rows."""
    dt = _data.as_array("dt", dt)
    if dt.shape not in ((), (rows,)):
        wanted = "one number" + ("" if rows is None else f" or have shape ({rows},)")
        raise ValueError(f"dt must be {wanted}, got shape {dt.shape}")
    if _data.readable(dt):
        _checks.non_negative("dt", np.asarray(dt, float))
    return dt.astype(jnp.result_type(float))


def total_gap(dt: jax.Array) -> jax.Array:
    """The time a batch takes. A traced negative gap becomes NaN, so that the step is flagged."""
    return jnp.sum(jnp.where(dt < 0, jnp.nan, dt))
