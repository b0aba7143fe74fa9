"""How much each member's γ counts at each step, given all rows.

A member's own smoothed path will not do. One that never drifts may lead until a change, and its
path would then average over that change. So the members are weighed as accounts of the drift, and
a single belief follows their mean γ. That also keeps a network's weights in one mode.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.step.gamma import Gamma, turning
from bnn_drift._math import kernel
from bnn_drift._util import PyTree, Sites, pytree, take, where_rows
from bnn_drift.drift import Changepoint, Paced, decided

_LAG, _SETTLING = 300, 1000
"""About how many steps a learned rate trails the truth, and needs to forget its first value."""
_PACE_STEP, _MOST_POWER = 2.5, 1.5


@pytree
class Account:
    """One way to read the members' γ in hindsight. The evidence chooses among them."""

    pace: ArrayLike = 1.0
    """Multiplies the rate, within the members' range."""
    decided: ArrayLike = False
    """Whether a reset either happened or did not. Left in doubt, false alarms add up to drift."""


@pytree
class Schedule:
    """Everything here has a leading axis of steps."""

    weights: jax.Array
    """Shape (steps, members)."""
    rates: Sites | None
    """For the members that learn theirs."""

    def blend(self, spec: Spec, gamma: Gamma, dt: jax.Array, account: Account) -> Gamma:
        """One step's γ for a single belief, from the members'."""
        pace, forget, weights, shear = account.pace, gamma.forget, self.weights, None
        if gamma.shear is not None:
            # Rates in different coordinates have no mean, so the weightier kind stands for both.
            kinds = turning(spec) > 0, (turning(spec) == 0) & spec.of_kind(Paced)
            turned, upright = (jnp.sum(weights * own) for own in kinds)
            weights = jnp.where(jnp.where(turned > upright, *kinds[::-1]), 0, weights)
            weights /= weights.sum()
            shear = take(gamma.shear, jnp.argmax(kinds[0])).times(turned > upright)
        if self.rates is not None:
            learned = jax.tree.map(lambda rate: kernel.forget_at_rate(pace * rate, dt), self.rates)
            others = np.repeat([not rules.reviews for rules in spec.groups], spec.sizes)
            forget = where_rows(jnp.asarray(others), forget, spec.layers.hold_static(learned))
        jumps = jnp.logical_and(spec.of_kind(Changepoint), account.decided)
        forget = where_rows(jumps, jax.tree.map(decided, forget), forget)

        def mean(own: jax.Array) -> jax.Array:
            average = jnp.minimum(jnp.tensordot(weights, own, 1), 1)
            return jnp.clip(kernel.forget_over(average, pace), own.min(0), own.max(0))

        forget, shear = take((jax.tree.map(mean, forget), shear), None)
        return Gamma(forget=forget, carries=gamma.carries, shear=shear)


def is_in_doubt(spec: Spec) -> bool:
    """Whether hindsight may put the drift at other than what the filter applied."""
    return spec.members > 1 or spec.groups[0].reviews


def best_account(spec: Spec, evidence_of: Callable[[Account], jax.Array]) -> Account:
    """The pace is at the top of a parabola through the evidence for three.

    Weights settle on the member nearest to the truth, and `auto`'s rates are ten times apart.
    """
    if not is_in_doubt(spec):
        return Account()
    same, firm = evidence_of(Account()), jnp.array(False)
    if spec.of_kind(Changepoint).any():
        other = evidence_of(Account(decided=True))
        same, firm = jnp.maximum(same, other), other > same
    slow, fast = (evidence_of(Account(pace=_PACE_STEP**p, decided=firm)) for p in (-1, 1))
    # Less than a nat of curvature says little, and must not pull the rates far.
    power = (fast - slow) / (2 * jnp.maximum(2 * same - slow - fast, 1))
    power = jnp.clip(jnp.nan_to_num(power), -_MOST_POWER, _MOST_POWER)
    return Account(pace=_PACE_STEP**power, decided=firm)


@compiled()
def schedule_of(spec: Spec, weights: jax.Array, rates: Sites | None) -> Schedule:
    """From a history's weights and rates."""
    if spec.recalls:  # to a single belief, a return is a restart
        weights = weights.at[:, spec.shelf.stop].add(weights[:, spec.shelf].sum(1))
        weights = weights.at[:, spec.shelf].set(1e-20)
    weights = smooth_weights(weights, spec.share, spec.first_weights)
    return Schedule(weights=weights, rates=jax.tree.map(_without_lag, rates))


def smooth_weights(weights: jax.Array, share: float, first: np.ndarray) -> jax.Array:
    """The backward pass of the hidden Markov chain over members whose forward pass is `reweigh`.

    The chain jumps to a member drawn by the `first` weights with the probability `share`, so
    `weights` are its forecasts for the next step. A step that left them as they were had no jump.
    """
    even = share * first
    told = jnp.any(weights != jnp.concatenate([weights[:1], weights[:-1]]), axis=1).at[0].set(True)

    def back(later: jax.Array, step: PyTree) -> tuple[jax.Array, jax.Array]:
        forecast, jumps = step
        filtered, ratio = jnp.maximum(forecast - even, 0), later / forecast
        found = jnp.where(jumps, filtered * ((1 - share) * ratio + jnp.sum(even * ratio)), later)
        return (found / jnp.sum(found),) * 2

    return jax.lax.scan(back, weights[-1], (weights, told), reverse=True)[1]


def _without_lag(rates: jax.Array) -> jax.Array:
    """Average each log δ with those after it, which have learned from more of its rows."""
    logs = jnp.log(jnp.maximum(rates, 1e-30))
    gains = jnp.minimum(jnp.arange(len(rates)) / _SETTLING, 1) / _LAG

    def back(later: jax.Array, step: PyTree) -> tuple[jax.Array, jax.Array]:
        return (later + step[1] * (step[0] - later),) * 2

    return jnp.exp(jax.lax.scan(back, logs[-1], (logs, gains), reverse=True)[1])
