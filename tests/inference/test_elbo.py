import jax
import numpy as np
import optax
import pytest
from scipy import stats

import bnn_drift as bd
from bnn_drift.inference._batch import make_batch
from bnn_drift.inference._objective import expected_log_likelihood
from tests.inference.test_gauss_newton import mean_field_optimum, small_network
from tests.reference import KEY, NOISE, assert_trees_close, linear_model, stream


def test_drawing_a_layers_sums_gives_the_expectation_that_drawing_its_weights_does():
    model, q = small_network("categorical")
    batch = make_batch(model, np.float32(stream(6)[0]), np.float32(np.arange(6) % 3))

    @jax.jit
    def both():
        return [
            expected_log_likelihood(model, q.mean, q.variance, batch, KEY, 20_000, shared)
            for shared in (True, False)
        ]

    np.testing.assert_allclose(*both(), atol=0.05)


def posterior_after(rule, x, y, **options):
    flt = bd.Filter(linear_model(), bd.drift.fixed(1.0), rule)
    posterior = flt.posterior(flt.run(flt.init(KEY), x, y, **options)[0])
    return np.asarray(posterior.mean["w"]), np.asarray(posterior.scale["w"])


ADAM = optax.adam(optax.cosine_decay_schedule(0.01, 3000))


@pytest.mark.parametrize(
    ("options", "temperature"),
    [
        ({}, np.ones(3)),
        ({"num_steps": 3000, "optimizer": ADAM, "minibatch_size": 20}, np.array([0.3, 1.0, 30.0])),
    ],
)
def test_sampling_finds_the_closed_form_optimum(options, temperature):
    x, y = stream(60)
    seen = np.arange(60) % 5 > 0
    x[~seen] = np.nan
    rule = bd.inference.elbo(temperature={"w": temperature}, **options)
    mean, scale = posterior_after(rule, x, y, batch_size=60, mask=seen)
    expected, variance = mean_field_optimum(np.zeros(3), np.ones(3), x[seen], y[seen], temperature)
    assert np.all(np.abs(mean - expected) < 0.5 * np.sqrt(variance))
    np.testing.assert_allclose(scale, np.sqrt(variance), rtol=0.15)


def test_the_default_optimiser_stays_accurate_over_many_single_rows():
    x, y = stream(500)
    mean, scale = posterior_after(bd.inference.elbo(), x, y)
    expected, variance = np.zeros(3), np.ones(3)
    for row in range(500):
        expected, variance = mean_field_optimum(
            expected, variance, x[row : row + 1], y[row : row + 1], 1.0
        )
    assert np.all(np.abs(mean - expected) < 0.5 * np.sqrt(variance))
    np.testing.assert_allclose(scale, np.sqrt(variance), rtol=0.1)


def test_one_step_is_one_step_of_the_given_optimisers():
    x, y = stream(4)
    rule = bd.inference.elbo(
        num_steps=1, num_samples=40_000, optimizer=optax.sgd(0.01), scale_optimizer=optax.sgd(0.001)
    )
    mean, scale = posterior_after(rule, x, y, batch_size=4)
    assert_trees_close(mean, 0.01 * x.T @ y / NOISE**2, 1e-4)
    np.testing.assert_allclose(1 - scale, 0.001 * (x**2).sum(0) / NOISE**2, rtol=0.1)


def test_bayesian_soft_reset_forgets_at_a_shift_and_skips_unlabelled_batches():
    x = stream(3200)[0]
    y = ((x[:, 0] > x[:, 1]) ^ (np.arange(3200) >= 1600)).astype(float)
    rule = bd.inference.elbo(
        num_steps=2,
        num_samples=1,
        optimizer=optax.sgd(0.02, momentum=0.5),
        scale_optimizer=optax.sgd(1e-4),
        temperature=bd.inference.variance_scaled(0.1),
    )
    model = bd.models.mlp(3, likelihood="bernoulli")
    drift = [bd.drift.gradient(0.05), bd.drift.linearized(1e4, per="parameter")]
    flt = bd.Filter(model, drift, rule, prior_scale=0.05)
    state, history = flt.run(flt.init(KEY, scale=0.9), x, y, batch_size=16)
    assert np.mean((np.asarray(history.prediction) > 0.5)[-400:] == y[-400:]) > 0.9
    assert set(history.layer_gamma) == {"layer0", "layer1"}
    assert 100 <= np.argmin(history.gamma) <= 102
    idle, _ = flt.run(state, x[:16], np.full(16, np.nan), batch_size=16)
    assert_trees_close(flt.posterior(idle), flt.posterior(state), 0)


def test_in_a_scan_the_score_and_the_update_share_one_forward_pass():
    # Large, as a small model's evidence adds products of its own.
    model = bd.models.mlp(5, 3, hidden=(100, 100), likelihood="categorical")
    rule = bd.inference.elbo(
        num_steps=1, num_samples=1, num_predictive_samples=1, optimizer=optax.sgd(0.1)
    )
    flt = bd.Filter(model, bd.drift.fixed(0.99), rule)
    run = jax.jit(lambda state, *data: jax.lax.scan(lambda s, b: flt.step(s, *b), state, data))
    program = run.lower(flt.init(KEY), np.ones((4, 8, 5)), np.ones((4, 8))).compile().as_text()
    # For the mean and the variance: three layers forward, their slopes, and two layers back.
    assert 0 < program.count(" dot(") <= 2 * (3 + 3 + 2)


def test_the_reported_objective_of_an_exact_family_is_minus_the_log_evidence():
    x, y = np.eye(3), np.array([1.0, -2.0, 0.5])  # the exact posterior is mean-field
    rule = bd.inference.elbo(num_predictive_samples=20_000, report_objective=True)
    flt = bd.Filter(linear_model(), bd.drift.fixed(1.0), rule)
    exact = stats.norm.logpdf(y, 0, np.hypot(1, NOISE)).sum()
    np.testing.assert_allclose(flt.update(flt.init(KEY), x, y)[1].objective, [-exact], atol=0.05)
