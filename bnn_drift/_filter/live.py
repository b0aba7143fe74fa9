"""Calls that a service makes for every row. Between them, the state stays packed."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._util import Packed, is_direct_call, pytree, static
from bnn_drift.models import Model

F = TypeVar("F", bound=Callable[..., Any])


@pytree
class _PackedSpec:
    """It stands in for a `Spec` in `compiled` and `compiled_whole`."""

    model: Model = static()
    has_small_matrices: bool = static()
    rest: Packed

    @functools.cached_property
    def without_model(self) -> "_PackedSpec":
        return dataclasses.replace(self, model=cast(Model, None))


def live(compile_it: Callable[[Any], Any]) -> Callable[[F], F]:
    """Compile a ``function(spec, ...)`` that takes a state, and may return a tuple led by one."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def on_packed(spec: _PackedSpec, *args: Any) -> Any:
            whole = dataclasses.replace(spec.rest.tree(), model=spec.model)
            found = function(whole, *(a.tree() if isinstance(a, Packed) else a for a in args))
            is_led = type(found) is tuple and type(found[0]) is State
            return (Packed.of(found[0]), *found[1:]) if is_led else found

        plain, packed = compile_it(function), compile_it(on_packed)

        @functools.wraps(function)
        def call(spec: Spec, *args: Any) -> Any:
            given = [vars(own).get("_packed", own) if type(own) is State else own for own in args]
            if not is_direct_call(spec, given):
                return plain(spec, *args)
            if "packed" not in (kept := vars(spec)):
                kept["packed"] = _PackedSpec(
                    model=spec.model,
                    has_small_matrices=spec.has_small_matrices,
                    rest=Packed.of(spec.without_model),
                )
            found = packed(kept["packed"], *(a._pack() if type(a) is State else a for a in given))
            if type(found) is tuple and type(found[0]) is Packed:
                return State._of_packed(found[0], spec.token), *found[1:]
            return found

        return cast(F, call)

    return decorate
