"""A rate for each site, set or learned."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from matplotlib.figure import Figure

import bnn_drift as bd
from benchmarks.hindsight import peers
from benchmarks.hindsight.paths import INFERENCES, MODEL, NOISE, RATES, coverage, distance, simulate
from bnn_drift.drift import _adaptive
from tests.reference import KEY, assert_trees_close

LEARNER = bd.Filter(MODEL, bd.drift.adaptive("parameter"), INFERENCES["full"])
GAMMA = np.tile(np.exp(-RATES), (3000, 1))
WITH_BIAS = bd.models.linear(2, noise=NOISE)


def run(x, y, state=None, **options):
    return LEARNER.run(LEARNER.init(KEY) if state is None else state, x, y, record="w", **options)


@functools.cache
def learned(seed):
    x, y, truth = simulate(GAMMA, seed)
    return *run(x, y, smooth=True, num_paths=1), (x, y, truth)


def test_learned_rates_nearly_match_the_kalman_filter_that_is_told_them():
    found = []
    for seed in range(3):
        _, history, (x, y, truth) = learned(seed)
        path, truth = history.path, truth[history.path.step]
        regret = peers.kalman(x, y, GAMMA, NOISE).llf_obs.mean() - history.log_predictive.mean()
        error = distance(path.filtered.mean["w"][:, 2:], truth[:, 2:])
        shares = coverage(path.mean["w"][:, :2], path.scale["w"][:, :2], truth[:, :2])
        found.append([regret, error, shares, *np.log10(history.rates["w"][1500:]).mean(0)])
    regret, error, shares, fast, slow, *constant = np.mean(found, axis=0)
    assert regret <= 0.025
    assert error <= 0.06
    assert 0.85 <= shares <= 0.95
    np.testing.assert_allclose([fast, slow], [-2, -4], atol=0.5)
    assert max(constant) < -5.5


def test_rates_move_along_the_exact_gradient_of_the_score():
    """The reference takes differences of statsmodels' scores, with every log δ so far nudged."""
    (x, y, _), square = simulate(GAMMA[:8], 0), 0
    logs = np.log(np.vstack([np.full(4, np.exp(_adaptive._FIRST)), run(x, y)[1].rates["w"]]))

    def scores(nudge):
        return peers.kalman(x, y, np.exp(-np.exp(logs[:-1] + nudge)), NOISE).llf_obs

    slopes = np.stack([(scores(own) - scores(-own)) / 2e-3 for own in 1e-3 * np.eye(4)], axis=1)
    for step in range(1, 8):  # the first belief is the prior, whatever the rates
        square += slopes[step] ** 2
        moves = _adaptive._FASTEST_PACE * slopes[step] / np.sqrt(square / (step + 1))
        np.testing.assert_allclose(logs[step + 1] - logs[step], moves, atol=0.01)


def test_a_diagonal_belief_learns_the_same_rates_where_it_is_exact():
    x, _, truth = simulate(GAMMA[:60], 0)
    x *= np.eye(4)[np.arange(60) % 4]
    y, flt = np.sum(x * truth, axis=1), bd.Filter(MODEL, bd.drift.adaptive("parameter"))
    found = flt.run(flt.init(KEY), x, y)[1].rates["w"]
    np.testing.assert_allclose(np.log(found), np.log(run(x, y)[1].rates["w"]), atol=0.02)


def test_forecasts_use_the_learned_rates():
    state, history, _ = learned(0)
    gamma, now = np.exp(-50 * history.rates["w"][-1]), LEARNER.posterior(state)
    found = LEARNER.moments(state, np.eye(4), dt=50.0)
    np.testing.assert_allclose(found.mean, gamma * now.mean["w"], atol=1e-4)
    variance = gamma**2 * now.scale["w"] ** 2 + 1 - gamma**2
    np.testing.assert_allclose(found.parameter_variance, variance, rtol=1e-2)


def test_a_checkpoint_keeps_what_was_learned(tmp_path):
    state, history, (x, y, _) = learned(0)
    bd.save(tmp_path / "half.ckpt", LEARNER, run(x[:1500], y[:1500])[0])
    loaded = bd.load(tmp_path / "half.ckpt", bd.load_filter(tmp_path / "half.ckpt", MODEL))
    resumed, rest = run(x[1500:], y[1500:], loaded)
    assert_trees_close((resumed, rest.rates["w"]), (state, history.rates["w"][1500:]), 0)


def test_a_checkpoint_tells_one_sites_rate_from_another(tmp_path):
    flt, other = (bd.Filter(WITH_BIAS, bd.drift.fixed(delta={"w": [0.1, own]})) for own in (0, 1))
    bd.save(tmp_path / "a.ckpt", flt, flt.init(KEY))
    assert_trees_close(bd.load_filter(tmp_path / "a.ckpt", WITH_BIAS), flt, 0)
    with pytest.raises(ValueError, match="different filter"):
        bd.load(tmp_path / "a.ckpt", other)


def test_rates_are_drawn_and_exported():
    state, history, _ = learned(0)
    ax, rates = bd.plots.rates(history, ax=Figure().subplots()), np.asarray(history.rates["w"])
    assert [line.get_label() for line in ax.lines] == ["w[0]", "w[1]", "w[2]", "w[3]"]
    binned = np.exp(np.log(rates[:, 1]).reshape(-1, 10).mean(1))
    np.testing.assert_allclose(ax.lines[1].get_ydata(), binned, rtol=1e-4)
    exported = bd.to_arviz(LEARNER, state, key=KEY, history=history, num_samples=2)
    np.testing.assert_array_equal(exported.rates["w"], rates)
    with pytest.raises(ValueError, match="those with learned rates"):
        bd.plots.rates(history, "b", ax=ax)


def test_a_constant_slope_stays_put_beside_a_fast_intercept():
    """Under a diagonal covariance, and beside a rule with one rate for both."""
    random = np.random.default_rng(0)
    x, level = random.normal(size=(3000, 2)), np.sin(np.arange(3000) / 20)
    y = level + 0.7 * x[:, 0] + NOISE * random.normal(size=3000)
    rules = [bd.drift.adaptive(), bd.drift.fixed(0.99)]
    flt = bd.Filter(WITH_BIAS, rules, bd.inference.gauss_newton("diagonal"))
    _, history = flt.run(flt.init(KEY), x, y, record="w")
    assert history.weights[-1000:, 0].mean() > 0.9
    assert np.median(history.rates["b"]) > 1000 * np.median(history.rates["w"])
    np.testing.assert_allclose(history.path.mean["w"][500:, 0], 0.7, atol=0.1)


def test_one_global_rate_serves_every_site_but_the_static():
    def regression(x, y=None):
        a, b, c = (numpyro.sample(name, dist.Normal()) for name in "abc")
        numpyro.sample("y", dist.Normal(a * x[:, 0] + b * x[:, 1] + c, NOISE), obs=y)

    x, y, _ = simulate(np.full((1500, 2), np.exp(-1e-2)), 0)
    model = bd.models.from_numpyro(regression, x, y, static=["c"])
    flt = bd.Filter(model, bd.drift.adaptive("global", time_scale=60.0))
    rates = flt.run(flt.init(KEY), x, y, dt=60.0)[1].rates
    np.testing.assert_array_equal(rates["a"], rates["b"])
    np.testing.assert_array_equal(rates["c"], 0)
    assert 0.6 < np.median(rates["a"]) * 60 / 1e-2 < 1.6


def test_a_custom_rule_with_a_gamma_for_each_site_drifts_in_forecasts():
    rule = bd.drift.custom(lambda context, carry: ({"w": jnp.array([1, 0.99]), "b": 0.9}, carry))
    x, diagonal = (
        np.random.default_rng(0).normal(size=(50, 2)),
        bd.inference.gauss_newton("diagonal"),
    )
    flt = bd.Filter(WITH_BIAS, rule, diagonal)
    state, _ = flt.run(flt.init(KEY), x, x.sum(1))
    twin = bd.Filter(WITH_BIAS, bd.drift.fixed({"w": [1, 0.99], "b": 0.9}), diagonal)
    expected = twin.moments(twin.run(twin.init(KEY), x, x.sum(1))[0], np.eye(2), dt=100.0)
    found = flt.moments(state, np.eye(2), dt=100.0)
    assert_trees_close(found, expected, 1e-3)
    assert np.all(found.parameter_variance > 3 * flt.moments(state, np.eye(2)).parameter_variance)


def test_a_history_of_rates_that_cannot_fit_is_refused_before_the_run():
    flt = bd.Filter(bd.models.linear(50_000, noise=NOISE), bd.drift.adaptive("parameter"))
    x = np.broadcast_to(np.float32(0), (10**7, 50_000))
    with pytest.raises(ValueError, match="50,001 learned rates at each of 10,000,000 steps"):
        flt.run(flt.init(KEY), x, x[:, 0])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: bd.drift.adaptive("row"), "per"),
        (lambda: bd.drift.fixed(delta={"w": -1.0}), r"delta\['w'\]"),
        (lambda: bd.drift.fixed(delta=[0.1, 0.2]), "a dict with a number or an array"),
        (lambda: bd.Filter(MODEL, bd.drift.fixed({"v": 0.9})), "names 'v'"),
        (lambda: bd.Filter(MODEL, bd.drift.fixed({"w": [0.9, 1]})), "does not fit"),
        (lambda: bd.optim.soft_reset(optax.sgd(0.1), drift=bd.drift.adaptive()), "optimiser"),
        (
            lambda: bd.Filter(
                bd.models.linear(5000, noise=NOISE),
                bd.drift.adaptive("parameter"),
                INFERENCES["full"],
            ),
            "once for each learned rate needs about",
        ),
    ],
)
def test_bad_rates_are_refused_by_name(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()
