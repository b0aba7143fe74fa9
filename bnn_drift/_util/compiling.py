"""Compiling in full precision and for few shapes, and mapping within a bounded memory."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from bnn_drift._util.meshes import call_on_any_mesh
from bnn_drift._util.pytrees import PyTree, count_rows

_FLOATS_AT_ONCE = 2**23

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()


def precise_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, in full float32: a GPU's default TF32 products would break the solves."""

    @functools.wraps(function)
    def precise(*args: Any, **kwargs: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return call_on_any_mesh(function, *args, **kwargs)

    return jax.jit(precise, **options)


def on_one_device(*trees: PyTree) -> bool:
    """Whether no array, none of which may be traced, is spread over devices."""
    return jax.device_count() == 1 or all(
        len(leaf.sharding.device_set) == 1
        for leaf in jax.tree.leaves(trees)
        if isinstance(leaf, jax.Array)
    )


def is_direct_call(*arguments: PyTree) -> bool:
    """Whether a compiled function would run now, as a program of its own, on one device."""
    return get_opaque_trace_state() == _NO_TRACE and on_one_device(arguments)


def map_in_blocks(function: Callable[[Any], PyTree], inputs: PyTree, floats_each: int) -> PyTree:
    """Map over a leading axis, vectorised only as far as a bounded working memory allows."""
    count = count_rows(inputs)
    at_once = max(1, _FLOATS_AT_ONCE // floats_each)
    if at_once >= count:
        return jax.vmap(function)(inputs)
    # A divisor, so that no remainder needs a compiled copy of its own.
    return jax.lax.map(
        function, inputs, batch_size=max(n for n in range(1, at_once + 1) if count % n == 0)
    )


def padded_size(rows: int) -> int:
    """The batch size whose compiled code serves so many rows: 1, 8, 16, 32 and so on."""
    if rows <= 1:
        return rows
    power = max(1 << (rows - 1).bit_length(), 8)
    # Where arithmetic costs more than compiling, the steps are finer.
    unit = power if power <= 1024 else power // 8
    return -(-rows // unit) * unit
