"""The first state."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bnn_drift._filter.early import EarlyRows
from bnn_drift._filter.members import each
from bnn_drift._filter.reservoir import Reservoir
from bnn_drift._filter.signature import signature_of
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._filter.step.gamma import forget_before
from bnn_drift._math import Gaussian
from bnn_drift._util import PyTree, take
from bnn_drift.drift import Stored, Units
from bnn_drift.inference import Calibration, Uniform


@compiled()
def init(spec: Spec, key: jax.Array, scale: ArrayLike, belief: Gaussian | None) -> State:
    """The first state, at the given belief or else at θ₀."""
    model, (start_key, stream_key) = spec.model, jax.random.split(key)
    start = model.draw_start(start_key)
    prior_mean = start if spec.prior_mean == "init" else model.prior_loc()

    def member(index: jax.Array) -> PyTree:
        variance = {n: scale**2 * v for n, v in spec.prior(prior_mean, index).variance.items()}
        first = belief or spec.inference.form.independent(start, variance)
        calibration = Calibration.first(spec.corrections, spec.trusts_start)
        # With an explicit dtype, so that the first step compiles the same code as later ones.
        return jax.tree.map(
            lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)),
            (first, spec.inference.init(first), calibration if spec.corrections else None),
        )

    beliefs, carries, calibration = jax.vmap(member)(jnp.arange(spec.members))
    log_weights = jnp.asarray(np.log(spec.first_weights), float)
    if spec.trusts_start and spec.width is not None:
        # Until the stream says otherwise, the network is taken to be right as it is.
        narrowest = spec.width == spec.width.min()
        log_weights = jax.nn.log_softmax(
            log_weights + jnp.where(narrowest, 0, math.log(spec.share))
        )
    drift_carries = tuple(jax.vmap(lambda r: r.init(model.template))(own) for own in spec.groups)
    return State(
        _belief=beliefs,
        _log_weights=log_weights,
        _traits=_traits(spec, drift_carries),
        _inference_carry=carries,
        _drift_carries=drift_carries,
        _units=Units.unknown(model.likelihood.size, model.size) if spec.is_paced else None,
        _early=_no_rows_yet(spec, take(beliefs, 0)) if spec.revisits else None,
        _reservoir=Reservoir.empty(model, spec.memory, spec.members) if spec.memory else None,
        _prior_mean=prior_mean,
        _seed=jax.random.bits(stream_key, (2,), jnp.uint32),
        _step=jnp.zeros((), jnp.uint32),
        _no_recent_surprise=jnp.array(True),
        _calibration=calibration,
        _model=signature_of(model),
    )


def _no_rows_yet(spec: Spec, belief: Gaussian) -> EarlyRows:
    temperature = spec.inference.temperature
    assert isinstance(temperature, Uniform)
    # A visit follows Bayes' rule, and would undo any other temperature.
    return EarlyRows.none_yet(spec.model, belief, spec.members).erased(temperature.lam != 1)


def _traits(spec: Spec, carries: tuple[PyTree, ...]) -> jax.Array:
    forget = forget_before(spec, spec.groups, carries, jnp.ones(()))
    pace = each(lambda own: spec.layers.average(own, spec.model.template)[0], forget)
    # Any two rules of one kind are nearer than two of different kinds.
    kinds = [100.0 * (rules.learns + rules.jumps + 3 * rules.reviews) for rules in spec.groups]
    width = jnp.ones_like(pace) if spec.width is None else spec.width
    places = 1e3 * np.cumsum(spec.of_kind(Stored)) * spec.of_kind(Stored)
    return jnp.stack(
        [np.repeat(kinds, spec.sizes) + places, jnp.log(pace + 1e-9), jnp.log(width)], axis=1
    )
