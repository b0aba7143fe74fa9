"""The members as one mixture: their weights, and what they predict together."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import entr

from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.guards import Lesson, Outcome
from bnn_drift._filter.step.scores import Scores, nan_as_impossible
from bnn_drift._likelihoods import Outputs
from bnn_drift._math import linalg
from bnn_drift._util import PyTree, take
from bnn_drift.drift import Tethered
from bnn_drift.models import Model

_PRICE = 0.04
"""The nats a row that a tethered member must gain, as no score shows the old answers it loses."""
_FORGOTTEN, DEFERRED = 2.0, 0.9
"""How much stranger a row is to a member that has forgotten it, and the weight that it gives up."""


def credit(outcome: Outcome, scores: Scores, lesson: Lesson) -> jax.Array:
    """Each member's log density of the batch, or zeros if the batch is no guide to their worth."""
    found = jnp.where(outcome.kept, nan_as_impossible(scores.joint(lesson.batch)), -jnp.inf)
    telling = lesson.batch.observed.any() & ~lesson.outlier.any() & jnp.isfinite(jnp.max(found))
    return jnp.where(telling, found, 0)


def reweigh(spec: Spec, outcome: Outcome, scores: Scores, lesson: Lesson) -> Outcome:
    """Bayes' rule over the members, then a small share for each."""
    before = outcome.state._log_weights
    if len(before) == 1:
        return outcome
    earned = credit(outcome, scores, lesson)
    # Centred first: a large common term would round the old weights away.
    price = spec.holds_tasks * _PRICE * jnp.sum(lesson.batch.observed) * spec.of_kind(Tethered)
    after = with_share(spec, jax.nn.softmax(before + (earned - jnp.max(earned)) - price))
    state = dataclasses.replace(outcome.state, _log_weights=jnp.where(earned.any(), after, before))
    return dataclasses.replace(outcome, state=state)


def with_share(spec: Spec, weights: jax.Array) -> jax.Array:
    """The logarithms of weights, of which a little is dealt out as at the start."""
    return jnp.log((1 - spec.share) * weights + spec.share * spec.first_weights)


def has_forgotten(spec: Spec, state: State, total_variance: Any) -> jax.Array | None:
    """Which members find which rows far stranger than the member that holds still does.

    A row's strangeness is the variance of its outputs, shape (members, rows), over that of recent
    rows. Such a member's weight was earned on other inputs.
    """
    if not spec.holds_tasks or state._calibration is None:
        return None
    strangeness = total_variance / state._calibration.typical[:, None]
    return spec.tethered[:, None] & (
        strangeness > _FORGOTTEN * jnp.maximum(strangeness[spec.still], 1)
    )


def row_weights(spec: Spec, state: State, total_variance: jax.Array) -> jax.Array:
    """The members' log weights, with an axis of rows if they can differ between rows."""
    if (forgotten := has_forgotten(spec, state, total_variance)) is None:
        return state._log_weights
    weights = jnp.exp(state._log_weights)[:, None]
    given_up = DEFERRED * forgotten * weights
    return jnp.log((weights - given_up).at[spec.still].add(given_up.sum(0)))


def _average(log_weights: jax.Array, values: jax.Array) -> jax.Array:
    weights = jnp.expand_dims(jnp.exp(log_weights), range(log_weights.ndim, values.ndim))
    return jnp.sum(jnp.moveaxis(weights, 0, -1) * jnp.moveaxis(values, 0, -1), axis=-1)


def mix(log_weights: jax.Array, log_densities: jax.Array) -> jax.Array:
    """The mixture's log density, from the members' along the first axis."""
    if len(log_weights) == 1:
        return log_densities[0]
    return jax.nn.logsumexp(log_densities.T + log_weights.T, axis=-1)


def moments(model: Model, log_weights: jax.Array, outputs: Outputs) -> tuple[PyTree, ...]:
    """The mixture's predictive mean, its noise variance and its parameter variance."""

    def at_points(row: Outputs) -> tuple[PyTree, PyTree]:
        found = jax.vmap(model.likelihood.moments, (0, None))(row.points, row.unlearned)
        return jax.vmap(model.shape_targets)(found[0]), jax.vmap(model.shape_targets)(found[1])

    def mean(values: jax.Array) -> jax.Array:
        return _average(log_weights, values.mean(2))

    def variance(values: jax.Array) -> jax.Array:
        return _average(log_weights, values.var(2) + (values.mean(2) - mean(values)) ** 2)

    means, noise = jax.vmap(jax.vmap(at_points))(outputs)  # (members, rows, points, ...)
    return jax.tree.map(mean, means), jax.tree.map(mean, noise), jax.tree.map(variance, means)


def entropies(model: Model, log_weights: jax.Array, outputs: Outputs) -> tuple[PyTree, PyTree]:
    """Each label's predictive entropy, and its mutual information with the parameters.

    Both are None unless the targets are classes.
    """
    likelihood = model.likelihood
    if likelihood.class_probabilities(outputs.centre[0, 0]) is None:
        return None, None
    points = outputs.centre[:, :, None] + outputs.offsets  # (members, rows, points, K)
    shares: PyTree = jax.vmap(jax.vmap(jax.vmap(likelihood.class_probabilities)))(points)

    def average(values: jax.Array) -> jax.Array:
        return _average(log_weights, values.mean(2))

    entropy = entr(average(shares)).sum(-1)
    information = jnp.maximum(entropy - average(entr(shares).sum(-1)), 0)
    return jax.vmap(model.shape_targets)(entropy), jax.vmap(model.shape_targets)(information)


def draw_targets(
    model: Model, log_weights: jax.Array, outputs: Outputs, key: jax.Array, count: int
) -> jax.Array:
    """Draws of each row's target from the mixture, shape (count, rows, ...)."""

    def one_row(members: Outputs, index: jax.Array) -> jax.Array:
        member_key, output_key, target_key = jax.random.split(jax.random.fold_in(key, index), 3)
        factors = jax.vmap(lambda own: linalg.cholesky(own.covariance))(members)
        weights = jnp.exp(log_weights if log_weights.ndim == 1 else log_weights[:, index])
        chosen = jax.random.choice(member_key, len(factors), (count,), p=weights)
        noise = jax.random.normal(output_key, (count, model.likelihood.size))
        eta = members.centre[chosen] + linalg.matvec(factors[chosen], noise)
        targets = jax.vmap(model.likelihood.sample, (0, 0, None))(
            jax.random.split(target_key, count), eta, take(members.unlearned, 0)
        )
        return jax.vmap(model.shape_targets)(targets)

    return jax.vmap(one_row, (1, 0), 1)(outputs, jnp.arange(outputs.centre.shape[1]))
