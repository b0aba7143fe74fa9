"""What a filter is made of, and how functions of it are compiled."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

import jax

from bnn_drift._math import Form, Prior
from bnn_drift._util import Sites, precise_jit, pytree, static, take
from bnn_drift.drift import Layers, Rule
from bnn_drift.inference import Inference
from bnn_drift.models import Model

F = TypeVar("F", bound=Callable[..., Any])


@pytree
class Spec:
    """A filter's settings as its plan resolved them, which the compiled functions take."""

    model: Model = static()
    layers: Layers = static()
    groups: tuple[Rule, ...]
    """Neighbouring drift rules of one kind, stacked so that one `vmap` serves them."""
    sizes: tuple[int, ...] = static()
    inference: Inference
    prior_mean: str = static()
    prior_scale: jax.Array
    width: jax.Array | None
    """For each member, what multiplies the prior scale of the elastic sites. None stands for 1."""
    copies: int = static()
    """The members that share each rule, and differ in their width."""
    fits_width: bool = static()
    max_surprise: float | None = static()
    calibrate: bool = static()
    corrections: tuple[str, ...] = static()
    """The parts of each member's `Calibration`."""
    trusts_start: bool = static()
    """Whether θ₀ is taken to predict well, until the stream says otherwise."""
    identifiable: bool = static()
    """Whether a parameter means anything by itself. If not, only the function does."""
    fit: Literal["variational", "exact", "conjugate_gradients"] = static()
    smoothing: Form = static()
    """Of the belief that reads a finished run again."""

    @property
    def members(self) -> int:
        return sum(self.sizes)

    @functools.cached_property
    def without_model(self) -> "Spec":
        return dataclasses.replace(self, model=cast(Model, None))

    def prior(self, mean: Sites, member: Any) -> Prior:
        """The kernel's stationary law, for one member."""
        scales = {name: self.prior_scale * own for name, own in self.model.prior_scale().items()}
        if self.width is not None:
            scales |= {name: self.width[member] * scales[name] for name in self.model.elastic}
        return Prior(mean=mean, variance={name: own**2 for name, own in scales.items()})

    def rules(self) -> list[Rule]:
        """Each member's drift rule, on the host."""
        return self.per_member(self.groups, self.prior_scale.ndim)

    def per_member(self, groups: tuple[Any, ...], axis: int) -> list[Any]:
        """Undo the stacking of groups along an axis."""
        return [
            take(group, (*[slice(None)] * axis, index))
            for group, size in zip(jax.device_get(groups), self.sizes, strict=True)
            for index in range(size)
        ]


def compiled(*static_names: str, **compiler_options: str) -> Callable[[F], F]:
    """Compile a function of a `Spec` and more, keeping the code on the spec's model.

    JAX's caches hold their arguments for good. So the model is taken out of the spec, and reaches
    the function through a closure that only the model itself refers to.
    """

    def decorate(function: F) -> F:
        def compile_for(model: Model) -> Callable[..., Any]:
            @functools.wraps(function)
            def with_model(spec: Spec, *args: Any, **kwargs: Any) -> Any:
                return function(dataclasses.replace(spec, model=model), *args, **kwargs)

            options = compiler_options or None
            return precise_jit(with_model, static_argnames=static_names, compiler_options=options)

        @functools.wraps(function)
        def call(spec: Spec, *args: Any, **kwargs: Any) -> Any:
            kept = spec.model.compiled
            code = kept.get(call) or kept.setdefault(call, compile_for(spec.model))
            return code(spec.without_model, *args, **kwargs)

        return cast(F, call)

    return decorate
