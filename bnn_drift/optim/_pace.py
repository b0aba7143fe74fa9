"""Keep the default rule from forgetting more than the inner optimiser can learn again."""

import jax
import jax.numpy as jnp
import optax

from bnn_drift._util import PyTree, add_up
from bnn_drift.drift import Layers

_USUAL_LIMIT = 0.018
"""The most that a step forgets, as a burst of bad batches looks like a change while it lasts."""
_IN_STEPS = (0.25, 2.0)
"""Bounds on that limit, in steps of the inner optimiser, which has to learn it all again."""
_MOST_OWED = 1.0
"""Resets slow to a halt as their recent sum nears this, since a burst's end looks like a change."""
_REFUND_RATE = 0.5
_REFUND_STEPS = 200
"""What was forgotten can be given back for about this many steps."""


def only_drifts(move_squares: PyTree, inner_state: optax.OptState) -> jax.Array:
    """Whether the inner optimiser is one that never steps, and not one that rests for now.

    A schedule that has reached zero, or an accumulation under way, keeps a count in its state.
    """
    if jax.tree.leaves(inner_state):
        return jnp.array(False)
    return add_up(jax.tree.leaves(move_squares)) == 0


def squares(tree: PyTree, layers: Layers) -> PyTree:
    """For each leaf, its layer's sum of squares."""
    wide = jax.tree.map(lambda a: jnp.asarray(a, jnp.result_type(a, jnp.float32)), tree)
    return layers.pool(jax.tree.map(jnp.square, wide), "layer")


def relative_length(square: jax.Array, reference: jax.Array) -> jax.Array:
    """From two sums of squares. It is 0 where the reference is."""
    return jnp.where(reference > 0, jnp.sqrt(square / reference), 0)


def paced(asked: PyTree, step: PyTree, surprise: PyTree, ledger: PyTree) -> tuple[PyTree, PyTree]:
    """Limit 1 − γ by the step, and undo a reset that the data go on to contradict.

    `step` is the inner optimiser's, as a share of the distance from the initial values.
    `ledger` is the logarithm of the share of that distance which recent resets have left.
    Returns 1 − γ, which is negative during a refund, and the new ledger.
    """

    def layer(asked: jax.Array, step: jax.Array, surprise: jax.Array, kept: jax.Array) -> tuple:
        # A state from before there was a ledger holds a variance here, and is owed nothing.
        owed = -jnp.minimum(kept, 0) * (1 - 1 / _REFUND_STEPS)
        taken = jnp.minimum(asked, jnp.clip(_USUAL_LIMIT, *(n * step for n in _IN_STEPS)))
        taken *= jnp.maximum(1 - owed / _MOST_OWED, 0)
        refund = owed * jnp.clip(-_REFUND_RATE * surprise, 0, 1)
        return taken - jnp.expm1(refund), (jnp.log1p(-taken) + refund - owed).astype(kept.dtype)

    pairs = jax.tree.map(layer, asked, step, surprise, ledger)
    return jax.tree.transpose(jax.tree.structure(asked), None, pairs)
