"""Finding the rows whose inputs index past the end of an array, as a new group's number does.

JAX raises no error there: it reads the nearest entry and drops that entry's gradient. So the
model's jaxpr is run again, loops and branches included, with a test beside each look-up.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jax.lax import GatherScatterMode

from bnn_drift._util import PyTree
from bnn_drift.models._dependence import calls, sources_of, walk
from bnn_drift.models._jaxprs import evaluate, inline, interpret, scan_parts
from bnn_drift.models._model import Model

_INPUT = frozenset("x")


def index_check(model: Model) -> Callable[[PyTree], jax.Array] | None:
    """A function that flags each row with a stray index; None if no input is used as one."""
    traced, latents, sources = trace_row(model)
    if not _looks_up(traced.jaxpr, sources):
        return None

    # Compiling drops the rest of the model, which the flag does not need.
    def is_stray(row: PyTree) -> jax.Array:
        return _run(traced.jaxpr, traced.consts, latents + jax.tree.leaves(row), sources)[1]

    return jax.jit(jax.vmap(is_stray))


def trace_row(model: Model) -> tuple[Any, list[np.ndarray], list[frozenset[str]]]:
    """The jaxpr of one row's outputs, zeros for its latents, and "θ" or "x" for each argument."""
    latents = {name: np.zeros(like.shape, like.dtype) for name, like in model.template.items()}
    sources = [frozenset("θ")] * len(latents) + [_INPUT] * len(jax.tree.leaves(model.example_x))
    return (
        jax.make_jaxpr(model.row_outputs)(latents, model.example_x),
        jax.tree.leaves(latents),
        sources,
    )


def _looks_up(jaxpr: Any, sources: Sequence[frozenset[str]]) -> bool:
    return any(_is_look_up(equation, own) for equation, own in walk(jaxpr, sources))


def _is_look_up(equation: Any, sources: Sequence[frozenset[str]]) -> bool:
    name = equation.primitive.name
    return name in ("gather", "dynamic_slice") and any(_INPUT & own for own in sources[1:])


def _run(
    jaxpr: Any, consts: Sequence[Any], arguments: Sequence[Any], sources: Sequence[frozenset[str]]
) -> tuple[list[Any], jax.Array]:
    """A jaxpr's results, and whether it indexed amiss on the way."""
    behind, flags = sources_of(jaxpr, sources), [jnp.array(False)]
    made_by = {variable: equation for equation in jaxpr.eqns for variable in equation.outvars}

    def checking(jaxpr: Any, equation: Any, operands: list[Any]) -> list[Any]:
        own = behind(equation.invars)
        inner = calls(equation, own)
        if any(_looks_up(body, given) for body, _, given in inner):
            results, flag = _run_call(equation, operands, inner)
            flags.append(flag)
            return results
        if _is_look_up(equation, own):
            flags.append(_is_outside(equation, operands))
        elif _wraps(equation, made_by) and _INPUT & own[0]:
            flags.append(jnp.any(operands[0]))
        return evaluate(jaxpr, equation, operands)

    return interpret(checking, jaxpr, consts, arguments), functools.reduce(jnp.logical_or, flags)


def _run_call(equation: Any, operands: list[Any], inner: list[Any]) -> tuple[list[Any], Any]:
    def run(index: int, *arguments: Any) -> tuple[list[Any], jax.Array]:
        body, consts, sources = inner[index]
        if params.get("name") == "_take":
            # It counts from the end in a nested `where`. A user's own `where` is left closed.
            opened = jax.make_jaxpr(lambda *own: interpret(inline, body, consts, own))(*arguments)
            body, consts = opened.jaxpr, opened.consts
        return _run(body, consts, arguments, sources)

    name, params = equation.primitive.name, equation.params
    if name == "cond":
        branches = [functools.partial(run, index) for index in range(len(inner))]
        return jax.lax.switch(operands[0], branches, *operands[1:])
    if name == "while":
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def turn(now: tuple[list[Any], jax.Array]) -> tuple[list[Any], jax.Array]:
            carry, flag = run(1, *operands[first:second], *now[0])
            return carry, flag | now[1]

        start = operands[second:], jnp.array(False)
        return jax.lax.while_loop(lambda now: run(0, *operands[:first], *now[0])[0][0], turn, start)
    if name == "scan":
        fixed, carried, along = scan_parts(equation, operands)

        def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], Any]:
            results, flag = run(0, *fixed, *carry, *slices)
            return results[: len(carry)], (results[len(carry) :], flag)

        carry, (stacked, flags) = jax.lax.scan(
            step, carried, along, params["length"], params["reverse"]
        )
        return [*carry, *stacked], flags.any()
    return run(0, *operands)


def _is_outside(equation: Any, operands: list[Any]) -> Any:
    params = equation.params
    last = np.subtract(equation.invars[0].aval.shape, params["slice_sizes"])
    if equation.primitive.name == "dynamic_slice":
        starts = jnp.stack([jnp.asarray(start, int) for start in operands[1:]])
    elif _is_unguarded(params, operands[0].dtype):
        starts, last = operands[1], last[list(params["dimension_numbers"].start_index_map)]
    else:
        return False
    return jnp.any((starts < 0) | (starts.astype(int) > last))


def _is_unguarded(gather: dict[str, Any], dtype: Any) -> bool:
    """False if the user has said what a stray index means, with ``mode=`` or ``fill_value=``."""
    if gather["mode"] == GatherScatterMode.FILL_OR_DROP:
        fill = gather["fill_value"]  # by default NaN, True, or the integer that is farthest from 0
        if jnp.issubdtype(dtype, jnp.integer):
            return bool(fill == (jnp.iinfo(dtype).min or jnp.iinfo(dtype).max))
        return bool(fill if dtype == np.bool_ else np.isnan(fill))
    # `vmap` turns a plain look-up into a clipping gather too, but one that collapses no axis.
    by_vmap = not gather["dimension_numbers"].collapsed_slice_dims
    return by_vmap or bool(gather["mode"] != GatherScatterMode.CLIP)


def _wraps(equation: Any, made_by: dict[Any, Any]) -> bool:
    """Whether this is how JAX counts an index from the end: -1 is pandas' unknown category."""
    operands = equation.invars
    if equation.primitive.name != "select_n" or len(operands) != 3:
        return False
    if any(isinstance(v, Literal) or v not in made_by for v in operands[::2]):
        return False
    test, shifted = (made_by[variable] for variable in operands[::2])
    return (
        (test.primitive.name, shifted.primitive.name) == ("lt", "add")
        and test.invars[0] is operands[1] is shifted.invars[0]
        and jnp.issubdtype(operands[1].aval.dtype, jnp.integer)
    )
