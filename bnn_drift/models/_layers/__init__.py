"""The fast path: dense and convolution layers, found in the traced program of any model."""

from bnn_drift.models._layers.finding import fan_ins, find_layers, last_sites
from bnn_drift.models._layers.graph import Features, Graph
from bnn_drift.models._layers.structure import structure_of

__all__ = ["Features", "Graph", "fan_ins", "find_layers", "last_sites", "structure_of"]
