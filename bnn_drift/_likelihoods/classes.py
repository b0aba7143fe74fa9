"""Bernoulli and categorical targets, in terms of their logits."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bnn_drift._likelihoods.base import (
    SMALLEST_CURVATURE,
    Likelihood,
    Outputs,
    log_mean_exp,
    masked,
    safe_log,
    unwrap,
)
from bnn_drift._likelihoods.elementwise import Elementwise
from bnn_drift._math import linalg
from bnn_drift._util import Sites

_FEW_CLASSES = 16


class Bernoulli(Elementwise):
    fields = ("logit",)
    wanted = "0 or 1"
    bounded_slope = discrete = True

    @property
    def logits(self) -> np.ndarray:
        return np.ones(self.size, bool)

    @staticmethod
    def unconstrain(distribution: dist.Distribution) -> tuple[Any, ...]:
        if isinstance(distribution, dist.BernoulliLogits):
            return (distribution.logits,)
        # Unlike NumPyro's, these stay invalid for a probability outside [0, 1].
        probs = jnp.where(abs(distribution.probs - 0.5) <= 0.5, distribution.probs, jnp.nan)
        return (safe_log(probs) - jnp.log1p(-jnp.minimum(probs, 1 - 1e-7)),)

    def distribution(self, parameters: Sites) -> dist.Distribution:
        return dist.BernoulliLogits(parameters["logit"])

    def accepts(self, y: Any) -> Any:
        return (y == 0) | (y == 1)

    def class_probabilities(self, eta: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(jnp.stack([-eta, eta], axis=1))

    def density(self, p: Sites, y: jax.Array, spread: Any = 0.0) -> jax.Array:
        return jax.nn.log_sigmoid((2 * y - 1) * p["logit"])

    def fisher(self, p: Sites, y: jax.Array) -> dict[tuple[str, str], Any]:
        return {("logit", "logit"): jax.nn.sigmoid(p["logit"]) * jax.nn.sigmoid(-p["logit"])}

    def log_predictive(self, outputs: Outputs, y: jax.Array) -> jax.Array:
        # The likelihood is smooth, so the points integrate it well as they are.
        if self.width > 1:
            return Likelihood.log_predictive(self, outputs, y)
        margins = (2 * y - 1) * outputs.points[:, 0]
        chance = jnp.mean(jax.nn.sigmoid(margins))
        # Where the chance underflows, the best point is within log(points) of the answer.
        return jnp.where(chance < 1e-30, jnp.max(margins), jnp.log(chance))


class Categorical(Likelihood):
    """Logits have shape (D, classes), for D labels in a row."""

    bounded_slope = discrete = True

    def __init__(
        self, example: dist.Distribution, shape: tuple[int, ...], learned: Collection[str]
    ) -> None:
        super().__init__(example, shape, learned)
        self.classes = self.learned["logits"][1]
        self.wanted = f"whole numbers from 0 to {self.classes - 1}"

    @property
    def logits(self) -> np.ndarray:
        return np.ones(self.size, bool)

    @classmethod
    def parameters(cls, distribution: dist.Distribution, shape: tuple[int, ...]) -> Sites:
        base = unwrap(distribution)
        logits = base.logits if isinstance(base, dist.CategoricalLogits) else safe_log(base.probs)
        classes = logits.shape[-1]
        # A class ruled out by a logit of −inf must not turn differences into NaN.
        logits = jnp.where(logits == -jnp.inf, -1e4, logits)
        return {"logits": jnp.broadcast_to(logits, (*shape, classes)).reshape(-1, classes)}

    def distribution(self, parameters: Sites) -> dist.Distribution:
        return dist.CategoricalLogits(parameters["logits"])

    def accepts(self, y: Any) -> Any:
        return (y >= 0) & (y < self.classes) & (y % 1 == 0)

    def _indicator(self, y: jax.Array) -> jax.Array:
        return y[:, None] == jnp.arange(self.classes)

    def log_prob(self, eta: jax.Array, unlearned: Sites, y: jax.Array) -> jax.Array:
        log_probs = jax.nn.log_softmax(eta.reshape(-1, self.classes))
        return jnp.sum(jnp.where(self._indicator(y), log_probs, 0))

    def log_predictive(self, outputs: Outputs, y: jax.Array) -> jax.Array:
        if self.classes > _FEW_CLASSES or len(outputs.offsets) == 1:
            return super().log_predictive(outputs, y)
        # With the points on the last axis, the softmax is one vectorised loop.
        logits = outputs.points.T.reshape(len(y), self.classes, -1)
        logits -= linalg.fold(jnp.maximum, logits, 1)[:, None]
        chosen = linalg.fold(jnp.add, jnp.where(self._indicator(y)[..., None], logits, 0), 1)
        total = linalg.fold(jnp.add, jnp.exp(logits), 1)
        return log_mean_exp(jnp.sum(masked(self._seen(y), chosen - jnp.log(total)), axis=0))

    def _seen(self, y: jax.Array) -> jax.Array | None:
        return None if len(y) == 1 else (y == y)[:, None]

    def class_probabilities(self, eta: jax.Array) -> jax.Array:
        return jax.nn.softmax(eta.reshape(-1, self.classes))

    def certainty(self, eta: jax.Array, unlearned: Sites) -> jax.Array:
        return jnp.prod(jnp.max(self.moments(eta, unlearned)[0], axis=1))

    def moments(self, eta: jax.Array, unlearned: Sites) -> tuple[jax.Array, jax.Array]:
        """Those of each class's indicator, with a last axis for the classes."""
        probs = self.class_probabilities(eta)
        return probs, probs * (1 - probs)

    def expand(
        self, eta: jax.Array, unlearned: Sites, y: jax.Array, spread: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        probs = self.class_probabilities(eta)
        root = jnp.sqrt(probs + SMALLEST_CURVATURE)
        blocks = masked(self._seen(y), root)[:, :, None] * (
            jnp.eye(self.classes) - probs[:, None, :]
        )
        whiten = blocks[:, :, None, :] * jnp.eye(len(y))[:, None, :, None]
        residual = masked(self._seen(y), (self._indicator(y) - probs) / root)
        return whiten.reshape(self.size, self.size), residual.ravel()
