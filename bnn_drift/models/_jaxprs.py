"""Running a traced program again, with a rule that may treat some of its equations differently."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.extend.core import Literal

from bnn_drift._util import PyTree

Rule = Callable[[Any, Any, list[Any]], list[Any]]
"""(a jaxpr, one of its equations, the operands' values) -> the results."""
PLAIN_CALLS = ("jit", "remat2", "checkpoint", "closed_call")


def variables(operands: Iterable[Any]) -> list[Any]:
    return [operand for operand in operands if not isinstance(operand, Literal)]


def read(values: dict[Any, Any], variable: Any) -> Any:
    return variable.val if isinstance(variable, Literal) else values[variable]


def bodies(equation: Any) -> list[tuple[Any, Sequence[Any]]]:
    """The jaxprs that a call, a loop or a branch runs, each with its constants."""
    name, params = equation.primitive.name, equation.params
    if name == "cond":
        found = params["branches"]
    elif name == "while":
        found = [params["cond_jaxpr"], params["body_jaxpr"]]
    elif name in (*PLAIN_CALLS, "scan", "custom_jvp_call", "custom_vjp_call"):
        found = [params.get("jaxpr") or params["call_jaxpr"]]
    else:
        found = []
    return [(getattr(own, "jaxpr", own), getattr(own, "consts", ())) for own in found]


def scan_parts(equation: Any, operands: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    """What a scan holds fixed, what it carries, and what it runs along."""

    # The last have an axis more than their slices. The carry also comes first among the results.
    def count_sliced(outer: Any, own: Any) -> int:
        return sum(a.aval.ndim > b.aval.ndim for a, b in zip(outer, own, strict=True))

    ((body, _),) = bodies(equation)
    along = len(operands) - count_sliced(equation.invars, body.invars)
    fixed = along - (len(body.outvars) - count_sliced(equation.outvars, body.outvars))
    return operands[:fixed], operands[fixed:along], operands[along:]


def evaluate(jaxpr: Any, equation: Any, operands: list[Any]) -> list[Any]:
    """The rule that changes nothing."""
    given = {v: a for v, a in zip(equation.invars, operands, strict=True) if type(v) is not Literal}
    alone = jaxpr.replace(
        constvars=[],
        invars=list(given),
        outvars=equation.outvars,
        eqns=[equation],
        debug_info=jaxpr.debug_info.with_unknown_names(),
    )
    return list(jax.core.eval_jaxpr(alone, [], *given.values()))


def inline(jaxpr: Any, equation: Any, operands: list[Any]) -> list[Any]:
    """The rule that opens nested calls."""
    if equation.primitive.name in PLAIN_CALLS:
        return interpret(inline, *bodies(equation)[0], operands)
    return evaluate(jaxpr, equation, operands)


def interpret(rule: Rule, jaxpr: Any, consts: Sequence[Any], arguments: Sequence[Any]) -> list[Any]:
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*consts, *arguments), strict=True))
    for equation in jaxpr.eqns:
        results = rule(jaxpr, equation, [read(values, own) for own in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(values, own) for own in jaxpr.outvars]


def under(rule: Rule, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """The function, with each of its equations run by the rule."""

    def call(*arguments: PyTree) -> PyTree:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = interpret(rule, closed.jaxpr, closed.consts, jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call
