"""Many rows, cut into batches so that a pass over them takes a bounded memory."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax

from bnn_drift._math import Gaussian
from bnn_drift._util import PyTree, Sites, pytree, take, where_rows
from bnn_drift.inference._batch import Batch, make_batch
from bnn_drift.models import Model

_MOST_ROWS, _MOST_SLOPES = 1024, 2**26


@pytree
class Block:
    batches: Batch
    """With a leading axis of batches. Rows that do not count hold the model's example."""

    @property
    def shape(self) -> tuple[int, ...]:
        """(batches, rows in each)."""
        return self.batches.observed.shape

    def map(self, function: Callable[..., PyTree], *more: PyTree) -> PyTree:
        """``function(batch, *more)`` for each batch, where `more` has the same leading axis."""
        return jax.lax.map(lambda each: function(*each), (self.batches, *more))

    def total(self, function: Callable[..., PyTree], *more: PyTree) -> PyTree:
        """The sum of the same."""
        each = self.batches, *more
        if self.shape[0] == 1:
            return function(*take(each, 0))
        zeros = optax.tree.zeros_like(jax.eval_shape(function, *take(each, 0)))
        return jax.lax.scan(lambda t, a: (optax.tree.add(t, function(*a)), None), zeros, each)[0]

    def log_likelihood(self, model: Model, latents: Sites) -> jax.Array:
        return self.total(lambda b: b.log_likelihood(model, *model.outputs(latents, b.x)))


def make_block(model: Model, mean: Sites, x: PyTree, y: jax.Array) -> Block:
    """Rows that have no finite density at `mean` are marked as invalid."""
    slopes = model.size * model.likelihood.size
    count = -(-len(y) // min(_MOST_ROWS, max(32, _MOST_SLOPES // slopes)))
    rows = -(-len(y) // count)

    def cut(leaf: jax.Array, filler: PyTree) -> jax.Array:
        padding = jnp.broadcast_to(filler, (count * rows - len(leaf), *leaf.shape[1:]))
        return jnp.concatenate([leaf, padding.astype(leaf.dtype)]).reshape(
            count, rows, *leaf.shape[1:]
        )

    def prepare(data: tuple[PyTree, jax.Array]) -> Batch:
        batch = make_batch(model, *data)
        density = jax.vmap(model.likelihood.log_prob)(*model.outputs(mean, batch.x), batch.y)
        batch = batch.without(~jnp.isfinite(density))
        example = (
            model.prepare(take(model.example_x, None)),
            model.example_y.ravel().astype(y.dtype),
        )
        safe_x, safe_y = where_rows(batch.observed, (batch.x, batch.y), example)
        return dataclasses.replace(batch, x=safe_x, y=safe_y)

    return Block(
        batches=jax.lax.map(prepare, jax.tree.map(cut, (x, y), (model.example_x, jnp.nan)))
    )


@dataclasses.dataclass(frozen=True)
class Fitter:
    """A way to take a block into a belief, in rounds. An iterate has `done` and `unsettled`."""

    most_rounds: ClassVar[int]

    model: Model
    belief: Gaussian
    block: Block

    def start(self) -> PyTree:
        raise NotImplementedError

    def improve(self, iterate: PyTree) -> PyTree:
        raise NotImplementedError

    def is_rough(self, iterate: PyTree) -> jax.Array:
        """Whether the last iterate is worth the cost of `refine`."""
        return jnp.array(False)

    def refine(self, iterate: PyTree) -> PyTree:
        return iterate

    def log_evidence(self, iterate: PyTree) -> jax.Array:
        return jnp.full((), -jnp.inf)

    def is_doubtful(self, iterate: PyTree) -> jax.Array:
        """Whether the posterior is known to be far from any Gaussian."""
        return jnp.array(False)

    def finish(self, iterate: PyTree) -> Gaussian:
        """The posterior, in the structure of `belief`."""
        raise NotImplementedError
