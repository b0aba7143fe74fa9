"""On a linear-Gaussian stream, every part of the filter has an exact answer."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import bnn_drift as bd
from tests.reference import (
    KEY,
    NOISE,
    Kalman,
    assert_trees_close,
    kalman_filter,
    linear_model,
    stream,
)


def assert_same_posterior(flt, state, kalman, member=None):
    posterior = flt.posterior(state, member=member)
    np.testing.assert_allclose(posterior.mean["w"], kalman.mean, atol=2e-4)
    np.testing.assert_allclose(posterior.scale["w"], kalman.scale, rtol=5e-4)


@pytest.mark.parametrize(
    ("covariance", "batch_size"), [("full", 1), ("full", 2), ("full", 7), ("low_rank", 2)]
)
def test_the_kalman_filter_is_reproduced_with_gaps_and_missing_targets(covariance, batch_size):
    x, y = stream(101)
    random = np.random.default_rng(1)
    gaps, seen = random.exponential(size=101), random.random(101) > 0.2
    flt = bd.Filter(linear_model(), bd.drift.fixed(0.95), bd.inference.gauss_newton(covariance))
    state, history = flt.run(flt.init(KEY), x, y, batch_size=batch_size, dt=gaps, mask=seen)
    history, kalman = jax.device_get(history), Kalman()
    for step, start in enumerate(range(0, 101, batch_size)):
        batch = np.arange(start, min(start + batch_size, 101))
        gamma = 0.95 ** gaps[batch].sum()
        kalman.predict(gamma)
        mean, spread = kalman.predictive(x[batch])
        np.testing.assert_allclose(history.gamma[step], gamma, rtol=1e-5)
        np.testing.assert_allclose(history.prediction[batch], mean, atol=1e-3)
        np.testing.assert_allclose(history.noise_variance[batch], NOISE**2, rtol=1e-5)
        np.testing.assert_allclose(
            history.parameter_variance[batch], np.diag(spread) - NOISE**2, rtol=1e-3
        )
        batch = batch[seen[batch]]
        rows, joint = kalman.update(x[batch], y[batch]) if len(batch) else ([], 0)
        np.testing.assert_allclose(history.log_predictive[batch], rows, atol=1e-3)
        np.testing.assert_allclose(history.log_evidence[step], joint, atol=1e-3)
    assert np.isnan(history.log_predictive[~seen]).all()
    assert_same_posterior(flt, state, kalman)


@pytest.fixture(scope="module")
def trained():
    flt, kalman, (x, y) = kalman_filter(0.9), Kalman(), stream(30)
    for row in range(30):
        kalman.predict(0.9)
        kalman.update(x[row : row + 1], y[row : row + 1])
    return flt, flt.run(flt.init(KEY), x, y)[0], kalman


def drifted(kalman, gamma):
    copy = Kalman()
    copy.mean, copy.covariance = kalman.mean, kalman.covariance
    copy.predict(gamma)
    return copy


def test_predict_and_update_add_up_to_a_step(trained):
    flt, state, kalman = trained
    x, y = stream(2, seed=1)
    predicted = flt.predict(state, dt=3.0)
    assert_same_posterior(flt, predicted, drifted(kalman, 0.9**3))
    assert_same_posterior(flt, flt.predict(state, gamma=0.5), drifted(kalman, 0.5))
    halves, half_info = flt.update(predicted, x, y)
    whole, info = flt.step(state, x, y, dt=3.0)
    assert_trees_close(halves, whole)
    assert_trees_close(half_info.log_predictive, info.log_predictive)


def test_a_late_label_is_scored_at_its_horizon(trained):
    flt, state, kalman = trained
    x, y = stream(2, seed=1)
    expected, _ = drifted(kalman, 0.9**7).update(x, y)
    np.testing.assert_allclose(flt.score(state, x, y, dt=7.0), expected, atol=1e-3)


def test_forecasts_have_the_exact_law_at_one_horizon_and_along_paths(trained):
    flt, state, kalman = trained
    x = np.array([[1.0, 0.5, 0.0], [1.0, 0.0, 0.5]])
    mean, covariance = drifted(kalman, 0.9**5).predictive(x)
    draws = np.asarray(flt.forecast(KEY, state, x, 40_000, dt=5.0))
    np.testing.assert_allclose(draws.mean(0), mean, atol=0.02)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.03)

    first, second = drifted(kalman, 0.9**2), drifted(kalman, 0.9**8)
    draws = np.asarray(flt.forecast(KEY, state, x, 40_000, dt=np.array([2.0, 6.0])))
    across = 0.9**6 * x[0] @ first.covariance @ x[1]
    np.testing.assert_allclose(draws.mean(0), [x[0] @ first.mean, x[1] @ second.mean], atol=0.02)
    np.testing.assert_allclose(
        np.cov(draws.T),
        [[first.predictive(x)[1][0, 0], across], [across, second.predictive(x)[1][1, 1]]],
        atol=0.03,
    )


@pytest.mark.parametrize(("dt", "horizons"), [(5.0, [5, 5]), (np.array([2.0, 6.0]), [2, 8])])
def test_moments_are_exact_at_each_rows_horizon(dt, horizons, trained):
    flt, state, kalman = trained
    x = np.array([[1.0, 0.5, 0.0], [1.0, 0.0, 0.5]])
    found = flt.moments(state, x, dt=dt)
    for row, horizon in enumerate(horizons):
        mean, covariance = drifted(kalman, 0.9**horizon).predictive(x)
        assert found.mean[row] == pytest.approx(mean[row], abs=3e-4)
        assert found.noise_variance[row] == pytest.approx(NOISE**2, rel=1e-5)
        assert found.parameter_variance[row] + NOISE**2 == pytest.approx(covariance[row, row], 1e-3)


def test_moments_give_the_class_probabilities_that_a_step_scores():
    x, labels = stream(40)[0], np.arange(40) % 3
    rules = [bd.drift.fixed(0.9), bd.drift.fixed(0.5)]
    flt = bd.Filter(bd.models.linear(3, 3, likelihood="categorical"), rules)
    state, _ = flt.step(flt.init(KEY), x, labels)
    chances = np.asarray(flt.moments(state, x).mean)
    np.testing.assert_allclose(chances.sum(1), 1, atol=1e-5)
    scores = flt.step(state, x, labels)[1].log_predictive
    np.testing.assert_allclose(np.log(chances[np.arange(40), labels]), scores, atol=1e-4)


def test_a_warm_start_moves_the_posterior_and_not_the_prior(trained):
    flt, _, kalman = trained
    samples = np.random.default_rng(0).multivariate_normal(kalman.mean, kalman.covariance, 40_000)
    state = flt.init(KEY, samples={"w": samples})
    draws = np.asarray(flt.sample(KEY, state, 40_000)["w"])
    np.testing.assert_allclose(draws.mean(0), kalman.mean, atol=0.02)
    np.testing.assert_allclose(np.cov(draws.T), kalman.covariance, atol=0.02)
    assert_same_posterior(flt, flt.predict(state, gamma=0.0), Kalman())


def test_a_mixture_with_a_change_point_and_a_custom_rule_matches_a_bank_of_kalman_filters():
    grid = np.array([1.0, 0.6, 0.0])

    def best_on_the_grid(context, calls):
        options = jax.numpy.asarray(grid)
        return options[jax.vmap(context.log_predictive)(options).argmax()], calls + 1

    rules = [
        bd.drift.fixed(1.0),
        bd.drift.fixed(0.9),
        bd.drift.changepoint(0.05),
        bd.drift.custom(best_on_the_grid, carry=0, start=0.99),
    ]
    x, y = (np.concatenate(halves) for halves in zip(stream(25), stream(25, seed=3), strict=True))
    flt = bd.Filter(linear_model(), rules, bd.inference.gauss_newton("full"))
    state, history = flt.run(flt.init(KEY), x, y)
    history = jax.device_get(history)

    bank, weights = [Kalman() for _ in rules], np.full(4, 0.25)
    for row in range(50):
        batch = x[row : row + 1], y[row : row + 1]

        def evidence(member, gamma, batch=batch):
            return drifted(bank[member], gamma).update(*batch)[1]

        scores = np.array([evidence(m, g) for m, g in enumerate([1.0, 0.9, 0.95, 0.99])])
        unchanged = special.expit(np.log(0.95 / 0.05) + evidence(2, 1.0) - evidence(2, 0.0))
        gammas = [1.0, 0.9, unchanged, grid[np.argmax([evidence(3, g) for g in grid])]]
        for kalman, gamma in zip(bank, gammas, strict=True):
            kalman.predict(gamma)
            kalman.update(*batch)
        expected = special.logsumexp(scores, b=weights)
        weights = 0.999 * special.softmax(scores + np.log(weights)) + 0.001 / 4
        np.testing.assert_allclose(history.log_predictive[row], expected, atol=2e-3)
        np.testing.assert_allclose(history.weights[row], weights, atol=1e-3)
        np.testing.assert_allclose(history.gamma[row], weights @ gammas, atol=1e-3)
    for member, kalman in enumerate(bank):
        assert_same_posterior(flt, state, kalman, member)
    means, whole = np.array([kalman.mean for kalman in bank]), Kalman()
    whole.mean = weights @ means
    whole.covariance = np.cov(means.T, aweights=weights, bias=True)
    whole.covariance += np.average([kalman.covariance for kalman in bank], 0, weights)
    assert_same_posterior(flt, state, whole)
    mixed = np.mean(np.asarray(flt.sample(KEY, state, 20_000)["w"]), 0)
    np.testing.assert_allclose(mixed, weights @ [kalman.mean for kalman in bank], atol=0.02)


def test_several_outputs_are_scored_jointly():
    x, y = stream(6)
    y = np.stack([y, -y], axis=1)
    flt = bd.Filter(bd.models.linear(3, 2, noise=NOISE, bias=False), bd.drift.fixed(1.0))
    scale = np.sqrt((x**2).sum(1, keepdims=True) + NOISE**2)
    expected = stats.norm.logpdf(y, 0, scale).sum(1)
    np.testing.assert_allclose(flt.score(flt.init(KEY), x, y), expected, rtol=1e-4)


def test_a_full_covariance_survives_unscaled_features():
    x, y = stream(400)
    flt, kalman = kalman_filter(1.0), Kalman()
    state, history = flt.run(flt.init(KEY), 1e4 * x, y)
    kalman.covariance *= 1e8
    for row in range(400):
        kalman.update(x[row : row + 1], y[row : row + 1])
    posterior = flt.posterior(state)
    assert not history.skipped.any()
    assert np.all(np.abs(1e4 * posterior.mean["w"] - kalman.mean) < 0.3 * kalman.scale)
    np.testing.assert_allclose(1e4 * posterior.scale["w"], kalman.scale, rtol=0.05)


def test_scale_widens_a_warm_start_with_its_correlations():
    draws = stream(4000)[0]
    flt, x = kalman_filter(1.0), np.array([[1.0, 1.0, 1.0], [1.0, -1.0, 0.0]])
    found = flt.moments(flt.init(KEY, samples={"w": draws}, scale=3.0), x).parameter_variance
    np.testing.assert_allclose(found, 9 * np.var(draws @ x.T, axis=0, ddof=1), rtol=1e-3)
