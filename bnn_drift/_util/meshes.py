"""Leaving the sharding of a function's insides to the compiler.

Arrays on a mesh from `jax.make_mesh` carry their sharding in their types, and JAX then refuses each
operation whose result's sharding is not obvious. A filter's step is full of those.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from bnn_drift._util.pytrees import PyTree


def call_on_any_mesh(function: Callable[..., PyTree], *args: Any, **kwargs: Any) -> PyTree:
    """Call a function that can be traced. Its results are split only along axes of `vmap`."""
    leaves, structure = jax.tree.flatten((args, kwargs))
    found = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in found.values()]
    mesh = next((m for m in [*meshes, jax.sharding.get_abstract_mesh()] if m.explicit_axes), None)
    if mesh is None:
        return function(*args, **kwargs)

    def of_arrays(*arrays: jax.Array) -> PyTree:
        given = dict(enumerate(leaves)) | dict(zip(found, arrays, strict=True))
        args, kwargs = jax.tree.unflatten(structure, given.values())
        return function(*args, **kwargs)

    with jax.sharding.use_abstract_mesh(mesh):
        return _automatic(of_arrays, mesh, ())(*found.values())


def _automatic(function: Callable[..., PyTree], mesh: Any, lead: tuple[Any, ...]) -> Any:
    """`vmap` must go inside `auto_axes`: from outside, it would shard each operation itself."""

    def plain(*arrays: jax.Array) -> PyTree:
        results = NamedSharding(mesh, PartitionSpec(*lead))
        return jax.sharding.auto_axes(jax.jit(function), out_sharding=results)(*arrays)

    mappable = jax.custom_batching.custom_vmap(plain)

    @mappable.def_vmap
    def _(size: int, mapped: list[bool], *arrays: jax.Array) -> tuple[PyTree, PyTree]:
        axis = (*jax.typeof(arrays[mapped.index(True)]).sharding.spec, None)[0]
        inside = jax.vmap(function, tuple(0 if own else None for own in mapped))
        with jax.sharding.use_abstract_mesh(mesh):
            results = _automatic(inside, mesh, (axis, *lead))(*arrays)
        return results, jax.tree.map(lambda _: True, results)

    # A custom rule for vmap cannot be transposed, so derivatives go around it.
    differentiable = jax.custom_jvp(lambda *arrays: mappable(*arrays))
    differentiable.defjvp(lambda at, along: jax.jvp(plain, at, along))
    return differentiable
