"""The arguments that the optimisers have in common."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from bnn_drift._util import PyTree


def as_inner(inner: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    if isinstance(inner, optax.MultiSteps):
        return optax.GradientTransformationExtraArgs(inner.init, inner.update)
    if not isinstance(inner, optax.GradientTransformation):
        raise TypeError(f"inner must be an Optax optimiser, such as optax.sgd(0.1); got {inner!r}")
    return optax.with_extra_args_support(inner)


def unlike_params(part: PyTree, params: PyTree) -> PyTree:
    """Mark a part of a state that is no copy of the parameters, for ``optax.tree_map_params``.

    That function calls ``init`` on a tree with no leaves, and takes every copy of it in the
    state for an array for each parameter. A leaf in its place stands for the whole part.
    """
    return part if jax.tree.leaves(params) else jnp.zeros(())


def as_seed(key: jax.Array | None) -> jax.Array:
    """Turn a key into plain integers, which every checkpoint format can hold."""
    try:
        return jax.random.bits(jax.random.key(0) if key is None else key, (2,), jnp.uint32)
    except (TypeError, ValueError):
        raise TypeError(f"key must be one key, such as jax.random.key(0); got {key!r}") from None


def split_seed(seed: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The next seed, and a key to use now."""
    following, key = jax.random.split(jax.random.wrap_key_data(seed, impl="threefry2x32"))
    return jax.random.key_data(following), key


def as_loss(extra_args: dict[str, Any]) -> Callable[[PyTree], jax.Array]:
    """Bind ``value_fn`` to the other keywords that it names, as Optax's line searches do."""

    def loss(params: PyTree) -> jax.Array:
        value_fn = extra_args.get("value_fn")
        if value_fn is None:
            raise TypeError(
                "this form of Soft Reset evaluates the loss itself: "
                "call update(grads, state, params, value_fn=lambda params: loss(params, batch))"
            )
        names = list(inspect.signature(value_fn).parameters)[1:]
        try:
            value = value_fn(params, **{n: extra_args[n] for n in names if n in extra_args})
        except Exception as error:
            if "MaskedNode" in str(jax.tree.structure(params)):
                error.add_note(
                    "optax.masked and optax.partition hide parameters from value_fn: "
                    "use soft_reset(..., mask=) and put them inside inner"
                )
            raise
        if isinstance(value, tuple) or jnp.shape(value) != ():
            shapes = jax.tree.map(jnp.shape, value)
            raise TypeError(f"value_fn must return one number, the loss; got shapes {shapes}")
        return value

    return loss
