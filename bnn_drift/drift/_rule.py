"""What a drift rule is, and what it may look at."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Literal, TypeAlias

import jax
import jax.numpy as jnp

from bnn_drift._math import Passage, Prior, kernel
from bnn_drift._util import PyTree, Sites, checks, pytree, static
from bnn_drift.drift._layers import SHARINGS, Layers, Sharing, fill
from bnn_drift.drift._units import Units

Start: TypeAlias = Literal["one", "previous"]
Host: TypeAlias = Literal["filter", "optimizer"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evidence:
    """A batch as the rules see it. The filter and the optimisers each supply one."""

    mean: PyTree
    variance: PyTree
    prior_mean: PyTree
    prior_variance: PyTree
    layers: Layers
    dt: jax.Array
    key: jax.Array
    rows: jax.Array
    """The number of rows that the log-likelihoods below sum over."""
    gradient: Callable[[], PyTree]
    """The gradient of the negative log-likelihood at `mean`."""
    sample_log_likelihood: Callable[[PyTree, PyTree, jax.Array, bool], jax.Array]
    """(mean, variance, key, shared) -> the log-likelihood at one reparameterised draw.

    Unless `shared`, each row may get a θ of its own, where that is cheaper.
    """
    log_predictive: Callable[[PyTree], jax.Array]
    """A tree of 1 − γ -> the log density of the batch after that drift."""
    familiar: jax.Array | bool = True
    """False if the inputs are known to be of a new kind."""

    def drifted(self, forget: PyTree) -> tuple[PyTree, PyTree]:
        """The mean and variance after a drift by 1 − γ."""
        return (
            jax.tree.map(kernel.push_mean, self.mean, self.prior_mean, forget),
            jax.tree.map(kernel.push_variance, self.variance, self.prior_variance, forget),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layout:
    """The parameters of the filter that a rule is given to."""

    template: Sites
    layers: Layers
    static: frozenset[str]
    full: bool
    """Whether the filter keeps a full covariance."""
    paced: bool
    """Whether `auto` drifts in the data's units, and not in the prior's."""
    tethers: bool
    """Whether `auto` drifts about its member that holds still, and not about the prior's mean."""
    past_beliefs: int
    """How many `auto` keeps."""
    centres: bool
    """Whether the covariance can follow a slope that turns about the mean of its input."""
    constrained: frozenset[str]
    """Sites such as scales and shares."""


class Rule:
    """A way to choose γ. Rules are pytrees, and give 1 − γ for the whole gap ``dt``."""

    learns: ClassVar[bool] = True
    """False if `revise` always returns what `before` does."""
    reviews: ClassVar[bool] = False
    """True if it learns `rates` in `review`."""
    jumps: ClassVar[bool] = False
    """True if its 1 − γ is the probability of a reset."""
    needs_loss: ClassVar[bool] = False
    """True if it evaluates the loss away from the mean, so that one gradient is not enough."""

    def describe(self) -> str:
        """The public call that makes this rule, with its main setting."""
        raise NotImplementedError

    def drifts(self) -> bool:
        """False if γ is known to be 1 at every step."""
        return True

    def with_defaults(self, host: Host) -> "Rule":
        """Fill in the settings that the user left out, whose best values depend on the host."""
        return self

    def for_layout(self, layout: Layout) -> "Rule":
        """Fit the settings to a filter's parameters, or refuse those that do not fit."""
        return self

    def members(self, layout: Layout) -> list["Rule"]:
        """The rules that this one stands for in a filter."""
        return [self]

    def in_units(self, units: Units, prior: Prior) -> "Rule":
        """The rule for the next step, if its rates follow the rows' slopes."""
        return self

    def turns(self) -> jax.Array:
        """1 if the kernel acts in the coordinates of `Units.shear`, and otherwise 0."""
        return jnp.zeros(())

    def init(self, params: PyTree) -> PyTree:
        """What the rule carries from step to step."""
        return None

    def before(self, carry: PyTree, params: PyTree, dt: jax.Array) -> PyTree:
        """1 − γ as known before the labels, which is what scores and forecasts use."""
        raise NotImplementedError

    def revise(self, carry: PyTree, evidence: Evidence) -> tuple[PyTree, PyTree]:
        """1 − γ in the light of the batch, and the next carry."""
        return self.before(carry, evidence.mean, evidence.dt), carry

    def review(self, carry: PyTree, step: Passage, observed: jax.Array) -> PyTree:
        """The carry in the light of a finished step, which had a target if `observed`."""
        raise NotImplementedError

    def rates(self, carry: PyTree) -> Sites:
        """The δ per unit of time that `review` has arrived at."""
        raise NotImplementedError


@pytree
class LocalSearch(Rule):
    """A rule that looks for γ near a starting value: 1, or its previous answer."""

    per: Sharing = static()
    start: Start = static()

    def init(self, params: PyTree) -> PyTree:
        return fill(0.0, params, self.per) if self.start == "previous" else None

    def before(self, carry: PyTree, params: PyTree, dt: jax.Array) -> PyTree:
        if self.start == "one":
            return fill(0.0, params, self.per)
        return jax.tree.map(lambda forget: kernel.forget_over(forget, dt), carry)

    def search(self, start: PyTree, evidence: Evidence) -> PyTree:
        """Improve 1 − γ from `start`."""
        raise NotImplementedError

    def revise(self, carry: PyTree, evidence: Evidence) -> tuple[PyTree, PyTree]:
        dt = evidence.dt
        start = evidence.layers.hold_static(self.before(carry, evidence.mean, dt))
        found = self.search(start, evidence)
        found = jax.tree.map(lambda forget: jnp.where(dt > 0, forget, 0.0), found)
        if self.start == "previous":
            # Carried per unit of time, as the next gap may differ.
            carry = jax.tree.map(
                lambda new, old: jnp.where(dt > 0, kernel.forget_over(new, 1 / dt), old),
                found,
                carry,
            )
        return found, carry


def check_search(per: str, start: str) -> None:
    checks.one_of("per", per, SHARINGS)
    checks.one_of("start", start, ("one", "previous"))
