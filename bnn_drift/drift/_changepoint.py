"""γ as the probability that nothing changed."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from bnn_drift._math import kernel
from bnn_drift._util import PyTree, checks, pytree
from bnn_drift.drift._layers import fill
from bnn_drift.drift._rule import Evidence, Rule


@pytree
class Changepoint(Rule):
    jumps: ClassVar[bool] = True

    rate: ArrayLike
    """−log(1 − h), which unlike h can be rescaled to any unit of time."""

    def describe(self) -> str:
        return f"changepoint(hazard={kernel.forget_at_rate(self.rate, 1.0):.3g})"

    def before(self, carry: PyTree, params: PyTree, dt: jax.Array) -> PyTree:
        return fill(kernel.forget_at_rate(self.rate, dt), params)

    def revise(self, carry: PyTree, evidence: Evidence) -> tuple[PyTree, PyTree]:
        changed = probability_of_change(self.rate, fill(1.0, evidence.mean), evidence)
        return fill(changed, evidence.mean), carry


@pytree
class Restart(Changepoint):
    """A reset either happens or does not. Left in doubt, false alarms would add up to drift."""

    def describe(self) -> str:
        return f"a restart at hazard {kernel.forget_at_rate(self.rate, 1.0):.3g}"

    def before(self, carry: PyTree, params: PyTree, dt: jax.Array) -> PyTree:
        return fill(0.0, params)

    def revise(self, carry: PyTree, evidence: Evidence) -> tuple[PyTree, PyTree]:
        changed = probability_of_change(self.rate, fill(1.0, evidence.mean), evidence)
        # A wrong answer on inputs of a new kind contradicts nothing that was learned.
        return fill((changed > 0.5) & evidence.familiar, evidence.mean), carry


def probability_of_change(rate: ArrayLike, forget: PyTree, evidence: Evidence) -> jax.Array:
    """That a drift by `forget`, which comes at this rate, has happened and not none."""
    hazard = kernel.forget_at_rate(rate, evidence.dt)
    both = jax.tree.map(lambda own: jnp.stack([jnp.zeros_like(own), own]), forget)
    kept, changed = jax.vmap(evidence.log_predictive)(both)
    log_odds = jnp.log(hazard) - jnp.log1p(-hazard) + changed - kept
    # If the batch is impossible either way, it says nothing.
    return jnp.where(jnp.isnan(log_odds), hazard, jax.nn.sigmoid(log_odds))


def decided(probability: jax.Array) -> jax.Array:
    """The probability with its odds squared."""
    return probability**2 / (probability**2 + (1 - probability) ** 2)


def changepoint(hazard: ArrayLike = 1e-3) -> Rule:
    """Set γ to the probability that nothing changed, given the batch.

    γ = (1−h) p(y | posterior) / ((1−h) p(y | posterior) + h p(y | prior)). All parameters
    share it. Scores and forecasts use γ = 1 − h.

    Parameters
    ----------
    hazard : float
        h, the probability of a change in one unit of time.

    Returns
    -------
    rule
        A drift rule.

    Examples
    --------
    >>> once_a_year = bd.drift.changepoint(1 / 365)
    """
    checks.scalar("hazard", hazard)
    checks.unit_interval("hazard", hazard)
    return Changepoint(rate=-jnp.log1p(-jnp.asarray(hazard, float)))
