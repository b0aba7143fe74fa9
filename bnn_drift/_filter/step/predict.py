"""The predict step (eq. 5), for every member."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._filter.members import each, indices, slices
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.gamma import Gamma, prior_of
from bnn_drift._math import Gaussian
from bnn_drift._util import PyTree, Sites, take
from bnn_drift.inference import Calibration, Prediction


def drift(spec: Spec, state: State, gamma: Gamma) -> State:
    """Push each member's belief, and its calibration, through the kernel."""

    def member(index: Any, belief: Gaussian, calibration: PyTree, forget: Sites) -> PyTree:
        prior = prior_of(spec, state, gamma, index)
        return belief.drift(prior, forget), fade(spec, calibration, forget)

    own = state._belief, state._calibration, gamma.forget
    belief, calibration = each(member, indices(own), *own)
    return dataclasses.replace(state, _belief=belief, _calibration=calibration)


def fade(spec: Spec, calibration: Calibration | None, forget: Sites) -> Calibration | None:
    if calibration is None:
        return calibration
    return calibration.drift(spec.layers.average(forget, spec.model.template)[0])


def predict(
    spec: Spec, state: State, gamma: Gamma | None, x: PyTree, foreseen: Prediction | None = None
) -> Prediction:
    """The drifted beliefs, as the inference rule sees them on these inputs.

    `foreseen` is the prediction with `gamma_before`. Members whose rule never revises γ keep
    their part of it, which saves them a pass through the model.
    """
    learns = [rules.learns for rules in spec.groups]
    if foreseen is not None and not any(learns):
        return foreseen
    drifted = state if gamma is None else drift(spec, state, gamma)
    beliefs, calibration = drifted._belief, drifted._calibration

    def afresh(members: Gaussian) -> Prediction:
        return each(lambda belief: spec.inference.prediction(spec.model, belief, x), members)

    if foreseen is None or all(learns):
        return dataclasses.replace(afresh(beliefs), calibration=calibration)
    tangents = [
        afresh(take(beliefs, own)).tangent if revised else take(foreseen.tangent, own)
        for revised, own in zip(learns, slices(spec), strict=True)
    ]
    tangent = jax.tree.map(_concatenate, *tangents)
    return Prediction(belief=beliefs, tangent=tangent, calibration=calibration)


def _concatenate(*leaves: jax.Array) -> jax.Array:
    return jnp.concatenate(leaves)
