"""Rates that a rule learns from how each step went."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from bnn_drift._filter.members import each, indices, slices
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.gamma import Gamma, join_groups
from bnn_drift._filter.validation import check_floats
from bnn_drift._math import Passage
from bnn_drift._util import PyTree, Sites, take
from bnn_drift.drift import Rule
from bnn_drift.inference import Batch, Prediction, Update


def learn_rates(
    spec: Spec, state: State, gamma: Gamma, prediction: Prediction, updated: Update, batch: Batch
) -> Gamma:
    """Show each rule that asks for it what its γ led to, for the sake of later steps."""

    def review(rule: Rule, carry: PyTree, stages: dict[str, PyTree]) -> PyTree:
        return rule.review(carry, Passage(**stages), batch.observed.any())

    stages = {
        "prior": jax.vmap(functools.partial(spec.prior, state._prior_mean))(indices(gamma.forget)),
        "before": state._belief,
        "forget": gamma.forget,
        "predicted": prediction.belief,
        "updated": updated.belief,
        "observation": updated.observation,
    }
    carries = tuple(
        each(review, rules, carry, take(stages, own)) if rules.reviews else carry
        for rules, carry, own in zip(spec.groups, gamma.carries, slices(spec), strict=True)
    )
    return dataclasses.replace(gamma, carries=carries)


def learned_rates(spec: Spec, state: State) -> Sites | None:
    """Each site's δ, averaged by weight over the members that learn it. None if none does."""
    groups = zip(spec.groups, state._drift_carries, slices(spec), strict=True)
    found = [
        (each(type(rules).rates, rules, carry), state._log_weights[own])
        for rules, carry, own in groups
        if rules.reviews
    ]
    if not found:
        return None
    rates, log_weights = zip(*found, strict=True)
    weights = jax.nn.softmax(jnp.concatenate(log_weights))
    return jax.tree.map(lambda own: jnp.tensordot(weights, own, 1), join_groups(spec, rates))


def floats_in_rates(spec: Spec) -> int:
    """At most how many numbers `learned_rates` adds to the history at each step."""

    def first_rates(rule: Rule) -> Sites:
        return rule.rates(rule.init(spec.model.template))

    learners = [rules for rules in spec.groups if rules.reviews]
    shapes = jax.tree.leaves([jax.eval_shape(jax.vmap(first_rates), own) for own in learners])
    return sum(leaf.size for leaf in shapes)


def check_rates_fit(spec: Spec, steps: int) -> None:
    if floats := floats_in_rates(spec):
        check_floats(
            steps * floats,
            f"A history of {floats:,} learned rates at each of {steps:,} steps",
            'Learn fewer rates, as with adaptive(per="site"), or run the stream in parts.',
        )
