"""The library's factorisations, in a form that cannot deadlock under `vmap`.

On a CPU, jaxlib hands the parts of a large stack of matrices to XLA's thread pool, and waits for
them on a thread of that same pool. When as many such calls run at once as there are cores, none
ever ends. So a stack that large is given to the library a small part at a time.

A stack's size is known only after every `vmap` and derivative. So each call of the library is
wrapped in a primitive, which is transformed by JAX's own rules and wraps whatever they give.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive, Var, jaxprs_in_params
from jax.interpreters import ad, batching, mlir
from jax.scipy.linalg import solve_triangular

F = TypeVar("F", bound=Callable[..., Any])

_SHARED_FROM = 100_000
"""Half the number of operations from which jaxlib shares a stack out."""
_IN_A_PART = 10_000
_COSTS = {
    **dict.fromkeys(["cholesky", "lu", "triangular_solve"], 1),
    **dict.fromkeys(["qr", "geqrf", "geqp3", "householder_product", "ormqr"], 4),
    **dict.fromkeys(["eigh", "hessenberg", "tridiagonal"], 10),
    **dict.fromkeys(["eig", "schur", "svd"], 25),
}
"""The operations that each of JAX's primitives takes on a matrix of m by n, in units of m·n²."""


def guarded(function: F) -> F:
    """The same function of arrays, safe from the deadlock whoever's linear algebra it calls."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        closed, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        results = jax.core.eval_jaxpr(_guard(closed.jaxpr), closed.consts)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return cast(F, call)


def _calls_library(equation: Any) -> bool:
    inner = (own for body in jaxprs_in_params(equation.params) for own in body.eqns)
    return equation.primitive is not _wrapper and (
        equation.primitive.name in _COSTS or any(map(_calls_library, inner))
    )


def _guard(value: Any) -> Any:
    """A jaxpr, or an equation's parameter that may hold some, with the library's calls wrapped."""
    if isinstance(value, Jaxpr):
        eqns = [_wrap(value, own) if _calls_library(own) else own for own in value.eqns]
        return value.replace(eqns=eqns)
    if isinstance(value, ClosedJaxpr):
        return value.replace(jaxpr=_guard(value.jaxpr))
    return jax.tree.map(_guard, value) if isinstance(value, tuple) else value


def _wrap(jaxpr: Any, equation: Any) -> Any:
    # A custom derivative, as a determinant has, is not yet traced, so its call is wrapped whole.
    if equation.primitive.name not in (*_COSTS, "custom_jvp_call"):
        return equation.replace(params={name: _guard(own) for name, own in equation.params.items()})
    given, found = ([Var(own.aval) for own in end] for end in (equation.invars, equation.outvars))
    alone = equation.replace(invars=given, outvars=found)
    call = Jaxpr([], given, found, [alone], debug_info=jaxpr.debug_info.with_unknown_names())
    return equation.replace(primitive=_wrapper, params={"call": call})


def _whole(*operands: Any, call: Any) -> list[Any]:
    return jax.core.eval_jaxpr(call, [], *operands)


def _in_turn(*operands: Any, call: Any) -> list[Any]:
    (equation,) = call.eqns
    if equation.primitive.name not in _COSTS:
        body = _guard(equation.params["call_jaxpr"])
        return jax.core.eval_jaxpr(body.jaxpr, body.consts, *operands)
    *lead, _, columns = operands[0].shape
    # A solve's work follows its right-hand sides.
    entries = operands[equation.primitive.name == "triangular_solve"].size
    count, work = math.prod(lead), _COSTS[equation.primitive.name] * entries * columns
    if count <= 1 or work < _SHARED_FROM:
        return _whole(*operands, call=call)
    # Tiny matrices go in equal parts, or the loop would cost more than they do.
    most = max(1, count * _IN_A_PART // work)
    part = next(size for size in range(most, 0, -1) if count % size == 0)
    parts = [stack.reshape(-1, part, *stack.shape[len(lead) :]) for stack in operands]
    results = jax.lax.map(lambda own: _whole(*own, call=call), parts)
    return [result.reshape(*lead, *result.shape[2:]) for result in results]


def _function_of(chosen: list[int], operands: Sequence[Any], call: Any) -> Callable[..., Any]:
    """The call, with all but some of its operands fixed."""

    def function(*own: Any) -> list[Any]:
        given = dict(enumerate(operands)) | dict(zip(chosen, own, strict=True))
        return _whole(*given.values(), call=call)

    return function


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: Any) -> tuple[Any, Any]:
    results = guarded(jax.vmap(functools.partial(_whole, call=call), tuple(axes)))(*operands)
    return results, [0] * len(results)


def _push(operands: Sequence[Any], tangents: Sequence[Any], *, call: Any) -> tuple[Any, Any]:
    moving = [index for index, own in enumerate(tangents) if not isinstance(own, ad.Zero)]
    at, along = ([each[index] for index in moving] for each in (operands, tangents))
    return guarded(jax.jvp)(_function_of(moving, operands, call), at, along)


def _pull(cotangents: Sequence[Any], *operands: Any, call: Any) -> list[Any]:
    linear = [index for index, own in enumerate(operands) if ad.is_undefined_primal(own)]
    like = [call.invars[index].aval for index in linear]
    transposed = guarded(jax.linear_transpose(_function_of(linear, operands, call), *like))
    found = dict(zip(linear, transposed(list(map(ad.instantiate_zeros, cotangents))), strict=True))
    return [found.get(index) for index in range(len(operands))]


_wrapper = Primitive("in_turn")
_wrapper.multiple_results = True
_wrapper.def_impl(_in_turn)
_wrapper.def_abstract_eval(lambda *_, call: [own.aval for own in call.outvars])
batching.primitive_batchers[_wrapper] = _batch
ad.primitive_jvps[_wrapper] = _push
ad.primitive_transposes[_wrapper] = _pull
mlir.register_lowering(_wrapper, mlir.lower_fun(_whole))
mlir.register_lowering(_wrapper, mlir.lower_fun(_in_turn), platform="cpu")

cholesky = jax.jit(guarded(jnp.linalg.cholesky))
eigh = jax.jit(guarded(jnp.linalg.eigh))
qr_triangle = jax.jit(guarded(functools.partial(jnp.linalg.qr, mode="r")))


@functools.partial(jax.jit, static_argnames="transpose")
@guarded
def solve_lower(factor: jax.Array, right: jax.Array, transpose: bool) -> jax.Array:
    """Solve L x = b, or Lᵀ x = b, for b of shape (n,) or (n, m)."""
    return solve_triangular(factor, right, trans=int(transpose), lower=True)
