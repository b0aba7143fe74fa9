"""`bd.changes`: its evidence against brute force, and its findings against the truth."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, special, stats

import bnn_drift as bd
from benchmarks.hindsight import families, marks
from benchmarks.hindsight.changes import ROWS, SERIES
from benchmarks.hindsight.paths import MODEL, simulate
from bnn_drift._changes import cycles, lines, restarts, series, shocks, spikes, tails


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_the_evidence_for_each_shock_is_that_of_a_gaussian_process():
    rows, x = 140, noise(140, 1, seed=1)  # more than one block
    y = noise(rows) + x[:, 0] + 1.5 * (np.arange(rows) >= 60)
    y[[9, 61]] = np.nan
    stretch, (time,) = shocks.filtered(y, x), np.nonzero(~np.isnan(y))
    values, own = (y[time] - y[time].mean()) / stretch.unit, x[time, 0]
    level, slope, _, coefficient = stretch.variances
    low = np.minimum.outer(time, time)
    ramps = np.maximum(time[:, None] - np.arange(1, rows), 0)

    def log_evidence(extra):
        terms = []
        ways = zip(*stretch.ways, stretch.ways.wanders, strict=True)
        for prior, kept, spread, tilts, walk, bend, drift, momentum, wanders in ways:
            covariance = spread / (1 - kept**2) * linalg.toeplitz(kept ** np.arange(rows))
            covariance = covariance.cumsum(0).cumsum(1) if momentum else covariance
            covariance = covariance[np.ix_(time, time)] + walk * low
            covariance += (tilts * slope + wanders * bend * rows) * np.outer(time, time)
            covariance += 10 * level + bend * ramps @ ramps.T
            covariance += (10 * coefficient + drift * low) * np.outer(own, own) + extra
            squares = values @ np.linalg.solve(covariance, values)
            terms.append(
                prior - (np.linalg.slogdet(covariance)[1] + len(time) * np.log(squares)) / 2
            )
        return special.logsumexp(terms)

    none = log_evidence(0)
    for row in (60, 130):
        shapes = [1.0 * (time >= row), np.maximum(time - row, 0), own * (time >= row)]
        parts = [
            size * np.outer(a, a)
            for size, a in zip((level, slope, coefficient), shapes, strict=True)
        ]
        alone = [
            special.logsumexp([log_evidence(size**2 * part) for size in shocks.SIZES]) - np.log(3)
            for part in parts
        ]
        expected = np.array([*alone, log_evidence(sum(parts))]) - none
        np.testing.assert_allclose(stretch.log_factors()[row], expected, atol=2e-3)
        for kind, part in zip(("steps", "turns"), parts, strict=False):
            told = shocks.filtered(y, x, **{kind: [row]}).log_evidence - stretch.log_evidence
            assert told == pytest.approx(log_evidence(part) - none, abs=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_sketch_is_the_cheapest_of_all_segmentations(seed):
    y = np.repeat(3 * noise(4, seed=seed), 5) + noise(20, seed=seed + 3).cumsum() / 2
    y = (y - y.mean()) / y.std()

    def cost(start, stop):
        time, own = np.arange(start, stop), y[start:stop]
        left = [np.var(own - np.polyval(np.polyfit(time, own, degree), time)) for degree in (0, 1)]
        return min(len(own) / 2 * np.log(np.add(left, 0.02**2)) + np.log(20) * np.array([1.4, 2]))

    inner = (own for count in range(5) for own in itertools.combinations(range(4, 17), count))
    allowed = [edges for own in inner if np.diff(edges := [0, *own, 20]).min() >= 4]
    best = min(allowed, key=lambda edges: sum(itertools.starmap(cost, itertools.pairwise(edges))))
    assert lines.detailed(y) == best[1:-1] != []


def test_noise_is_scored_by_students_t():
    errors = noise(200) * np.repeat([1, 3], 100)
    errors /= np.sqrt(np.mean(errors**2))
    expected = stats.t.logpdf(
        errors[:, None, None], tails._FREEDOMS[:, None], scale=np.exp(tails._LOG_SCALES)
    )
    found = tails.Tails(errors)
    np.testing.assert_allclose(
        found._scores - np.log(2 * np.pi) / 2, expected, rtol=1e-5, atol=1e-6
    )
    assert abs(found.log_factors(0.0).argmax() - 100) <= 3


def test_the_gain_of_parameters_that_stay_is_their_overlap():
    before, after = np.array([[0.5, -1], [0.1, 0.3]]), np.array([[0.6, 1], [0.2, 0.05]])
    grid = np.linspace(-8, 8, 4001)[:, None]
    first, second = (stats.norm.pdf(grid, own[0], np.sqrt(own[1])) for own in (before, after))
    stays = integrate.trapezoid(first * second / stats.norm.pdf(grid), grid, axis=0)
    some = 1 / 9 + 2 / 9 * stays.sum()  # each moves with the probability 1/3
    found = restarts._log_gain_if_few_move(before[None], after[None])
    np.testing.assert_allclose(found, np.log((1 + some) / 2), rtol=1e-5)


def test_a_series_gives_the_date_and_size_of_a_step_and_a_bend():
    time = np.arange(600)
    y = 1000 + 30 * (time >= 200) + 2 * np.maximum(time - 400, 0) + 10 * noise(600)
    y[[50, 300, 301]], y[100:120] = 1e5, np.nan
    days = pd.date_range("2024-01-01", periods=600)
    found = bd.changes(pd.Series(y, days))
    assert found["moved"].tolist() == ["level", "slope"]
    assert np.all((found["earliest"] <= [200, 400]) & (found["latest"] >= [200, 400]))
    assert found["time"].tolist() == days[found["row"]].tolist()
    assert found["latest_time"].tolist() == days[found["latest"]].tolist()
    assert np.all(found["probability"] > 0.95)
    assert abs(found["level"][0] - 30) < 3 * found["level_sd"][0] < 8
    assert abs(found["slope"][1] - 2) < 3 * found["slope_sd"][1] < 0.1


@pytest.mark.parametrize("name", [name for name, (_, count) in SERIES.items() if not count])
def test_a_series_without_a_change_has_none(name):
    for seed in range(3):
        assert bd.changes(SERIES[name][0](noise(ROWS, seed=seed))).empty


@pytest.mark.parametrize("setting", families.SETTINGS)
@pytest.mark.parametrize("kind", families.KINDS)
def test_simulated_changes_are_found_and_none_where_there_is_none(kind, setting):
    runs = [families.simulate(kind, setting, seed) for seed in range(5)]
    assert marks.pooled_f1((bd.changes(y)["row"].tolist(), cuts) for y, cuts in runs) > 0.5
    assert bd.changes(families.simulate(kind, setting, 0, most=0)[0]).empty


def test_a_change_of_noise_has_its_kind_and_size():
    ((_, found),) = bd.changes(10 + np.repeat([1, 4], 200) * noise(400)).iterrows()
    assert (found["moved"], abs(found["row"] - 200) <= 5) == ("noise", True)
    assert abs(found["noise"] - 3) < 3 * found["noise_sd"] < 1


@pytest.mark.parametrize(
    ("time", "shape"),
    [
        (pd.date_range("2023", periods=364), lambda t: 20 * (t.day_of_week == 5)),
        (
            pd.bdate_range("2023", periods=370).delete([40, 90, 91]),
            lambda t: 20 * (t.day_of_week == 4),
        ),
        (pd.period_range("1990", periods=300, freq="M"), lambda t: 30 * (t.month == 12)),
        (
            pd.date_range("2021", periods=1200),
            lambda t: 20 * np.sin(t.day_of_year / 58.1) + 9 * (t.day_of_week > 4),
        ),
        (
            pd.date_range("2024-03-20", periods=900, freq="h", tz="Europe/Madrid"),
            lambda t: 30 * (abs(t.hour - 13) < 5) * (t.day_of_week < 5),
        ),
    ],
    ids=["week", "working days", "months", "year and week", "local hours"],
)
def test_a_step_is_found_under_cycles(time, shape):
    y = pd.Series(np.asarray(shape(time)) + 2 * noise(len(time)), time)
    assert bd.changes(y).empty
    ((_, found),) = bd.changes(y + 8 * (np.arange(len(y)) >= 200)).iterrows()
    assert (found["moved"], abs(found["row"] - 200) <= 2) == ("level", True)
    assert abs(found["level"] - 8) < 2


def test_a_collapse_over_ten_rows_is_found_in_a_random_walk():
    y = noise(600).cumsum() - 60 * np.clip((np.arange(600) - 300) / 10, 0, 1)
    rows = bd.changes(y)["row"]
    assert len(rows)
    assert rows.between(300 - marks.MARGIN, 310 + marks.MARGIN).all()


def test_growth_by_a_share_is_no_change_and_a_step_in_it_has_the_datas_units():
    time = np.arange(240)
    y = 100 * np.exp(time / 80 + 0.2 * np.sin(time * np.pi / 6) + 0.02 * noise(240))
    assert bd.changes(y).empty
    ((_, found),) = bd.changes(y * np.where(time < 160, 1, 0.7)).iterrows()
    assert found["row"] == 160
    assert found["level"] == pytest.approx(-30 * np.exp(2), rel=0.2)


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_gaps_units_and_a_lack_of_noise_change_nothing(scale):
    step = np.repeat([0.0, 4.0], 150)
    gappy = np.where(np.arange(300) % 10 < 7, np.nan, step + noise(300))
    assert 149 <= bd.changes(scale * gappy)["row"].item() <= 157
    assert bd.changes(scale * (step + 1e4))["row"].tolist() == [150]
    assert bd.changes(scale * np.arange(300.0)).empty


def test_a_constant_series_gives_an_empty_table_with_every_column():
    found = bd.changes(np.ones(20))
    assert found.empty
    assert list(found) == list(bd.changes(np.repeat([0.0, 1.0], 10)))


def test_a_dozen_rows_are_enough_for_a_clear_step():
    assert bd.changes([1, np.nan, 1, 1, 2, 1, 9, 9, 9, 8, 9, 9])["row"].tolist() == [6]


@pytest.mark.parametrize("lengths", [(4, 4), (7, 5), (10, 10), (8, 8, 8)])
def test_a_short_step_without_noise_is_not_taken_for_rounding(lengths):
    found = bd.changes(np.repeat(np.arange(len(lengths)) % 2.0, lengths))
    assert found.iloc[:, 0].tolist() == np.cumsum(lengths)[:-1].tolist()


@pytest.mark.parametrize("levels", [(0, 1, 0, 1), (0, 2, 1, 3)])
@pytest.mark.parametrize("length", [10, 20])
def test_a_few_evenly_spaced_steps_are_no_cycle(levels, length):
    y = np.repeat(levels, length) + np.random.default_rng(0).normal(0, 0.02, 4 * length)
    assert bd.changes(y)["row"].tolist() == [length, 2 * length, 3 * length]


def test_a_staircase_is_no_trend():
    found = bd.changes(np.repeat(5.0 * np.arange(10), 30) + noise(300))
    np.testing.assert_allclose(found["row"], np.arange(30, 300, 30), atol=1)


def test_a_hundred_thousand_rows():
    found = bd.changes(2 * (np.arange(100_000) // 7_001 % 2) + noise(100_000))
    np.testing.assert_allclose(found["row"], 7_001 * np.arange(1, 15), atol=5)


def test_a_long_series_starts_from_its_many_steps_and_from_few_breaks_of_a_random_walk():
    cuts = np.cumsum(np.random.default_rng(0).integers(20, 60, 50))
    steps = 6 * (np.searchsorted(cuts, np.arange(cuts[-1] + 30), "right") % 2)
    np.testing.assert_allclose(bd.changes(steps + noise(len(steps)))["row"], cuts, atol=1)
    walk = noise(5000).cumsum()
    tried = series.Series(walk, np.zeros((5000, 0))).first_cuts()
    assert len(tried) < sum(len(lines.detailed(own)) for own in np.split(walk, 8)) / 5


def test_steps_in_a_long_random_walk_bring_no_other_changes():
    for seed in range(3):
        y = 30 * (np.arange(6000) // 2000 % 2) + noise(6000, seed=seed).cumsum()
        assert bd.changes(y)["row"].tolist() == [2000, 4000]


def test_a_long_random_walk_under_noise_has_no_change():
    steps, errors = noise(2, 12_000)
    assert bd.changes(0.3 * steps.cumsum() + errors).empty


@pytest.mark.parametrize(
    "make",
    [
        lambda random: random.normal(size=500) > 1.8,
        lambda random: random.poisson(0.3, 500),
        lambda random: (random.random(500) < 0.15) * random.poisson(4, 500),
        lambda random: random.normal(size=500) + 4.5 * (random.random(500) < 0.04),
    ],
    ids=["events", "small counts", "intermittent demand", "low spikes"],
)
def test_rare_rows_that_come_close_together_are_no_change(make):
    assert sum(len(bd.changes(1.0 * make(np.random.default_rng(s)))) > 0 for s in range(20)) <= 1


def test_demand_that_comes_more_often_is_a_change_with_its_size_in_units():
    random, chance = np.random.default_rng(0), np.repeat([0.1, 0.6], 300)
    demands = (random.random((10, 600)) < chance) * random.poisson(40, (10, 600))
    found = [bd.changes(y) for y in demands]
    assert marks.pooled_f1((own["row"].tolist(), [300]) for own in found) > 0.7
    assert pd.concat(found)["level"].median() == pytest.approx(20, abs=2)


def test_many_turns_are_no_curve():
    y = np.cumsum(0.2 * (-1) ** (np.arange(3000) // 230)) + noise(3000)
    found = bd.changes(y)["row"].tolist()
    assert marks.pooled_f1([(found, range(230, 2900, 230))]) > 0.9


@pytest.mark.parametrize("each", [30, 700], ids=["whole", "thinned"])
@pytest.mark.parametrize("seed", range(3))
def test_the_turns_of_a_series_with_momentum_are_found(each, seed):
    moves = np.repeat([0, 8, 0], each) / each**0.5 + np.convolve(
        noise(3 * each, seed=seed), [0.3] * 3, "same"
    )
    found = bd.changes(moves.cumsum())
    np.testing.assert_allclose(found["row"], [each, 2 * each], atol=each / 7)
    assert found["moved"].str.startswith("slope").all()
    assert np.all(abs(found["slope"] - np.array([8, -8]) / each**0.5) < 3 * found["slope_sd"])


@pytest.mark.parametrize("seed", range(4))
def test_a_wandering_series_with_long_gaps_has_known_rows_between_its_changes(seed):
    y = np.cumsum(np.repeat([1, -1, 2, 0], 40) + noise(160, seed=seed))
    y[np.arange(160) % 40 < 25] = np.nan
    found = bd.changes(y)
    assert len(found)
    assert min(np.isfinite(own).sum() for own in np.split(y, found["row"])) >= 3


def test_steps_at_nearly_even_gaps_leave_no_cycle():
    for seed in range(8):
        cuts = np.cumsum(np.random.default_rng(seed).integers(40, 80, 75))
        y = 4 * (np.searchsorted(cuts, np.arange(3000), "right") % 2) + noise(3000, seed=seed)
        assert not cycles.seasonal_part(y, None).any()


def test_spikes_near_an_end_are_found_as_often_as_others():
    y = noise(200, 200)
    ends, middle = [5, 10, 190, 195], [65, 70, 130, 135]
    y[:, ends + middle] = 8
    found = np.array([spikes.find_spikes(own) for own in y])
    assert found[:, ends].mean() > found[:, middle].mean() - 0.03 > 0.85


def test_a_regression_names_the_one_coefficient_that_moved_in_its_own_units():
    x = pd.DataFrame(noise(400, 2) * [10, 0.1] + [50, 0], columns=["price", "rain"])
    slope = np.repeat([-20.0, -35.0], 200)
    y = 3000 + slope * (x["price"] - 50) + 900 * x["rain"] + 100 * noise(400, seed=1)
    ((_, found),) = bd.changes(y, x).iterrows()
    assert (found["moved"], abs(found["row"] - 200) <= 3) == ("price", True)
    assert abs(found["price"] + 15) < 3 * found["price_sd"] < 10


def test_a_models_jumps_are_found_and_its_gradual_drift_is_not():
    x, y, truth = simulate(np.ones((600, 4)) * (np.arange(600) % 100 > 0)[:, None], 0)
    y[[30, 250]] = np.nan, 30.0
    found, rows = bd.changes(y, x, MODEL), np.arange(100, 600, 100)
    np.testing.assert_allclose(found["row"], rows, atol=3)
    moves = found[[f"w[{index}]" for index in range(4)]]
    np.testing.assert_allclose(moves, truth[rows] - truth[rows - 1], atol=0.3)
    for gamma in (1.0, 0.998, 0.98):
        x, y, _ = simulate(np.full((600, 4), gamma), 0)
        assert bd.changes(y, x, MODEL).empty


def test_a_network_reports_how_far_its_function_moved():
    x = noise(400, 1)
    y = np.repeat([1.0, -1.0], 200) * np.tanh(x[:, 0]) + 0.2 * noise(400, seed=1)
    ((_, found),) = bd.changes(y, x, bd.models.mlp(1, hidden=(8,), noise=0.2)).iterrows()
    assert abs(found["row"] - 200) <= 3
    assert abs(found["prediction"] - 2 * np.sqrt(np.mean(np.tanh(x) ** 2))) < 0.15


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.ones((20, 2)),), r"shape \(rows,\)"),
        (([1.0, np.inf] * 5,), "infinite in row 1"),
        (([1.0, np.nan] * 3,), "3 known value"),
        ((np.ones(30), np.ones((29, 2))), "as many as y has"),
        ((np.ones(30), {"level": np.ones(30)}), "rename it"),
        ((np.ones(30), np.ones((30, 51))), "past 50"),
        ((np.ones(30), None, MODEL), "needs its inputs"),
        ((np.ones(30), np.ones(30), print), "from_numpyro"),
        ((np.ones(30), None, None, np.arange(3)), "time must have shape"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        bd.changes(*arguments)


def test_agreement_with_marks_is_scored_as_worked_by_hand():
    marked = [[20], [20, 60]]
    assert marks.f1([24, 80], marked) == pytest.approx(2 / (3 / 2 + 6 / 5))
    assert marks.cover([20], marked, 100) == pytest.approx((1 + 0.2 + 0.8 / 2) / 2)
