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

from bnn_drift._filter.spec import Spec
from bnn_drift._filter.step.mixture import SHARE
from bnn_drift._math import kernel
from bnn_drift._util import PyTree, Sites, pytree, where_rows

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

    def blend(self, spec: Spec, forget: Sites, dt: jax.Array, account: Account) -> Sites:
        """One step's 1 − γ, from the members'."""
        pace = account.pace
        if self.rates is not None:
            learned = jax.tree.map(lambda rate: kernel.forget_at_rate(pace * rate, dt), self.rates)
            others = np.repeat([not rules.reviews for rules in spec.groups], spec.sizes)
            forget = where_rows(jnp.asarray(others), forget, spec.layers.hold_static(learned))
        jumps = np.repeat([rules.jumps for rules in spec.groups], spec.sizes)
        forget = where_rows(jumps & account.decided, jax.tree.map(_decided, forget), forget)

        def mean(own: jax.Array) -> jax.Array:
            average = jnp.minimum(jnp.tensordot(self.weights, own, 1), 1)
            return jnp.clip(kernel.forget_over(average, pace), own.min(0), own.max(0))

        return jax.tree.map(mean, forget)


def is_in_doubt(spec: Spec) -> bool:
    """Whether hindsight may put the drift at other than what the filter applied."""
    return spec.members > 1 or spec.groups[0].reviews


def _decided(probability: jax.Array) -> jax.Array:
    return probability**2 / (probability**2 + (1 - probability) ** 2)


def best_account(spec: Spec, evidence_of: Callable[[Account], jax.Array]) -> Account:
    """The pace is at the top of a parabola through the evidence for three.

    Weights settle on the member nearest to the truth, and `auto`'s rates are ten times apart.
    """
    if not is_in_doubt(spec):
        return Account()
    same, decided = evidence_of(Account()), jnp.array(False)
    if any(rules.jumps for rules in spec.groups):
        other = evidence_of(Account(decided=True))
        same, decided = jnp.maximum(same, other), other > same
    slow, fast = (evidence_of(Account(pace=_PACE_STEP**p, decided=decided)) for p in (-1, 1))
    # Less than a nat of curvature says little, and must not pull the rates far.
    power = (fast - slow) / (2 * jnp.maximum(2 * same - slow - fast, 1))
    power = jnp.clip(jnp.nan_to_num(power), -_MOST_POWER, _MOST_POWER)
    return Account(pace=_PACE_STEP**power, decided=decided)


@jax.jit
def schedule_of(weights: jax.Array, rates: Sites | None) -> Schedule:
    """From a history's weights and rates."""
    return Schedule(weights=smooth_weights(weights), rates=jax.tree.map(_without_lag, rates))


def smooth_weights(weights: jax.Array) -> jax.Array:
    """The backward pass of the hidden Markov chain over members whose forward pass is `reweigh`.

    The chain jumps to a member at random with the probability `SHARE`, so `weights` are its
    forecasts for the next step. A step that left them as they were had no jump.
    """
    even = SHARE / weights.shape[1]
    told = jnp.any(weights != jnp.concatenate([weights[:1], weights[:-1]]), axis=1).at[0].set(True)

    def back(later: jax.Array, step: PyTree) -> tuple[jax.Array, jax.Array]:
        forecast, jumps = step
        filtered, ratio = jnp.maximum(forecast - even, 0), later / forecast
        found = jnp.where(jumps, filtered * ((1 - SHARE) * ratio + even * jnp.sum(ratio)), later)
        return (found / jnp.sum(found),) * 2

    return jax.lax.scan(back, weights[-1], (weights, told), reverse=True)[1]


def _without_lag(rates: jax.Array) -> jax.Array:
    """Average each log δ with those after it, which have learned from more of its rows."""
    logs = jnp.log(jnp.maximum(rates, 1e-30))
    gains = jnp.minimum(jnp.arange(len(rates)) / _SETTLING, 1) / _LAG

    def back(later: jax.Array, step: PyTree) -> tuple[jax.Array, jax.Array]:
        return (later + step[1] * (step[0] - later),) * 2

    return jnp.exp(jax.lax.scan(back, logs[-1], (logs, gains), reverse=True)[1])
