"""Past beliefs, against a Kalman filter that is told which rows belong together."""

import numpy as np
import optax
import pytest

import bnn_drift as bd
from tests.reference import FEATURES, KEY, NOISE, Kalman, assert_trees_close, linear_model

WEIGHTS = np.array([[2.0, -2.0, 1.0], [-2.0, 2.0, 2.0], [1.0, 2.0, -3.0]])
REGIME = np.repeat([0, 1, 2, 0, 2, 1, 0, 1, 2, 1, 0, 2], 100)
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(len(REGIME), FEATURES))
Y = np.sum(X * WEIGHTS[REGIME], axis=1) + NOISE * RANDOM.normal(size=len(X))


def told_the_regimes():
    filters = [Kalman() for _ in WEIGHTS]
    scores = [filters[own].update(X[[row]], Y[[row]])[1] for row, own in enumerate(REGIME)]
    return np.array(scores), filters[REGIME[-1]]


def test_the_default_goes_back_to_all_that_it_knew_of_a_regime(tmp_path):
    flt, (best, last) = bd.Filter(linear_model()), told_the_regimes()
    state, history = flt.run(flt.init(KEY), X, Y)
    # A return costs the surprise of its first row, and next to nothing afterwards.
    assert np.mean((best - history.log_predictive)[600:].reshape(-1, 100)[:, 3:]) < 0.02
    posterior = flt.posterior(state)
    assert np.all(abs(posterior.mean["w"] - last.mean) < last.scale)
    np.testing.assert_allclose(posterior.scale["w"], last.scale, rtol=0.3)

    half, _ = flt.run(flt.init(KEY), X[:750], Y[:750])
    bd.save(tmp_path / "half.ckpt", flt, half)
    assert_trees_close(flt.run(bd.load(tmp_path / "half.ckpt", flt), X[750:], Y[750:])[0], state, 0)


def test_a_belief_that_never_returns_leaves_the_bands_alone():
    flt, y = bd.Filter(linear_model()), Y[:100]
    x = np.tile(X[:100], (8, 1))
    state, _ = flt.run(flt.init(KEY), x, np.r_[y + 10 * X[:100, 0], np.tile(y, 7)])
    assert flt.moments(state, X[:8]).parameter_variance.mean() < 0.05 * NOISE**2


def test_a_full_shelf_gives_up_the_belief_that_was_idle_longest():
    full, idle = np.ones(3, bool), np.array([50.0, 300.0, 200.0])
    shelf = bd.drift.Shelf(filled=full, age=idle, idle=idle, stay=100.0 * full, returns=0.0 * full)
    assert shelf.place_for(True, ~full).tolist() == [False, True, False]
    assert shelf.place_for(True, idle == 300).tolist() == [False, False, True]  # it leads now
    assert not shelf.place_for(False, ~full).any()


def test_misuse_is_refused_by_name():
    with pytest.raises(ValueError, match="size"):
        bd.drift.recall(0)
    with pytest.raises(ValueError, match="more than one recall"):
        bd.Filter(linear_model(), [bd.drift.recall(), bd.drift.recall()])
    with pytest.raises(ValueError, match=r"bd\.Filter alone"):
        bd.optim.soft_reset(optax.sgd(0.1), drift=bd.drift.recall())
    assert (
        str(bd.Filter(linear_model(), [*bd.drift.auto(), bd.drift.recall(2)])).count("belief") == 2
    )
