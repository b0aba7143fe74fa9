"""What an error means: usual noise, a larger disturbance, a wild target, or a state's jump."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from bnn_drift.models import series

_ALARM, _JUMP = 3.2, 3.0
"""The deviations beyond which an error is a surprise, and a jump's variance over its square."""


class Verdict(NamedTuple):
    log_density: jax.Array
    wild: jax.Array
    """The probability that the target has nothing to do with the series."""
    is_large: jax.Array
    """The probability that its disturbances were not of the usual size."""
    larger: jax.Array
    """The further variance that the disturbances seem to have had, over their usual one."""


def weigh(
    error: jax.Array, doubt: jax.Array, noise: jax.Array, tails: jax.Array, count: jax.Array
) -> Verdict:
    """Under each of the scales the error follows Student's t, as the noise is an estimate."""
    totals, freedom = doubt + np.array(series.SCALES) * noise, jnp.maximum(count, 1)
    chances = jnp.stack([1 - tails - tails * series.FAR, tails, tails * series.FAR])
    tame = jnp.log(chances) - jnp.log(2 * np.pi * totals) / 2 - 0.25 / freedom
    tame -= (freedom + 1) / 2 * jnp.log1p(error**2 / totals / freedom)
    width = 10 * jnp.sqrt(totals[0])
    found = jnp.append(tame, jnp.log(series.WILD / np.pi * width / (width**2 + error**2)))
    wild, each = jax.nn.softmax(found)[-1], jax.nn.softmax(tame)
    larger = (1 / (each @ (1 / totals)) - totals[0]) / noise * (1 - wild)
    return Verdict(special.logsumexp(found), wild, each[1:].sum(), larger)


def probit(margin: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Of a standard normal above −margin: the log chance, the mean and the variance lost."""
    margin = jnp.maximum(margin, -25)
    log_chance = jnp.log(special.erfc(-margin / 2**0.5) / 2)
    mean = jnp.exp(-(margin**2) / 2 - log_chance) / (2 * np.pi) ** 0.5
    return log_chance, mean, jnp.clip(mean * (mean + margin), 0, 1)


def excess(error: jax.Array, variance: jax.Array, count: jax.Array) -> jax.Array:
    """The part of an error that is a surprise, to a noise that rests on so many rows."""
    usual = _ALARM * jnp.sqrt(variance) * (1 + 3 / (count + 1e-3))
    return jnp.sign(error) * jnp.maximum(abs(error) - usual, 0)


def jumps(now: jax.Array, before: jax.Array) -> jax.Array:
    """A surprise that repeats on a state is that state's jump. This is the jump's variance."""
    return _JUMP * (now * before > 0) * jnp.minimum(now**2, before**2)
