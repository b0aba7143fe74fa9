"""Standard normals for the ELBO's gradients, in one fused loop.

On a CPU, `jax.random.normal` runs its cipher as a loop of separate kernels, which cost more than
the rest of a small network's step. A gradient estimate needs no cipher: hashing a counter will
do. Draws that users see still come from `jax.random`. ``benchmarks.handwritten`` measures the
gain.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from bnn_drift._util import PyTree

_TABLE_BITS = 14
_QUANTILES = ndtri((np.arange(2**_TABLE_BITS) + 0.5) / 2**_TABLE_BITS)
"""Equally likely values, out to four standard deviations. Their variance is 0.9999."""


def _mix(word: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a bijection in which every bit affects every other."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


# The score and the update share a forward pass only if XLA sees that their noise is the same.
# So calls share one table, through `jit`, and the counter stays flat: a scan would otherwise be
# handed a separate copy of each for every call.
@functools.partial(jax.jit, static_argnums=(1, 2))
def quick_normal(key: jax.Array, stream: int, shape: tuple[int, ...]) -> jax.Array:
    """Draws that are independent across keys and streams. More rows leave earlier ones alone."""
    first, second = jax.random.key_data(key)
    counter = jnp.arange(math.prod(shape), dtype=jnp.uint32)
    bits = _mix(_mix(counter + _mix(first)) ^ _mix(second ^ _mix(jnp.uint32(stream + 1))))
    index = (bits >> (32 - _TABLE_BITS)).astype(jnp.int32)
    return (
        jnp.asarray(_QUANTILES, float)
        .at[index]
        .get(mode="promise_in_bounds", wrap_negative_indices=False)
        .reshape(shape)
    )


def quick_normal_like(key: jax.Array, tree: PyTree) -> PyTree:
    """Such draws in the shapes and dtypes of a tree."""
    leaves, structure = jax.tree.flatten(tree)
    draws = [quick_normal(key, n, leaf.shape).astype(leaf.dtype) for n, leaf in enumerate(leaves)]
    return jax.tree.unflatten(structure, draws)
