"""`fit` and `diagnose`, against closed forms and quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import bnn_drift as bd
from bnn_drift._filter import plan
from tests.reference import KEY, NOISE, Kalman, assert_trees_close, linear_model, stream

X, Y = stream(40)


def still(model, *covariance, **options):
    return bd.Filter(model, bd.drift.fixed(1.0), bd.inference.gauss_newton(*covariance, **options))


def kalman_after(x, y):
    exact = Kalman()
    exact.update(x, y)
    return exact


@pytest.mark.parametrize("options", [{"covariance": "full"}, {"covariance": "low_rank", "rank": 3}])
def test_a_linear_model_gets_its_exact_posterior_in_any_order_and_from_any_state(options):
    flt, exact = still(linear_model(), **options), kalman_after(X, Y)
    for order in (np.arange(40), np.argsort(Y)):
        first, second = order[:20], order[20:]
        state = flt.fit(flt.fit(flt.init(KEY), X[first], Y[first]), X[second], Y[second])
        found = flt.posterior(state)
        assert_trees_close((found.mean["w"], found.scale["w"]), (exact.mean, exact.scale), 1e-3)


def test_every_member_gets_the_mean_field_optimum_and_a_bad_row_costs_itself(capsys):
    rules, x = [bd.drift.fixed(1.0), bd.drift.fixed(0.5)], X.copy()
    flt = bd.Filter(linear_model(), rules, bd.inference.gauss_newton("diagonal"))
    x[7, 1], kept = np.nan, np.arange(40) != 7
    with pytest.warns(RuntimeWarning, match="left out 1 row.*row 7"):
        state = flt.fit(flt.init(KEY), x, Y, progress=True)
    assert "rounds" in capsys.readouterr().err
    found, scale = flt.posterior(state, member=1), (1 + (X[kept] ** 2).sum(0) / NOISE**2) ** -0.5
    expected = kalman_after(X[kept], Y[kept]).mean, scale
    assert_trees_close((found.mean["w"], found.scale["w"]), expected, 1e-3)


def test_diagnose_trusts_an_exact_posterior_and_says_what_is_wrong_with_others():
    full, diagonal = still(linear_model(), "full"), still(linear_model(), "diagonal")
    report = bd.diagnose(full, full.fit(full.init(KEY), X, Y), X, Y, key=KEY)
    assert (report.trusted, report.reference) == (True, "importance")
    assert report.pareto_k < 0.5

    x = X + 5 * X[:, :1]  # so correlated that a diagonal is several times too narrow
    report = bd.diagnose(diagonal, diagonal.fit(diagonal.init(KEY), x, Y), x, Y, key=KEY)
    assert not report.trusted
    assert report.pareto_k > 0.5
    np.testing.assert_allclose(report.sites["reference_scale"], kalman_after(x, Y).scale, rtol=0.15)
    assert all(words in " ".join(str(report).split()) for words in ("too narrow", '("full")'))

    # Too wide, which k̂ alone would pass.
    report = bd.diagnose(
        full, full.fit(full.init(KEY), X, Y, mask=np.arange(40) < 12), X, Y, key=KEY
    )
    assert not report.trusted
    assert report.sites["ratio"].max() > 1.4


def test_a_hierarchical_scale_has_the_mean_and_spread_that_quadrature_gives():
    def groups(group, y=None):
        spread = numpyro.sample("spread", dist.FoldedDistribution(dist.StudentT(3.0)))
        effect = numpyro.sample("effect", dist.Normal(0, spread).expand([10]).to_event(1))
        numpyro.sample("y", dist.Normal(effect[group], 1.0), obs=y)

    random, group = np.random.default_rng(0), np.arange(150) % 10
    y = random.normal(random.normal(0, 0.7, 10)[group])
    flt = still(bd.models.from_numpyro(groups, group, y), "full")
    found = flt.posterior(jax.jit(flt.fit)(flt.init(KEY), group, y))
    grid, means = np.linspace(0.01, 4, 400), y.reshape(15, 10).mean(0)
    fits = stats.norm.logpdf(means, 0, np.sqrt(grid[:, None] ** 2 + 1 / 15)).sum(1)
    weights = special.softmax(fits + stats.t.logpdf(grid, 3))
    mean = weights @ grid
    scale = np.sqrt(weights @ (grid - mean) ** 2)
    assert abs(found.mean["spread"] - mean) < 0.2 * scale
    assert found.scale["spread"] == pytest.approx(scale, rel=0.15)


def wave(rows, seed):
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, (rows, 1))
    return x, np.sin(2 * x[:, 0]) + 0.1 * random.normal(size=rows)


@pytest.mark.parametrize(("covariance", "written_out"), [("full", 1500), ("diagonal", 0)])
def test_a_network_finds_the_curve_and_its_noise(covariance, written_out, monkeypatch):
    monkeypatch.setattr(plan, "_MOST_WRITTEN_OUT", written_out)
    flt, (x, y) = still(bd.models.mlp(1, hidden=(9,)), covariance), wave(200, 0)
    state = flt.fit(flt.init(KEY), x, y)
    found = flt.moments(state, x)
    assert np.std(found.mean - np.sin(2 * x[:, 0])) < 0.04
    np.testing.assert_allclose(np.sqrt(found.noise_variance), 0.1, rtol=0.15)


def test_a_network_warm_started_from_draws_in_several_modes_still_fits():
    flt, (x, y) = still(bd.models.mlp(1, hidden=(9,)), "full"), wave(200, 0)
    state = flt.fit(flt.init(KEY), x, y)
    mean, random = jax.device_get(flt.posterior(state).mean), np.random.default_rng(0)
    # The same function with its units in other orders and signs, and an unsure intercept.
    draws = []
    for _ in range(200):
        order, sign = random.permutation(9), random.choice([-1, 1], 9)
        draws.append(
            mean
            | {name: (mean[name] * sign)[..., order] for name in ("layer0/w", "layer0/b")}
            | {"layer1/w": (mean["layer1/w"] * sign[:, None])[order]}
            | {"layer1/b": mean["layer1/b"] + random.normal(0, 0.03)}
            | {"noise": mean["noise"] * np.exp(random.normal(0, 0.05))}
        )
    found = flt.moments(flt.init(KEY, samples=jax.tree.map(lambda *a: jnp.stack(a), *draws)), x)
    assert np.std(found.mean - y) < 0.12
    assert np.sqrt(found.parameter_variance).mean() == pytest.approx(0.03, rel=0.3)


def test_calendar_years_under_a_vague_prior_are_fitted_exactly():
    x = np.c_[np.ones(100), 2000 + np.arange(100) / 4]
    y = np.random.default_rng(0).normal(5 + 0.3 * (x[:, 1] - 2012.5), 0.5)
    flt = still(bd.models.linear(2, noise=0.5, bias=False, weight_scale=1e3), "full")
    found = flt.posterior(flt.fit(flt.init(KEY), x, y))
    covariance = np.linalg.inv(x.T @ x / 0.25 + np.eye(2) / 1e6)
    scale = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(found.scale["w"], scale, rtol=0.02)
    assert np.all(abs(found.mean["w"] - covariance @ x.T @ y / 0.25) < 0.1 * scale)
