"""A γ that never changes."""

import dataclasses
from typing import ClassVar

import jax
import numpy as np

from bnn_drift._util import PyTree, pytree
from bnn_drift.drift import _rates
from bnn_drift.drift._rates import Rates, RatesLike
from bnn_drift.drift._rule import Host, Layout, Rule


@pytree
class Fixed(Rule):
    learns: ClassVar[bool] = False

    delta: Rates

    def describe(self) -> str:
        return f"fixed(delta={_rates.in_words(self.delta, 3)})"

    def drifts(self) -> bool:
        return any(np.any(rate) for rate in jax.tree.leaves(self.delta))

    def with_defaults(self, host: Host) -> Rule:
        _rates.check_host(self.delta, host)
        return self

    def for_layout(self, layout: Layout) -> Rule:
        return dataclasses.replace(self, delta=_rates.for_layout(self.delta, layout))

    def before(self, carry: PyTree, params: PyTree, dt: jax.Array) -> PyTree:
        return _rates.forget_at(self.delta, params, dt)


@pytree
class Tethered(Fixed):
    """Its kernel has the prior's variance, but returns to the mean of the member that holds still.

    So it loosens what was learned, and changes an answer only where later rows ask for that.
    """

    def describe(self) -> str:
        return f"tethered(delta={_rates.in_words(self.delta, 3)})"


def fixed(gamma: RatesLike | None = None, *, delta: RatesLike | None = None) -> Rule:
    """Drift by the same γ = exp(−δ) in every unit of time.

    Parameters
    ----------
    gamma : float or dict, optional
        In [0, 1]. 1 keeps everything and 0 returns to the prior. A dict gives each site a number,
        or an array that broadcasts against its latents. Sites that it leaves out do not drift.
    delta : float or dict, optional
        The rate −log γ, in place of `gamma`. It keeps its precision when γ is very near 1.

    Returns
    -------
    rule
        A drift rule.

    Examples
    --------
    >>> no_drift = bd.drift.fixed(1.0)
    >>> slow_drift = bd.drift.fixed(delta=1e-5)
    >>> by_site = bd.drift.fixed(delta={"b": 1e-2, "w": [1e-4, 0.0]})
    """
    if gamma is not None and delta is None:
        return Fixed(delta=_rates.checked("gamma", gamma, is_gamma=True))
    if delta is not None and gamma is None:
        return Fixed(delta=_rates.checked("delta", delta, is_gamma=False))
    raise TypeError("fixed() takes exactly one of gamma and delta")
