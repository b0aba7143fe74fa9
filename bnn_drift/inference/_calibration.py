"""Two numbers that a network's filter learns about itself, from how its scores turn out.

A covariance that is not full overstates the variance of the outputs on familiar inputs, since it
cannot hold that the weights' errors cancel there. So a *spread* multiplies that variance, and a
*power* the logits. A small Kalman filter follows them, and takes the outer products of the scores'
gradients for their Fisher matrix. The scores say nothing of unfamiliar inputs, so whatever a row's
variance has beyond that of recent rows is left as it is.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._likelihoods import Likelihood, Outputs
from bnn_drift._math import kernel, linalg
from bnn_drift._util import pytree, static


class _Correction(NamedTuple):
    """All in the units in which it is learned: the spread itself, and the power's logarithm."""

    neutral: float
    low: float
    high: float
    scale: float
    """Its standard deviation before any row."""
    wander: float
    """The variance that it gains with each row."""


# Labels barely tell a small spread from none, and with none there would be nothing to explore.
_CORRECTIONS = {
    "spread": _Correction(1.0, 0.01, 1.0, 0.5, 1e-5),
    "power": _Correction(0.0, -math.log(8), math.log(4), 0.3, 1e-5),
}
_LONGEST_STEP = 0.5
_RECENT_ROWS, _FAMILIAR_ROW, _FAMILIAR_BATCH = 50, 3.0, 2.0
"""The last two multiply the variance that is typical of so many rows."""
NOTHING_SEEN = 1e30


@pytree
class Calibration:
    names: tuple[str, ...] = static()
    """The corrections that apply."""
    mean: jax.Array
    covariance: jax.Array
    start: jax.Array
    """The values that a reset returns to."""
    typical: jax.Array
    """The geometric mean of the total variance of recent rows' outputs, or `NOTHING_SEEN`."""

    @classmethod
    def first(cls, names: tuple[str, ...], trained: bool) -> "Calibration":
        """A `trained` network has earned its confidence, until the stream says otherwise."""
        starts = {name: own.neutral for name, own in _CORRECTIONS.items()}
        if trained:
            starts["spread"] = _CORRECTIONS["spread"].low
        mean = jnp.array([starts[name] for name in names], float)
        covariance = jnp.diag(jnp.array([_CORRECTIONS[name].scale ** 2 for name in names], float))
        typical = jnp.asarray(NOTHING_SEEN, float)
        return cls(names=names, mean=mean, covariance=covariance, start=mean, typical=typical)

    def _all(self, field: str) -> np.ndarray:
        return np.array(
            [getattr(_CORRECTIONS[name], field) for name in self.names], self.mean.dtype
        )

    def value(self, name: str) -> Any:
        return (
            self.mean[self.names.index(name)] if name in self.names else _CORRECTIONS[name].neutral
        )

    def deviation(self, total_variance: Any = None) -> jax.Array:
        """What multiplies the outputs' distance from their mean. By default, on a familiar row."""
        spread = self.value("spread")
        if total_variance is None:
            return jnp.sqrt(spread)
        limit = _FAMILIAR_ROW * self.typical
        return jnp.sqrt(spread + (1 - spread) * (1 - limit / jnp.maximum(total_variance, limit)))

    def sharpen(self, likelihood: Likelihood, eta: jax.Array) -> jax.Array:
        if "power" not in self.names:
            return eta
        return eta * jnp.exp(self.value("power") * likelihood.logits.astype(eta.dtype))

    def apply(self, likelihood: Likelihood, outputs: Outputs) -> Outputs:
        deviation = self.deviation(outputs.total_variance)[..., None, None]
        return dataclasses.replace(
            outputs,
            centre=self.sharpen(likelihood, outputs.centre),
            offsets=self.sharpen(likelihood, deviation * outputs.offsets),
        )

    def drift(self, forget: jax.Array) -> "Calibration":
        """What was learned of a belief fades with it."""
        first = np.diag(self._all("scale") ** 2)
        return dataclasses.replace(
            self,
            mean=kernel.push_mean(self.mean, self.start, forget),
            covariance=self.covariance + kernel.renewed(forget) * (first - self.covariance),
        )

    def _log_novelty(self, total_variance: jax.Array, observed: jax.Array) -> jax.Array:
        logs = jnp.where(observed, jnp.log(total_variance + 1e-30), 0)
        return jnp.sum(logs) / jnp.sum(observed) - jnp.log(self.typical)

    def finds_familiar(self, total_variance: jax.Array, observed: jax.Array) -> jax.Array:
        """Whether a batch whose outputs have these variances is like the recent ones."""
        return self._log_novelty(total_variance, observed) < math.log(_FAMILIAR_BATCH)

    def accustomed(self, total_variance: jax.Array, observed: jax.Array) -> "Calibration":
        """After such a batch."""
        rows = jnp.sum(observed)
        share = jnp.where(self.typical < NOTHING_SEEN, rows / (rows + _RECENT_ROWS), 1)
        logarithm = jnp.log(self.typical) + share * self._log_novelty(total_variance, observed)
        return dataclasses.replace(self, typical=jnp.exp(logarithm))

    def learn(self, slopes: jax.Array, rows: jax.Array) -> "Calibration":
        """From the gradients of so many rows' scores, which have shape (batch, corrections)."""
        identity = jnp.eye(len(self.names))
        room = self._all("scale") ** 2 - jnp.sum(self.covariance * identity, axis=1)
        wander = jnp.clip(room, 0, rows * self._all("wander"))
        root = linalg.cholesky(self.covariance + linalg.diagonal_matrix(wander))
        seen = linalg.matmul(slopes, root).T
        half = linalg.solve_lower(linalg.cholesky(identity + linalg.inner(seen, seen)), root.T)
        covariance = linalg.matmul(half.T, half)

        step = linalg.matvec(covariance, jnp.sum(slopes, axis=0))
        mean = self.mean + step / jnp.maximum(jnp.max(abs(step)) / _LONGEST_STEP, 1)
        # What a limit denies to one correction goes to the others, as far as they can stand in.
        low, high = self._all("low"), self._all("high")
        for index, column in enumerate(covariance):
            denied = jnp.clip(mean[index], low[index], high[index]) - mean[index]
            mean += denied * column / jnp.maximum(column[index], 1e-20)
        return dataclasses.replace(self, mean=jnp.clip(mean, low, high), covariance=covariance)
