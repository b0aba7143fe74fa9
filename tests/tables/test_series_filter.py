"""The bank of Kalman filters, against independent answers."""

import jax
import numpy as np
import pytest
from scipy import integrate, stats

from bnn_drift import _series
from bnn_drift.models import series
from bnn_drift.models.series import Kind, Part

STRUCTURE = series.Structure(cycles=(Part("week", Kind.SHORT_CYCLE, 4),), features=1)
TIMES = np.array([0, 1, 2, 3, 6, 7, 8, 9, 10, 15, 16, 17, 18, 19.0])
KNOWN = 10


def members(count=1, powers=(1,), has_tails=False):
    return series.choose_members(
        count,
        period=4,
        is_fine=False,
        has_long_cycle=False,
        has_transient=True,
        has_tails=has_tails,
        powers=powers,
    )


@pytest.fixture(scope="module")
def plain():
    """One member with every part, which neither tunes itself nor jumps."""
    own = members()
    own.prior[0, :6], own.drift[0, :6] = (9, 0.3, 0.6, 2, 0, 4), (0.2, 0.05, 0.3, 0.02, 0, 0.01)
    own.damping[0], own.persistence[0], own.white[0], own.memory[0] = 0.9, 0.7, 0.5, 1e3
    own.tunes[:] = own.jumps[:] = own.restarts[:] = own.loudness_rate[:] = 0
    return own


def rows_at(times, y):
    nothing = np.zeros((len(times), 0))
    flags = (times % 3 == 0)[:, None] * 1.0
    knots = np.eye(4)[times.astype(int) % 4]
    return series.Row(
        y, times, np.ones(len(times)), knots, flags, nothing, nothing.astype(np.int32)
    )


def covariance_of(member, times):
    """Of the targets, from the model written out a step at a time."""
    moves = np.diag([1, 0.9, 0.7, 1, 1, 1, 1, 1])
    moves[0, 1] = 0.9
    first, each = (
        own[0, STRUCTURE.kinds][:, None] * STRUCTURE.kernel for own in (member.prior, member.drift)
    )
    each[:2, :2] = [[0.2 + 0.05, 0.05], [0.05, 0.05]]
    rows, states = rows_at(times, times), [first]
    for _ in range(int(times[-1])):
        states.append(moves @ states[-1] @ moves.T + each)
    h = np.column_stack([np.tile([1, 0, 1], (len(times), 1)), rows.knots, rows.features])
    found = np.zeros((len(times), len(times)))
    for i, j in zip(*np.tril_indices(len(times)), strict=True):
        ahead = np.linalg.matrix_power(moves, int(times[i] - times[j]))
        found[i, j] = found[j, i] = h[i] @ ahead @ states[int(times[j])] @ h[j]
    return found + 0.5 * np.eye(len(times))


def learned(structure, member, y):
    rows, blank = rows_at(TIMES[: len(y)], y), _series.blank(structure, member, 0)
    return _series.advance(structure, member, [blank], np.zeros(len(y), int), rows, y == y)


@pytest.fixture
def without_tails(monkeypatch):
    """A wild target is never quite impossible, which would move the answers in the fourth digit."""
    monkeypatch.setattr(series, "WILD", 0.0)
    for own in (_series.panel._advance, _series.paths._paths):
        own.clear_cache()
    yield
    for own in (_series.panel._advance, _series.paths._paths):
        own.clear_cache()


@pytest.mark.usefixtures("without_tails")
def test_predictions_and_paths_are_those_of_the_gaussian_process(plain):
    covariance = covariance_of(plain, TIMES)
    values = np.linalg.cholesky(covariance) @ np.random.default_rng(0).normal(size=len(TIMES)) / 20
    values = (values - values[0])[:KNOWN]
    beliefs, said = learned(STRUCTURE, plain, 7.5 * (1 + values))
    for row in range(2, KNOWN):
        weights = np.linalg.solve(covariance[:row, :row], covariance[:row, row])
        assert said.mean[row, 0] == pytest.approx(weights @ values[:row], abs=1e-9)
        variance = covariance[row, row] - weights @ covariance[:row, row]
        squares = values[:row] @ np.linalg.solve(covariance[:row, :row], values[:row])
        total = said.doubt[row, 0] + said.noise[row, 0]
        assert total == pytest.approx(variance * squares / (row - 1), rel=1e-7)

    future, key = rows_at(TIMES[KNOWN:], TIMES[KNOWN:]), jax.random.key(0)
    paths = _series.draw_paths(
        STRUCTURE, plain, beliefs, None, np.zeros(4, int), future, 40_000, key
    )
    past, across = covariance[:KNOWN, :KNOWN], covariance[:KNOWN, KNOWN:]
    weights, noise = np.linalg.solve(past, across), values @ np.linalg.solve(past, values) / 9
    np.testing.assert_allclose(paths.mean(axis=1), 7.5 * (1 + values @ weights), rtol=1e-6)
    expected = (covariance[KNOWN:, KNOWN:] - across.T @ weights) * noise * 7.5**2
    # Student's t has a wider 90% interval. The drift of the effects is drawn for each row alone.
    expected *= (stats.t(9).ppf(0.95) / stats.norm.ppf(0.95)) ** 2
    np.testing.assert_allclose(np.cov(paths), expected, rtol=0.12)


def predictive(count, *, is_whole):
    """A mixture of all the warps, with tails and some zeros, for so many rows."""
    own, random = members(8, series.POWERS, has_tails=True), np.random.default_rng(0)
    each = {
        "mean": np.append(random.uniform(0, 0.3, 8), [1, 1, 1]),
        "doubt": np.full(11, 0.01),
        "noise": np.append(np.full(8, 0.02), [1, 1, 1]),
        "count": np.full(11, 30.0),
        "tails": np.linspace(0, 0.1, 11),
        **dict.fromkeys(("evidence", "moved", "wild"), np.zeros(11)),
    }
    facts = dict(rows=50, first=6, highest=20, is_signed=0, has_fractions=1 - is_whole, has_zeros=1)
    fields = {name: np.tile(values, (count, 1)) for name, values in each.items()}
    fields |= {name: np.full(count, float(value)) for name, value in facts.items()}
    return _series.Mixture(own, _series.step.Said(**fields))


@pytest.mark.parametrize("is_whole", [False, True])
def test_the_density_adds_up_to_one_and_agrees_with_the_draws(is_whole):
    y = np.arange(40.0) if is_whole else np.linspace(0, 40, 4001)
    density = np.exp(predictive(len(y), is_whole=is_whole).log_density(y))
    assert density[0] == pytest.approx(stats.norm.cdf(-1 / 1.01**0.5))
    amounts = (
        density[1:].cumsum()
        if is_whole
        else integrate.cumulative_trapezoid(density[1:], y[1:], initial=0)
    )
    below = density[0] + amounts
    assert below[-1] == pytest.approx(1, abs=0.003)
    draws = predictive(1, is_whole=is_whole).draws(1999)[0]
    np.testing.assert_allclose((draws <= y[1:, None]).mean(axis=1), below, atol=0.012)


@pytest.mark.parametrize("power", [0, 1 / 3, 0.5, 1])
def test_a_warp_is_box_and_coxs_and_has_an_inverse(power):
    y = np.array([0.1, 2, 7, 29])
    value, slope = series.warped(y, np.array(power), np.array(2.0), np)
    np.testing.assert_allclose(value, stats.boxcox(y / 2, power), atol=1e-12)
    np.testing.assert_allclose(
        slope, (stats.boxcox((y + 1e-7) / 2, power) - value) / 1e-7, rtol=1e-5
    )
    np.testing.assert_allclose(series.unwarped(value, np.array(power), 2.0, 10.0, np), y)
