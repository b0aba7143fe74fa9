"""What a model computes for one row, as a flat list of array operations."""

import collections
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax

from bnn_drift._util import PyTree, Sites, pytree
from bnn_drift.models._jaxprs import evaluate, inline, read, under, variables

PRODUCTS = ("dot_general", "conv_general_dilated")

Edit = Callable[[Callable[[Any], jax.Array], jax.Array], jax.Array]
"""(a way to read earlier variables, a variable's value) -> the value to go on with."""


@pytree
class Features:
    """Inputs that have passed through all of a model that no latent touches."""

    values: list[jax.Array]


class Graph:
    """The jaxpr of ``function(latents, row)``, with nested calls opened and dead code dropped."""

    def __init__(
        self,
        function: Callable[[Sites, PyTree], PyTree],
        latents: Sites,
        row: PyTree,
        precision: str,
    ) -> None:
        # The precision is written into the equations, whoever runs them later.
        with jax.default_matmul_precision(precision):
            closed, shapes = jax.make_jaxpr(under(inline, function), return_shape=True)(
                latents, row
            )
        self._jaxpr, self._results = closed.jaxpr, jax.tree.structure(shapes)
        self.constants = dict(zip(closed.jaxpr.constvars, closed.consts, strict=True))
        self.latents = dict(zip(sorted(latents), closed.jaxpr.invars, strict=False))
        self.inputs, self.outputs = closed.jaxpr.invars[len(latents) :], closed.jaxpr.outvars
        self.equations = _needed_for(self.outputs, closed.jaxpr.eqns)
        self.from_inputs = self._reached_from(self.inputs)
        self.from_latents = self._reached_from(self.latents.values())

        self.uses = collections.defaultdict[Any, list[Any]](list)
        """For each variable, the equations that read it, and None if it is an output."""
        for equation in self.equations:
            for variable in variables(equation.invars):
                self.uses[variable].append(equation)
        for variable in variables(self.outputs):
            self.uses[variable].append(None)
        self._features = [
            variable
            for variable, readers in self.uses.items()
            if variable in self.from_inputs and variable not in self.from_latents
            if any(reader is None or self.is_learned(reader) for reader in readers)
        ]

    def _reached_from(self, start: Iterable[Any]) -> set[Any]:
        reached = set(start)
        for equation in self.equations:
            if not reached.isdisjoint(variables(equation.invars)):
                reached.update(equation.outvars)
        return reached

    def is_learned(self, equation: Any) -> bool:
        """Whether any latent reaches it."""
        return equation.outvars[0] in self.from_latents

    def sees_inputs(self, equation: Any) -> bool:
        return equation.outvars[0] in self.from_inputs

    @functools.cached_property
    def has_frozen_front(self) -> bool:
        """Whether the inputs pass through a product before any latent touches them."""
        return any(
            own.primitive.name in PRODUCTS and self.sees_inputs(own) and not self.is_learned(own)
            for own in self.equations
        )

    def features(self, row: PyTree) -> Features:
        """What the rest of the model needs of a row, whatever the latents are."""
        given = dict(zip(self.inputs, jax.tree.leaves(row), strict=True))
        return Features(values=self.compute(self._features, given))

    def run(
        self, latents: Sites, row: PyTree | Features, edits: Mapping[Any, Edit] | None = None
    ) -> PyTree:
        """The function's results, with the values of some variables edited on the way."""
        starts = self._features if isinstance(row, Features) else self.inputs
        given = dict(zip(starts, jax.tree.leaves(row), strict=True))
        given |= {variable: latents[name] for name, variable in self.latents.items()}
        return jax.tree.unflatten(self._results, self.compute(self.outputs, given, edits))

    def compute(
        self, wanted: list[Any], given: dict[Any, Any], edits: Mapping[Any, Edit] | None = None
    ) -> list[jax.Array]:
        """The values of some variables, from those of others."""
        values = self.constants | given
        earlier = functools.partial(read, values)
        for equation in _needed_for(wanted, self.equations, given):
            results = evaluate(self._jaxpr, equation, list(map(earlier, equation.invars)))
            for variable, result in zip(equation.outvars, results, strict=True):
                edit = edits and edits.get(variable)
                values[variable] = edit(earlier, result) if edit else result
        return list(map(earlier, wanted))


def _needed_for(wanted: list[Any], equations: list[Any], known: Iterable[Any] = ()) -> list[Any]:
    known = set(known)
    needed, kept = set(variables(wanted)) - known, []
    for equation in reversed(equations):
        if not needed.isdisjoint(equation.outvars):
            kept.append(equation)
            needed.update(set(variables(equation.invars)) - known)
    return kept[::-1]
