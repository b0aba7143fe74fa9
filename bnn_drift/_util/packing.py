"""A pytree in a few arrays. A compiled call pays for each array that goes in or comes out."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._util.pytrees import PyTree, is_traced, pytree, static

_LARGEST = 1024
"""A larger leaf would cost more to copy than to pass."""


@pytree
class Packed:
    joined: dict[str, Any]
    """For each dtype, the small leaves end to end."""
    apart: list[Any]
    structure: Any = static()
    places: tuple[tuple[str, int, tuple[int, ...]] | None, ...] = static()
    """Each leaf's dtype, start and shape, or None if it is kept apart."""

    @classmethod
    def of(cls, tree: PyTree) -> "Packed":
        """What is not traced is joined by NumPy, so that nothing has to be compiled."""
        (leaves, structure), xp = jax.tree.flatten(tree), jnp if is_traced(tree) else np
        parts, apart, places = dict[str, list[Any]](), [], list[Any]()
        for leaf in leaves:
            kind = jax.typeof(leaf)
            if kind.size > _LARGEST or jax.dtypes.issubdtype(kind.dtype, jax.dtypes.extended):
                apart.append(leaf)
                places.append(None)
            else:
                earlier = parts.setdefault(kind.dtype.name, [])
                places.append((kind.dtype.name, sum(map(len, earlier)), kind.shape))
                earlier.append(xp.asarray(leaf, kind.dtype).ravel())
        joined = {name: xp.concatenate(own) for name, own in parts.items()}
        if xp is np:
            joined = jax.device_put(joined, _device_of(leaves))
        return cls(joined=joined, apart=apart, structure=structure, places=tuple(places))

    def tree(self) -> PyTree:
        """Undo `of`."""
        if is_traced(self.joined):
            return self._with(self._small_leaves(self.joined))
        # It may first be asked for inside someone's trace, or under another setting of x64.
        with jax.core.eval_context(), jax.enable_x64(True):
            small = self._small_leaves(jax.device_get(self.joined))
            return self._with(jax.device_put(small, _device_of([*self.joined.values()])))

    def _small_leaves(self, joined: dict[str, Any]) -> list[Any]:
        return [
            joined[name][start : start + math.prod(shape)].reshape(shape)
            for name, start, shape in filter(None, self.places)
        ]

    def _with(self, small: list[Any]) -> PyTree:
        sources = iter(self.apart), iter(small)
        return jax.tree.unflatten(self.structure, [next(sources[bool(at)]) for at in self.places])


def _device_of(leaves: list[Any]) -> Any:
    """The one that the user has put them on, if any."""
    return next((own.sharding for own in leaves if getattr(own, "committed", False)), None)
