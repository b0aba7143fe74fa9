"""Asking each member's drift rule for its γ."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from bnn_drift._filter.members import each, indices, slices
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.scores import Scores, score_member
from bnn_drift._filter.validation import check_carry
from bnn_drift._math import Gaussian, Prior, Shear, kernel
from bnn_drift._util import PyTree, Sites, key_for, pytree, static, take
from bnn_drift.drift import Evidence, Paced, Rule
from bnn_drift.inference import Batch, Calibration, expected_log_likelihood


@pytree
class Gamma:
    """Each member's γ over one gap, and what its rule would remember of choosing it."""

    forget: Sites
    """1 − γ, which keeps its precision near γ = 1. Shape (members,), or (members, *site)."""
    carries: tuple[PyTree, ...]
    shear: Shear | None = None
    """The coordinates in which each member's γ applies, if not the latents' own."""
    by_rules: bool = static(default=False)
    """Whether the members' rules chose it, and so also choose the mean that it returns to."""


def prior_of(spec: Spec, state: State, gamma: Gamma, member: Any) -> Prior:
    """The law towards which a member drifts."""
    prior = spec.prior(state._prior_mean, member)
    if gamma.by_rules and spec.tethered.any():
        tethered, still = jnp.asarray(spec.tethered)[member], take(state._belief.mean, spec.still)
        prior = dataclasses.replace(prior, mean=optax.tree.where(tethered, still, prior.mean))
    return dataclasses.replace(prior, shear=take(gamma.shear, member))


def _rules_now(spec: Spec, state: State) -> tuple[tuple[Rule, ...], Shear | None]:
    """The groups of rules with their rates for the next step, and each member's coordinates."""
    if (units := state._units) is None:
        return spec.groups, None
    prior = spec.prior(state._prior_mean, 0)
    groups = tuple(
        each(lambda rule: rule.in_units(units, prior), own) if isinstance(own, Paced) else own
        for own in spec.groups
    )
    if spec.inference.form.kind != "square_root":
        return groups, None
    return groups, jax.vmap(units.shear().times)(turning(spec))


def turning(spec: Spec) -> jax.Array:
    """1 for the members whose slopes turn about the mean of their inputs, and 0 for the others."""
    pairs = zip(spec.groups, spec.sizes, strict=True)
    return jnp.concatenate([jnp.broadcast_to(rules.turns(), size) for rules, size in pairs])


def no_drift(spec: Spec, state: State) -> Gamma:
    return gamma_at_rate(spec, state, 0.0, 0.0)


def gamma_at_rate(spec: Spec, state: State, delta: jax.Array | float, dt: PyTree) -> Gamma:
    """The same γ = exp(−δ dt) for every member, whatever its rule."""
    lost = jnp.full(spec.members, kernel.forget_at_rate(delta, dt))
    forget = spec.layers.hold_static(dict.fromkeys(spec.model.template, lost))
    return Gamma(forget=forget, carries=state._drift_carries)


def gamma_before(spec: Spec, state: State, dt: jax.Array) -> Gamma:
    """γ as known before any target, which is what scores and forecasts use."""
    (groups, shear), carries = _rules_now(spec, state), state._drift_carries
    forget = forget_before(spec, groups, carries, dt)
    return Gamma(forget=forget, carries=carries, shear=shear, by_rules=True)


def forget_before(
    spec: Spec, groups: tuple[Rule, ...], carries: tuple[PyTree, ...], dt: jax.Array
) -> Sites:
    pairs = zip(groups, carries, strict=True)
    return join_groups(spec, [_before(spec, rules, carry, dt) for rules, carry in pairs])


def choose_gamma(
    spec: Spec, state: State, batch: Batch, dt: jax.Array, scores: Scores | None = None
) -> Gamma:
    """γ in the light of the batch (eq. 6). Without a target in it, no rule changes its mind."""
    (groups, shear), familiar = _rules_now(spec, state), jnp.ones(spec.members, bool)
    if scores is not None and state._calibration is not None:
        judge = jax.vmap(Calibration.finds_familiar, (0, 0, None))
        familiar = judge(state._calibration, scores.total_variance, batch.observed)

    def revise(rule: Rule, carry: PyTree, belief: Gaussian, member: jax.Array) -> PyTree:
        prior = prior_of(
            spec, state, Gamma(forget={}, carries=(), shear=shear, by_rules=True), member
        )
        evidence = _evidence(spec, prior, belief, batch, dt, state._key())
        revised = rule.revise(carry, dataclasses.replace(evidence, familiar=familiar[member]))
        unrevised = rule.before(carry, spec.model.template, dt), carry
        return optax.tree.where(batch.observed.any(), revised, unrevised)

    forgets, carries = [], []
    for rules, carry, own in zip(groups, state._drift_carries, slices(spec), strict=True):
        if rules.learns:
            forget, carry = each(
                revise, rules, carry, *take((state._belief, indices(state._belief)), own)
            )
        else:
            forget = _before(spec, rules, carry, dt)
        forgets.append(forget)
        carries.append(carry)
    return Gamma(
        forget=join_groups(spec, forgets), carries=tuple(carries), shear=shear, by_rules=True
    )


def _before(spec: Spec, rules: Rule, carry: PyTree, dt: jax.Array) -> Sites:
    template = spec.model.template
    check_carry(carry, jax.vmap(lambda rule: rule.init(template)), rules, "drift rules")
    return each(lambda rule, own: rule.before(own, template, dt), rules, carry)


def join_groups(spec: Spec, forgets: Sequence[Sites]) -> Sites:
    """Stack the groups' 1 − γ or δ, which is per parameter if that of any group is."""

    def join(*leaves: jax.Array) -> jax.Array:
        shape = max((leaf.shape[1:] for leaf in leaves), key=len)
        spread = jax.vmap(lambda leaf: jnp.broadcast_to(leaf, shape))
        return jnp.concatenate([spread(leaf) for leaf in leaves])

    return spec.layers.hold_static(jax.tree.map(join, *forgets))


def _evidence(
    spec: Spec, prior: Prior, belief: Gaussian, batch: Batch, dt: jax.Array, key: jax.Array
) -> Evidence:
    """The batch as one member's rule may look at it."""
    model = spec.model

    def log_predictive(forget: Sites) -> jax.Array:
        drifted = belief.drift(prior, spec.layers.hold_static(forget))
        prediction = spec.inference.prediction(model, drifted, batch.x)
        return score_member(spec, prediction, batch, key).joint(batch)

    def loss(mean: Sites) -> jax.Array:
        x = model.shield(batch.x, batch.observed)
        return -batch.log_likelihood(model, *model.outputs(mean, x))

    return Evidence(
        mean=belief.mean,
        variance=belief.marginal_variance(),
        prior_mean=prior.mean,
        prior_variance=prior.variance,
        layers=spec.layers,
        dt=dt,
        key=key_for("drift", key),
        rows=jnp.maximum(jnp.sum(batch.observed), 1),
        gradient=lambda: jax.grad(loss)(belief.mean),
        sample_log_likelihood=lambda mean, variance, key, shared: expected_log_likelihood(
            model, mean, variance, batch, key, 1, shared
        ),
        log_predictive=log_predictive,
    )
