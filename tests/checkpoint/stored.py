"""The filters behind ``tests/data/version-*``. Those files were saved from them: never edit one.

Beside each ``NAME.ckpt``, made by a run over the first 24 rows, ``NAME.npz`` holds what `answers`
gave in the release that wrote it.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax

import bnn_drift as bd

RANDOM = np.random.RandomState(1)
X = RANDOM.normal(size=(32, 2))
Y = X @ [1.0, -0.5] + 0.3 * RANDOM.normal(size=32)
SHOPS = {"shop": RANDOM.randint(0, 3, 32), "price": X[:, 0]}
SALES = RANDOM.poisson(np.exp(1 + 0.5 * SHOPS["shop"] - 0.3 * X[:, 0]))
WAITS = RANDOM.gamma(3.0, np.exp(0.3 * X[:, 0]))
LEARNED = 24


def shops(shop, price, y=None):
    centre = numpyro.sample("centre", dist.Normal(1, 1))
    spread = numpyro.sample("spread", dist.HalfNormal(1))
    with numpyro.plate("shops", 3):
        effect = numpyro.sample("effect", dist.Normal(centre, spread))
    slope = numpyro.sample("slope", dist.StudentT(4, 0, 1))
    numpyro.sample("y", dist.Poisson(jnp.exp(effect[shop] + slope * price)), obs=y)


def waits(x, y=None):
    w = numpyro.sample("w", dist.Normal(0, 0.5).expand([2]).to_event(1))
    shape = numpyro.sample("shape", dist.Gamma(4, 1))
    numpyro.sample("y", dist.Gamma(shape, jnp.exp(x @ w)), obs=y)


def folded(x, y=None):
    w = numpyro.sample("w", dist.Normal().expand([2]).to_event(1))
    noise = numpyro.sample("noise", dist.FoldedDistribution(dist.StudentT(3.0)))
    numpyro.sample("y", dist.Normal(x @ w, noise), obs=y)


def two_sites(shop, price, sales=None, wait=None):
    shares = numpyro.sample("shares", dist.Dirichlet(np.ones(3)))
    scale = numpyro.sample("scale", dist.FoldedDistribution(dist.StudentT(3.0)))
    numpyro.sample("sales", dist.Poisson(15 * shares[shop] * (1 + (price < -1))), obs=sales)
    numpyro.sample("wait", dist.Normal(3.0 + 0 * price, scale), obs=wait)


def best_of_two(context, carry):
    gammas = jnp.array([1.0, 0.9])
    return gammas[jnp.argmax(jax.vmap(context.log_predictive)(gammas))], carry + 1


@functools.cache
def linear():
    return bd.models.linear(2, noise=0.3)


def full():
    return bd.inference.gauss_newton("full")


def each_rule():
    return [
        bd.drift.fixed(0.95),
        bd.drift.changepoint(0.05),
        bd.drift.linearized(50.0, start="previous"),
        bd.drift.custom(best_of_two, carry=0, start=0.99),
    ]


def paper():
    temperature = bd.inference.variance_scaled(2.0)
    return bd.inference.elbo(num_steps=3, optimizer=optax.adam(0.05), temperature=temperature)


# name: (the filter, its inputs, its targets, whether a step draws no random numbers)
CASES = {
    "default-network": (lambda: bd.Filter(bd.models.mlp(2, hidden=(4,))), X, Y, True),
    "full-covariance": (lambda: bd.Filter(linear(), each_rule(), full()), X, Y, True),
    "hierarchical": (
        lambda: bd.Filter(
            bd.models.from_numpyro(shops, SHOPS, SALES, static=["slope"]),
            bd.drift.fixed(0.99),
            full(),
        ),
        SHOPS,
        SALES,
        True,
    ),
    "gamma-likelihood": (
        lambda: bd.Filter(bd.models.from_numpyro(waits, X, WAITS), bd.drift.fixed(0.99)),
        X,
        WAITS,
        False,
    ),
    "gradient-rule": (
        lambda: bd.Filter(linear(), bd.drift.gradient(0.05, start="previous"), paper()),
        X,
        Y,
        False,
    ),
}


def answers(flt, state, x, y, goes_on):
    """What a state says about the rows that it has not seen."""
    x, y = jax.tree.map(lambda rows: rows[LEARNED:], (x, y))
    moments = flt.moments(state, x)
    found = {
        "mean": moments.mean,
        "variance": moments.noise_variance + moments.parameter_variance,
        "score": flt.score(state, x, y),
    }
    if goes_on:
        history = flt.run(state, x, y)[1]
        found |= {"later_scores": history.log_predictive, "later_gamma": history.gamma}
    return found


LABELS = RANDOM.randint(0, 48, 32)


def network(covariance, **options):
    rule = bd.inference.gauss_newton(covariance, **options)
    return bd.Filter(bd.models.mlp(2, hidden=(4,)), bd.drift.fixed(0.99), rule)


def large_network():
    """Its members alternated between two widths of the prior."""
    return bd.Filter(bd.models.mlp(2, 48, hidden=(7,), likelihood="categorical"))


def pretrained():
    from flax import nnx

    net = nnx.Linear(2, 1, rngs=nnx.Rngs(0))
    net.kernel[...] = jnp.array([[0.8], [-0.4]])
    return bd.Filter(bd.models.from_module(net, X[:2], pretrained=True))


# Those of version 2 hold their answers in `extra`.
VERSION_2 = {
    "default-linear": (lambda: bd.Filter(linear()), X, Y),
    "diagonal": (lambda: network("diagonal"), X, Y),
    "diagonal-with-steps": (lambda: network("diagonal", num_steps=3), X, Y),
    "full": (lambda: network("full"), X, Y),
    "low-rank": (lambda: network("low_rank", rank=3), X, Y),
    "last-layer": (lambda: network("last_layer"), X, Y),
    "square-root": (lambda: bd.Filter(linear(), bd.drift.adaptive(), full()), X, Y),
    "large-network": (large_network, X, LABELS),
    "pretrained": (pretrained, X, Y),
}


def small_classifier():
    """Behind ``version-4/stored-rows.ckpt``, with ``memory=8`` and the labels ``Y > 0``."""
    return bd.models.mlp(2, hidden=(4,), likelihood="bernoulli")
