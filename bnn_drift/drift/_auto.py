"""The rules that the default filter runs side by side."""

import math
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bnn_drift._util import Sites, checks, pytree, static
from bnn_drift.drift._changepoint import Changepoint, Restart
from bnn_drift.drift._fixed import Fixed, Tethered
from bnn_drift.drift._paced import Jump, Paced, Still
from bnn_drift.drift._recall import places
from bnn_drift.drift._rule import Host, Layout, Rule

_RATES = (0.0, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
_HAZARDS = {1e-4: 1e4, 1e-3: 1.0}
"""For each, what multiplies the variance of a `Jump`: the rare ones are far longer."""
_SLOWER = 0.01
"""The pace of scales and shares beside other coefficients, and of slopes beside a level."""
_MOST_ALONE, _MOST_FOR_ENTRIES, _MOST_FOR_SITES = 6, 16, 48
"""How many parts may each drift alone, and the parameters up to which that is affordable."""


@pytree
class Gradual(Fixed):
    """One of `auto`'s rates. An optimiser takes it as it is."""

    rank: int = static()

    def plain(self) -> Rule:
        return Fixed(delta=self.delta)

    def members(self, layout: Layout) -> list[Rule]:
        if not (layout.paced or layout.tethers):
            return [self.plain()]
        if self.rank == 0:
            return [Still(delta=self.delta)]
        if layout.tethers:  # a network cannot tell the slowest rate from none
            return [Tethered(delta=self.delta)] * (self.rank > 1)
        rate, every = jnp.asarray(self.delta), _all_together(layout)
        found = [_paced(Paced, rate, every, layout.centres)]
        fastest = self.rank == len(_RATES) - 1
        # A level that has members of its own must not have twice a slope's chance.
        if fastest or not _each_is_alone(layout):
            found.append(_paced(Paced, 10 * _SLOWER * rate, every, layout.centres, 1 / _SLOWER))
        if fastest:  # its wide predictions take the first blow of a jump
            found.append(_paced(Paced, 10 * rate, every, layout.centres))
        # At the slowest rate, nobody can tell which coefficient moves.
        return found + [_paced(Paced, rate, own, False) for own in _alone(layout) if self.rank > 1]


@pytree
class Sudden(Changepoint):
    """One of `auto`'s hazards."""

    reach: float = static()

    def plain(self) -> Rule:
        return Changepoint(rate=self.rate)

    def members(self, layout: Layout) -> list[Rule]:
        if not (layout.paced or layout.tethers):
            return [self.plain()]
        if self.reach > 1:  # a network's restart goes all the way, so one hazard is enough
            return [self.restarting(layout)] * layout.paced
        return [*places(layout.past_beliefs), self.restarting(layout)]

    def restarting(self, layout: Layout) -> Rule:
        if not layout.paced:
            return Restart(rate=self.rate)
        return _paced(Jump, self.rate, _all_together(layout, self.reach), layout.centres)


@pytree
class Recall(Rule):
    size: int = static()

    def with_defaults(self, host: Host) -> Rule:
        if host != "filter":
            raise ValueError("recall keeps whole posteriors, so it is for bd.Filter alone")
        return self

    def members(self, layout: Layout) -> list[Rule]:
        usual = cast(Sudden, auto()[-1])
        return [*places(self.size), usual.restarting(layout)]


def holds_still(rule: Rule) -> bool:
    """Whether it is the first of `auto`'s rules."""
    return isinstance(rule, Gradual) and rule.rank == 0


def _paced(
    kind: type[Paced], rate: ArrayLike, pattern: Sites, centred: bool, level: float = 1.0
) -> Rule:
    numbers = [jnp.asarray(own, float) for own in (rate, level, centred)]
    return kind(pattern=pattern, rate=numbers[0], level=numbers[1], centred=numbers[2])


def _all_together(layout: Layout, pace: float = 1.0) -> Sites:
    paces = dict.fromkeys(layout.constrained, _SLOWER) | dict.fromkeys(layout.static, 0.0)
    return {
        n: np.full(own.shape, paces.get(n, pace), own.dtype) for n, own in layout.template.items()
    }


def _each_is_alone(layout: Layout) -> bool:
    sizes = {name: own.size for name, own in layout.template.items()}
    moving = sum(size for name, size in sizes.items() if name not in layout.static)
    return moving <= _MOST_ALONE and sum(sizes.values()) <= _MOST_FOR_ENTRIES


def _alone(layout: Layout) -> list[Sites]:
    """A pattern for each coefficient if there are few, and otherwise for each site."""
    rest = {name: np.zeros(own.shape, own.dtype) for name, own in layout.template.items()}
    moving = {name: own for name, own in rest.items() if name not in layout.static}
    size = sum(own.size for own in rest.values())
    if _each_is_alone(layout):
        return [
            rest | {name: entry.reshape(own.shape)}
            for name, own in moving.items()
            for entry in np.eye(own.size, dtype=own.dtype)
        ]
    if len(moving) > _MOST_ALONE or size > _MOST_FOR_SITES:
        return []
    return [rest | {name: own + 1} for name, own in moving.items()]


def auto(time_scale: ArrayLike = 1.0) -> tuple[Rule, ...]:
    """Drift with nothing to tune: several rules, which the filter weighs by evidence.

    One rule holds still, five follow gradual change at rates from 1e-5 to 1e-1, and two catch
    jumps, at hazards of 1e-4 and 1e-3. For a network, a rate is δ itself, and the drift is about
    the weights of the member that holds still, so that old answers stay unless new rows contradict
    them. For other models a rate is a pace in the data's units: the variance that a coefficient's
    step adds to its effect, over that of the noise. Each rate then runs as several members, in
    which all coefficients move, or mainly the level, or one alone. A small model also gets
    `recall`. ``print(flt)`` lists the members.

    Parameters
    ----------
    time_scale : float
        A typical gap between steps, in the units of ``dt``.

    Returns
    -------
    tuple of rules
        Add your own with ``[*bd.drift.auto(), rule]``.

    Examples
    --------
    >>> hourly_rows_timed_in_seconds = bd.drift.auto(time_scale=3600.0)
    """
    checks.scalar("time_scale", time_scale)
    checks.positive("time_scale", time_scale)
    per_unit = 1 / jnp.asarray(time_scale, float)
    return (
        *(Gradual(delta=rate * per_unit, rank=rank) for rank, rate in enumerate(_RATES)),
        *(
            Sudden(rate=-math.log1p(-hazard) * per_unit, reach=reach)
            for hazard, reach in _HAZARDS.items()
        ),
    )


def recall(size: int = 8) -> Rule:
    """Keep past beliefs, and go back to one that fits again.

    One member restarts when a batch contradicts it, and the belief that it gives up is stored.
    Each stored belief is a member too: the hypothesis that its regime is back. It is weighed by
    its evidence, and learns only while it leads. Its chance of returning grows each time it does.

    Parameters
    ----------
    size : int
        The most beliefs to keep. The one that has been idle for longest makes room. Each costs as
        much time and memory as any other member.

    Returns
    -------
    rule
        A drift rule. ``[*bd.drift.auto(), bd.drift.recall(16)]`` replaces `auto`'s own.

    Examples
    --------
    >>> flt = bd.Filter(bd.models.linear(8), bd.drift.recall(size=4))
    """
    checks.count("size", size)
    return Recall(size=size)
