"""`run` alone on a hierarchy, against the exact posterior."""

import warnings

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bnn_drift as bd
from tests.reference import KEY


def stores(store, sales=None):
    mean = numpyro.sample("mean", dist.Normal(0, 500))
    spread = numpyro.sample("spread", dist.HalfNormal(100))
    with numpyro.plate("stores", 12):
        level = numpyro.sample("level", dist.Normal(mean, spread))
    numpyro.sample("sales", dist.Normal(level[store], 30), obs=sales)


def exact_spread(store, y):
    """Its mean and scale on a grid, with the stores' levels and their mean integrated out."""
    rows, grid = np.bincount(store), np.linspace(0.1, 300, 600)
    means = np.bincount(store, y) / rows
    covariances = 500.0**2 + (grid[:, None] ** 2 + 900 / rows)[:, None] * np.eye(len(rows))
    misfit = np.linalg.inv(covariances) @ means @ means + np.linalg.slogdet(covariances)[1]
    weights = np.exp(-(misfit - misfit.min() + (grid / 100) ** 2) / 2)
    mean = np.average(grid, weights=weights)
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=weights))


RANDOM = np.random.default_rng(1)
STORE = RANDOM.permutation(np.repeat(np.arange(12), [20] * 8 + [3] * 4))
SALES = RANDOM.normal(200, 20, 12)[STORE] + RANDOM.normal(0, 30, len(STORE))
FILTER = bd.Filter(bd.models.from_numpyro(stores, {"store": STORE}, SALES, target="sales"))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_spread_between_stores_is_learned_without_fit():
    state, _ = FILTER.run(FILTER.init(KEY), {"store": STORE}, SALES)
    found, (mean, scale) = FILTER.posterior(state), exact_spread(STORE, SALES)
    assert abs(found.mean["spread"] - mean) < 0.5 * scale
    assert 1 / 1.5 < found.scale["spread"] / scale < 1.5


def test_a_long_stream_leaves_the_spread_unsure_and_pins_the_levels():
    random, store = np.random.default_rng(0), np.arange(3000) % 12
    sales = random.normal(200, 15, 12)[store] + random.normal(0, 30, len(store))
    state, _ = FILTER.run(FILTER.init(KEY), {"store": store}, sales)
    found, (mean, scale) = FILTER.posterior(state, member=0), exact_spread(store, sales)
    assert abs(found.mean["spread"] - mean) < 0.5 * scale
    assert 1 / 1.3 < found.scale["spread"] / scale < 1.3
    drawn = FILTER.sample(KEY, state, 4000, member=0)["level"].std(0)
    np.testing.assert_allclose([found.scale["level"], drawn], 30 / np.sqrt(250), rtol=0.1)


@pytest.mark.parametrize(
    ("centre", "drift", "message"),
    [(1.0, None, "One Gaussian describes"), (0.0, bd.drift.fixed(1.0), "equal modes")],
)
def test_a_posterior_that_no_gaussian_describes_is_announced_once(centre, drift, message):
    def product(x, y=None):
        first, second = (numpyro.sample(name, dist.Normal(centre, 3.0)) for name in "ab")
        numpyro.sample("y", dist.Normal(first * second * x, 0.1), obs=y)

    x = np.linspace(-1, 1, 16)
    flt = bd.Filter(bd.models.from_numpyro(product, x, x), drift)
    with pytest.warns(RuntimeWarning, match=message):
        state, _ = flt.run(flt.init(KEY), x, x)
    with warnings.catch_warnings(action="error"):
        flt.run(state, x[:4], x[:4])
