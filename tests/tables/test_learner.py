"""`bd.Learner`. The tests share a few small models, as compiling is most of their time."""

import pickle
from datetime import timedelta

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import signal, stats

import bnn_drift as bd
from bnn_drift._tables import forecaster, network

pytestmark = pytest.mark.filterwarnings("ignore:A baseline wins")
SMALL = {"hidden": 0, "drift": "none"}
PLAIN = SMALL | {"likelihood": "gaussian"}  # several times quicker on a long series
SAID = ["prediction", "lower_90", "upper_90"]


def shops(days=150):
    """Two shops with a weekly rhythm and levels far apart, in order of shop."""
    random, dates = np.random.default_rng(0), pd.date_range("2024-01-01", periods=days)
    frame = pd.MultiIndex.from_product(
        [["North", "=South"], dates], names=["shop", "day"]
    ).to_frame(False)
    frame["price"] = random.uniform(2, 4, len(frame)).round(2)
    usual = 100 + 30 * (frame.day.dt.day_of_week == 5) - 10 * frame.price
    frame["y"] = np.where(frame.shop == "North", 1, 50) * (usual + random.normal(size=len(frame)))
    return frame.set_axis(1000 + 2 * np.arange(len(frame)))


def of_shops(**options):
    return bd.Learner("y", time="day", group="shop", **SMALL, **options)


def series(y):
    return pd.DataFrame({"x": np.random.default_rng(1).normal(size=len(y)), "y": y})


def autoregression(rows, kept):
    return signal.lfilter([1], [1, -kept], np.random.default_rng(2).normal(size=rows))


@pytest.fixture(scope="module")
def whole():
    learner = of_shops()
    return learner, learner.run(shops())


def test_each_series_is_predicted_in_its_own_units_and_the_frames_order(whole):
    (learner, table), frame = whole, shops()
    pd.testing.assert_series_equal(table.target, frame.y, check_names=False)
    assert (table.group == frame.shop).all()
    assert (table.time == frame.day).all()
    late = table[table.time > "2024-04-01"]
    errors = (late.target - late.prediction).abs().groupby(late.group).mean()
    assert errors["North"] < 1.5
    assert errors["=South"] < 1.5 * 50
    expected = {
        "mae": (table.target - table.prediction).abs().mean(),
        "baseline_mae": frame.groupby("shop").y.diff().abs().mean(),
        "log_loss": table.log_loss.mean(),
    }
    assert {name: learner.summary()[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert "that of a season ago" in str(learner)


def test_polars_and_nullable_types_and_any_column_order_agree(whole):
    frame = shops()
    for other in (pl.from_pandas(frame), frame[frame.columns[::-1]].convert_dtypes()):
        np.testing.assert_array_equal(of_shops().run(other)[SAID], whole[1][SAID])


@pytest.mark.parametrize("horizon", [1, 3])
def test_pieces_saved_loaded_and_pickled_equal_one_run(horizon, tmp_path):
    frame = shops().sort_values("day", kind="stable")
    once, learner = of_shops(horizon=horizon), of_shops(horizon=horizon)
    parts = [learner.run(frame[:61])]
    learner.save(tmp_path / "saved")
    learner = bd.Learner.load(tmp_path / "saved")
    with pytest.warns(UserWarning, match="skipping the first 21 row"):
        parts.append(learner.run(frame[40:200]))
    learner = pickle.loads(pickle.dumps(learner))
    parts.append(learner.run(frame[200:]))
    pd.testing.assert_frame_equal(pd.concat(parts), once.run(frame), rtol=1e-6)
    assert learner.summary() == once.summary()
    with pytest.warns(UserWarning, match="skipping the first 300 row"):
        assert learner.run(frame).empty


@pytest.mark.parametrize("horizon", [1, 2, 7, 30])
@pytest.mark.parametrize("task", ["regression", "count", "classification"])
def test_no_later_target_changes_an_earlier_prediction(task, horizon):
    frame = shops(80).drop(index=[1020, 1062, 1200])
    frame["y"] = frame.y.round() % 3 if task == "classification" else frame.y.round()
    first = pd.Timestamp("2024-02-10")
    other = frame.assign(y=frame.y.where(frame.day < first, (frame.y + 1) % 3))
    options = {"task": task, "horizon": horizon}
    ours, theirs = (of_shops(**options).run(own).filter(regex="^p|_90") for own in (frame, other))
    blind = frame.day < first + pd.Timedelta(days=horizon)
    pd.testing.assert_frame_equal(ours[blind], theirs[blind], check_exact=True)
    assert not ours[frame.day == frame.day[~blind].min()].equals(
        theirs[frame.day == frame.day[~blind].min()]
    )


def test_a_horizon_scores_as_the_true_model_does_that_far_ahead():
    frame = series(autoregression(2500, 0.9))
    for horizon in (1, 6):
        table = bd.Learner("y", horizon=horizon, **PLAIN).run(frame)[1000:]
        best = (frame.y - 0.9**horizon * frame.y.shift(horizon))[1000:].abs().mean()
        assert (table.target - table.prediction).abs().mean() == pytest.approx(best, rel=0.05)
        assert table.target.between(table.lower_90, table.upper_90).mean() == pytest.approx(
            0.9, abs=0.025
        )


def test_paths_have_the_moments_of_the_true_process():
    y = autoregression(2500, 0.9)
    y[-3:] = 3.5, 4, 4.5
    learner, future = bd.Learner("y", **PLAIN), pd.DataFrame({"x": np.zeros(12)})
    learner.run(series(y))
    before, table = learner.summary(), learner.forecast(future, paths=999)
    steps = np.arange(1, 13)
    spread = np.sqrt((1 - 0.81**steps) / (1 - 0.81))
    # These rows have a mean of −0.4, so least squares is as near to the truth as anyone can get.
    kept, added = np.polyfit(y[:-1], y[1:], 1)
    mean = added / (1 - kept)
    np.testing.assert_allclose(table.prediction, mean + (4.5 - mean) * kept**steps, atol=0.25)
    np.testing.assert_allclose((table.upper_90 - table.lower_90) / 3.29, spread, rtol=0.2)
    paths = table.filter(like="path_").to_numpy()
    assert stats.spearmanr(paths[-2], paths[-1]).statistic == pytest.approx(0.89, abs=0.06)
    pd.testing.assert_frame_equal(learner.forecast(future.assign(y=99.0))[SAID], table[SAID])
    assert learner.summary() == before

    # Rows with no target at the end of a table get these same forecasts.
    pd.testing.assert_frame_equal(learner.run(future.assign(y=np.nan))[SAID][1:], table[SAID][1:])


def test_a_forecast_follows_each_series_and_its_calendar(whole):
    future = shops(164).query("day >= '2024-05-30'")
    table = whole[0].forecast(future.drop(columns="y"))
    np.testing.assert_allclose(table.prediction, future.y, rtol=0.08)
    with pytest.raises(ValueError, match="cannot run backwards"):
        whole[0].forecast(shops(20))


def test_a_new_series_may_be_like_any_of_the_others(whole):
    future = pd.DataFrame({"shop": ["West"], "day": ["2024-06-03"], "price": [3.0]})
    np.testing.assert_allclose(whole[0].forecast(future)[SAID[1:]], [[70, 3500]], rtol=0.05)
    learner = pickle.loads(pickle.dumps(whole[0]))
    assert learner.run(future.assign(y=np.nan))[SAID].notna().all(axis=None)


def test_a_target_that_has_never_varied_is_forecast_to_stay():
    learner = bd.Learner("y", **PLAIN)
    learner.run(series(np.full(30, 2.5)))
    table = learner.forecast(pd.DataFrame({"x": np.zeros(3)}))
    np.testing.assert_allclose(table[SAID], 2.5, rtol=0.005)


def test_counts_stay_plausible_far_ahead_from_a_short_past():
    frame = shops(200).assign(y=np.random.default_rng(0).negative_binomial(1, 0.1, 400))
    learner, past = of_shops(task="count"), frame.day < "2024-01-15"
    learner.run(frame[past])
    paths = learner.forecast(frame[~past][:100], paths=500).filter(like="path_").to_numpy()
    assert (paths % 1 == 0).all()
    assert paths.min() >= 0
    assert np.quantile(paths, 0.999) <= 10 * (frame.y[past].max() + 1)
    assert 0.5 < paths.mean() / frame.y.mean() < 2


def test_past_labels_are_lags_and_a_class_forecast_fades_to_the_base_rate():
    flips = np.random.default_rng(0).random(1500) < 0.1
    frame, learner = series(np.cumsum(flips) % 2 == 1), bd.Learner("y", **SMALL)
    table = learner.run(frame)
    assert table.log_loss[500:].mean() == pytest.approx(stats.bernoulli(0.1).entropy(), abs=0.04)
    assert (table.prediction == frame.y).mean() == pytest.approx(learner.summary()["accuracy"])
    future = pd.DataFrame({"x": np.zeros(25)})
    same = learner.forecast(future)[f"p_{frame.y.iloc[-1]}"]
    np.testing.assert_allclose(same, 0.5 + 0.5 * 0.8 ** np.arange(1, 26), atol=0.12)
    assert same[0] == pytest.approx(learner.run(future[:1].assign(y=None))[same.name][0], abs=1e-3)


def test_few_features_may_have_a_winding_boundary():
    a, b = np.random.default_rng(0).uniform(-3, 3, (2, 2500))
    frame = pd.DataFrame({"a": a, "b": b, "y": np.sin(2 * a) * np.sin(2 * b) > 0})
    late = bd.Learner("y", drift="none", lags=False).run(frame)[-500:]
    assert (late.prediction == late.target).mean() > 0.8


@pytest.mark.parametrize("damage", ["sentinels", "step"])
def test_scaling_recovers(damage):
    frame, rows = series(0.3 * autoregression(3000, 0)), np.arange(3000)
    frame["y"] += frame.x
    if damage == "step":
        frame["y"] += 1000 * (rows > 700)
    else:
        frame.loc[(rows % 50 == 49) & (rows < 1000), "y"] = -9999
    late = bd.Learner("y", hidden=0).run(frame)[-1000:]
    assert (late.target - late.prediction).abs().mean() < 1.1 * 0.3 * np.sqrt(2 / np.pi)


@pytest.mark.parametrize(
    ("law", "expected"),
    # No likelihood has tails as light as a uniform's, for which a normal's interval holds 95%.
    [(stats.uniform(-1, 2), 0.95), (stats.t(1.5), 0.9), (stats.expon(), 0.9)],
    ids=["uniform", "heavy", "skewed"],
)
def test_intervals_cover_whatever_the_tails(law, expected):
    late = bd.Learner("y", hidden=0).run(series(law.rvs(3000, random_state=0)))[1000:]
    covered = late.target.between(late.lower_90, late.upper_90).mean()
    assert covered == pytest.approx(expected, abs=0.02)


def test_a_classifiers_default_drift_has_the_documented_rules():
    expected = [bd.drift.fixed(delta=rate) for rate in (0.0, 1e-5, 1e-4, 1e-3, 1e-2)]
    expected.append(bd.drift.changepoint(1e-4))
    found = network._drift_rule("auto")
    assert [rule.describe() for rule in found] == [rule.describe() for rule in expected]


def test_it_says_when_a_baseline_wins():
    learner = bd.Learner("y", lags=False, **PLAIN)
    with pytest.warns(UserWarning, match="A baseline wins: repeating the last value"):
        learner.run(series(autoregression(300, 1.0)))
    assert "A baseline wins" in str(learner)


def test_a_score_says_which_rows_it_leaves_out(whole):
    learner, table = whole
    summary = learner.summary()
    assert summary["unscored_rows"] == table.prediction.isna().sum() == 2
    assert summary["rows_without_log_loss"] == table.log_loss.isna().sum()
    assert "leaving out 2 row(s) that have none" in str(learner)
    assert summary["rows_only_baseline_predicted"] == 0


def test_a_model_with_holes_is_not_compared_with_a_baseline(monkeypatch):
    of_draws = forecaster.of_draws
    monkeypatch.setattr(
        forecaster,
        "of_draws",
        lambda mean, draws: of_draws(np.where(np.arange(len(mean)) % 50 == 9, np.nan, mean), draws),
    )
    learner = bd.Learner("y", **PLAIN)
    with pytest.warns(UserWarning, match="no prediction for 5 row.* cannot be compared"):
        learner.run(series(autoregression(250, 0.0)))
    assert "repeating" not in str(learner)


def test_the_state_leads_to_arviz_with_the_first_series_effects(whole):
    learner = whole[0]
    posterior = bd.to_arviz(learner.filter, learner.state, key=jax.random.key(0)).posterior
    size = {"North": 1, "=South": 50}[learner._record.predictor.schema.series[0]]
    assert posterior["effect"].mean() == pytest.approx(-10 * size, rel=0.1)
    assert posterior["noise"].mean() == pytest.approx(size, rel=0.3)


def test_a_table_that_is_refused_changes_nothing(whole):
    learner, later = pickle.loads(pickle.dumps(whole[0])), shops(160).query("day >= '2024-05-30'")
    with pytest.raises(ValueError, match="'price'"):
        learner.run(later.assign(price="cheap"))
    assert len(learner.run(later)) == 20
    assert learner.summary()["rows"] == 320


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon: 0 is not a whole number"),
        ({"horizon": 24, "lags": [1, 24]}, "lag of 1 is not known 24 steps ahead"),
        ({"horizon": 2, "group": "shop"}, "needs time="),
        ({"lags": [1.5]}, "lags: 1.5"),
        ({"calendar": ["fortnight"]}, "not one of minute"),
        ({"time_unit": timedelta(hours=1)}, "time_unit= needs time="),
        ({"likelihood": "poisson", "task": "regression"}, "is for task='count'"),
        ({"drift": 2}, "gamma in"),
    ],
)
def test_bad_options_are_refused_at_once_as_keywords(options, message):
    with pytest.raises(ValueError, match=message):
        bd.Learner("y", **options)


def test_other_misuse_is_named(tmp_path):
    with pytest.raises(TypeError, match="no option 'horizn'"):
        bd.Learner("y", horizn=2)
    with pytest.raises(ValueError, match="call run first"):
        bd.Learner("y").save(tmp_path / "saved")
    with pytest.raises(ValueError, match="needs a column of dates"):
        bd.Learner("y", calendar=["day"]).run(series(np.arange(9.5)))


def test_a_stored_run_of_layout_2_carries_on_as_it_did(pytestconfig):
    """This also fails if a classifier's features or model change, which would spoil users' runs.

    Numbers go on under another model, which must do as well.
    """
    stored = pytestconfig.rootpath / "tests/data/layout-2-run"
    frame = pd.read_csv(stored / "table.csv")
    for task in ("regression", "count", "binary", "classes"):
        learner = bd.Learner.load(stored / f"{task}.ckpt")
        expected = pd.read_csv(stored / f"{task}.csv")
        found = learner.run(frame[-len(expected) :])
        if task in ("regression", "count"):
            assert found.log_loss.mean() < expected.log_loss.mean() + 0.1, task
        else:
            np.testing.assert_allclose(found.log_loss, expected.log_loss, atol=2e-3, err_msg=task)
