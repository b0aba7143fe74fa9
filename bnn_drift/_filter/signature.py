"""What a state remembers of its model, so that `adopt` can refuse another one.

A checkpoint recognises a model by what it computes. That takes the model and a compilation, and a
state can hold neither, so this is a checksum of the operations and constants of its trace.
"""

import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from bnn_drift._util import is_traced
from bnn_drift.models import Model


class Signature(NamedTuple):
    name: str
    checksum: int


def signature_of(model: Model) -> Signature:
    if Signature not in model.compiled:
        graph = model.graph
        priors = [np.stack(np.broadcast_arrays(s.loc, s.scale)) for s in model.sites.values()]
        # A sum, since NumPyro orders a distribution's parameters differently in each process.
        total = sum(_checksums(graph.equations, graph.constants)) + sum(map(_of_array, priors))
        model.compiled[Signature] = Signature(repr(model), total)
    return model.compiled[Signature]


def _checksums(equations: list[Any], constants: dict[Any, Any]) -> Iterator[int]:
    for equation in equations:
        yield zlib.crc32(equation.primitive.name.encode())
        for operand in equation.invars:
            yield _of_array(operand.val if isinstance(operand, Literal) else constants.get(operand))
        for inner in jaxprs_in_params(equation.params):
            yield from _checksums(inner.eqns, {})


def _of_array(value: Any) -> int:
    if value is None or is_traced(value):
        return 0
    is_key = jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
    return 0 if is_key else zlib.crc32(np.asarray(value).tobytes())
