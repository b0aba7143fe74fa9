"""A filter's rules as plain data with every default spelled out, and the way back."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bnn_drift import drift, inference
from bnn_drift._checkpoint.fingerprint import pattern
from bnn_drift._filter import Filter, Spec, for_model, make_plan, spec_of
from bnn_drift._util import PyTree, Sites
from bnn_drift.drift import (
    Adaptive,
    Changepoint,
    Custom,
    Fixed,
    Gradient,
    Jump,
    Linearized,
    Paced,
    Restart,
    Rule,
    Still,
    Stored,
    Tethered,
)
from bnn_drift.inference import BySite, Elbo, GaussNewton, Uniform, VarianceScaled
from bnn_drift.models import Model

# The names on the left and in the tuples are the format's, whatever the classes come to be
# called. A setting added later needs a migration.
RULES: dict[str, tuple[type, tuple[str, ...], tuple[str, ...]]] = {
    # name: (class, traced settings, static settings)
    "fixed": (Fixed, ("delta",), ()),
    "changepoint": (Changepoint, ("rate",), ()),
    "still": (Still, ("delta",), ()),
    "tethered": (Tethered, ("delta",), ()),
    "restart": (Restart, ("rate",), ()),
    "stored": (Stored, ("place",), ()),
    "paced": (Paced, ("rate", "pattern", "level", "centred"), ()),
    "jump": (Jump, ("rate", "pattern", "level", "centred"), ()),
    "gradient": (Gradient, ("learning_rate",), ("num_steps", "num_samples", "per", "start")),
    "linearized": (Linearized, ("penalty",), ("variance_term", "per", "start")),
    "adaptive": (Adaptive, ("time_scale",), ("per",)),
    "custom": (Custom, ("delta",), ()),
    "gauss_newton": (GaussNewton, (), ("covariance", "rank", "solver", "num_steps", "cg_steps")),
    "elbo": (Elbo, (), ("num_steps", "num_samples", "num_predictive_samples", "minibatch_size")),
}
TEMPERATURES: dict[str, Any] = {"all": Uniform, "sites": BySite, "variance_scaled": VarianceScaled}
OPTIMIZERS = ("optimizer", "scale_optimizer")
_OPTIONS = ("prior_mean", "prior_scale", "max_surprise", "calibrate", "memory")


def describe(spec: Spec) -> dict[str, Any]:
    """The "filter" section of a checkpoint."""
    section = _describe(spec)
    return section | {"defaults": _defaults(spec.model, section["inference"].get("covariance"))}


def _describe(spec: Spec) -> dict[str, Any]:
    widths = np.ones(spec.members) if spec.width is None else np.asarray(spec.width)
    return {
        "precision": spec.prior_scale.dtype.name,
        "drift": [_describe_rule(rule) for rule in spec.rules()[:: spec.copies]],
        "widths": widths.reshape(-1, spec.members)[0].reshape(-1, spec.copies).tolist(),
        "fits_width": spec.fits_width,
        "inference": _describe_inference(spec.inference, spec.model),
        "prior_mean": spec.prior_mean,
        "prior_scale": _plain(spec.prior_scale),
        "max_surprise": spec.max_surprise,
        "calibrate": spec.calibrate,
        "memory": spec.memory,
    }


def _defaults(model: Model, covariance: Any) -> dict[str, Any]:
    """What this release takes for each setting that is left out."""
    usual = _describe(spec_of(Filter(model)))
    newton = for_model(inference.gauss_newton(covariance), model)
    own = inference.elbo() if covariance is None else newton
    makers = drift.adaptive, drift.changepoint, drift.gradient, drift.linearized
    rules = [_describe_rule(make().with_defaults("filter")) for make in makers]
    rules += [
        _describe_inference(inference.elbo(), model),
        _describe_inference(newton, model) | {"covariance": usual["inference"]["covariance"]},
    ]
    return {
        "auto": _describe(spec_of(Filter(model, drift.auto(), own)))["drift"],
        "filter": {name: usual[name] for name in ("drift", *_OPTIONS)},
        "rules": {rule["rule"]: rule for rule in rules},
    }


def _describe_inference(rule: Any, model: Model) -> dict[str, Any]:
    kind = next(name for name, own in TEMPERATURES.items() if type(rule.temperature) is own)
    found = _describe_rule(rule) | {
        "temperature": {kind: jax.tree.map(_plain, rule.temperature.lam)}
    }
    if isinstance(rule, Elbo):
        shapes = tuple((name, site.shape) for name, site in model.sites.items())
        found |= {n: (own := getattr(rule, n)) and _first_steps(own, shapes) for n in OPTIMIZERS}
    return found


def _plain(value: Any) -> Any:
    array = np.asarray(value)
    return array if array.ndim else array.item()


def _arrays(plain: Any) -> Any:
    return jax.tree.map(lambda value: jnp.asarray(value, float), plain)


def _name_of(rule: Any) -> str:
    for name, (kind, _, _) in RULES.items():
        if type(rule) is kind:
            return name
    raise TypeError(f"Cannot save a {type(rule).__name__}; make rules with bd.drift.custom")


def _describe_rule(rule: Any) -> dict[str, Any]:
    _, traced, static = RULES[name := _name_of(rule)]
    numbers = {key: jax.tree.map(_plain, getattr(rule, key)) for key in traced}
    return {"rule": name} | numbers | {key: _plain(getattr(rule, key)) for key in static}


@functools.lru_cache(maxsize=8)
def _first_steps(
    optimizer: optax.GradientTransformation, shapes: tuple[Any, ...]
) -> dict[str, np.ndarray]:
    """An optimiser is code, so it is known by the lengths of three steps on fixed gradients."""

    @jax.jit
    def lengths(params: Sites) -> jax.Array:
        def step(state: PyTree, factor: jax.Array) -> tuple[PyTree, jax.Array]:
            gradient = jax.tree.map(lambda leaf: factor * leaf, params)
            updates, state = optimizer.update(gradient, state, params)
            return state, optax.tree.norm(updates)

        return jax.lax.scan(step, optimizer.init(params), jnp.array([1.0, -0.1, 3.0]))[1]

    params = {name: abs(pattern(shape)) for name, shape in shapes}
    return {"step_lengths": np.asarray(lengths(params))}


def rebuild(saved: dict[str, Any], model: Model, donor: Spec | None) -> Spec:
    """The filter that a "filter" section describes, with the code that `donor` holds."""
    customs: list[Any] = (
        [] if donor is None else [r for r in donor.rules() if _name_of(r) == "custom"]
    )
    needed = sum(rule["rule"] == "custom" for rule in saved["drift"])
    if len(customs) < needed:
        raise ValueError(
            f"The saved filter has {needed} custom drift rule(s), and a checkpoint holds no code: "
            "in place of the model, give a Filter that has them, in the same order"
        )
    rules = [
        dataclasses.replace(customs.pop(0), delta=_arrays(rule["delta"]))
        if rule["rule"] == "custom"
        else _build_rule(rule)
        for rule in saved["drift"]
    ]

    def build(rules: list[Rule], rule: Any, prior_scale: jax.Array) -> Spec:
        options = {name: saved[name] for name in _OPTIONS}
        options["prior_scale"] = prior_scale
        spec = make_plan(model, rules, rule, widths=saved["widths"], **options)
        return dataclasses.replace(spec, fits_width=saved["fits_width"])

    for _ in range(np.ndim(saved["prior_scale"])):
        build = jax.vmap(build)
    spec = build(rules, _build_inference(saved["inference"], donor), saved["prior_scale"])
    if donor is None or saved["inference"].get("optimizer") is None:
        return spec
    return dataclasses.replace(spec, batch_size=donor.batch_size, first_scale=donor.first_scale)


def _build_inference(saved: dict[str, Any], donor: Spec | None) -> Any:
    ((kind, temperature),) = saved["temperature"].items()
    temperature = TEMPERATURES[kind](lam=_arrays(temperature))
    optimizers = {name: None for name in OPTIMIZERS if name in saved}
    if saved.get("optimizer") is not None:
        if donor is None or getattr(donor.inference, "optimizer", None) is None:
            raise ValueError(
                "The saved filter has an Optax optimiser, and a checkpoint holds no code: in "
                "place of the model, give a Filter with inference=bd.inference.elbo(optimizer=...),"
                " or the bd.bayesian_soft_reset(...) that was saved"
            )
        optimizers = {n: getattr(donor.inference, n) for n in (*OPTIMIZERS, "report_objective")}
    return _build_rule(saved, temperature=temperature, **optimizers)


def _build_rule(saved: dict[str, Any], **others: Any) -> Any:
    kind, traced, static = RULES[saved["rule"]]
    numbers = {key: _arrays(saved[key]) for key in traced}
    return kind(**numbers, **{key: saved[key] for key in static}, **others)
