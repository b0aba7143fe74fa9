"""The likelihood: a series is Gaussian but for its tails, as it is or under a root or logarithm."""

from typing import Any

import jax.numpy as jnp

SCALES = (1.0, 5.0, 40.0)
"""The factors by which a row's disturbances may have more variance than usual."""
FAR = 0.05
"""The chance of the third, over that of the second."""
WILD = 1e-4
"""The probability that a target has nothing to do with its series, as a sentinel has not."""
_FAR_ABOVE = 3.0


def warped(y: Any, power: Any, first: Any, xp: Any = jnp) -> tuple[Any, Any]:
    """Box and Cox's transform, which is 0 at the series' first value, and its derivative.

    Both are NaN for a target that only the power 1 allows.
    """
    first = xp.where(first == 0, 1, first)
    ratio = y / abs(first)
    log = xp.log(xp.where(ratio > 0, ratio, xp.nan))
    bent = xp.where(power == 0, log, xp.expm1(power * log) / xp.where(power == 0, 1, power))
    slope = xp.where(power == 1, 1, xp.exp((power - 1) * log)) / abs(first)
    return xp.where(power == 1, (y - first) / abs(first), bent), slope


def unwarped(value: Any, power: Any, first: Any, highest: Any, xp: Any = jnp) -> Any:
    """Far above the highest target it goes on straight, as nothing shows how it bends there.

    The exponential of a vague belief would otherwise have a mean that no data support.
    """
    first = xp.where(first == 0, 1, first)
    edge, slope = warped(_FAR_ABOVE * xp.maximum(highest, abs(first)), power, first, xp)
    below = xp.minimum(value, edge)
    root = xp.log(xp.maximum(1 + power * below, 1e-300)) / xp.where(power == 0, 1, power)
    bent = abs(first) * xp.exp(xp.where(power == 0, below, root)) + (value - below) / slope
    return xp.where(power == 1, first + abs(first) * value, bent)


def observed(amount: Any, is_signed: Any, is_whole: Any, xp: Any = jnp) -> Any:
    """As the series would report it. Its zeros have a model of their own."""
    amount = xp.where(is_whole, xp.round(amount), amount)
    return xp.where(is_signed, amount, xp.maximum(amount, 1.0 * is_whole))
