"""Draw units that a whole batch left silent back towards their initial weights."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from bnn_drift._util import PyTree
from bnn_drift.optim._arguments import as_inner
from bnn_drift.optim._pace import relative_length, squares
from bnn_drift.optim._selection import Mask, check_mask, select_leaves

_BUDGET, _FASTEST = 1.0, 30.0
"""How fast a layer's silent units return, together and each, in steps of the inner optimiser.

Small batches leave many healthy units silent, and the budget bounds what that costs them.
"""
_ONE_ROW = 0.007
"""What silence on a single row counts for. A healthy unit is silent on half of all rows."""
_LIFT = 0.06
"""How far a silent unit's bias rises, as a share of the step that its weights would take."""
_ROUNDING = 0.03
"""Ratios that differ by less than this share are equal, even in bfloat16."""


class ReviveState(NamedTuple):
    inner_state: optax.OptState
    anchor: PyTree


def revive(
    inner: optax.GradientTransformation, *, mask: Mask = None
) -> optax.GradientTransformationExtraArgs:
    """Bring dead units back to life, and otherwise leave `inner`'s update as it is.

    A unit that gets no gradient from a whole batch is *silent*. Its incoming weights and bias move
    back towards what ``init`` was given, and its bias rises a little, both at a pace that follows
    `inner`'s own. This applies to each layer that has one array of weights and one of biases.

    Parameters
    ----------
    inner : optax.GradientTransformation
        Any optimiser, learning rate included.
    mask : pytree of bool, or callable, optional
        As in Optax: the leaves that may be revived.

    Returns
    -------
    optax.GradientTransformationExtraArgs

    Examples
    --------
    >>> tx = bd.optim.revive(optax.adam(1e-3))
    """
    wrapped = as_inner(inner)
    check_mask(mask)

    def init(params: PyTree) -> ReviveState:
        picked = select_leaves(params, mask).pick(params)
        return ReviveState(wrapped.init(params), jax.tree.map(jnp.array, picked))

    def update(
        updates: PyTree, state: ReviveState, params: PyTree = None, **extra_args: Any
    ) -> tuple[PyTree, ReviveState]:
        chosen = select_leaves(params, mask)
        move, inner_state = wrapped.update(updates, state.inner_state, params, **extra_args)
        parts = [chosen.pick(tree) for tree in (updates, params, move)]
        trees = *parts, state.anchor, squares(parts[2], chosen.layers)
        slopes, now, moves, first, move_squares = map(jax.tree.leaves, trees)
        for name in chosen.layers.names:
            members = [index for index, own in enumerate(chosen.layers.of_leaf) if own == name]
            members.sort(key=lambda index: slopes[index].size)
            if len(members) != 2 or slopes[members[1]].ndim < 2:
                continue
            bias, weights = members
            silent, certainty = _silent(slopes[bias], slopes[weights])
            if not silent:
                continue
            sizes = [_by_unit(now[weights] ** 2, units.shape) for units in silent]
            size = jnp.sum(sizes[0]) + jnp.sum(now[bias] ** 2, dtype=jnp.float32)
            share = sum(jnp.mean(units) for units in silent)
            speed = certainty * _BUDGET / jnp.maximum(share, _BUDGET / _FASTEST)
            step = jnp.nan_to_num(relative_length(move_squares[bias], size), posinf=0)
            back = jnp.minimum(speed * step, 1)
            for units, own in zip(silent, sizes, strict=True):
                lift = _LIFT * step * jnp.sqrt(own)
                rise = back * (first[bias] - now[bias]) + lift.reshape(now[bias].shape)
                moves[bias] += jnp.where(units.reshape(rise.shape), rise, 0)
                pull = back * units
                moves[weights] += pull * first[weights] - pull * now[weights]
        return chosen.merge(moves, move), state._replace(inner_state=inner_state)

    return optax.GradientTransformationExtraArgs(init, update)


def _silent(bias: jax.Array, weights: jax.Array) -> tuple[list[jax.Array], jax.Array]:
    """From a layer's gradients, its silent units, and how surely they are dead.

    Flax has the units on the weights' last axis and Equinox on the first, so there are flags for
    each of the two that fits.
    """
    # A layer with no gradient at all is unused, as another task's head is, and not dead.
    unmoved = (bias == 0) & jnp.any(bias != 0)
    silent, one_row, ones = [], jnp.array(False), (1,) * (weights.ndim - 1)
    for axis, shape in (-1, (*ones, bias.size)), (0, (bias.size, *ones)):
        if weights.shape[axis] == bias.size > 1:
            size = _by_unit(jnp.abs(weights), shape)
            silent.append((size == 0) & unmoved.reshape(shape))
            one_row |= _is_one_row(size.ravel(), jnp.abs(bias).ravel())
    return silent, jnp.where(one_row, _ONE_ROW, 1.0)


def _by_unit(values: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    others = [axis for axis, size in enumerate(shape) if size == 1]
    return jnp.sum(values, others, jnp.float32, keepdims=True)


def _is_one_row(weights: jax.Array, bias: jax.Array) -> jax.Array:
    """Whether one row could lie behind these sizes of each unit's gradients.

    An optimiser is not told the batch size. With one row, each unit's weight gradient is the
    input times its bias gradient, so the ratio of the two is the same in all units.
    """
    ratio = bias / jnp.where(weights > 0, weights, 1)
    return jnp.all((weights == 0) | (ratio > (1 - _ROUNDING) * ratio.max()))
