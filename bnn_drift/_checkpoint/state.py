"""A state as named arrays, and the way back."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._filter import Spec, State, init, slices
from bnn_drift._math import Form
from bnn_drift._util import PyTree, take
from bnn_drift.inference import Carry

# The format's names, and the attributes that hold them today.
FIELDS = {
    "log_weights": "_log_weights",
    "traits": "_traits",
    "prior_mean": "_prior_mean",
    "seed": "_seed",
    "step": "_step",
    "calm": "_no_recent_surprise",
}
BELIEFS = {
    "diagonal": ("mean", "variance"),
    "full": ("mean", "covariance"),
    "square_root": ("mean", "factor"),
    "low_rank": ("mean", "base", "factor"),
    "last_layer": ("mean", "variance", "covariance"),
    "layer": ("mean", "variance", "covariance"),
}
CALIBRATION = ("mean", "covariance", "start", "typical")
UNITS = ("rows", "touched", "weight", "square", "mean", "variance")
RESERVOIR, PULLS = ("x", "y", "count", "seen"), ("slope", "outputs", "left")
EARLY = ("x", "y", "count", "evidence", "due", "doubtful")


def _first_state(spec: Spec) -> State:
    return init(take(spec, (0,) * spec.prior_scale.ndim), jax.random.key(0), jnp.ones(()), None)


def template(spec: Spec, stack: tuple[int, ...]) -> State:
    """Shapes and dtypes of the filter's state, with the leading axes that `vmap` would add."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((*stack, *leaf.shape), leaf.dtype),
        jax.eval_shape(lambda: _first_state(spec)),
    )


def describe(spec: Spec, state: State) -> dict[str, Any]:
    """The "state" section of a checkpoint."""
    like = template(spec, np.shape(state._step))
    if _layout(state) != _layout(like):
        raise ValueError("state comes from a different filter than flt, so it would never load")
    state = jax.tree.map(
        lambda leaf: np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf), state
    )
    carries = spec.per_member(state._drift_carries, state._step.ndim)
    belief, early = BELIEFS[spec.inference.form.kind], state._early
    reservoir = state._reservoir
    return {
        "belief": _named(state._belief, belief),
        **{name: getattr(state, attribute) for name, attribute in FIELDS.items()},
        "calibration": _named(state._calibration, CALIBRATION),
        "units": _named(state._units, UNITS),
        "early": early and _named(early, EARLY) | {"start": _named(early.start, belief)},
        "reservoir": reservoir
        and _named(reservoir, RESERVOIR) | {"pulls": _named(reservoir.pulls, PULLS)},
        "undrifted_variance": state._inference_carry.temperature,
        "inference_carry": _by_name(state._inference_carry.optimizer),
        "drift_carries": [_by_name(jax.tree.map(np.asarray, carry)) for carry in carries],
    }


def _named(part: Any, names: tuple[str, ...]) -> Any:
    return part and {name: getattr(part, name) for name in names}


def _filled(like: Any, saved: dict[str, Any] | None) -> Any:
    return like and dataclasses.replace(like, **saved or {})


def with_saved_form(spec: Spec, saved: dict[str, Any]) -> Spec:
    """Whether a full covariance is held as a matrix or a factor is each release's to choose."""
    form = spec.inference.form
    if not form.is_full or saved["belief"].keys() == set(BELIEFS[form.kind]):
        return spec
    form = Form("square_root" if form.kind == "full" else "full")
    return dataclasses.replace(spec, inference=dataclasses.replace(spec.inference, form=form))


def rebuild(saved: dict[str, Any], spec: Spec) -> State:
    """The state that a "state" section describes. ValueError if it does not fit the filter."""
    like, early, kept = template(spec, saved["step"].shape), saved["early"], saved["reservoir"]
    if saved["traits"] is None:  # what an older file lacks starts afresh
        first = jax.tree.map(lambda a, b: jnp.broadcast_to(a, b.shape), _first_state(spec), like)
        saved, like = saved | {"traits": first._traits}, first

    def join_members(like: PyTree, members: slice) -> PyTree:
        label = f"the carry of drift rule {members.start}"
        own = [_from_names(carry, like, label) for carry in saved["drift_carries"][members]]
        return jax.tree.map(lambda *leaves: np.stack(leaves, saved["step"].ndim), *own)

    state = dataclasses.replace(
        like,
        _belief=_filled(like._belief, saved["belief"]),
        **{attribute: saved[name] for name, attribute in FIELDS.items()},
        _inference_carry=Carry(
            optimizer=_from_names(
                saved["inference_carry"], like._inference_carry.optimizer, "the optimiser's state"
            ),
            temperature=saved["undrifted_variance"],
        ),
        _calibration=_filled(like._calibration, saved["calibration"]),
        _units=_filled(like._units, saved["units"]),
        _early=like._early
        and _filled(like._early, early | {"start": _filled(like._belief, early["start"])}),
        _reservoir=like._reservoir
        and _filled(
            like._reservoir, kept | {"pulls": _filled(like._reservoir.pulls, kept["pulls"])}
        ),
        _drift_carries=tuple(map(join_members, like._drift_carries, slices(spec))),
    )
    return jax.tree.map_with_path(_as_leaf, like, state)


def _layout(state: State) -> list[tuple[Any, tuple[int, ...]]]:
    return [(path, leaf.shape) for path, leaf in jax.tree.leaves_with_path(state)]


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _as_leaf(path: Any, like: Any, array: Any) -> jax.Array:
    leaf: Any = jax.random.wrap_key_data(array) if _is_key(like) else array
    if (leaf.shape, leaf.dtype) != (like.shape, like.dtype):
        raise ValueError(
            f"its {_name(path).strip('_')} is {leaf.dtype}{list(leaf.shape)}, "
            f"not {like.dtype}{list(like.shape)}"
        )
    return jax.device_put(leaf)


def _name(path: Any) -> str:
    """A leaf's dict keys and field names. Positions are left out, as Optax's chains change."""
    keys = [getattr(entry, "key", getattr(entry, "name", None)) for entry in path]
    return "/".join(str(key) for key in keys if key is not None)


def _by_name(carry: PyTree) -> dict[str, list[Any]]:
    named: dict[str, list[Any]] = {}
    for path, leaf in jax.tree.leaves_with_path(carry):
        named.setdefault(_name(path), []).append(leaf)
    return named


def _from_names(named: dict[str, list[Any]], like: PyTree, label: str) -> PyTree:
    saved, own = (
        sorted(name for name, leaves in tree.items() for _ in leaves)
        for tree in (named, _by_name(like))
    )
    if saved != own:
        raise ValueError(f"{label} holds {saved}, not {own}")
    queues = {name: iter(leaves) for name, leaves in named.items()}
    return jax.tree.map_with_path(lambda path, _: next(queues[_name(path)]), like)
