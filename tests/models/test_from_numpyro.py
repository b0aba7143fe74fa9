import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from flax import nnx
from numpyro.contrib.module import random_eqx_module, random_nnx_module

import bnn_drift as bd
from bnn_drift._filter.members import layers_of
from tests.reference import KEY

EFFECTS = np.array([2.0, 3.0, 4.5, 1.0])


def demand(store, price, sales=None):
    centre = numpyro.sample("centre", dist.Normal(2.0, 1.5))
    spread = numpyro.sample("spread", dist.HalfNormal(2.0))
    with numpyro.plate("stores", len(EFFECTS)):
        effect = numpyro.sample("effect", dist.Normal(centre, spread))
    elasticity = numpyro.sample("elasticity", dist.LogNormal(0.0, 0.5))
    numpyro.deterministic("lift", effect - centre)
    rate = numpyro.deterministic("rate", jnp.exp(effect[store] - elasticity * price))
    numpyro.sample("sales", dist.Poisson(rate), obs=sales)


@pytest.fixture(scope="module")
def shop():
    random = np.random.default_rng(0)
    x = {"store": random.integers(0, 4, 600), "price": random.normal(0, 0.3, 600)}
    y = random.poisson(np.exp(EFFECTS[x["store"]] - 1.5 * x["price"]))
    model = bd.models.from_numpyro(demand, x, y, target="sales", static=["elasticity"])
    flt = bd.Filter(model, bd.drift.fixed(1.0), bd.inference.gauss_newton("full"))
    return flt, flt.run(flt.init(KEY), x, y, batch_size=50)[0], x, y


def test_a_hierarchical_model_finds_the_maximum_likelihood_effects(shop):
    import statsmodels.api as sm

    flt, state, x, y = shop
    design = np.column_stack([np.eye(4)[x["store"]], -x["price"]])
    fit = sm.GLM(y, design, sm.families.Poisson()).fit()
    posterior = flt.posterior(state)
    means = np.append(posterior.mean["effect"], posterior.mean["elasticity"])
    scales = np.append(posterior.scale["effect"], posterior.scale["elasticity"])
    assert np.all(np.abs(means - fit.params) < fit.bse)
    np.testing.assert_allclose(np.log(scales / fit.bse), 0, atol=0.4)


def test_a_reset_returns_to_the_hierarchical_prior_but_for_static_sites(shop):
    flt, state, _, _ = shop
    reset = flt.predict(state, gamma=0.0)
    draws = flt.sample(KEY, reset, 8000)
    assert set(draws) == {"centre", "spread", "effect", "elasticity", "lift"}
    np.testing.assert_allclose(draws["lift"], draws["effect"] - draws["centre"][:, None], atol=1e-5)
    np.testing.assert_allclose(np.std(draws["effect"], 0), np.hypot(1.5, 2.0), rtol=0.05)
    before, after = flt.posterior(state), flt.posterior(reset)
    np.testing.assert_allclose(after.mean["spread"], 2 * np.sqrt(2 / np.pi), rtol=1e-3)
    assert after.mean["elasticity"] == before.mean["elasticity"]


@pytest.mark.parametrize("gamma", [0.0, 1.0])
def test_a_warm_start_recovers_the_sites_of_its_samples(shop, gamma):
    flt, state, _, _ = shop
    samples = flt.sample(KEY, flt.predict(state, gamma=gamma), 8000)
    warm = flt.posterior(flt.init(KEY, samples=samples))
    for name, draws in samples.items():
        assert np.all(np.abs(warm.mean[name] - draws.mean(0)) < 0.05 * draws.std(0))
        np.testing.assert_allclose(warm.scale[name], draws.std(0), rtol=0.1)


def test_named_inputs_are_checked(shop):
    flt, state, x, y = shop
    with pytest.raises(ValueError, match=r"inputs are \['price', 'store'\]"):
        flt.step(state, {"price": x["price"]}, y)
    with pytest.raises(ValueError, match=r"x\['store'\] holds 0.5"):
        flt.step(state, x | {"store": np.full(600, 0.5)}, y)
    with pytest.raises(ValueError, match=r"row 0 has -1"):
        flt.step(state, x, -np.ones(600))


def by_hand(x):
    def weights(name, *shape):
        return numpyro.sample(name, dist.Normal(0, 1).expand(shape).to_event())

    return jnp.tanh(x @ weights("a/w", 1, 8) + weights("a/b", 8)) @ weights("b/w", 8)


def with_flax(x):
    rngs = nnx.Rngs(0)
    net = nnx.Sequential(nnx.Linear(1, 8, rngs=rngs), jnp.tanh, nnx.Linear(8, 1, rngs=rngs))
    return random_nnx_module("net", net, dist.Normal(0, 1))(x).squeeze()


def with_equinox(x):
    net = eqx.nn.MLP(1, "scalar", 8, 1, jnp.tanh, key=KEY)
    return jax.vmap(random_eqx_module("net", net, dist.Normal(0, 1)))(x)


@pytest.mark.parametrize("network", [by_hand, with_flax, with_equinox])
def test_a_network_with_a_zero_mean_prior_learns_a_curve(network):
    x = np.random.default_rng(0).uniform(-2, 2, (600, 1))
    y = np.cos(2 * x[:, 0])
    model = bd.models.from_numpyro(
        lambda x, y: numpyro.sample("y", dist.Normal(network(x), 0.2), obs=y), x, y
    )
    assert len(layers_of(model).names) == 2
    flt = bd.Filter(model, bd.drift.fixed(0.9999), bd.inference.gauss_newton("full", num_steps=1))
    _, history = flt.run(flt.predict(flt.init(KEY), 0.0), x, y)
    assert np.abs(np.asarray(history.prediction) - y)[-100:].mean() < 0.1


def test_linear_and_hand_non_centred_models_start_at_their_prior_mean():
    def model(x, y):
        log_scale = numpyro.sample("log_scale", dist.Normal(0, 1))
        z = numpyro.sample("z", dist.Normal(0, 1).expand([2]))
        numpyro.sample("y", dist.Normal(x @ (jnp.exp(log_scale) * z)), obs=y)

    assert not bd.models.from_numpyro(model, np.zeros((4, 2)), np.zeros(4)).randomized


def test_a_likelihood_without_a_closed_form_matches_its_maximum_likelihood_fit():
    import statsmodels.api as sm

    def model(x, y):
        w = numpyro.sample("w", dist.Normal(0, 3).expand([2]))
        numpyro.sample("y", dist.Gamma(4.0, 4.0 / jnp.exp(x @ w)), obs=y)

    random = np.random.default_rng(0)
    x = random.normal(size=(400, 2))
    y = random.gamma(4.0, np.exp(x @ [0.5, -1.0]) / 4)
    flt = bd.Filter(bd.models.from_numpyro(model, x, y), bd.drift.fixed(1.0))
    posterior = flt.posterior(flt.run(flt.init(KEY), x, y, batch_size=20)[0])
    fit = sm.GLM(y, x, sm.families.Gamma(sm.families.links.Log())).fit(scale=0.25)
    assert np.all(np.abs(posterior.mean["w"] - fit.params) < 0.5 * fit.bse)
    np.testing.assert_allclose(posterior.scale["w"], fit.bse, rtol=0.1)
