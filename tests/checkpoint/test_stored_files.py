"""Files that earlier releases wrote open, and predict as they did then."""

import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import bnn_drift as bd
from tests.checkpoint import stored

FOLDER = Path(__file__).parents[1] / "data" / "version-1"


@pytest.mark.parametrize("name", stored.CASES)
def test_a_version_1_checkpoint_predicts_as_it_did(name):
    make, *data = stored.CASES[name]
    flt = bd.load_filter(FOLDER / f"{name}.ckpt", make())
    found = stored.answers(flt, bd.load(FOLDER / f"{name}.ckpt", flt), *data)
    with np.load(FOLDER / f"{name}.npz") as then:
        assert set(then) == set(found)
        for answer, values in found.items():
            np.testing.assert_allclose(values, then[answer], 1e-3, 1e-4, err_msg=answer)


def test_a_version_1_network_loads_into_todays_default_filter_and_is_saved_again(tmp_path):
    make, *data = stored.CASES["default-network"]
    flt = make()
    bd.save(tmp_path / "again.ckpt", flt, bd.load(FOLDER / "default-network.ckpt", flt))
    found = stored.answers(flt, bd.load(tmp_path / "again.ckpt", flt), *data)
    with np.load(FOLDER / "default-network.npz") as then:
        # The forecasts are a step ahead, and today's drift no longer pulls towards the start.
        np.testing.assert_allclose(found["mean"], then["mean"], atol=0.1)
        assert found["later_scores"].mean() > then["later_scores"].mean()
    old = bd.load_filter(FOLDER / "default-network.ckpt", flt)
    posteriors = [
        own.posterior(bd.load(FOLDER / "default-network.ckpt", own)) for own in (old, flt)
    ]
    jax.tree.map(np.testing.assert_array_equal, *(own.mean for own in posteriors))


def test_a_pickled_optimiser_state_still_goes_on():
    state = pickle.loads((FOLDER / "soft-reset-state.pickle").read_bytes())
    params = {"w": jnp.arange(3.0) - 0.3}
    updates, state = bd.optim.soft_reset(optax.sgd(0.1)).update({"w": jnp.ones(3)}, state, params)
    np.testing.assert_allclose(updates["w"], -0.1, rtol=1e-5)
    assert state.carry.steps == 4


def test_a_folded_prior_of_version_1_keeps_its_posterior():
    """That release could use one only from a warm start, here of noise = 0.3 ± 0.03."""
    path = FOLDER / "folded-prior.ckpt"
    flt = bd.load_filter(path, bd.models.from_numpyro(stored.folded, stored.X, stored.Y))
    found = flt.posterior(bd.load(path, flt))
    with np.load(FOLDER / "folded-prior.npz") as then:
        np.testing.assert_allclose(found.mean["noise"], then["mean"], rtol=0.01)
        np.testing.assert_allclose(found.scale["noise"], then["scale"], rtol=0.03)


def test_a_version_2_checkpoint_scores_as_it_did():
    path, y = (
        FOLDER.with_name("version-2") / "two-sites.ckpt",
        {"sales": stored.SALES, "wait": stored.WAITS},
    )
    flt = bd.load_filter(path, bd.models.from_numpyro(stored.two_sites, stored.SHOPS, y))
    found = flt.score(bd.load(path, flt), stored.SHOPS, y)
    np.testing.assert_allclose(found, bd.load_extra(path)["score"], 1e-3)


def test_a_version_2_network_keeps_its_calibration():
    path = FOLDER.with_name("version-2") / "calibrated-network.ckpt"
    model = bd.models.mlp(6, 8, hidden=(48,), likelihood="categorical")
    flt, then = bd.load_filter(path, model), bd.load_extra(path)
    found = flt.moments(bd.load(path, flt), np.float32(then["x"])).mean
    np.testing.assert_allclose(found, then["shares"], atol=1e-3)
    assert np.abs(found - np.array(then["uncalibrated"])).max() > 0.02


@pytest.mark.parametrize("name", stored.VERSION_2)
def test_a_version_2_checkpoint_of_each_covariance_goes_on_as_it_did(name):
    make, x, y = stored.VERSION_2[name]
    path, todays = FOLDER.with_name("version-2") / f"{name}.ckpt", make()
    flt, then = bd.load_filter(path, todays), bd.load_extra(path)
    for answer, values in stored.answers(flt, bd.load(path, flt), x, y, True).items():
        np.testing.assert_allclose(values, then[answer], 2e-3, 2e-4, err_msg=answer)

    # The program that saved it, under today's defaults.
    scores = todays.score(bd.load(path, todays), x[stored.LEARNED :], y[stored.LEARNED :])
    assert abs(np.mean(scores - then["score"])) < 0.05


def test_a_scanned_network_saved_under_the_wrong_fan_in_opens():
    from flax import nnx

    class Scanned(nnx.Module):
        def __init__(self, activation):
            keys = jax.random.split(jax.random.key(0), 3)
            self.blocks = nnx.vmap(lambda key: nnx.Linear(4, 4, rngs=nnx.Rngs(key)))(keys)
            self.head, self.activation = nnx.Linear(4, 1, rngs=nnx.Rngs(0)), activation

        def __call__(self, x):
            @nnx.scan(in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
            def through(hidden, block):
                return self.activation(block(hidden))

            return self.head(through(x, self.blocks))

    path = FOLDER.with_name("version-2") / "scanned-network.ckpt"
    x = np.float32(np.random.default_rng(0).normal(size=(32, 4)))
    flt = bd.Filter(bd.models.from_module(Scanned(jnp.tanh), x), bd.drift.fixed(0.999))
    with np.load(path.with_suffix(".npz")) as then:
        found = flt.moments(bd.load(path, flt), x).mean
        np.testing.assert_allclose(found, then["predictions"], atol=1e-4)
    with pytest.raises(ValueError, match="different model"):
        bd.load_filter(path, bd.models.from_module(Scanned(jnp.sin), x))


def test_a_version_3_default_filter_opens_with_its_early_rows():
    path, x, y = FOLDER.with_name("version-3") / "early-rows.ckpt", stored.SHOPS, stored.SALES
    flt = bd.load_filter(path, bd.models.from_numpyro(stored.shops, x, y))
    state, then = bd.load(path, flt), bd.load_extra(path)
    np.testing.assert_array_equal(state._early.y[: stored.LEARNED, 0], y[: stored.LEARNED])
    for answer, values in stored.answers(flt, state, x, y, False).items():
        np.testing.assert_allclose(values, then[answer], 2e-3, 2e-4, err_msg=answer)


def test_a_version_4_network_opens_with_its_layers_and_stored_rows():
    path, y = FOLDER.with_name("version-4") / "stored-rows.ckpt", stored.Y > 0
    flt = bd.load_filter(path, stored.small_classifier())
    state, then = bd.load(path, flt), bd.load_extra(path)
    assert np.isin(state._reservoir.x, np.float32(stored.X[: stored.LEARNED])).all()
    for answer, values in stored.answers(flt, state, stored.X, y, False).items():
        np.testing.assert_allclose(values, then[answer], 2e-3, 2e-4, err_msg=answer)
