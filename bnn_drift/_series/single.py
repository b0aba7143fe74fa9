"""One series whose rows come one at a time. Its belief stays on the device between them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._series.belief import Belief, pack, unpack
from bnn_drift._series.step import Said, step
from bnn_drift._util import Packed, take
from bnn_drift.models import series

_OF_MEMBERS = Said._fields.index("rows")


@functools.partial(jax.jit, static_argnums=0)
def _turn(
    structure: series.Structure, members: Packed, belief: Packed, rows: series.Row, keep: jax.Array
) -> tuple[Packed, jax.Array, jax.Array]:
    take_in, before = functools.partial(step, structure, members.tree()), belief.tree()
    later = take_in(before, take(rows, 0))[0]
    later = jax.tree.map(functools.partial(jnp.where, keep), later, before)
    said = take_in(later, take(rows, 1))[1]
    return Packed.of(later), jnp.stack(said[:_OF_MEMBERS]), jnp.stack(said[_OF_MEMBERS:])


class Single:
    def __init__(
        self, structure: series.Structure, members: series.Members, packed: np.ndarray
    ) -> None:
        self._model = structure, members
        with jax.enable_x64():
            belief = jax.device_put(unpack(structure, len(members.power), packed))
            self._members, self._belief = Packed.of(members), Packed.of(belief)

    def __reduce__(self) -> tuple[Any, ...]:
        return Single, (*self._model, self.packed())

    def packed(self) -> np.ndarray:
        belief: Belief = jax.device_get(self._belief.tree())
        return pack(belief, np)

    def turn(self, rows: series.Row, *, learns: bool = True) -> Said:
        """Learn the first of two rows, if asked to, and predict the second."""
        with jax.enable_x64():
            self._belief, *said = _turn(self._model[0], self._members, self._belief, rows, learns)
        return Said(*np.asarray(said[0])[:, None], *np.asarray(said[1])[:, None])
