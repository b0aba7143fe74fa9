"""Reading a model's layers off its graph."""

import dataclasses
from collections.abc import Collection
from typing import Any

from bnn_drift.models._jaxprs import variables
from bnn_drift.models._layers.graph import PRODUCTS, Graph
from bnn_drift.models._layers.layer import Convolution, Dense, Layer

_KINDS: dict[str, Any] = dict(zip(PRODUCTS, (Dense, Convolution), strict=True))
_RESHAPES = ("reshape", "squeeze", "broadcast_in_dim", "convert_element_type", "copy")
_REORDERINGS = (*_RESHAPES, "transpose", "rev")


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


def last_sites(graph: Graph) -> frozenset[str]:
    """The sites that reach the outputs without passing through the input of a learned product."""
    direct = set(variables(graph.outputs))
    for equation in reversed(graph.equations):
        if not direct.isdisjoint(equation.outvars):
            operands = set(variables(equation.invars))
            weights = operands & graph.from_latents - graph.from_inputs
            direct |= weights if weights and equation.primitive.name in PRODUCTS else operands
    return frozenset(name for name, variable in graph.latents.items() if variable in direct)
