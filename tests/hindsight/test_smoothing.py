"""Smoothed paths, against statsmodels, brute force and the truth."""

import functools
import itertools

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bnn_drift as bd
from benchmarks.hindsight import peers
from benchmarks.hindsight.paths import INFERENCES, MODEL, NOISE, coverage, distance, simulate
from bnn_drift._filter.hindsight.blocks import in_reverse
from bnn_drift._filter.hindsight.schedule import smooth_weights
from tests.reference import KEY, assert_trees_close

RATES = np.array([5e-2, 1e-3, 0, 0])
AT = np.array([[1.0, -2.0, 0.5, 0.0]])
KNOWN = bd.Filter(MODEL, bd.drift.fixed(delta={"w": RATES}), INFERENCES["full"])


@functools.cache
def known_run(rows):
    random = np.random.default_rng(1)
    gaps = random.exponential(size=rows)
    gamma = np.exp(-gaps[:, None] * RATES)
    x, y, _ = simulate(gamma, 0)
    y[random.random(rows) < 0.2] = y[-2:] = np.nan
    options = {"record": "w", "at": AT, "max_records": 100}
    run = functools.partial(KNOWN.run, KNOWN.init(KEY), x, y, dt=gaps, **options)
    return *run(smooth=True), run, (x, y, gamma)


@pytest.mark.parametrize("rows", [12, 4500], ids=["short", "thinned, in several blocks"])
def test_statsmodels_smoother_is_reproduced_with_gaps_and_missing_targets(rows):
    _, history, _, stream = known_run(rows)
    path, exact = jax.device_get(history.path), peers.kalman(*stream, NOISE)
    mean, scale = (own[path.step] for own in peers.smoothed_moments(exact))
    np.testing.assert_allclose(path.mean["w"], mean, atol=1e-3)
    np.testing.assert_allclose(path.scale["w"], scale, rtol=1e-3)
    np.testing.assert_allclose(path.mean["y"], mean @ AT.T, atol=1e-3)
    variance = np.einsum("i,ijt,j->t", AT[0], exact.smoothed_state_cov, AT[0])[path.step]
    np.testing.assert_allclose(path.scale["y"][:, 0], np.sqrt(variance), rtol=2e-3)
    np.testing.assert_allclose(path.draws["y"], path.draws["w"] @ AT.T, atol=1e-4)


def test_smoothing_changes_neither_the_state_nor_the_scores():
    state, history, run, _ = known_run(12)
    plain_state, plain = run()
    assert_trees_close(state, plain_state, 0)
    assert_trees_close(history.path.filtered, plain.path, 0)
    np.testing.assert_array_equal(history.log_predictive, plain.log_predictive)


def joint_posterior(x, y, gamma):
    """Of all weights at all times, as one Gaussian process."""
    clock, seen = np.cumsum(-np.log(gamma), axis=0), ~np.isnan(y)
    prior = np.einsum("sti,ij->sitj", np.exp(-abs(clock[:, None] - clock)), np.eye(4))
    prior = prior.reshape(x.size, x.size)
    design = np.einsum("st,ti->sti", np.eye(len(x)), x).reshape(len(x), -1)[seen]
    spread = design @ prior @ design.T + NOISE**2 * np.eye(len(design))
    gain = np.linalg.solve(spread, design @ prior).T
    return gain @ y[seen], prior - gain @ design @ prior


def test_arviz_gets_draws_that_are_joint_along_time():
    state, history, _, stream = known_run(12)
    mean, covariance = joint_posterior(*stream)
    days = np.datetime64("2024-01-01") + np.arange(12)
    labels = {"dims": {"w": ["feature"]}, "coords": {"step": days, "feature": list("abcd")}}
    exported = bd.to_arviz(KNOWN, state, key=KEY, history=history, num_samples=2, **labels)
    draws = exported.smoothed["w"]
    assert draws.dims == ("chain", "draw", "step", "feature")
    assert exported.smoothed["y"].dims == ("chain", "draw", "step", "input")
    flat, scale = draws.to_numpy().reshape(1000, -1), np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((flat.mean(0) - mean) / scale, 0, atol=0.12)
    np.testing.assert_allclose((np.cov(flat.T) - covariance) / np.outer(scale, scale), 0, atol=0.16)

    fell = draws.sel(step="2024-01-09", feature="b") < draws.sel(step="2024-01-03", feature="b")
    change = np.eye(48)[8 * 4 + 1] - np.eye(48)[2 * 4 + 1]
    exact = stats.norm.cdf(0, change @ mean, np.sqrt(change @ covariance @ change))
    assert abs(fell.mean().item() - exact) < 0.05


def test_the_figure_shows_both_paths_and_the_changes():
    path, ax = (history := known_run(12)[1]).path, Figure().subplots()
    found = bd.changes(np.repeat([0.0, 1.0], [7, 5]))
    bd.plots.path(history, "w", index=0, time=10 * np.arange(12), changes=found, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), path.mean["w"][:, 0])
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), path.filtered.mean["w"][:, 0])
    assert [line.get_xdata()[0] for line in ax.lines if line.get_label() == "change"] == [70]
    with pytest.raises(TypeError, match=r"table from bd\.changes"):
        bd.plots.path(history, "w", changes=[7], ax=ax)


def test_a_diagonal_belief_in_batches_is_exact_where_no_row_has_two_weights():
    """A step of two rows is two steps, with no drift between them."""
    gamma = np.tile([[0.9], [1.0]], (21, 4))[:41]
    x, _, weights = simulate(gamma, 0)
    x *= np.eye(4)[np.arange(41) % 4]
    y, flt = np.sum(x * weights, axis=1), bd.Filter(MODEL, bd.drift.fixed(0.9))
    path = flt.run(flt.init(KEY), x, y, batch_size=2, record="w", smooth=True, num_paths=1)[1].path
    mean, scale = peers.smoothed_moments(peers.kalman(x, y, gamma, NOISE))
    assert_trees_close((path.mean["w"], path.scale["w"]), (mean[::2], scale[::2]), 1e-3)


@pytest.mark.parametrize("kind", ["gradual", "abrupt"])
def test_the_default_filters_bands_cover_the_true_path(kind):
    flt, found = bd.Filter(MODEL), []
    gamma = np.full(1000, 0.998) if kind == "gradual" else 1.0 * (np.arange(1000) % 125 > 0)
    for seed in range(3):
        x, y, truth = simulate(np.tile(gamma[:, None], 4), seed)
        path = flt.run(flt.init(KEY), x, y, record="w", smooth=True, num_paths=1)[1].path
        assert distance(path.mean["w"], truth) < 0.8 * distance(path.filtered.mean["w"], truth)
        found.append(coverage(path.mean["w"], path.scale["w"], truth))
    assert 0.85 <= np.mean(found) <= 0.95


def test_a_networks_function_is_better_smoothed_than_filtered():
    phase, at, ratios = np.linspace(0, 3, 1000), np.array([[-1.0], [0.5]]), []
    flt = bd.Filter(bd.models.mlp(1, hidden=(8,), noise=0.2), bd.drift.fixed(delta=1e-5))
    for random in map(np.random.default_rng, range(5)):
        x = random.uniform(-2, 2, (1000, 1))
        y, truth = np.sin(x[:, 0] + phase) + 0.2 * random.normal(size=1000), np.sin(at + phase).T
        path = flt.run(flt.init(KEY), x, y, at=at, smooth=True, num_paths=200)[1].path
        ratios.append(distance(path.mean["y"], truth) / distance(path.filtered.mean["y"], truth))
        standard = (path.draws["y"] - path.mean["y"]) / path.scale["y"]
        np.testing.assert_allclose([standard.mean(), standard.std()], [0, 1], atol=0.1)
    assert np.mean(ratios) < 0.7


def test_members_count_by_their_probability_given_all_steps():
    densities = np.random.default_rng(0).lognormal(0, 4, (6, 3))
    share, first = 1e-3, np.array([0.6, 0.3, 0.1])
    onwards, forecasts = (1 - share) * np.eye(3) + share * first, [first]
    for own in densities:
        forecasts.append(forecasts[-1] * own / (forecasts[-1] @ own) @ onwards)
    exact = np.zeros((6, 3))
    for members in map(np.array, itertools.product(range(3), repeat=6)):
        chance = densities[range(6), members].prod() * onwards[members[:-1], members[1:]].prod()
        exact[range(6), members] += first[members[0]] * chance
    found = smooth_weights(np.float32(forecasts[1:]), share, first)
    np.testing.assert_allclose(found, exact / exact[0].sum(), atol=1e-3)


def test_a_long_stream_is_walked_backwards_from_few_saved_states():
    class Counted:
        alive = most = 0

        def __init__(self, block):
            self.block, Counted.alive = block, Counted.alive + 1
            Counted.most = max(Counted.most, Counted.alive)

        def __del__(self):
            Counted.alive -= 1

    walk = in_reverse(lambda state, _: Counted(state.block + 1), Counted(0), range(1000), 10)
    assert [(block, own.block) for block, own in walk] == [(b, b) for b in range(999, -1, -1)]
    assert Counted.most <= 32


def test_what_cannot_be_smoothed_is_refused_with_the_reason():
    state, x, y = KNOWN.init(KEY), np.ones((3, 4)), np.ones(3)
    for rows, options, reason in [
        ((x, y), {"smooth": True}, "nothing to smooth"),
        (([(x, y)],), {"smooth": True, "record": "w"}, "Chunks cannot be smoothed"),
        ((x, y), {"record": "w", "num_paths": 5}, "needs smooth=True"),
        ((x, y), {"smooth": True, "record": "y"}, "give inputs as at="),
        ((x, y), {"smooth": True, "at": np.ones((2, 3))}, "at must be rows of inputs"),
    ]:
        with pytest.raises((TypeError, ValueError), match=reason):
            KNOWN.run(state, *rows, **options)
    tempered = bd.inference.gauss_newton(temperature=bd.inference.variance_scaled(1.0))
    flt = bd.Filter(MODEL, bd.drift.fixed(0.9), tempered)
    with pytest.raises(ValueError, match="not those of a posterior"):
        flt.run(flt.init(KEY), x, y, record="w", smooth=True)
