"""Random keys that are never used twice, and draws shaped like a tree."""

from typing import Literal, TypeAlias, TypeVar, get_args

import jax
import numpy as np

T = TypeVar("T")
Purpose: TypeAlias = Literal[
    "drift",
    "update",
    "targets",
    "minibatch",
    "curvature",
    "objective",
    "ranks",
    "paths",
    "reservoir",
]


def key_for(purpose: Purpose, key: jax.Array) -> jax.Array:
    """A key that differs from those for other purposes, and from all that `split` makes of `key`.

    ``split(key, n)[i]`` is ``fold_in(key, i)``, so purposes count down from the largest index.
    """
    return jax.random.fold_in(key, np.uint32(2**32 - 1 - get_args(Purpose).index(purpose)))


def normal_like(key: jax.Array, tree: T) -> T:
    """Draw standard normals in the shapes and dtypes of a tree.

    One call to the generator serves all leaves. ``benchmarks.handwritten`` measures what that
    saves over `optax.tree.random_like`, which makes a call for each.
    """
    leaves, structure = jax.tree.flatten(tree)
    sizes = [leaf.size for leaf in leaves]
    parts = zip(jax.lax.split(jax.random.normal(key, (sum(sizes),)), sizes), leaves, strict=True)
    return jax.tree.unflatten(
        structure, [part.reshape(like.shape).astype(like.dtype) for part, like in parts]
    )
