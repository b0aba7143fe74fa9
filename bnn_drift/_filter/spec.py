"""What a filter is made of, and how functions of it are compiled."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

import jax
import numpy as np

from bnn_drift._math import Form, Prior, linalg
from bnn_drift._util import Sites, precise_jit, pytree, static, take
from bnn_drift.drift import Jump, Layers, Paced, Restart, Rule, Still, Stored, Tethered
from bnn_drift.inference import Inference
from bnn_drift.models import Model

F = TypeVar("F", bound=Callable[..., Any])

_FEW_ENTRIES = 2**17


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
    memory: int = static()
    """The rows in the reservoir."""
    corrections: tuple[str, ...] = static()
    """The parts of each member's `Calibration`."""
    holds_tasks: bool = static()
    """Whether a network has room for old tasks, so that the mixture guards their answers."""
    trusts_start: bool = static()
    """Whether θ₀ is taken to predict well, until the stream says otherwise."""
    identifiable: bool = static()
    """Whether a parameter means anything by itself. If not, only the function does."""
    entangled: bool = static()
    """Whether sites multiply each other, as in a hierarchy, so that the posterior stays curved."""
    revisits: bool = static()
    """Whether the early rows are kept and fitted again."""
    caveat: str | None = static()
    """Why the defaults cannot give this model's parameters rightly, if that is known already."""
    fit: Literal["variational", "exact", "conjugate_gradients"] = static()
    smoothing: Form = static()
    """Of the belief that reads a finished run again."""
    batch_size: int | None = static(default=None)
    """The rows of a batch, if the optimisers' rates were set for so many."""
    first_scale: jax.Array | None = None
    """What `init` takes for its scale. None stands for 1."""

    @property
    def members(self) -> int:
        return sum(self.sizes)

    def of_kind(self, kind: type) -> np.ndarray:
        """Which members have a rule of exactly this class."""
        return np.repeat([type(rules) is kind for rules in self.groups], self.sizes)

    @property
    def is_paced(self) -> bool:
        """Whether some member drifts in the data's units."""
        return any(isinstance(rules, Paced) for rules in self.groups)

    @property
    def still(self) -> int:
        return int(np.argmax(self.of_kind(Still)))

    @property
    def tethered(self) -> np.ndarray:
        """Which members drift about the mean of the one that holds still."""
        return (self.of_kind(Tethered) | self.of_kind(Restart)) & self.of_kind(Still).any()

    @property
    def recalls(self) -> bool:
        return bool(self.of_kind(Stored).any())

    @property
    def shelf(self) -> slice:
        """The members that are places for past beliefs."""
        places = np.flatnonzero(self.of_kind(Stored))
        return slice(int(places[0]), int(places[-1]) + 1)

    @property
    def first_weights(self) -> np.ndarray:
        """`auto`'s members that hold still, or do so until a jump, start with six sevenths.

        With less, drift that the rows merely fail to rule out would widen the posterior.
        """
        weights = 1.0 + 19 * self.of_kind(Still) + 4 * self.of_kind(Jump)
        paced = self.of_kind(Paced)
        weights[paced] = 5 / max(paced.sum(), 5)
        weights[self.of_kind(Stored)] = 1e-9  # until they hold a belief
        return weights / weights.sum()

    @property
    def share(self) -> float:
        """The weight dealt out again after each batch, so that no member dies.

        It also blurs slow evidence, such as that of which coefficient moves.
        """
        return 2e-4 if self.is_paced else 1e-3

    @functools.cached_property
    def has_small_matrices(self) -> bool:
        """Whether plain loops handle the covariances about as fast as a library would."""
        form, size = self.inference.form, self.model.size
        if form.kind == "square_root":
            return size <= linalg.LOOPED
        return form.kind != "low_rank" and form.is_full * self.members * size**2 <= _FEW_ENTRIES

    @functools.cached_property
    def without_model(self) -> "Spec":
        return dataclasses.replace(self, model=cast(Model, None))

    @functools.cached_property
    def token(self) -> object:
        """It marks the states that this spec has made, without keeping the model alive."""
        return object()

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
