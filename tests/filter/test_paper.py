"""The paper's method in one line."""

import numpy as np
import pytest

import bnn_drift as bd
from tests.reference import KEY, assert_trees_close

MODEL = bd.models.mlp(8, 3, hidden=(16,), activation="relu", likelihood="categorical")
STREAM = bd.streams.abrupt(KEY, (6400, 8), period=3200, num_classes=3)
FILTER = bd.bayesian_soft_reset(MODEL, batch_size=16)


def test_with_nothing_set_it_learns_in_batches_and_resets_at_a_change():
    start = FILTER.init(KEY)
    _, history = FILTER.run(start, STREAM.x, STREAM.y)
    assert history.gamma.shape == history.kl.shape[:1] == (400,)
    forgotten = 1 - history.gamma
    assert forgotten[200:210].mean() > 2 * forgotten[100:200].mean()
    assert history.log_predictive[-800:].mean() > 0.7 * np.log(1 / 3)
    expected = {name: 0.05 * 0.9 * own for name, own in MODEL.prior_scale().items()}
    for name, scale in FILTER.posterior(start).scale.items():
        np.testing.assert_allclose(scale, expected[name], rtol=1e-5)


def test_its_default_rates_hold_for_a_sharp_likelihood():
    flt, y = bd.bayesian_soft_reset(bd.models.linear(8, noise=0.05)), STREAM.x.sum(1) / 10
    _, history = flt.run(flt.init(KEY), STREAM.x, y)
    assert abs(history.prediction - y)[-800:].mean() < 0.1


def test_it_resumes_with_its_batch_size(tmp_path):
    x, y = STREAM.x[:64], STREAM.y[:64]
    whole, _ = FILTER.run(FILTER.init(KEY), x, y)
    bd.save(tmp_path / "half.ckpt", FILTER, FILTER.run(FILTER.init(KEY), x[:32], y[:32])[0])
    again = bd.load_filter(tmp_path / "half.ckpt", bd.bayesian_soft_reset(MODEL))
    state, history = again.run(bd.load(tmp_path / "half.ckpt", again), x[32:], y[32:])
    assert_trees_close(state, whole, 0)
    assert history.kl.shape == (2, 1)


def test_a_batch_that_its_rates_are_not_set_for_is_refused():
    state, x, y = FILTER.init(KEY), STREAM.x[:32], STREAM.y[:32]
    for call in (FILTER.step, FILTER.update, lambda *rows: FILTER.run(*rows, batch_size=32)):
        with pytest.raises(ValueError, match="set for batches of 16 rows"):
            call(state, x, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": 0.1}, "no effect with steps=1"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"gamma_rate": -1.0}, "gamma_rate must be positive"),
        ({"per": "site"}, "per must be one of"),
    ],
)
def test_bad_settings_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        bd.bayesian_soft_reset(MODEL, **options)
