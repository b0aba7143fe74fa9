"""Filter and fit four regressions without drift, and compare with NUTS on all the rows."""

import argparse
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import bnn_drift as bd
from benchmarks._table import Table

FEATURES, CORRELATION = 5, 0.7
AIMS = {"run": (0.5, 1.25), "fit": (0.2, 1.15), "fit, sorted by target": (0.2, 1.15)}


def _noise() -> jax.Array:
    return numpyro.sample("noise", dist.HalfNormal(1.0))


# For each: the likelihood given the linear predictor, and the true intercept.
FAMILIES: dict[str, tuple[Callable[[jax.Array], dist.Distribution], float]] = {
    "linear, unknown noise": (lambda eta: dist.Normal(eta, _noise()), 1.0),
    "logistic": (lambda eta: dist.Bernoulli(logits=eta), 0.3),
    "Poisson, counts in the hundreds": (lambda eta: dist.Poisson(jnp.exp(eta)), 5.5),
    "Student-t": (lambda eta: dist.StudentT(4.0, eta, _noise()), 1.0),
}


def regression(name: str) -> Callable[..., None]:
    def model(x: jax.Array, y: jax.Array | None = None) -> None:
        w = numpyro.sample("w", dist.Normal(0, 1).expand([FEATURES]).to_event(1))
        b = numpyro.sample("b", dist.Normal(0, 5))
        numpyro.sample("y", FAMILIES[name][0](x @ w + b), obs=y)

    return model


def simulate(name: str, rows: int, seed: int) -> tuple[jax.Array, jax.Array]:
    random = np.random.default_rng(seed)
    covariance = CORRELATION + (1 - CORRELATION) * np.eye(FEATURES)
    x = jnp.asarray(random.multivariate_normal(np.zeros(FEATURES), covariance, rows))
    w = random.normal(0, 0.2 if name.startswith("Poisson") else 0.7, FEATURES)
    truth = {"w": jnp.asarray(w), "b": FAMILIES[name][1], "noise": 0.5}
    generator = numpyro.handlers.seed(numpyro.handlers.substitute(regression(name), truth), seed)
    return x, numpyro.handlers.trace(generator).get_trace(x)["y"]["value"]


def compare(name: str, rows: int, seeds: list[int], draws: int) -> dict[str, tuple[float, float]]:
    """For each way: the worst error of a mean, in NUTS sd, and the worst ratio of scales."""
    function = regression(name)
    model = bd.models.from_numpyro(function, *simulate(name, 8, 0))
    flt = bd.Filter(model, bd.drift.fixed(1.0), bd.inference.gauss_newton("full"))
    kernel = NUTS(function, dense_mass=True)
    mcmc = MCMC(kernel, num_warmup=500, num_samples=draws, progress_bar=False, jit_model_args=True)
    found: dict[str, list[tuple[float, float]]] = {way: [] for way in AIMS}
    for seed in seeds:
        (x, y), key = simulate(name, rows, seed), jax.random.key(seed)
        mcmc.run(key, x, y)
        start, order = flt.init(key), np.argsort(y)
        states = {
            "run": flt.run(start, x, y, batch_size=50)[0],
            "fit": flt.fit(start, x, y),
            "fit, sorted by target": flt.fit(start, x[order], y[order]),
        }
        for (way, state), (site, values) in itertools.product(
            states.items(), mcmc.get_samples().items()
        ):
            posterior = flt.posterior(state)
            mean, scale = np.mean(np.asarray(values), 0), np.std(np.asarray(values), 0)
            error = np.max(np.abs(np.asarray(posterior.mean[site]) - mean) / scale)
            ratio = np.exp(np.max(np.abs(np.log(np.asarray(posterior.scale[site]) / scale))))
            found[way].append((error, ratio))
    return {way: tuple(np.max(own, axis=0).tolist()) for way, own in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=4000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    table = Table("Regression", "By", "Worst over parameters and seeds", "Against NUTS")
    for name in FAMILIES:
        for way, (error, ratio) in compare(
            name, options.rows, options.seeds, options.draws
        ).items():
            table.row(name, way, "error of the mean, in sd", error, value=error, high=AIMS[way][0])
            table.row(name, way, "ratio of the sd", ratio, value=ratio, high=AIMS[way][1])


if __name__ == "__main__":
    main()
