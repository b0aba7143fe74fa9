"""Moving a state to another filter of the same model."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._filter import start
from bnn_drift._filter.early import EarlyRows
from bnn_drift._filter.members import each
from bnn_drift._filter.signature import signature_of
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._util import PyTree, take


def check_same_model(spec: Spec, state: State) -> None:
    theirs, own = state._model, signature_of(spec.model)
    if theirs.name != own.name:
        raise ValueError(f"state comes from a different model: {theirs.name}, not {own.name}")
    if theirs != own:
        raise ValueError(
            f"state comes from a different model. Both are {own.name}, but their priors, constants "
            "or operations differ. To start this one near that posterior, use "
            "flt.init(key, samples=other.sample(key, state))."
        )


@compiled()
def adopt(spec: Spec, state: State) -> State:
    """Each member goes on from the old one that was most like it, or else from the leader."""
    fresh = start.init(spec, jax.random.wrap_key_data(state._seed, impl="threefry2x32"), 1.0, None)
    source, log_weights = _succession(spec, state, fresh._traits)
    belief = each(spec.inference.form.of, take(state._belief, source))
    memory = jax.vmap(spec.inference.init)(belief), fresh._calibration
    carry, calibration = _keep(memory, take((state._inference_carry, state._calibration), source))
    return dataclasses.replace(
        state,
        _belief=belief,
        _log_weights=log_weights,
        _traits=fresh._traits,
        _inference_carry=carry,
        _drift_carries=_drift_carries(fresh._drift_carries, state._drift_carries),
        _units=fresh._units and (state._units or fresh._units),
        _early=fresh._early and _early_rows(spec, fresh._early, state._early, source),
        _reservoir=fresh._reservoir
        and fresh._reservoir.filled_from(state._reservoir or fresh._reservoir, source),
        _prior_mean=_prior_mean(spec, fresh, state),
        _calibration=calibration,
    )


def _succession(spec: Spec, state: State, new: jax.Array) -> tuple[jax.Array, ...]:
    """Whose belief each new member takes, and its weight: that of the old ones nearest to it."""
    old, log_weights = state._traits, state._log_weights
    places = abs(jnp.arange(len(old))[:, None] - jnp.arange(len(new)))  # these only break ties
    distance = jnp.sum(abs(old[:, None] - new), axis=-1) + 1e-4 * places
    bequeaths = jnp.argmin(distance, axis=1)[:, None] == jnp.arange(len(new))
    shares = jnp.where(bequeaths, log_weights[:, None], -jnp.inf)
    inherits = bequeaths.any(0)
    source = jnp.where(inherits, jnp.argmax(shares, axis=0), jnp.argmax(log_weights))
    least = jnp.asarray(np.log(spec.share * spec.first_weights), float)
    inherited = jnp.where(inherits, jax.nn.logsumexp(shares, axis=0), least)
    return source, jax.nn.log_softmax(inherited)


def _keep(fresh: PyTree, old: PyTree) -> PyTree:
    """`fresh`, with each leaf that `old` has in the same place and the same shape."""
    known = dict(jax.tree.leaves_with_path(old))

    def choose(path: Any, leaf: jax.Array) -> jax.Array:
        other = known.get(path, leaf)
        return other if (other.shape, other.dtype) == (leaf.shape, leaf.dtype) else leaf

    return jax.tree.map_with_path(choose, fresh)


def _drift_carries(fresh: tuple[PyTree, ...], old: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
    """Rules that remember something take the memory of the old ones of their kind, in order."""
    waiting, carries = list(old), []
    for carry in fresh:
        alike = [index for index, other in enumerate(waiting) if type(other) is type(carry)]
        carries.append(_keep(carry, waiting.pop(alike[0])) if alike else carry)
    return tuple(carries)


def _early_rows(
    spec: Spec, fresh: EarlyRows, old: EarlyRows | None, source: jax.Array
) -> EarlyRows:
    """Rows that were not kept cannot be revisited, and nor can any later ones without them."""
    if old is None:
        return fresh.erased()
    start = spec.inference.form.of(old.start)
    return dataclasses.replace(old, start=start, evidence=old.evidence[source])


def _prior_mean(spec: Spec, fresh: State, state: State) -> PyTree:
    """The old θ₀, if both filters return to one."""
    if spec.prior_mean == "model":
        return fresh._prior_mean
    return jax.tree.map(
        lambda old, new, loc: jnp.where(jnp.all(old == loc), new, old),
        state._prior_mean,
        fresh._prior_mean,
        spec.model.prior_loc(),
    )
