"""A network's filter corrects itself by past rows, and every prediction shows the same."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from scipy import special

import bnn_drift as bd
from bnn_drift.inference import Calibration
from tests.reference import KEY, linear_model, stream

RANDOM = np.random.default_rng(0)
CLASSES = 40
LABELS = RANDOM.integers(0, CLASSES, 3200)
X = np.float32(
    0.8 * RANDOM.normal(size=(CLASSES, 12))[LABELS] + 0.6 * RANDOM.normal(size=(3200, 12))
)
MODEL = bd.models.mlp(12, CLASSES, likelihood="categorical")
FILTER = bd.Filter(MODEL, bd.drift.fixed(delta=1e-4))


def run(labels=LABELS, flt=FILTER):
    return flt.run(flt.init(KEY), X, labels, batch_size=16)


usual = functools.cache(run)


def too_unsure(history):
    shares = np.asarray(history.prediction)
    return np.mean((shares.argmax(1) == LABELS) - shares.max(1))


def test_forty_classes_are_predicted_as_surely_as_they_turn_out():
    assert abs(too_unsure(usual()[1])) < 0.03
    plain = bd.Filter(MODEL, bd.drift.fixed(delta=1e-4), calibrate=False)
    assert too_unsure(run(flt=plain)[1]) > 0.1


def test_a_batch_has_no_say_in_its_own_calibration():
    later_differ = np.where(np.arange(len(LABELS)) < 1600, LABELS, 0)
    first, second = usual()[1].prediction, run(later_differ)[1].prediction
    np.testing.assert_array_equal(first[:1616], second[:1616])
    assert not np.allclose(first[1616:1632], second[1616:1632])


def test_moments_forecasts_scores_and_arviz_agree():
    state, x, y = usual()[0], X[:4], LABELS[:4]
    shares = np.asarray(FILTER.moments(state, x, dt=0.0).mean)
    own = np.log(shares[np.arange(4), y])
    np.testing.assert_allclose(FILTER.score(state, x, y, dt=0.0), own, atol=1e-3)
    drawn = FILTER.forecast(KEY, state, x, 2000, dt=0.0, noise=False)
    np.testing.assert_allclose(drawn.mean(0), shares, atol=0.02)
    tree = bd.to_arviz(FILTER, state, key=KEY, x=x, y=y, num_samples=2000, log_likelihood=True)
    exported = special.logsumexp(tree["log_likelihood"]["y"].values[0], 0) - np.log(2000)
    np.testing.assert_allclose(exported, own, atol=0.06)

    raw = FILTER.moments(dataclasses.replace(state, _calibration=None), x, dt=0.0).mean
    assert np.abs(raw - shares).max() > 0.1


def test_calibrated_draws_of_the_weights_are_good_networks():
    state = usual()[0]

    def accuracy(calibrated):
        draws = FILTER.sample(KEY, state, 8, calibrated=calibrated)
        logits = jax.vmap(lambda weights: MODEL.outputs(weights, X[-300:])[0])(draws)
        return np.mean(np.argmax(logits, 2) == LABELS[-300:])

    assert accuracy(True) > max(0.8, accuracy(False) + 0.05)


def test_a_full_reset_forgets_the_calibration():
    after, first = FILTER.predict(usual()[0], 0.0), FILTER.init(KEY)
    shares = [FILTER.moments(own, X[:4], dt=0.0).mean for own in (after, first)]
    np.testing.assert_allclose(*shares, atol=1e-4)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_a_model_that_is_no_network_is_left_alone(covariance):
    rule = bd.inference.gauss_newton(covariance)
    filters = [bd.Filter(linear_model(), bd.drift.fixed(0.99), rule, calibrate=c) for c in (1, 0)]
    scores = [flt.run(flt.init(KEY), *stream(20))[1].log_predictive for flt in filters]
    np.testing.assert_array_equal(*scores)


def test_a_correction_at_its_limit_hands_its_share_to_the_other():
    """Two corrections that do the same work, against least squares with the first held."""
    design = np.float32(RANDOM.normal(size=(4000, 1)) + 0.2 * RANDOM.normal(size=(4000, 2)))
    y = design @ np.float32([-0.2, 0.5]) + np.float32(RANDOM.normal(size=4000))

    def learn(now, rows):
        return now.learn(rows[0] * (rows[1] - rows[0] @ now.mean)[:, None], 20), None

    first = Calibration.first(("spread", "power"), trained=True)
    spread, power = jax.lax.scan(learn, first, (design.reshape(-1, 20, 2), y.reshape(-1, 20)))[
        0
    ].mean
    assert spread < 0.05
    assert power == pytest.approx(
        np.linalg.lstsq(design[:, 1:], y - spread * design[:, 0])[0][0], abs=0.07
    )
