"""Every variant and baseline, with the settings that tuning may choose from."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import optax

import bnn_drift as bd
from benchmarks.plasticity import learners, rivals
from benchmarks.plasticity.protocols import Protocol

Settings = dict[str, Any]
"""Numbers by name, which are traced while training so that many can run at once."""


@dataclasses.dataclass(frozen=True)
class Method:
    label: str
    build: Callable[[Protocol, tuple[int, ...], Settings, jax.Array], learners.Learner]
    grid: list[Settings]


def grid(**values: Any) -> list[Settings]:
    """Every combination of the values."""
    choices = (value if isinstance(value, tuple) else (value,) for value in values.values())
    return [dict(zip(values, chosen, strict=True)) for chosen in itertools.product(*choices)]


def _optimizer(
    make: Callable[..., optax.GradientTransformation], inner: Any = optax.sgd, **options: Any
) -> Any:
    def build(protocol: Protocol, row_shape: Any, settings: Settings, key: jax.Array) -> Any:
        tx = make(inner(settings["rate"]), settings, key, **options)
        return learners.from_optimizer(protocol, row_shape, tx, settings.get("boundary_gamma"))

    return build


def _plain(inner: Any, settings: Settings, key: jax.Array) -> Any:
    return inner


def _ten_steps(inner: Any, settings: Settings, key: jax.Array) -> Any:
    return bd.optim.soft_reset(inner, drift=bd.drift.fixed(1.0), proximal_steps=10)


def _l2_init(inner: Any, settings: Settings, key: jax.Array) -> Any:
    return bd.optim.l2_init(inner, settings["strength"])


def _shrink_and_perturb(inner: Any, settings: Settings, key: jax.Array) -> Any:
    return bd.optim.shrink_and_perturb(inner, 1 - settings["decay"], settings["noise"], key=key)


def _hard_reset(inner: Any, settings: Settings, key: jax.Array, mask: Any = None) -> Any:
    return bd.optim.hard_reset(inner, mask=mask)


def _last_layer(params: learners.Params) -> dict[str, bool]:
    return {name: name == max(params) for name in params}


def _default(inner: Any, settings: Settings, key: jax.Array) -> Any:
    return bd.optim.soft_reset(inner)


def _one_pass(inner: Any, settings: Settings, key: jax.Array) -> Any:
    rule = bd.drift.linearized(settings["rho"], variance_term=False)
    return bd.optim.soft_reset(inner, drift=rule, scale=settings["s"])


def _sampled(
    inner: Any,
    settings: Settings,
    key: jax.Array,
    steps: int = 1,
    per: Any = "layer",
    **options: Any,
) -> Any:
    return bd.optim.soft_reset(
        inner,
        drift=bd.drift.gradient(settings["eta"], num_steps=steps, per=per),
        proximal_penalty=settings.get("penalty", 0.0),
        prior_scale=settings["f"],
        scale=settings["s"],
        key=key,
        **options,
    )


def _perfect(inner: Any, settings: Settings, key: jax.Array, raise_rate: bool) -> Any:
    return bd.optim.soft_reset(inner, proximal_steps=1, scale=settings["s"], raise_rate=raise_rate)


def _bayesian(
    protocol: Protocol,
    row_shape: tuple[int, ...],
    settings: Settings,
    key: jax.Array,
    steps: int = 1,
    per: Any = "layer",
) -> learners.Learner:
    names = {"rate": "learning_rate", "eta": "gamma_rate", "f": "prior_scale", "s": "scale"}
    flt = bd.bayesian_soft_reset(
        learners.bayesian_network(protocol, row_shape),
        protocol.batch_size,
        steps=steps,
        per=per,
        **{names[name]: value for name, value in settings.items() if name in names},
    )
    return learners.from_filter(protocol, flt)


def _recycling(rule: Callable[..., rivals.Chooser]) -> Any:
    def build(protocol: Protocol, row_shape: Any, settings: Settings, key: jax.Array) -> Any:
        own = {name: value for name, value in settings.items() if name not in ("rate", "period")}
        return rivals.recycling(protocol, row_shape, settings["rate"], rule(**own))

    return build


_ALL_RATES = (0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.13, 0.16, 0.2, 0.25, 0.3, 0.4)
_RATES = (0.07, 0.1, 0.14)
_WIDE_RATES = (0.05, 0.12, 0.3)
_PROXIMAL_RATES = (0.01, 0.03, 0.1)
_ETAS = (0.015, 0.03, 0.05, 0.08)
_TEN_STEP_ETAS = (0.0015, 0.003, 0.006, 0.012)
_PARAMETER_ETAS = (0.3, 1.0, 2.0, 5.0)
_BELIEF = {"f": 0.05, "s": 0.9}
_PERFECT = grid(rate=(0.05, 0.1, 0.2), boundary_gamma=(0.2, 0.4, 0.6, 0.8), s=0.5)

METHODS = {
    "sgd": Method("Online SGD", _optimizer(_plain), grid(rate=_ALL_RATES)),
    "l2_init": Method(
        "L2-Init",
        _optimizer(_l2_init),
        grid(rate=(0.1, 0.2, 0.3), strength=(3e-4, 1e-3, 1.5e-3, 3e-3)),
    ),
    "shrink_and_perturb": Method(
        "Shrink-and-perturb",
        _optimizer(_shrink_and_perturb),
        grid(rate=(0.1, 0.2), decay=(1e-4, 3e-4, 1e-3), noise=(1e-3, 3e-3)),
    ),
    "hard_reset": Method(
        "Hard reset, told the boundaries",
        _optimizer(_hard_reset),
        grid(rate=_ALL_RATES, boundary_gamma=0.0),
    ),
    "hard_reset_last": Method(
        "Hard reset of the last layer, told",
        _optimizer(_hard_reset, mask=_last_layer),
        grid(rate=_ALL_RATES, boundary_gamma=0.0),
    ),
    "continual_backprop": Method(
        "Continual backprop",
        _recycling(rivals.ContinualBackprop),
        grid(rate=_WIDE_RATES, replacement_rate=(1e-4, 1e-3, 3e-3, 1e-2)),
    ),
    "redo": Method(
        "ReDo",
        _recycling(rivals.ReDo),
        grid(rate=_WIDE_RATES, threshold=0.025, every=(10.0, 30.0, 100.0, 1000.0)),
    ),
    "self_normalized": Method(
        "Self-normalised resets",
        _recycling(rivals.SelfNormalizedResets),
        grid(rate=_WIDE_RATES, level=(1e-2, 1e-4, 1e-8, 1e-16)),
    ),
    "default": Method("soft_reset(sgd), no setting", _optimizer(_default), grid(rate=0.1)),
    "default_tuned_rate": Method(
        "soft_reset(sgd), SGD's rate tuned", _optimizer(_default), grid(rate=_ALL_RATES)
    ),
    "one_pass": Method(
        "One-pass Soft Reset",
        _optimizer(_one_pass),
        grid(rate=_RATES, rho=(12.0, 20.0, 33.0, 66.0), s=0.9),
    ),
    "soft_reset": Method(
        "Soft Reset", _optimizer(_sampled), grid(rate=_RATES, eta=_ETAS, **_BELIEF)
    ),
    "towards_zero": Method(
        "Soft Reset, towards zero",
        _optimizer(_sampled, prior_mean="zero"),
        grid(rate=_RATES, eta=_ETAS, **_BELIEF),
    ),
    "per_parameter": Method(
        "Soft Reset, γ per parameter",
        _optimizer(_sampled, per="parameter"),
        grid(rate=_RATES, eta=_PARAMETER_ETAS, **_BELIEF),
    ),
    "more_compute": Method(
        "Soft Reset, more compute",
        _optimizer(_sampled, steps=10),
        grid(rate=_RATES, eta=_TEN_STEP_ETAS, **_BELIEF),
    ),
    # Tells what the proximal forms owe to their ten steps, at the rates that they try.
    "ten_steps": Method(
        "SGD, ten steps a batch", _optimizer(_ten_steps), grid(rate=_PROXIMAL_RATES)
    ),
    "proximal": Method(
        "Soft Reset Proximal",
        _optimizer(_sampled, steps=10, proximal_steps=10),
        grid(rate=_PROXIMAL_RATES, eta=_TEN_STEP_ETAS, penalty=0.01, **_BELIEF),
    ),
    "bayesian": Method(
        "Bayesian Soft Reset",
        _bayesian,
        grid(rate=_RATES, eta=(0.01, 0.02, 0.03, 0.05), **_BELIEF),
    ),
    "bayesian_default": Method(
        "bayesian_soft_reset, no setting", _bayesian, grid(rate=0.1, eta=0.03, **_BELIEF)
    ),
    "bayesian_proximal": Method(
        "Bayesian Soft Reset Proximal",
        functools.partial(_bayesian, steps=10),
        grid(rate=_PROXIMAL_RATES, eta=_TEN_STEP_ETAS, **_BELIEF),
    ),
    "bayesian_per_parameter": Method(
        "Bayesian Soft Reset Proximal, γ per parameter",
        functools.partial(_bayesian, steps=10, per="parameter"),
        grid(rate=_PROXIMAL_RATES, eta=(0.03, 0.1, 0.3, 1.0), **_BELIEF),
    ),
    "perfect": Method("Perfect soft reset, told", _optimizer(_perfect, raise_rate=True), _PERFECT),
    "perfect_same_rate": Method(
        "Perfect soft reset, told, rate not raised",
        _optimizer(_perfect, raise_rate=False),
        _PERFECT,
    ),
    "adam": Method("Adam", _optimizer(_plain, optax.adam), grid(rate=1e-3)),
    "default_adam": Method(
        "soft_reset(adam), no setting", _optimizer(_default, optax.adam), grid(rate=1e-3)
    ),
}
