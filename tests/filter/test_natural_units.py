"""The default filter on a shop's sales, under vague priors and in the data's own units."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bnn_drift as bd
from benchmarks import shop
from benchmarks.shop import NAMES, NOISE, Shop
from tests.reference import KEY, assert_trees_close

X, DRIFTING, TRUTH = Shop().simulate(0, 700)
STILL = DRIFTING - (TRUTH[:, 1] + 20) * X["price"]
MODEL = bd.models.from_numpyro(Shop().model, X, STILL, target="sales")
FILTER = bd.Filter(MODEL)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*isolated outlier")


def rows(start, stop, y=STILL):
    return jax.tree.map(lambda column: column[start:stop], (X, y))


def run(x, y, flt=FILTER, state=None, **options):
    return flt.run(state or flt.init(KEY), x, y, record=NAMES, **options)


@functools.cache
def plain_run():
    return run(X, DRIFTING)


def stacked(sites, axis=-1):
    return np.stack([sites[name] for name in NAMES], axis)


def least_squares(x, y):
    design = np.c_[np.ones(len(y)), x["price"], x["heat"]]
    covariance = np.linalg.inv(design.T @ design / NOISE**2 + np.eye(3) / 300**2)
    return covariance @ design.T @ y / NOISE**2, np.sqrt(np.diag(covariance))


@settings(max_examples=8)
@given(
    column=st.sampled_from(["price", "heat"]),
    factor=st.sampled_from([0.5, 1, 1000]),
    shift=st.sampled_from([-10, 0, 200]),
    width=st.sampled_from([1, 10]),
)
def test_units_origins_and_vague_priors_leave_the_predictions_alone(column, factor, shift, width):
    # The prior must stay vague, wherever the shift puts the intercept.
    flt = bd.Filter(MODEL, prior_scale=width * (10.0 if shift > 0 else 1.0))
    _, found = run(X | {column: factor * (X[column] + shift)}, DRIFTING, flt)
    _, usual = plain_run()
    moved = np.asarray(found.prediction - usual.prediction)[100:]
    assert np.sqrt(np.mean(moved**2)) < 0.1 * NOISE
    assert abs(np.mean((found.log_predictive - usual.log_predictive)[100:])) < 0.01


def test_a_prior_that_the_data_contradict_is_named():
    with pytest.warns(RuntimeWarning, match="'level' over 6 standard deviations"):
        run(X | {"heat": X["heat"] + 2000}, STILL)


def test_it_predicts_and_tracks_nearly_as_kalman_does_when_told_the_drift():
    _, history = plain_run()
    scores, means = shop.kalman(Shop(), X, DRIFTING)
    assert np.mean((scores - history.log_predictive)[300:]) < 0.02
    assert np.all(
        abs(stacked(history.path.mean) - means)[300:] < 2 * stacked(history.path.scale)[300:]
    )


def test_coefficients_that_hold_still_are_learned_as_by_least_squares():
    found, (mean, scale) = FILTER.posterior(run(X, STILL)[0]), least_squares(X, STILL)
    assert np.all(abs(stacked(found.mean) - mean) < 0.3 * scale)
    np.testing.assert_allclose(stacked(found.scale), scale, rtol=0.2)


def test_the_hedge_against_drift_does_not_widen_a_long_streams_posterior():
    x, y, truth = Shop().simulate(1, 5000)
    y -= (truth[:, 1] + 20) * x["price"]
    found = FILTER.posterior(run(x, y)[0])
    np.testing.assert_allclose(stacked(found.scale), least_squares(x, y)[1], rtol=0.2)


def test_every_report_describes_the_same_mixture():
    state, history = run(*rows(0, 400, DRIFTING), smooth=True)
    assert history.weights[-1].max() < 0.9
    own = [FILTER.posterior(state, member=index) for index in range(len(history.weights[-1]))]
    means, scales = (np.array([stacked(getattr(p, n)) for p in own]) for n in ("mean", "scale"))
    mean = np.average(means, 0, history.weights[-1])
    scale = np.sqrt(np.average(scales**2 + (means - mean) ** 2, 0, history.weights[-1]))

    exported = bd.to_arviz(FILTER, state, key=KEY, num_samples=4000).posterior
    draws = stacked({name: exported[name].values.ravel() for name in NAMES})
    whole, paths = FILTER.posterior(state), (history.path, history.path.filtered)
    reports = [(stacked(whole.mean), stacked(whole.scale)), (draws.mean(0), draws.std(0))]
    for found in reports + [(stacked(p.mean)[-1], stacked(p.scale)[-1]) for p in paths]:
        assert np.all(abs(found[0] - mean) < 0.06 * scale)
        np.testing.assert_allclose(found[1], scale, rtol=0.06)

    smoothed, filtered = (stacked(own.mean)[100:] @ [1, 10, 15] for own in paths)
    truth = TRUTH[100:400] @ [1, 10, 15]
    assert np.std(smoothed - truth) < 0.85 * np.std(filtered - truth)


def test_after_fit_the_members_are_weighed_by_what_the_rows_showed():
    x, _ = rows(400, 428)
    calm, moving = (FILTER.fit(FILTER.init(KEY), *rows(0, 400, y)) for y in (STILL, DRIFTING))
    found = FILTER.moments(calm, x, dt=np.ones(28))
    np.testing.assert_allclose(
        np.sqrt(found.noise_variance + found.parameter_variance), NOISE, 0.15
    )
    still = [FILTER.step(own, *rows(400, 401))[1].weights[0] for own in (calm, moving)]
    assert still[0] > 0.5
    assert still[1] < 0.05


def test_the_early_rows_are_erased_and_a_state_does_not_grow(tmp_path):
    sizes = []
    for count, kept in ((100, True), (700, False)):
        bd.save(tmp_path / "run.ckpt", FILTER, run(*rows(0, count))[0])
        content = (tmp_path / "run.ckpt").read_bytes()
        assert (np.float32(STILL[:50]).tobytes() in content) == kept
        assert (np.float32(X["price"][:50]).tobytes() in content) == kept
        sizes.append(len(content))
    assert sizes[0] == sizes[1]


def test_a_run_that_is_saved_among_the_early_rows_goes_on_bit_for_bit(tmp_path):
    bd.save(tmp_path / "run.ckpt", FILTER, run(*rows(0, 70, DRIFTING))[0])
    state, _ = run(*rows(70, 700, DRIFTING), state=bd.load(tmp_path / "run.ckpt", FILTER))
    assert_trees_close(state, plain_run()[0], 0)


@pytest.mark.parametrize("way", ["step", "jit"])
def test_early_rows_are_revisited_however_the_filter_is_called(way):
    if way == "jit":
        state, _ = jax.jit(FILTER.run)(FILTER.init(KEY), *rows(0, 50))
    else:
        state = FILTER.init(KEY)
        for row in range(50):
            state, _ = FILTER.step(state, *rows(row, row + 1))
    found, usual = FILTER.posterior(state), FILTER.posterior(run(*rows(0, 50))[0])
    assert np.all(abs(stacked(found.mean) - stacked(usual.mean)) < 0.02 * stacked(usual.scale))
    np.testing.assert_allclose(found.mean["noise"], usual.mean["noise"], rtol=0.01)


@pytest.mark.parametrize("jump", [5, 50])
def test_a_jump_of_any_size_is_absorbed_within_a_few_rows(jump):
    _, history = run(
        X, STILL + jump * NOISE * (np.arange(700) >= 550), bd.Filter(MODEL, prior_scale=3.0)
    )
    errors = np.asarray(history.prediction - STILL - jump * NOISE)[560:]
    assert np.sqrt(np.mean(errors**2)) < 1.2 * NOISE
    assert -np.mean(history.log_predictive[560:]) < np.log(NOISE * 4.13) + 0.15
