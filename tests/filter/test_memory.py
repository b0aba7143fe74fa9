"""Stored rows keep old answers, and never count twice."""

import jax
import numpy as np
import pytest

import bnn_drift as bd
from tests.filter.test_retention import NETWORK, X, Y
from tests.reference import KEY, Kalman, assert_trees_close, kalman_filter, stream

FILTER = kalman_filter(1.0, memory=50)


def test_a_kalman_filter_stays_one():
    (x, y), exact = stream(400), Kalman()
    exact.update(x, y)
    posterior = FILTER.posterior(FILTER.run(FILTER.init(KEY), x, y)[0])
    np.testing.assert_allclose(posterior.mean["w"], exact.mean, atol=0.02 * exact.scale.min())
    np.testing.assert_allclose(posterior.scale["w"], exact.scale, rtol=1e-3)


def test_the_sample_is_even_and_leaves_out_rows_without_a_target():
    x, y = np.ones((400, 3)), np.where(np.arange(400) % 2, np.arange(400) / 400, np.nan)
    kept = np.concatenate(
        [FILTER.run(FILTER.init(jax.random.key(seed)), x, y)[0]._reservoir.y for seed in range(20)]
    )
    assert np.isin(kept, np.float32(y[1::2])).all()
    assert np.all(abs(np.histogram(kept, 4, (0, 1))[0] - 250) < 45)


def test_it_resumes_exactly_and_runs_under_jit(tmp_path):
    x, y = stream(200)
    whole, _ = FILTER.run(FILTER.init(KEY), x, y)
    bd.save(tmp_path / "part.ckpt", FILTER, FILTER.run(FILTER.init(KEY), x[:80], y[:80])[0])
    again = bd.load_filter(tmp_path / "part.ckpt", FILTER)
    assert_trees_close(
        again.run(bd.load(tmp_path / "part.ckpt", again), x[80:], y[80:])[0], whole, 0
    )
    assert_trees_close(jax.jit(FILTER.run)(FILTER.init(KEY), x, y)[0], whole, 1e-3)


def test_another_size_takes_the_rows_over_and_none_are_kept_unless_asked_for():
    state, _ = FILTER.run(FILTER.init(KEY), *stream(200))
    smaller = kalman_filter(1.0, memory=20)
    np.testing.assert_array_equal(smaller.adopt(state)._reservoir.y, state._reservoir.y[:20])
    assert kalman_filter(1.0).adopt(state)._reservoir is None
    with pytest.raises(ValueError, match="memory differ"):
        smaller.run(state, *stream(2))
    with pytest.raises(ValueError, match="memory"):
        kalman_filter(1.0, memory=-1)


def test_classes_that_no_longer_appear_are_kept():
    flt, tasks = bd.Filter(NETWORK, bd.drift.fixed(1.0), memory=200), []
    for pair in range(5):
        x, y = X[pair == Y // 2], Y[pair == Y // 2]
        tasks.append((x[:256], y[:256], x[-64:], y[-64:]))
    assert bd.retention(flt, flt.init(KEY), tasks).mean > 0.75  # the last pair alone is 0.2
