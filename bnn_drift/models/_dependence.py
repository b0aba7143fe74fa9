"""Which inputs of a function its outputs depend on, read from its jaxpr without running it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import Literal

from bnn_drift._util import PyTree
from bnn_drift.models._jaxprs import PLAIN_CALLS, bodies


def dependence(function: Callable[[dict[str, PyTree]], PyTree], inputs: dict[str, PyTree]) -> Any:
    """The output tree, with each leaf replaced by the set of names in `inputs` that reach it."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(inputs)
    sources = [frozenset([name]) for name in sorted(inputs) for _ in jax.tree.leaves(inputs[name])]
    return jax.tree.unflatten(jax.tree.structure(shapes), _follow(closed.jaxpr, sources))


def union(tree: PyTree) -> frozenset[str]:
    """All names in part of what `dependence` returned."""
    return frozenset().union(*jax.tree.leaves(tree))


def sources_of(
    jaxpr: Any, sources: Sequence[frozenset[str]]
) -> Callable[[Sequence[Any]], list[frozenset[str]]]:
    """Given the names behind each argument, a way to look up those behind any variables."""
    reached = dict(zip(jaxpr.invars, sources, strict=True))

    def read(variables: Sequence[Any]) -> list[frozenset[str]]:
        nothing = frozenset[str]()
        return [nothing if isinstance(v, Literal) else reached.get(v, nothing) for v in variables]

    for equation in jaxpr.eqns:
        incoming = read(equation.invars)
        if equation.primitive.name in PLAIN_CALLS:
            outgoing = _follow(calls(equation, incoming)[0][0], incoming)
        else:
            outgoing = [union(incoming)] * len(equation.outvars)
        reached.update(zip(equation.outvars, outgoing, strict=True))
    return read


def _follow(jaxpr: Any, sources: Sequence[frozenset[str]]) -> list[frozenset[str]]:
    return sources_of(jaxpr, sources)(jaxpr.outvars)


def calls(equation: Any, sources: Sequence[frozenset[str]]) -> list[tuple[Any, Any, list[Any]]]:
    """The jaxprs that an equation runs, their constants, and the names behind their arguments."""
    name, found = equation.primitive.name, []
    for jaxpr, consts in bodies(equation):
        if name in ("scan", "while"):  # a loop may pass any of its arguments on to any other
            own = [union(sources)] * len(jaxpr.invars)
        else:
            own = list(sources[1:] if name == "cond" else sources)
        found.append((jaxpr, consts, own))
    return found


def walk(jaxpr: Any, sources: Sequence[frozenset[str]]) -> Iterator[tuple[Any, list[Any]]]:
    """Every equation, however deep, with the names behind its operands."""
    read = sources_of(jaxpr, sources)
    for equation in jaxpr.eqns:
        yield equation, (own := read(equation.invars))
        for body, _, given in calls(equation, own):
            yield from walk(body, given)
