"""Compiling a small model's step, or its whole loop, into one CPU kernel.

Such a step is some 200 tiny kernels, and dispatching them costs more than their arithmetic. XLA can
emit a call as a single kernel, but only if it holds nothing but plain array operations.
"""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import subjaxprs

from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._util import PyTree, add_up, is_direct_call
from bnn_drift.models import Model

F = TypeVar("F", bound=Callable[..., Any])

_MOST_SLOPES = 2**12
"""Of all a batch's outputs. With more, the arithmetic is worth a library's products."""
_MOST_EQUATIONS = 6500
"""The time to compile one kernel grows much faster than its length, to minutes at 10,000."""
_PRODUCTS_ALONE = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
_LESS_EFFORT: dict[str, Any] = {
    "xla_backend_optimization_level": int(not jax.config.values["jax_disable_most_optimizations"])
}
"""At level 1 a single kernel compiles in little over half the time, and runs faster too."""
_PLAIN = frozenset(
    """abs acos add add_any and argmax argmin asin asinh atan atan2 atanh bitcast_convert_type
    broadcast_in_dim call_hi_primitive cbrt ceil clamp concatenate cond convert_element_type copy
    cos cosh cumsum custom_jvp_call digamma div dot_general dynamic_slice dynamic_update_slice eq
    erf erf_inv erfc exp exp2 expm1 floor gather ge gt integer_pow iota is_finite jit le le_to
    lgamma log log1p logistic lt lt_to max min mul ne neg nextafter not one_minus_square
    optimization_barrier or pad platform_index polynomial pow random_bits random_fold_in
    random_gamma random_poisson random_seed random_split random_unwrap random_wrap reduce_and
    reduce_max reduce_min reduce_or reduce_prod reduce_sum rem reshape rev round rsqrt scan select_n
    shift_left shift_right_arithmetic shift_right_logical sign sin sinh slice split sqrt square
    squeeze stack stop_gradient sub tan tanh tile transpose unstack while xor""".split()  # noqa: SIM905
)
"""Asked for anything else, such as a LAPACK call, XLA would print errors before it refused."""

_DECLINED: weakref.WeakSet[Model] = weakref.WeakSet()
"""Models for which this XLA refused. They get ordinary code, without a second attempt."""


def compiled_whole(*static_names: str) -> Callable[[F], F]:
    """As `compiled`, for a ``function(spec, rows, ...)`` of batches with so many rows.

    XLA takes options only for a whole program, so a call inside another gets ordinary code.
    """

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def in_one_kernel(*args: Any, **kwargs: Any) -> tuple[PyTree, Any]:
            return _as_one_kernel(lambda: function(*args, **kwargs))

        names = "rows", *static_names
        ordinary = compiled(*names)(function)
        # The CPU's matrix library also takes sums, which are then many times slower for a batch.
        direct = compiled(*names, xla_cpu_experimental_ynn_fusion_type=_PRODUCTS_ALONE)(function)
        # A single kernel cannot call out to that library at all.
        whole = compiled(*names, xla_cpu_experimental_ynn_fusion_type="", **_LESS_EFFORT)(
            in_one_kernel
        )

        @functools.wraps(function)
        def call(spec: Spec, rows: int, *args: Any, **kwargs: Any) -> Any:
            if jax.default_backend() != "cpu" or not is_direct_call(spec, args):
                return ordinary(spec, rows, *args, **kwargs)
            if suits(spec, rows):
                try:
                    return whole(spec, rows, *args, **kwargs)[0]
                except jax.errors.JaxRuntimeError:
                    _DECLINED.add(spec.model)
            return direct(spec, rows, *args, **kwargs)

        return cast(F, call)

    return decorate


def suits(spec: Spec, rows: int) -> bool:
    slopes = rows * spec.model.likelihood.size * spec.model.size
    return slopes <= _MOST_SLOPES and spec.has_small_matrices and spec.model not in _DECLINED


def is_plain(jaxpr: Any) -> bool:
    def plain(equation: Any) -> bool:
        if equation.primitive.name in ("scatter", "scatter-add"):
            return math.prod(equation.invars[1].aval.shape[:-1]) == 1  # it is then a slice
        return equation.primitive.name in _PLAIN

    return all(map(plain, jaxpr.eqns)) and all(map(is_plain, subjaxprs(jaxpr)))


def _length(jaxpr: Any) -> int:
    return len(jaxpr.eqns) + sum(map(_length, subjaxprs(jaxpr)))


def _as_one_kernel(work: Callable[[], PyTree]) -> tuple[PyTree, Any]:
    """The results of `work`, and a number that means nothing but must leave the program."""
    closed, shapes = jax.make_jaxpr(work, return_shape=True)()

    def kernel(given: list[Any]) -> tuple[list[jax.Array], jax.Array]:
        # JAX 0.10 aborts if a kernel turns out not to read an argument, so this one reads them all.
        firsts = [jnp.ravel(_numbers(own))[0].astype(float) for own in given if jnp.size(own)]
        return jax.core.eval_jaxpr(closed.jaxpr, given), add_up(firsts)

    if not is_plain(closed.jaxpr) or _length(closed.jaxpr) > _MOST_EQUATIONS:
        results, witness = jax.core.eval_jaxpr(closed.jaxpr, closed.consts), None
    else:
        results, witness = jax.jit(kernel)(closed.consts)
        # Tagging a result tags the call that made it. An XLA without this hint ignores it.
        witness = set_xla_metadata(witness, xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(jax.tree.structure(shapes), results), witness


def _numbers(array: Any) -> Any:
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(array) if is_key else array
