"""F⁻¹(Φ(z)) for each family of priors: in closed form where there is one, or else as a table."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr, ndtr
from numpyro.distributions import transforms
from scipy import special

REACH = 8.0
"""Latents beyond this many standard deviations, 6e-16 of the prior, are held at it."""
GRID = np.linspace(-REACH, REACH, 1025)


def look_up(table: np.ndarray, row: Any, z: jax.Array) -> jax.Array:
    """Interpolate in rows of values on the `GRID`."""
    # Counted from the middle, where a half prior's smallest values need every digit.
    position, middle = z / (GRID[1] - GRID[0]), len(GRID) // 2
    steps = jnp.clip(jnp.floor(position), -middle, middle - 1)
    cell, values = steps.astype(int) + middle, jnp.asarray(table, float)
    left, right = values[row, cell], values[row, cell + 1]
    return left + (position - steps) * (right - left)


def half_normal(z: jax.Array) -> jax.Array:
    """From a table, since the closed form would be half of a small model's compiled step."""
    tail = special.ndtr(-np.abs(GRID))
    values = np.sqrt(2) * np.where(GRID < 0, special.erfinv(tail), special.erfcinv(tail))
    return jnp.exp(look_up(np.log(values)[None], 0, z))


def _half_cauchy(z: jax.Array) -> jax.Array:
    tail = jnp.tan(math.pi / 2 * ndtr(jnp.where(z < 0, z, -z)))
    return jnp.where(z < 0, tail, 1 / tail)


def _odd(upper_tail: Callable[[jax.Array], jax.Array], z: jax.Array) -> jax.Array:
    """Extend a function of z ≥ 0 to an odd one, keeping the slope at 0."""
    sign = jnp.where(z < 0, -1.0, 1.0)
    return sign * upper_tail(sign * z)


def _cauchy(z: jax.Array) -> jax.Array:
    angle = math.pi * ndtr(-z)
    return jnp.sin(math.pi / 2 - angle) / jnp.sin(angle)


def _exponential(z: jax.Array) -> jax.Array:
    return jnp.where(z < 0, -jnp.log1p(-ndtr(jnp.minimum(z, 0))), -log_ndtr(-z))


def inside_unit(z: jax.Array) -> jax.Array:
    return jnp.clip(ndtr(z), 1e-6, 1 - 1e-6)


# Each works from the nearer tail, where 1 − Φ(z) would round to zero.
CLOSED_FORM: dict[type, Callable[[Any, jax.Array], jax.Array]] = {
    dist.HalfNormal: lambda d, z: d.scale * half_normal(z),
    dist.HalfCauchy: lambda d, z: d.scale * _half_cauchy(z),
    dist.Cauchy: lambda d, z: d.loc + d.scale * _odd(_cauchy, z),
    dist.Laplace: lambda d, z: d.loc - d.scale * _odd(lambda u: log_ndtr(-u) + math.log(2), z),
    dist.Logistic: lambda d, z: d.loc + d.scale * (_exponential(z) - _exponential(-z)),
    dist.Exponential: lambda d, z: _exponential(z) / d.rate,
    dist.Weibull: lambda d, z: d.scale * _exponential(z) ** (1 / d.concentration),
    dist.Uniform: lambda d, z: d.low + (d.high - d.low) * ndtr(z),
    dist.Gumbel: lambda d, z: d.loc - d.scale * jnp.log(_exponential(-z)),
}


def _log_gamma_table(shape: np.ndarray) -> np.ndarray:
    tail = special.ndtr(-np.abs(GRID))
    value = np.where(GRID < 0, special.gammaincinv(shape, tail), special.gammainccinv(shape, tail))
    return np.log(np.maximum(value, 1e-30))


def _logit_beta_table(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    tail = special.ndtr(-np.abs(GRID))
    lower, upper = special.betaincinv(a, b, tail), special.betaincinv(b, a, tail)
    return np.clip(np.where(GRID < 0, special.logit(lower), -special.logit(upper)), -69, 16)


def _asinh_t_table(df: np.ndarray) -> np.ndarray:
    value = -np.sign(GRID) * special.stdtrit(df, special.ndtr(-np.abs(GRID)))
    return np.clip(np.arcsinh(value), -69, 69)


def _log_excess_t_table(df: np.ndarray, cut: np.ndarray) -> np.ndarray:
    value = -special.stdtrit(df, special.stdtr(df, -cut) * special.ndtr(-GRID))
    return np.maximum.accumulate(np.log(np.clip(value - cut, 1e-12, 1e30)), axis=-1)


def _sticks(concentration: np.ndarray) -> tuple[np.ndarray, ...]:
    """A Dirichlet's shares are broken off in turn, each a Beta against all that follow."""
    following = np.cumsum(concentration[..., ::-1], axis=-1)[..., ::-1]
    return concentration[..., :-1], following[..., 1:]


def _even_sticks(like: jax.Array) -> np.ndarray:
    """What NumPyro's transform subtracts from the logits, so that zeros give equal shares."""
    return np.log(np.arange(like.shape[-1], 0, -1))


def _vine(concentration: np.ndarray, dimension: np.ndarray) -> tuple[np.ndarray, ...]:
    """An LKJ matrix's partial correlations are independent symmetric Betas on (−1, 1)."""
    column = np.tril_indices(int(dimension), -1)[1]
    shape = concentration[..., None] + (dimension - 2 - column) / 2
    return shape, shape


class Table(NamedTuple):
    """JAX has no differentiable quantiles for a family, so SciPy tabulates them.

    The table is on a scale u on which they are nearly linear in z.
    """

    constants: Callable[[Any], dict[str, Any]]
    """The parameters that the table depends on, which no other site may move."""
    tabulate: Callable[..., np.ndarray]
    to_value: Callable[[Any, jax.Array], jax.Array]
    entries: Callable[..., tuple[np.ndarray, ...]] | None = None
    """For a family of vectors: from the constants, each latent's arguments of `tabulate`."""
    from_value: Callable[[jax.Array], jax.Array] | None = None
    """For those too: u, given a value."""


def _fields(*names: str) -> Callable[[Any], dict[str, Any]]:
    return lambda d: {name: getattr(d, name) for name in names}


_STICKS, _CORRELATIONS = transforms.StickBreakingTransform(), transforms.CorrCholeskyTransform()
_TABLES = {
    dist.Gamma: Table(_fields("concentration"), _log_gamma_table, lambda d, u: jnp.exp(u) / d.rate),
    dist.Beta: Table(
        _fields("concentration1", "concentration0"),
        _logit_beta_table,
        lambda d, u: jax.nn.sigmoid(u),
    ),
    dist.StudentT: Table(_fields("df"), _asinh_t_table, lambda d, u: d.loc + d.scale * jnp.sinh(u)),
    dist.Dirichlet: Table(
        _fields("concentration"),
        _logit_beta_table,
        lambda d, u: _STICKS(u + _even_sticks(u)),
        _sticks,
        lambda value: _STICKS.inv(value) - _even_sticks(value[..., 1:]),
    ),
    dist.LKJCholesky: Table(
        _fields("concentration", "dimension"),
        _logit_beta_table,
        lambda d, u: _CORRELATIONS(u / 2),
        _vine,
        lambda value: 2 * _CORRELATIONS.inv(value),
    ),
}
_TABLES[dist.Chi2] = _TABLES[dist.Gamma]
_TABLES[dist.BetaProportion] = _TABLES[dist.Beta]
_TRUNCATED_T = Table(
    lambda d: {"df": d.base_dist.df, "cut": (d.low - d.base_dist.loc) / d.base_dist.scale},
    _log_excess_t_table,
    lambda d, u: d.low + d.base_dist.scale * jnp.exp(u),
)


def table_for(base: dist.Distribution) -> Table | None:
    if type(base) is dist.LeftTruncatedDistribution and type(base.base_dist) is dist.StudentT:
        return _TRUNCATED_T
    return _TABLES.get(type(base))
