"""The temperatures λ that multiply each parameter's KL term."""

from collections.abc import Mapping
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bnn_drift._math import Gaussian
from bnn_drift._util import PyTree, Sites, checks, pytree


class Temperature:
    """A way to give λ for each site. A traced negative λ becomes NaN, which flags the step."""

    def describe(self) -> str:
        raise NotImplementedError

    def check(self, template: Sites) -> None:
        """Refuse settings that do not fit the model's sites."""

    def remember(self, belief: Gaussian, memory: PyTree) -> PyTree:
        """What to keep of the belief after an update, given what was kept before."""
        return memory

    def resolve(self, template: Sites, memory: PyTree) -> Sites:
        raise NotImplementedError


@pytree
class Uniform(Temperature):
    lam: jax.Array

    def describe(self) -> str:
        return f"{self.lam:.3g}"

    def resolve(self, template: Sites, memory: PyTree) -> Sites:
        return dict.fromkeys(template, _flag_negative(self.lam))


@pytree
class BySite(Temperature):
    lam: Sites
    """Sites that this leaves out get 1."""

    def describe(self) -> str:
        return f"given for {', '.join(self.lam)}"

    def check(self, template: Sites) -> None:
        for name, value in self.lam.items():
            if name not in template:
                raise ValueError(f"temperature names {name!r}, but the sites are {list(template)}")
            if not checks.broadcasts(jnp.shape(value), template[name].shape):
                raise ValueError(
                    f"temperature[{name!r}] has shape {jnp.shape(value)}, which does not fit the "
                    f"site's shape {template[name].shape}"
                )

    def resolve(self, template: Sites, memory: PyTree) -> Sites:
        return {name: _flag_negative(self.lam.get(name, 1.0)) for name in template}


@pytree
class VarianceScaled(Temperature):
    """λᵢ = λ̂σᵢ², with σ from before the drift, which turns eq. 11 into eq. 12."""

    lam: jax.Array

    def describe(self) -> str:
        return f"variance_scaled({self.lam:.3g})"

    def remember(self, belief: Gaussian, memory: PyTree) -> PyTree:
        return belief.marginal_variance()

    def resolve(self, template: Sites, memory: PyTree) -> Sites:
        return jax.tree.map(lambda variance: _flag_negative(self.lam) * variance, memory)


TemperatureLike: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | VarianceScaled


def _flag_negative(value: ArrayLike) -> jax.Array:
    return jnp.where(jnp.less(value, 0), jnp.nan, value)


def variance_scaled(lam: ArrayLike) -> VarianceScaled:
    """The temperatures of Galashov et al. (2024): λᵢ = lam · σᵢ², with σ from before the drift.

    They turn eq. 11 into eq. 12, and the filter into Bayesian Soft Reset. That trains networks
    well, but its posterior is not calibrated.

    Parameters
    ----------
    lam : float
        λ̂. It weighs the KL against the log-likelihood *summed* over the batch, so multiply a
        value meant for a mean loss by the batch size.

    Returns
    -------
    temperature
        For ``temperature=`` of `elbo` or `gauss_newton`.

    Examples
    --------
    >>> rule = bd.inference.elbo(temperature=bd.inference.variance_scaled(0.01))
    """
    checks.scalar("lam", lam)
    checks.positive("the temperature lam", lam)
    return VarianceScaled(lam=jnp.asarray(lam, float))


def checked(temperature: TemperatureLike, *, allow_zero: bool) -> Temperature:
    def convert(label: str, value: ArrayLike) -> jax.Array:
        (checks.non_negative if allow_zero else checks.positive)(label, value)
        return jnp.asarray(value, float)

    if isinstance(temperature, VarianceScaled):
        return temperature
    if isinstance(temperature, Mapping):
        return BySite(lam={n: convert(f"temperature[{n!r}]", v) for n, v in temperature.items()})
    if np.ndim(temperature):
        raise ValueError("temperature must be one number; give arrays as {site: array}")
    return Uniform(lam=convert("temperature", temperature))
