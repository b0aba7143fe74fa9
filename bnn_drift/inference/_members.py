"""Several drift rules side by side: one member of the mixture for each."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._gaussian import Gaussian
from bnn_drift._pytree import PyTree, Sites, is_traced, take
from bnn_drift.drift._layers import Layers
from bnn_drift.drift._rule import Evidence, Rule
from bnn_drift.inference import _sampling, _scores
from bnn_drift.inference._batch import Batch
from bnn_drift.inference._state import Parts, State
from bnn_drift.models._model import Model

_SHARE = 1e-3
"""The weight spread evenly after each batch, so that no member dies."""


def layers_of(model: Model) -> Layers:
    """A site's layer is its name up to the last "/" or "."; one with neither stands alone."""
    return Layers(
        tuple(
            None if name in model.static else re.sub(r"(?<=.)[/.][^/.]*$", "", name)
            for name in sorted(model.sites)
        )
    )


def group(rules: Sequence[Rule]) -> tuple[tuple[Rule, ...], tuple[int, ...]]:
    def kind(rule: Rule) -> Any:
        leaves, structure = jax.tree.flatten(rule)
        return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]

    def stack(*leaves: jax.Array) -> jax.Array:
        return jnp.stack(leaves) if is_traced(leaves) else jnp.asarray(np.stack(leaves))

    runs = [list(run) for _, run in itertools.groupby(rules, kind)]
    return tuple(jax.tree.map(stack, *run) for run in runs), tuple(len(run) for run in runs)


def each(function: Callable[..., PyTree], *stacked: PyTree) -> PyTree:
    """`vmap` over members. A single one runs unbatched, where XLA's products are faster."""
    if len(jax.tree.leaves(stacked)[0]) == 1:
        return take(function(*take(stacked, 0)), None)
    return jax.vmap(function)(*stacked)


def _join(parts: Parts, forgets: Sequence[Sites]) -> Sites:
    """Stack the groups' 1 − γ, which is per parameter if that of any group is."""

    def join(*leaves: jax.Array) -> jax.Array:
        shape = max((leaf.shape[1:] for leaf in leaves), key=len)
        spread = jax.vmap(lambda leaf: jnp.broadcast_to(leaf, shape))
        return jnp.concatenate([spread(leaf) for leaf in leaves])

    return parts.layers.hold_static(jax.tree.map(join, *forgets))


def _before(parts: Parts, rules: Rule, carry: PyTree, dt: jax.Array) -> Sites:
    return each(lambda rule, own: rule.before(own, parts.model.template, dt), rules, carry)


def forget_before(parts: Parts, state: State, dt: jax.Array) -> Sites:
    """Each member's 1 − γ, as known before any label."""
    pairs = zip(parts.groups, state._drift_carries, strict=True)
    return _join(parts, [_before(parts, rules, carry, dt) for rules, carry in pairs])


def drift(parts: Parts, state: State, forget: Sites) -> Gaussian:
    prior = parts.prior(state._prior_mean)
    return each(lambda belief, own: belief.drift(prior, own), state._belief, forget)


def forget_revised(
    parts: Parts, state: State, batch: Batch, dt: jax.Array, key: jax.Array
) -> tuple[Sites, tuple[PyTree, ...]]:
    """Each member's 1 − γ in the light of the batch, and the rules' next carries."""
    model, prior = parts.model, parts.prior(state._prior_mean)

    def revise(rule: Rule, carry: PyTree, belief: Gaussian) -> tuple[Sites, PyTree]:
        def log_predictive(forget: Sites) -> jax.Array:
            drifted = belief.drift(prior, parts.layers.hold_static(forget))
            return _scores.assess(parts, drifted, batch, key).joint

        def loss(mean: Sites) -> jax.Array:
            return -_sampling.log_likelihood(model, *model.outputs(mean, batch.x), batch)

        def sample_log_likelihood(mean: Sites, variance: Sites, key: jax.Array) -> jax.Array:
            # Averaging likelihoods over several draws needs rows that share one θ.
            local = getattr(rule, "num_samples", 1) == 1
            return _sampling.expected_log_likelihood(model, mean, variance, batch, key, 1, local)

        evidence = Evidence(
            mean=belief.mean,
            variance=belief.marginal_variance(),
            prior_mean=prior.mean,
            prior_variance=prior.variance,
            layers=parts.layers,
            dt=dt,
            key=jax.random.fold_in(key, 3),
            rows=jnp.maximum(jnp.sum(batch.observed), 1),
            gradient=lambda: jax.grad(loss)(belief.mean),
            sample_log_likelihood=sample_log_likelihood,
            log_predictive=log_predictive,
        )
        unrevised = rule.before(carry, model.template, dt), carry
        revised = rule.revise(carry, evidence)
        return jax.tree.map(lambda a, b: jnp.where(batch.observed.any(), a, b), revised, unrevised)

    forgets, carries = [], []
    for rules, carry, own in zip(parts.groups, state._drift_carries, slices(parts), strict=True):
        if rules.learns:
            forget, carry = each(revise, rules, carry, take(state._belief, own))
        else:
            forget = _before(parts, rules, carry, dt)
        forgets.append(forget)
        carries.append(carry)
    return _join(parts, forgets), tuple(carries)


def renew_work(
    parts: Parts, predicted: Gaussian, work: PyTree, batch: Batch, key: jax.Array
) -> PyTree:
    """Redo the score's work for the members whose γ was revised. The others keep theirs."""
    if work is None or all(rules.learns for rules in parts.groups):
        return None

    def redo(belief: Gaussian) -> PyTree:
        return parts.inference.outputs(parts.model, belief, batch.x, key)[1]

    pieces = [
        each(redo, take(predicted, own)) if rules.learns else take(work, own)
        for rules, own in zip(parts.groups, slices(parts), strict=True)
    ]
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *pieces)


def slices(parts: Parts) -> list[slice]:
    """The members of each group."""
    ends = itertools.accumulate(parts.sizes)
    return [slice(end - size, end) for end, size in zip(ends, parts.sizes, strict=True)]


def reweigh(log_weights: jax.Array, log_evidence: jax.Array) -> jax.Array:
    """Bayes' rule over the members, then a small even share."""
    if len(log_weights) == 1:
        return log_weights
    # Centred first: a large common term would round the old weights away.
    posterior = jax.nn.softmax(log_weights + (log_evidence - jnp.max(log_evidence)))
    return jnp.log((1 - _SHARE) * posterior + _SHARE / len(log_weights))
