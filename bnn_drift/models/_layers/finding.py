"""Reading a model's layers off its graph."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import jax.numpy as jnp

from bnn_drift.models._jaxprs import bodies, variables
from bnn_drift.models._layers.graph import PRODUCTS, Graph
from bnn_drift.models._layers.layer import Convolution, Dense, Layer

_KINDS: dict[str, Any] = dict(zip(PRODUCTS, (Dense, Convolution), strict=True))
_RESHAPES = ("reshape", "squeeze", "broadcast_in_dim", "convert_element_type", "copy")
_REORDERINGS = (*_RESHAPES, "transpose", "rev")
_SELECTIONS = (*_REORDERINGS, "slice", "dynamic_slice", "gather", "split", "unstack")
_INPUT = object()


def find_layers(graph: Graph) -> tuple[Layer, ...]:
    """Each site that, only rearranged, is multiplied once by something that the row gives."""
    sites = {_follow(graph, own, _RESHAPES): name for name, own in graph.latents.items()}
    layers = []
    for name, variable in graph.latents.items():
        weights = _follow(graph, variable, _REORDERINGS)
        product = _only_reader(graph, weights)
        if product is None or product.primitive.name not in _KINDS:
            continue
        kind, side = _KINDS[product.primitive.name], product.invars.index(weights)
        given = set(variables([product.invars[1 - side]])) & graph.from_inputs
        dtypes = {own.aval.dtype for own in (*product.invars, *product.outvars)}
        if given and len(dtypes) == 1 and weights.aval.size and kind.fits(product, side):
            layer = kind(graph, product, name, side)
            layers.append(dataclasses.replace(layer, bias=_take_bias(layer, sites)))
    return tuple(sorted(layers, key=lambda layer: graph.equations.index(layer.equation)))


def _take_bias(layer: Layer, sites: dict[Any, str]) -> str | None:
    sums = _follow(layer.graph, layer.output, _RESHAPES)
    addition = _only_reader(layer.graph, sums)
    if layer.positions > 1 or addition is None or addition.primitive.name != "add":
        return None
    for other in variables(addition.invars):
        sizes = {other.aval.size, addition.outvars[0].aval.size, layer.units}
        if other in sites and len(sizes) == 1 and _only_reader(layer.graph, other) is addition:
            return sites[other]
    return None


def _only_reader(graph: Graph, variable: Any) -> Any:
    readers = graph.uses.get(variable, [])
    return readers[0] if len(readers) == 1 else None


def _follow(graph: Graph, variable: Any, through: Collection[str]) -> Any:
    """The last form of a variable that only these operations read, keeping every entry."""
    while (reader := _only_reader(graph, variable)) and reader.primitive.name in through:
        before, after = variable.aval, reader.outvars[0].aval
        reordered = reader.primitive.name == "reshape" and reader.params["dimensions"] is not None
        if reordered or (before.size, before.dtype) != (after.size, after.dtype):
            break
        variable = reader.outvars[0]
    return variable


def fan_ins(graph: Graph) -> dict[str, int]:
    """How many terms are summed where each site, or a part of it, first multiplies an input.

    Unlike a `Layer`, such a site may be used many times, in a loop, or be a stack of layers.
    """
    found: dict[str, int] = {}

    def follow(equations: list[Any], marks: dict[Any, Any]) -> None:
        """`marks` has a site's name for the variables that hold its entries, or else `_INPUT`."""
        for equation in equations:
            given = [marks.get(v) if variables([v]) else None for v in equation.invars]
            name, mark = equation.primitive.name, _INPUT if _INPUT in given else None
            if name in PRODUCTS and mark and isinstance(site := given[given[0] is mark], str):
                found.setdefault(site, _terms(equation))
            marks |= dict.fromkeys(equation.outvars, mark or (name in _SELECTIONS and given[0]))
            for body, _ in bodies(equation)[name == "while" :]:
                # A loop's state may start as zeros and take in the inputs later. A counter won't.
                inner = {
                    v: own or (jnp.issubdtype(v.aval.dtype, jnp.floating) and mark)
                    for v, own in zip(body.invars[::-1], given[::-1], strict=False)
                }
                follow(body.eqns, inner)
                results = zip(equation.outvars, body.outvars, strict=True)
                marks |= {
                    v: inner[own] for v, own in results if variables([own]) and inner.get(own)
                }

    sites = {variable: name for name, variable in graph.latents.items()}
    follow(graph.equations, sites | dict.fromkeys(graph.inputs, _INPUT))
    return found


def _terms(product: Any) -> int:
    """How many products are added up for each entry of the result."""
    kernel, numbers = product.invars[1].aval, product.params["dimension_numbers"]
    summed = numbers[0][1] if product.primitive.name == "dot_general" else numbers.rhs_spec[1:]
    return math.prod(kernel.shape[axis] for axis in summed)


def last_sites(graph: Graph) -> frozenset[str]:
    """The sites that reach the outputs without passing through the input of a learned product."""
    direct = set(variables(graph.outputs))
    for equation in reversed(graph.equations):
        if not direct.isdisjoint(equation.outvars):
            operands = set(variables(equation.invars))
            weights = operands & graph.from_latents - graph.from_inputs
            direct |= weights if weights and equation.primitive.name in PRODUCTS else operands
    return frozenset(name for name, variable in graph.latents.items() if variable in direct)
