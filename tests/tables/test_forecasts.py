"""What a forecast should catch. The tables share a few shapes, as each one is compiled."""

import pickle

import arviz as az
import holidays
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import bnn_drift as bd
from bnn_drift._reading import series as series_reader

pytestmark = pytest.mark.filterwarnings("ignore::bnn_drift._reading.Note")
DAYS = pd.date_range("2020-01-01", "2023-12-31")
ROW, SATURDAY = np.arange(len(DAYS)), 30.0 * (DAYS.day_of_week == 5)


def noise(seed=0):
    return np.random.default_rng(seed).normal(size=len(DAYS))


def daily(y, **features):
    return pd.DataFrame({"day": DAYS[: len(y)], **features, "y": np.asarray(y)})


def forecast(table, ahead, paths=0, **options):
    learner = bd.Learner("y", time="day", **options)
    learner.run(table[:-ahead])
    return learner, learner.forecast(table[-ahead:].drop(columns="y"), paths=paths)


@pytest.mark.parametrize(
    "event",
    [
        DAYS.day == 1,
        DAYS.is_month_end,
        (DAYS.month == 12) & (DAYS.day == 25),
        (DAYS.month == 11) & (DAYS.day >= 20) & (DAYS.day < 27),
        DAYS.isocalendar().week.to_numpy() == 47,
        DAYS.month == 12,
        (DAYS.month == 12) & (DAYS.day == 1),
    ],
    ids=["first", "last", "one day", "seven dates", "one week", "one month", "its first day"],
)
def test_a_sharp_event_that_has_come_twice_is_forecast_from_the_date(event):
    usual = (200 + SATURDAY + 100 * event)[366:]
    table = daily(np.append(np.zeros(366), usual) + 5 * noise())[366:]
    _, found = forecast(table, 50)
    assert event[-50:].any()
    assert abs(found.prediction - usual[-50:]).max() < 20
    assert (found.upper_90 - found.lower_90).mean() < 1.5 * 3.29 * 5


def test_a_lone_spike_and_a_sentinel_are_not_forecast_to_come_again():
    y = 200 + SATURDAY + 5 * noise()
    y[[-375, -41, -30]] = 900, -9999, 900
    _, found = forecast(daily(y), 28)
    assert abs(found.prediction - 200 - SATURDAY[-28:]).max() < 8
    assert (found.upper_90 - found.lower_90).max() < 1.5 * 3.29 * 5


@pytest.mark.parametrize("age", [40, 1200])
@pytest.mark.parametrize(
    ("before", "after"), [(50, 500), (500, 50), (0, 50), (50, 0), (50, -50)], ids=str
)
def test_a_series_that_jumps_launches_stops_or_turns_is_followed_in_ten_rows(before, after, age):
    y = np.where(age > ROW, before, after) * (1 + noise() / 10)
    learner = bd.Learner("y", time="day")
    found = learner.run(daily(y[: age + 60]))
    assert found[["prediction", "lower_90", "upper_90", "log_loss"]][1:].notna().all(axis=None)
    np.testing.assert_allclose(found.prediction[age + 10 :], after, rtol=0.25)


def test_growth_by_a_share_goes_on():
    usual = 50 * np.exp(ROW[:360] / 150)
    _, found = forecast(daily(usual * np.exp(noise()[:360] / 20)), 60)
    np.testing.assert_allclose(found.prediction, usual[-60:], rtol=0.1)


KINDS = {
    "real": (lambda random, size: random.normal(1, 3, size), 1),
    "positive and skewed": (lambda random, size: random.gamma(1.2, 40, size), 48),
    "counts": (lambda random, size: random.poisson(1.5, size), 1.5),
    "mostly zeros": (lambda random, n: (random.random(n) < 0.2) * random.gamma(4, 5, n), 4),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_evidence_chooses_a_likelihood_whose_totals_are_unbiased(kind):
    draw, mean = KINDS[kind]
    table = daily(draw(np.random.default_rng(0), len(DAYS)))
    learner, found = forecast(table, 28, 1000)
    assert learner.summary()["likelihood"] == kind
    assert f"likelihood: {kind}" in str(learner)
    paths = found.filter(like="path_").to_numpy()
    assert paths.mean() == pytest.approx(mean, abs=0.15 * table.y.std())
    assert (paths.min() >= 0) == (kind != "real")
    assert (paths % 1 == 0).all() == (kind == "counts")
    assert learner.summary()["coverage_90"] == pytest.approx(0.9, abs=0.025)


def test_a_shop_that_closes_on_sundays_is_forecast_to():
    is_open = DAYS.day_of_week != 6
    _, found = forecast(daily(((100 + 10 * noise()) * is_open)[:200]), 14)
    np.testing.assert_allclose(found.prediction, 100 * is_open[186:200], rtol=0.06)
    assert (found.lower_90[is_open[186:200]] > 70).all()


def test_a_diagonal_covariance_learns_the_week_and_many_categories():
    codes = np.random.default_rng(0).integers(30, size=len(DAYS))
    usual = 100 + SATURDAY + 3 * (codes % 7)
    table = daily(usual + noise(), product=[f"product {code}" for code in codes])
    _, found = forecast(table, 28, covariance="diagonal")
    assert abs(found.prediction - usual[-28:]).mean() < 1


@pytest.mark.parametrize("row", [0, 1, 5, 12, 100])
def test_a_sentinel_in_a_feature_does_no_lasting_harm(row):
    x = noise(1)[:300]
    _, found = forecast(
        daily(100 + 10 * x + noise()[:300], x=np.where(ROW[:300] == row, -9999, x)), 28
    )
    assert abs(found.prediction - 100 - 10 * x[-28:]).mean() < 0.5


@pytest.mark.parametrize("apart", [1e-4, 1e-3, 1e-2])
def test_first_targets_that_nearly_agree_do_no_lasting_harm(apart):
    for seed in range(8):
        x, errors = np.random.default_rng(seed).normal(size=(2, 60))
        y = 100 + 10 * x + errors
        y[1] = y[0] + apart
        found = bd.Learner("y", time="day").run(daily(y, x=x))
        assert abs(found.prediction - y)[30:].mean() < 2


@pytest.mark.parametrize("calm", [1e-6, 1e-4, 1e-2])
def test_noise_that_sets_in_after_a_calm_start_is_not_chased(calm):
    errors = []
    for seed in range(8):
        y = 100 + noise(seed)[:120] * np.where(ROW[:120] < 15, calm, 1)
        found = bd.Learner("y", time="day").run(daily(y, x=noise(seed + 8)[:120]))
        errors.append(abs(found.prediction - 100)[80:].mean())
    assert np.mean(errors) < 0.6


@pytest.mark.parametrize("calm", [1e-6, 1e-4])
def test_forecasts_do_not_overshoot_while_far_greater_noise_sets_in(calm):
    for seed in range(8):
        y = 100 + noise(seed)[:120] * np.where(ROW[:120] < 15, calm, 1)
        found = bd.Learner("y", time="day").run(daily(y, x=noise(seed + 8)[:120]))
        assert abs(found.prediction - 100).max() < 6


@pytest.mark.parametrize("age", [250, 1200])
def test_an_effect_that_changes_sign_is_followed(age):
    x = noise(1)
    usual = 100 + 10 * x * np.where(age > ROW, 1, -1)
    found = bd.Learner("y", time="day").run(daily(usual + noise(), x=x))
    assert abs(found.prediction - usual)[age + 10 : age + 60].mean() < 1


def test_a_few_whole_numbers_with_times_are_counts():
    learner = bd.Learner("y", time="day")
    table = daily(np.append(np.random.default_rng(0).poisson(1, 120).clip(0, 3), 4))
    with pytest.warns(UserWarning, match="taken as amounts"):
        learner.run(table[:120])
    assert len(learner.run(table[120:])) == 1
    assert learner.summary()["task"] == "count"


def test_an_irregular_start_in_pieces_equals_one_run():
    """The first gap is a week, and so the model is chosen again once the days show."""
    table = daily(100 + SATURDAY[:70] + noise()[:70]).drop(index=range(1, 7))
    once, learner = bd.Learner("y", time="day"), bd.Learner("y", time="day")
    parts = [learner.run(table[a:b]) for a, b in [(0, 1), (1, 2), (2, 9), (9, 40), (40, None)]]
    pd.testing.assert_frame_equal(pd.concat(parts), once.run(table))
    assert abs(parts[-1].prediction - parts[-1].target).mean() < 2


PRICE, PROMOTION = 3 + noise(1) / 2, 1.0 * (ROW % 85 == 10)
EASTER_MONDAYS = ["2020-04-13", "2021-04-05", "2022-04-18", "2023-04-10"]


@pytest.fixture(scope="module")
def shop():
    """A learner, its table, and the rows to come, which have an Easter Monday and a promotion."""
    is_holiday = DAYS.isin(pd.to_datetime([*holidays.Germany(years=range(2020, 2024))]))
    y = 300 + SATURDAY - 20 * PRICE + 200 * PROMOTION - 60 * is_holiday + 4 * noise()
    table = daily(y, price=PRICE, promotion=PROMOTION).assign(holiday=is_holiday)[:1210]
    learner = bd.Learner("y", time="day", holidays="de", ignore=["holiday"])
    learner.run(table[:-28])
    return learner, table[:-28], table[-28:]


def test_holidays_and_rare_promotions_are_forecast(shop):
    learner, _, future = shop
    assert future.holiday.sum() == 2
    assert future.promotion.sum() == 1
    assert abs(learner.forecast(future).prediction - future.y).max() < 14
    assert "holidays: DE" in str(learner)


@pytest.mark.parametrize("part", [1, 2], ids=["past", "future"])
def test_components_are_the_true_ones_in_the_targets_units(shop, part):
    table = shop[part][-150:]
    found = shop[0].components(table)
    assert (found.index == table.index).all()
    assert (found.time == table.day).all()
    saturday = SATURDAY[table.index]
    truths = {
        "level": 240 + 30 / 7,
        "weekly": saturday - 30 / 7,
        "yearly": 0,
        "price": -20 * (table.price - 3),
        "promotion": 200 * table.promotion,
        "holidays": -60 * table.holiday,
    }
    for name, truth in truths.items():
        assert abs(found[name] - truth).mean() < 2.5, name
        assert (abs(found[name] - truth) < 4 * found[f"{name}_sd"] + 1).all(), name
    total = found.drop(columns="time").filter(regex="(?<!_sd)$").sum(axis=1)
    assert abs(total - table.y).mean() < 4


def test_arviz_gets_named_sites_dates_and_the_forecasts_paths(shop, tmp_path):
    learner, _, future = shop
    future = future.drop(columns="y")
    exported = learner.to_arviz(future, num_samples=300)
    paths = learner.forecast(future, paths=300).filter(like="path_").to_numpy()
    np.testing.assert_array_equal(exported.posterior_predictive["y"][0], paths.T)
    np.testing.assert_array_equal(exported.predictions["time"], future.day)
    effects = exported.posterior["effect"].mean(["chain", "draw"])
    assert effects.sel(feature="price") == pytest.approx(-20, abs=1.5)
    assert effects.sel(feature="promotion") == pytest.approx(200, abs=8)
    assert exported.posterior["holidays"].sel(time="2023-04-10").mean() == pytest.approx(-60, abs=8)
    assert exported.posterior["noise"].mean() == pytest.approx(4, rel=0.25)
    exported.to_netcdf(str(tmp_path / "saved.nc"))
    assert len(az.summary(az.from_netcdf(tmp_path / "saved.nc"), var_names="effect")) == 2


def test_the_figure_has_the_past_the_forecast_and_the_components(shop):
    learner, past, future = shop
    figure = learner.plot(future)
    seen, ahead = figure.axes[0].lines
    np.testing.assert_array_equal(seen.get_ydata()[-100:], past.y[-100:])
    np.testing.assert_array_equal(ahead.get_ydata(), learner.forecast(future).prediction)
    assert {"level", "weekly", "holidays", "promotion"} <= {ax.get_ylabel() for ax in figure.axes}
    np.testing.assert_array_equal(learner.plot().axes[0].lines[1].get_xdata(), future.day)
    pyplot.close("all")
    with pytest.raises(ValueError, match="no rows of a series 'West'"):
        learner.plot(series="West")


def test_a_checkpoint_is_small_and_carries_on_exactly(shop, tmp_path):
    learner, _, future = shop
    learner.save(tmp_path / "saved")
    assert (tmp_path / "saved").stat().st_size < 700_000
    copies = bd.Learner.load(tmp_path / "saved"), pickle.loads(pickle.dumps(learner))
    pd.testing.assert_frame_equal(*(own.run(future) for own in copies), check_exact=True)
    with pytest.raises(ValueError, match=r"open it with bd\.Learner\.load"):
        bd.load_filter(tmp_path / "saved", bd.models.linear(1))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("us-ca", "US-CA"),
        ("Germany", "DE"),
        ("2024-12-24, 2024-01-01", ["2024-01-01", "2024-12-24"]),
        (pd.to_datetime(EASTER_MONDAYS), EASTER_MONDAYS),
        (np.array(EASTER_MONDAYS, "datetime64[D]"), EASTER_MONDAYS),
    ],
    ids=range(5),
)
def test_holidays_are_a_country_or_dates(given, expected):
    assert bd.Learner("y", time="day", holidays=given)._options["holidays"] == expected


@pytest.mark.parametrize("given", ["XX", "Narnia", "DE-ZZ", ["24.12.2024"]], ids=str)
def test_unknown_holidays_are_refused_by_name(given):
    with pytest.raises(ValueError, match=f"holidays: '{np.ravel(given)[0]}' is"):
        bd.Learner("y", time="day", holidays=given)


def test_a_backtest_scores_the_forecasts_that_a_loop_would_make():
    table = daily(100 + SATURDAY[:200] + noise()[:200].cumsum())
    learner = bd.Learner("y", time="day")
    found, errors, done = learner.backtest(table, 9, origins=3), [], 0
    for origin in (173, 182, 191):
        learner.run(table[done:origin])
        future, done = table[origin : origin + 9], origin
        back = 7 * (1 + np.arange(9) // 7)
        rivals = table.y.to_numpy()[future.index - back], np.full(9, table.y[origin - 1])
        errors.append(abs([learner.forecast(future).prediction, *rivals] - future.y.to_numpy()))
    scores = found[["mae", "seasonal_baseline_mae", "baseline_mae"]]
    np.testing.assert_allclose(scores.T, np.mean(errors, axis=0))
    assert (found.index.tolist(), found.rows.tolist()) == ([*range(1, 10)], [3] * 9)
    with pytest.raises(ValueError, match=r"9 new step.*too few"):
        learner.backtest(table, 9)


def test_a_short_and_a_new_series_borrow_from_the_panel():
    sizes = np.append(np.linspace(80, 120, 9), 1000)
    frames = [
        daily(size * (1 + SATURDAY / 60 + noise(shop) / 50)[:100]).assign(shop=f"shop {shop}")
        for shop, size in enumerate(sizes)
    ]
    frames[-1] = frames[-1][89:]  # a Monday, so its four rows have shown no weekend
    table, learner = pd.concat(frames), bd.Learner("y", time="day", group="shop")
    learner.run(table[table.day < DAYS[93]])
    week = frames[-1][-7:]
    found = learner.forecast(pd.concat([week, week.assign(shop="new")]))
    np.testing.assert_allclose(found.prediction[:7], week.y, rtol=0.12)
    np.testing.assert_allclose(found.prediction[7:], week.y / 10, rtol=0.15)
    assert (found.upper_90[7:] > 1.1 * found.prediction[7:]).all()
    with pytest.raises(ValueError, match="'new' has had no target"):
        learner.components(week.assign(shop="new"))


def test_more_series_than_categories_are_learned_once_and_the_limit_is_named(monkeypatch):
    shops = np.arange(9000)
    table = pd.DataFrame({"day": DAYS[0], "shop": shops, "y": shops + 0.5})
    learner = bd.Learner("y", time="day", group="shop")
    learner.run(table)
    assert learner.run(table).empty
    assert learner.summary()["rows"] == 9000
    monkeypatch.setattr(series_reader, "MAX_SERIES", 8999)
    with pytest.raises(ValueError, match="limit of 8,999 series"):
        bd.Learner("y", time="day", group="shop").run(table)
