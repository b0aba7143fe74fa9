"""The first rows of a stream, kept until the filter has learned enough to weigh them rightly."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._math import Gaussian
from bnn_drift._util import PyTree, pytree
from bnn_drift.inference import Batch
from bnn_drift.models import Model

VISITS = np.array([8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512])
"""The counts of rows at which they are revisited. After the last, they are erased."""
ROOM = int(VISITS[-1])
_LEAST_EVIDENCE = -1e6


@pytree
class EarlyRows:
    x: PyTree
    y: jax.Array
    """With NaN in the places that hold no row."""
    count: jax.Array
    """Above `ROOM` once they are erased."""
    start: Gaussian
    """The belief before these rows."""
    evidence: jax.Array
    """Each member's log density of all rows so far."""
    due: jax.Array
    """Whether they are to be revisited before the next step."""
    doubtful: jax.Array
    """Whether the last visit found that one Gaussian describes the posterior badly."""

    @classmethod
    def none_yet(cls, model: Model, start: Gaussian, members: int) -> "EarlyRows":
        return cls(
            x=jax.tree.map(lambda row: jnp.zeros((ROOM, *row.shape), row.dtype), model.example_x),
            y=jnp.full((ROOM, model.example_y.size), jnp.nan, float),
            count=jnp.zeros((), jnp.int32),
            start=start,
            evidence=jnp.zeros(members),
            due=jnp.array(False),
            doubtful=jnp.array(False),
        )

    def with_rows(self, batch: Batch, evidence: jax.Array) -> "EarlyRows":
        """Keep the observed rows, of which each member gave this log density."""
        new = jnp.sum(batch.observed, dtype=jnp.int32)
        count = jnp.minimum(self.count + new, ROOM + 1)
        places = jnp.where(batch.observed, self.count + jnp.cumsum(batch.observed) - 1, ROOM)
        x, y = jax.tree.map(
            lambda kept, rows: kept.at[places].set(rows.astype(kept.dtype), mode="drop"),
            (self.x, self.y),
            (batch.x, batch.y),
        )
        passed = jnp.any((self.count < VISITS) & (count >= VISITS)) | (count + new > ROOM)
        return dataclasses.replace(
            self,
            x=x,
            y=y,
            count=count,
            evidence=self.evidence + jnp.maximum(evidence, _LEAST_EVIDENCE),
            due=self.due | (passed & (new > 0) & (self.count <= ROOM)),
        )

    def erased(self, when: jax.Array | bool = True) -> "EarlyRows":
        return dataclasses.replace(
            self,
            x=jax.tree.map(lambda rows: jnp.where(when, jnp.zeros_like(rows), rows), self.x),
            y=jnp.where(when, jnp.nan, self.y),
            count=jnp.where(when, ROOM + 1, self.count),
            due=self.due & jnp.logical_not(when),
        )

    def steps_to_spare(self, batch_size: int) -> int | None:
        """On the host: how many steps can pass with no visit due before the last of them."""
        count = int(self.count)
        if count > ROOM:
            return None
        visit = int(VISITS[count < VISITS].min())
        return max(1, (min(visit, ROOM - batch_size) - count) // batch_size)
