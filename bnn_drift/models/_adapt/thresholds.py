"""The constants with which a model compares its inputs, read from its jaxpr."""

from typing import Any

import numpy as np
from jax.extend.core import Literal

from bnn_drift.models._adapt.indices import trace_row
from bnn_drift.models._dependence import walk
from bnn_drift.models._model import Model

_STEPPED = frozenset(
    [
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
        "lt_to",
        "le_to",
        "min",
        "max",
        "clamp",
        "floor",
        "ceil",
        "round",
        "rem",
        "sign",
        "convert_element_type",
    ]
)
_LOOK_UPS = ("gather", "dynamic_slice")


def thresholds_of(model: Model) -> np.ndarray | None:
    """Sorted, with every valid index of a look-up. None if no input is compared or rounded."""
    traced, _, sources = trace_row(model)
    found, stepped = [np.ravel(const) for const in traced.consts if np.size(const) <= 256], False
    for equation, own in walk(traced.jaxpr, sources):
        name, behind = equation.primitive.name, frozenset().union(*own)
        if name in _LOOK_UPS and any("x" in each for each in own[1:]):
            found.append(np.arange(max(equation.invars[0].aval.shape)))
            stepped = True
        elif behind == {"x"}:
            stepped |= name in _STEPPED and not _widens(equation)
            found += [np.ravel(v.val) for v in equation.invars if isinstance(v, Literal)]
    if not stepped:
        return None
    numbers = np.concatenate([np.zeros(0), *(a for a in found if a.dtype.kind in "iuf")])
    return np.unique(numbers[np.isfinite(numbers)])


def _widens(equation: Any) -> bool:
    """Whether this is a conversion to floats, which rounds nothing."""
    return np.dtype(equation.params.get("new_dtype", int)).kind == "f"
