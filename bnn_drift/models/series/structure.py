"""The parts of the model of a series, and where each lies in its vector of states."""

import dataclasses
import enum
import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg


class Kind(enum.IntEnum):
    """States of one kind share a prior variance and a rate of drift."""

    LEVEL = 0
    SLOPE = 1
    TRANSIENT = 2
    SHORT_CYCLE = 3
    LONG_CYCLE = 4
    EFFECT = 5
    LAG = 6
    HIDDEN = 7
    OUTPUT = 8
    SLOT = 9
    """An effect that is looked up, such as that of a day of the year."""
    SPAN = 10
    """A slot that lasts for several rows, such as a week of the year."""
    STEP = 11
    """A slot whose effect stays in the level, such as the start of a yearly sale."""
    CATEGORY = 12


CORE = 3
"""The level, the slope and the transient lead every vector of states."""


class Part(NamedTuple):
    name: str
    kind: Kind
    size: int


class Row(NamedTuple):
    """What the model is told of a row. Each field may have leading axes."""

    target: Any
    time: Any
    spacing: Any
    """The span of one step, in the units of `time`."""
    knots: Any
    """The share that each knot of each cycle has in this row."""
    features: Any
    context: Any
    """Further inputs of the network, which need no scaling."""
    slots: Any
    """Which effects of a long table apply, such as that of this day of the month. 0 is none."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Structure:
    cycles: tuple[Part, ...] = ()
    """Each is a shape that repeats, as its values at evenly spaced knots."""
    features: int = 0
    context: int = 0
    tables: tuple[Part, ...] = ()
    """One for each entry of `Row.slots`. Their slots follow each other, from 1 on."""
    lags: tuple[int, ...] = ()
    hidden: tuple[int, ...] = ()
    most_joint: int = 1000
    """The first so many states have a full covariance. The others have only variances."""

    @functools.cached_property
    def parts(self) -> dict[str, Part]:
        """Those that gain most by a full covariance come first."""
        parts = [
            *(Part(kind.name.lower(), kind, 1) for kind in list(Kind)[:CORE]),
            *(part for part in self.cycles if part.kind == Kind.SHORT_CYCLE),
            Part("lags", Kind.LAG, len(self.lags)),
            Part("effects", Kind.EFFECT, self.features),
            *(part for part in self.cycles if part.kind == Kind.LONG_CYCLE),
        ]
        widths = itertools.pairwise([self.features + self.context, *self.hidden])
        for index, (inputs, units) in enumerate(widths):
            parts.append(Part(f"layer{index}", Kind.HIDDEN, (inputs + 1) * units))
        parts += [Part("output", Kind.OUTPUT, units) for units in self.hidden[-1:]]
        return {part.name: part for part in parts}

    @functools.cached_property
    def places(self) -> dict[str, slice]:
        edges = itertools.accumulate((part.size for part in self.parts.values()), initial=0)
        return dict(
            zip(self.parts, itertools.starmap(slice, itertools.pairwise(edges)), strict=True)
        )

    @functools.cached_property
    def kinds(self) -> np.ndarray:
        """Of the states that bear on a row: the vector's, and then those that it looks up."""
        _, kinds, sizes = zip(*self.parts.values(), strict=True)
        return np.array([*np.repeat(kinds, sizes), *(table.kind for table in self.tables)], int)

    @functools.cached_property
    def is_unitless(self) -> np.ndarray:
        """The other states are in the target's units, and their spread follows the noise."""
        return np.isin(self.kinds, [Kind.LAG, Kind.HIDDEN])

    @functools.cached_property
    def slot_kinds(self) -> np.ndarray:
        return np.array([Kind.STEP, *(kind for _, kind, size in self.tables for _ in range(size))])

    def steps_between(self, effects: jax.Array, last: jax.Array, row: Row) -> jax.Array:
        """The sum of the steps that lie after the `last` slots, up to and with the row's."""
        total, first = jnp.zeros(()), 1
        for index, (_, kind, size) in enumerate(self.tables):
            if kind == Kind.STEP:
                ahead = (first + np.arange(size) - last[index] - 1) % size
                is_passed = ahead < (row.slots[index] - last[index]) % size
                total += effects[first : first + size] @ is_passed * (last[index] > 0)
            first += size
        return total

    @property
    def size(self) -> int:
        return len(self.kinds) - len(self.tables)

    @property
    def joint(self) -> int:
        return min(self.size, max(self.most_joint, CORE))

    @property
    def memory(self) -> int:
        """For how many steps a residual is kept."""
        return max(self.lags, default=0) + 1

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """Each state's variance, in units of its kind's."""
        found = np.ones(len(self.kinds))
        for index, units in enumerate(self.hidden):
            name = f"layer{index}"
            weights = found[self.places[name]][:-units]
            weights[:] = units / len(weights)
        found[self.kinds == Kind.OUTPUT] /= self.hidden[-1] if self.hidden else 1
        found[self.kinds == Kind.LAG] /= max(len(self.lags) / 8, 1)
        return found

    @functools.cached_property
    def kernel(self) -> np.ndarray:
        """The joint states' covariance, in units of their kinds' variances."""
        found = np.diag(self.widths[: self.joint])
        for name, _, knots in self.cycles:
            place = self.places[name]
            inside = len(found[place])
            found[place, place] = _cyclic(knots)[:inside, :inside]
        return found

    def regressors(
        self, row: Row, features: jax.Array, lagged: jax.Array, weights: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """A row's mean under one vector of states, and its gradient with respect to them.

        `features` has two rows: as the effects see them, and as the network does.
        """
        edges = np.cumsum([cycle.size for cycle in self.cycles], dtype=int)
        names = (cycle.name for cycle in self.cycles)
        given = dict(zip(names, jnp.split(row.knots, edges), strict=False))
        given |= {"level": jnp.ones(1), "transient": jnp.ones(1)}
        given |= {"lags": lagged, "effects": features[0]}
        parts = [given.get(name, jnp.zeros(part.size)) for name, part in self.parts.items()]
        linear = jnp.concatenate([*parts, (row.slots > 0) * (self.kinds[self.size :] != Kind.STEP)])
        if not self.hidden:
            return linear @ weights, linear
        inputs = jnp.concatenate([features[1], row.context])
        value, gradient = jax.value_and_grad(self._network)(weights, inputs)
        return linear @ weights + value, linear + gradient

    def _network(self, weights: jax.Array, inputs: jax.Array) -> jax.Array:
        for index, units in enumerate(self.hidden):
            layer = weights[self.places[f"layer{index}"]].reshape(-1, units)
            inputs = jnp.tanh(inputs @ layer[:-1] + layer[-1])
        return inputs @ weights[self.places["output"]]


def _cyclic(knots: int) -> np.ndarray:
    """The covariance of a shape with a mean of 0, whose harmonics fade with their order."""
    harmonics = np.minimum(np.arange(1, knots), np.arange(knots - 1, 0, -1))
    column = np.fft.ifft(np.append(0, harmonics**-1.5)).real
    return linalg.toeplitz(column / column[0])
