"""A prior for each weight of a network, from the part that it plays."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from bnn_drift.models._layers import Graph, fan_ins, find_layers, last_sites
from bnn_drift.models._modules.frameworks import Network, describe

_LOOSE = 0.3
"""The scale of a parameter that no product sums over, such as a normalisation's gain."""
_KERNELS, _GAINS = ("kernel", "weight"), ("scale", "weight")
_RECURRENT = ("Cell", "RNN", "Bidirectional")
_REWRITING = ("SpectralNorm", "WeightNorm")


class Prior(NamedTuple):
    loc: Any
    scale: float
    random: bool = False
    """Whether it starts from a draw, so that the units of a layer differ."""


def priors_for(
    network: Network, graph: Graph, trained: Collection[str], gain: float, last_bias: float | None
) -> dict[str, Prior]:
    """Those of an untrained network. `last_bias` is a scale for the outputs' own intercepts."""
    layers, last = find_layers(graph), last_sites(graph)
    traced = fan_ins(graph) | {name: layer.fan_in for layer in layers for name in layer.sites}

    def fan_in(path: str, kind: str) -> int | None:
        if path in traced:
            return traced[path]
        if kind.startswith(("Linear", "Conv")) and path.rpartition("/")[2] in _KERNELS:
            return math.prod(network.weights[path].shape[network.fan_in_axes])
        return None

    def prior(path: str) -> Prior:
        (folder, _, name), kind = path.rpartition("/"), _kind(network, path)
        if kind.startswith("Embed"):
            return Prior(0.0, gain / math.sqrt(2), random=True)
        if kind.endswith("Norm"):
            return Prior(float(name in _GAINS), _LOOSE)
        kernels = [f"{folder}/{own}".lstrip("/") for own in _KERNELS] if name == "bias" else []
        counts = (fan_in(own, kind) for own in (path, *kernels) if own in network.weights)
        if count := next(filter(None, counts), None):
            is_bias = name == "bias" or any(path == layer.bias for layer in layers)
            if is_bias and path in last and last_bias is not None:
                return Prior(0.0, last_bias)
            return Prior(0.0, gain / math.sqrt(count), random=True)
        # A position embedding, say. Whoever wrote it knew what size it should start at.
        value = np.asarray(network.weights[path])
        return Prior(value, float(value.std()) if np.ptp(value) else _LOOSE)

    return {path: prior(path) for path in trained}


def _kind(network: Network, path: str) -> str:
    """The framework's name for the layer that holds a parameter, or for its base class."""
    classes = type(next(network.owners(path))[1]).__mro__
    return next(own.__name__ for own in classes if own.__module__.startswith(("flax", "equinox")))


def check_supported(network: Network, trained: Collection[str]) -> None:
    for path in trained:
        for folder, module in network.owners(path):
            if type(module).__name__.endswith((*_RECURRENT, *_REWRITING)):
                raise ValueError(
                    f"{describe(folder, module)} is not supported: priors are known for dense, "
                    "convolution, embedding, normalisation and attention layers. Freeze it with "
                    "train=, or write its prior yourself and use from_numpyro."
                )
