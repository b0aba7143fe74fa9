"""What holds for a series at one moment, as a model for an ordinary filter."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bnn_drift.models._adapt import from_numpyro
from bnn_drift.models._model import Model


def regression(draws: dict[str, np.ndarray]) -> Model:
    """y = level + x · effect, with priors three times as wide as these draws of its sites."""
    latents = draws | {"noise": np.log(draws["noise"])}
    priors = {
        name: (own.mean(axis=0), 3 * own.std(axis=0) + 1e-5 * abs(own).mean(axis=0) + 1e-12)
        for name, own in latents.items()
    }

    def model(x: jax.Array, y: jax.Array | None = None) -> None:
        mean = numpyro.sample("level", dist.Normal(*priors["level"])) + jnp.zeros(len(x))
        if "effect" in priors:
            mean += x @ numpyro.sample("effect", dist.Normal(*priors["effect"]).to_event(1))
        noise = numpyro.sample("noise", dist.LogNormal(*priors["noise"]))
        numpyro.sample("y", dist.Normal(mean, noise), obs=y)

    features = draws["effect"].shape[1] if "effect" in draws else 1
    return from_numpyro(model, np.zeros((2, features)), draws["level"][:2])
