import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import bnn_drift as bd
from bnn_drift._math import Diagonal
from tests.reference import KEY, NOISE, assert_trees_close, linear_model, stream


def mean_field_optimum(mean, variance, x, y, temperature):
    curvature = x.T @ x / NOISE**2
    step = np.linalg.solve(np.diag(temperature / variance) + curvature, x.T @ (y - x @ mean))
    return mean + step / NOISE**2, 1 / (1 / variance + np.diag(curvature) / temperature)


@pytest.mark.parametrize("rows", [2, 9])
@settings(max_examples=20)
@given(seed=st.integers(0, 10**6))
def test_an_update_is_the_exact_tempered_mean_field_optimum(rows, seed):
    x, y = stream(rows, seed)
    temperature = np.exp(np.random.default_rng(seed).normal(size=3))
    rule = bd.inference.gauss_newton(temperature={"w": temperature})
    flt = bd.Filter(linear_model(), bd.drift.fixed(1.0), rule)
    posterior = flt.posterior(flt.update(flt.init(KEY), x, y)[0])
    mean, variance = mean_field_optimum(np.zeros(3), np.ones(3), x, y, temperature)
    assert_trees_close((posterior.mean["w"], posterior.scale["w"] ** 2), (mean, variance), 1e-3)


def test_the_papers_temperature_uses_the_variance_from_before_the_drift():
    x, y = stream(2)
    rule = bd.inference.gauss_newton(temperature=bd.inference.variance_scaled(3.0))
    flt = bd.Filter(linear_model(), bd.drift.fixed(0.5), rule)
    start = flt.init(KEY, scale=0.2)
    stepped, _ = flt.step(start, x, y)
    mean, variance = mean_field_optimum(np.zeros(3), np.full(3, 0.01 + 0.75), x, y, 3 * 0.04)
    posterior = flt.posterior(stepped)
    assert_trees_close((posterior.mean["w"], posterior.scale["w"] ** 2), (mean, variance), 1e-3)
    assert_trees_close(flt.update(flt.predict(start), x, y)[0], stepped)


def test_an_exponential_link_does_not_overshoot():
    x = np.random.default_rng(0).normal(size=(30, 1))
    y = np.random.default_rng(1).poisson(np.exp(9 + 0.5 * x[:, 0]))
    flt = bd.Filter(bd.models.linear(1, likelihood="poisson"), bd.drift.fixed(1.0))
    posterior = flt.posterior(flt.update(flt.init(KEY), x, y)[0])

    def loss(p):
        prior = stats.norm.logpdf(p, 0, [1, 3]).sum()
        return -prior - stats.poisson.logpmf(y, np.exp(p[0] * x[:, 0] + p[1])).sum()

    mode = optimize.minimize(loss, [0.5, 9.0], method="Nelder-Mead", tol=1e-8).x
    np.testing.assert_allclose([posterior.mean["w"][0], posterior.mean["b"]], mode, atol=3e-4)


@pytest.mark.parametrize("noise", [0.03, 3.0])
def test_unknown_noise_is_learned_one_row_at_a_time(noise):
    """Against quadrature over the noise, with the weights integrated out exactly."""
    x, _ = stream(300)
    y = x @ [0.5, -1.0, 0.2] + noise * np.random.default_rng(1).normal(size=300)
    posterior = UNKNOWN_NOISE.posterior(UNKNOWN_NOISE.run(UNKNOWN_NOISE.init(KEY), x, y)[0])
    grid = np.log(noise) + np.linspace(-0.4, 0.4, 81)
    strength, rotation = np.linalg.eigh(x @ x.T)
    scales = np.sqrt(np.maximum(strength, 0) + np.exp(2 * grid)[:, None])
    weights = special.softmax(
        stats.norm.logpdf(y @ rotation, 0, scales).sum(1) + stats.norm.logpdf(grid, -1, 1)
    )
    mean = weights @ grid
    scale = np.sqrt(weights @ (grid - mean) ** 2)
    assert abs(posterior.latent_mean["noise"] - mean) < 1.5 * scale
    np.testing.assert_allclose(posterior.latent_scale["noise"], scale, rtol=0.1)


UNKNOWN_NOISE = bd.Filter(
    bd.models.linear(3, bias=False), bd.drift.fixed(1.0), bd.inference.gauss_newton("full")
)


def small_network(likelihood):
    model = bd.models.mlp(3, 3, hidden=(4, 4), likelihood=likelihood)
    mean = jax.jit(model.draw_start)(KEY)
    variance = jax.tree.map(
        lambda leaf: np.linspace(0.01, 0.1, leaf.size).reshape(leaf.shape), mean
    )
    return model, Diagonal(mean=mean, variance=variance)


@pytest.mark.parametrize("num_steps", [1, 4])
def test_conjugate_gradients_reach_the_exact_solve(num_steps):
    model, (x, y) = bd.models.mlp(3, hidden=(4,), noise=1.0), stream(3)

    def updated(**options):
        rule = bd.inference.gauss_newton("diagonal", temperature=0.5, **options)
        flt = bd.Filter(model, bd.drift.fixed(1.0), rule, calibrate=False)
        found = flt.posterior(flt.update(flt.init(KEY), x, 5 * y)[0])
        return found.mean, found.scale

    exact = updated(solver="exact", num_steps=num_steps)
    assert_trees_close(updated(solver="conjugate_gradients", num_steps=num_steps), exact, 2e-3)


def test_a_large_regression_network_learns_its_noise_matrix_free():
    x, y = stream(9600)
    model = bd.models.mlp(3, hidden=(100, 100))
    flt = bd.Filter(model, bd.drift.fixed(delta=1e-6))
    state = flt.init(KEY)
    assert "conjugate-gradient" in str(flt)
    _, history = flt.run(state, x, y, batch_size=8)
    best = stats.norm.entropy(scale=NOISE)
    assert -np.asarray(history.log_predictive)[-800:].mean() < best + 0.2


def test_a_full_covariance_too_big_for_memory_is_refused_before_allocation():
    model = bd.models.mlp(1000, hidden=(1000,))
    with pytest.raises(ValueError, match=r"GiB.*low_rank"):
        bd.Filter(model, inference=bd.inference.gauss_newton("full"))
