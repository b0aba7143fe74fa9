"""Reduced runs of the benchmark commands that the manual quotes. No verdict rests on a clock."""

import argparse
import functools
import json
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from river import forest

import bnn_drift as bd
from benchmarks import (
    _river,
    _streams,
    against_nuts,
    handwritten,
    real_streams,
    shop,
    tracking,
    uci,
)
from benchmarks._table import Table
from benchmarks.continual import __main__ as continual
from benchmarks.forecasts import __main__ as forecasts
from benchmarks.hindsight import __main__ as hindsight
from benchmarks.networks import __main__ as networks
from benchmarks.ordinary import __main__ as ordinary
from benchmarks.speed import cliffs, floors, growth, rows, throughput, training, waiting
from benchmarks.speed.timing import Timing
from benchmarks.tables import __main__ as tables
from benchmarks.textbook import __main__ as textbook

ONCE = argparse.Namespace(repeats=1)


@pytest.fixture
def printed(capsys):
    """Gives the cells of the rows printed since it was last called, without the headings."""

    def read():
        lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
        found = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
        return [cells for cells in found if cells[-1] not in ("Met", "---")]

    return read


@pytest.fixture
def command(monkeypatch, printed):
    """Runs a benchmark's command, and gives its rows."""

    def run(module, *words):
        monkeypatch.setattr(sys, "argv", ["", *map(str, words)])
        assert module.main() is None  # so the exit status is 0, whatever the verdicts
        return printed()

    return run


@pytest.fixture
def fixed_race(monkeypatch):
    """Has a module's races run each rival once, and report the given seconds in their order."""

    def fix(module, *seconds):
        def race(*rivals, repeats):
            jax.block_until_ready([work() for work in rivals])
            return [Timing(own, 0.0) for own in seconds[: len(rivals)]]

        monkeypatch.setattr(module, "race", race)

    return fix


def verdicts(found):
    return [cells[-1] for cells in found if cells[-1]]


def results(found):
    return [(cells[-3], cells[-1]) for cells in found]


def test_the_default_filter_tracks_redrawn_weights():
    model = bd.models.linear(tracking.FEATURES, noise=tracking.NOISE, bias=False)
    oracle, loss, coverage = tracking.measure(bd.Filter(model), "redrawn", 2000, seed=0)
    assert 0 < loss - oracle <= tracking.TARGETS["redrawn"][0]
    assert 0.87 <= coverage <= 0.93


def test_the_default_filter_meets_its_aims_on_the_shop():
    regret, error, held = shop.measure(shop.Shop(), range(100, 106))
    assert regret <= 0.02
    assert held >= 0.8
    assert error > 1  # as Kalman's filter is told which coefficient moves


def test_the_posterior_agrees_with_nuts():
    found = against_nuts.compare("linear, unknown noise", 1000, [0], 2000)
    for way, aims in against_nuts.AIMS.items():
        assert np.all(np.less_equal(found[way], aims)), way


def write_streams(folder, count):
    """Labels that the first feature decides, and counts that follow it with a noise of 10."""
    a, b, noise = np.random.default_rng(0).normal(size=(3, count))
    targets = {"elec": (a > 0).astype(int), "bike": np.round(200 + 50 * a + 10 * noise)}
    for name, y in targets.items():
        target, ignored = _streams.COLUMNS[name]
        table = pd.DataFrame({"a": a, "b": b, target: y, **dict.fromkeys(ignored, 0)})
        table.to_csv(folder / f"{name}.csv", index=False)
    return targets


def test_the_filter_and_the_forest_both_learn_an_easy_stream(monkeypatch, tmp_path, command):
    y = write_streams(tmp_path, 1000)
    monkeypatch.setattr(real_streams, "RATES", (0.0, 1e-3))
    found = command(real_streams, "--data", tmp_path, "--streams", "elec", "bike")
    assert verdicts(found) == ["yes"] * 8, found
    figures = {cells[1]: cells[2:5] for cells in found}
    last, theirs, _ = map(float, figures["accuracy"])
    assert last == pytest.approx(np.mean(np.diff(y["elec"], prepend=0) == 0), abs=1e-3)
    assert theirs > 0.9
    last, theirs, ours = map(float, figures["mean absolute error, full"])
    assert last == pytest.approx(np.abs(np.diff(y["bike"], prepend=0)).mean(), abs=1e-3)
    # No prediction that has not seen its target errs by less than the noise, about 8.
    assert all(7.5 < error < last / 2 for error in (theirs, ours))


@pytest.mark.parametrize("likelihood", ["gaussian", "bernoulli"])
def test_river_races_on_our_rows_and_our_task(likelihood, monkeypatch, fixed_race, printed):
    theirs, ours = [], []
    for kind in (forest.ARFClassifier, forest.ARFRegressor):
        monkeypatch.setattr(kind, "learn_one", lambda own, x, y: theirs.append((type(own), x, y)))
    monkeypatch.setattr(bd.Filter, "init", lambda *_: None)
    monkeypatch.setattr(bd.Filter, "run", lambda _, state, x, y: ours.append((x, y)))
    for serve in ("_serve", "_forecast_and_serve"):
        monkeypatch.setattr(rows, serve, lambda _, state, x, y: ours.append((x, y)))
    monkeypatch.setattr(rows, "ROWS", 20)
    fixed_race(rows, 5.0, 1.0, 5.0, 6.0)
    rows._race(Table(), ONCE, [cliffs.Cell(likelihood)])

    kinds, features, targets = zip(*theirs, strict=True)
    classes = likelihood == "bernoulli"
    assert set(kinds) == {forest.ARFClassifier if classes else forest.ARFRegressor}
    assert len(printed()) == len(ours) > 0
    for x, y in ours:
        np.testing.assert_array_equal(pd.DataFrame(features), x)
        np.testing.assert_array_equal(targets, y)


def test_river_is_asked_about_a_row_before_it_learns_it():
    class Parrot:
        last = 0

        def learn_one(self, row, y):
            self.last = y

        def predict_one(self, row):
            return self.last

        def predict_proba_one(self, row):
            return {self.last: 1.0}

    empty, y = [{}] * 4, np.array([1, 1, 0, 1])
    assert _river.predictions(Parrot(), empty, np.array([3, np.nan, 5, 7])).tolist() == [0, 3, 3, 5]
    shares = _river.probabilities(Parrot(), empty, y)
    assert shares.argmax(axis=1).tolist() == [0, 1, 1, 0]
    assert _river.log_loss(shares, y) == pytest.approx(0.75 * np.log(2000), abs=1e-3)


def test_a_race_by_rows_is_judged_by_its_times(monkeypatch, fixed_race, printed):
    monkeypatch.setattr(rows, "ROWS", 20)
    fixed_race(rows, 20.0, 1.0, 40.0, 60.0)
    rows.mean_field(Table(), ONCE)
    verdicts = {"0.050": "yes", "2.000": "NO", "3.000": ""}
    assert results(printed()) == [(f"{ratio}× the time", own) for ratio, own in verdicts.items()]
    fixed_race(rows, 5.0, 3.0)
    rows.wrapper(Table(), ONCE)
    assert results(printed()) == [("0.60× the time", "NO")]

    monkeypatch.setattr(cliffs, "LIKELIHOODS", ["bernoulli", "poisson"])
    monkeypatch.setattr(cliffs, "grid", lambda: map(cliffs.Cell, cliffs.LIKELIHOODS))
    monkeypatch.setattr(cliffs, "BATCHES", (16,))
    fixed_race(cliffs, 1.0, 3.0)
    cliffs.cliffs(Table(), ONCE)
    assert results(printed()) == [*[("3.0× the time", "NO")] * 2, ("1.0× the time", "yes")]


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_the_bare_filters_that_set_the_floor_do_learn(covariance):
    x, y = cliffs.Cell().rows(1000)
    predictions = floors.bare(covariance, x, y)()[1]
    assert np.std(predictions[500:, 0] - y[500:]) < 0.6 * np.std(y)


def test_a_race_of_training_steps_is_judged_by_its_times(monkeypatch, fixed_race, printed):
    for size in ("SMALL", "MEDIUM", "LARGE"):
        monkeypatch.setattr(training, size, ((3, 4, 2), 2, 2))
    monkeypatch.setattr(throughput, "MANY", ((3, 4, 2), 2, 2, 3))
    monkeypatch.setattr(throughput, "HUGE", ((3, 4, 2), 2, 2))
    on_cpu = jax.default_backend() == "cpu"

    fixed_race(training, 2.0, 1.0)
    training.elbo(Table(), ONCE)
    expected = ["NO", "NO", "yes"] if on_cpu else ["yes"] * 3
    assert results(printed()) == [("2.00× faster", own) for own in expected]

    fixed_race(training, 1.0, 2.0)
    training.gauss_newton(Table(), ONCE)
    training.soft_reset(Table(), ONCE)
    assert results(printed()) == [("2.00× the time", own) for own in ("yes", "", "NO")]

    fixed_race(throughput, 1.0, 2.0)
    throughput.throughput(Table(), ONCE)
    assert verdicts(printed()) == ["NO"] * (2 if on_cpu else 4)


def test_the_measurements_in_fresh_processes_report_back():
    assert waiting.first_result(Path(bd.__file__).parents[1], "step", 1) > 0
    assert growth.compare((10, (2, 3, 1), 1), repeats=1)[0]["parameters"] == 13


def test_every_hand_written_piece_is_raced_on_the_same_work(fixed_race, command):
    fixed_race(handwritten, 3.0, 2.0)
    found = results(command(handwritten, "--steps", 2))
    assert found == [("1.5× faster", "yes")] * len(handwritten.pairs())
    for ways in handwritten.pairs().values():
        theirs, ours = (jax.eval_shape(way, jax.random.key(0)) for way in ways)
        assert jax.tree.map(np.shape, theirs) == jax.tree.map(np.shape, ours)


def test_a_textbook_model_is_judged_rightly_and_another_refused(command):
    only = ["--only", "Logistic", "Uniform with an unknown end"]
    logistic, uniform, far, _ = command(textbook, "--draws", 1000, *only)
    assert far[1] == "0"
    assert (logistic[2], logistic[4], logistic[-1]) == ("trusted", "trusted", "yes")
    assert uniform[1] == "refused by name"


def test_learner_meets_its_aims_on_easy_tables(monkeypatch, tmp_path, fixed_race, command):
    write_streams(tmp_path, 200)
    (tmp_path / "forecast").mkdir()
    hours = pd.date_range("2024", periods=400, freq="h")
    noise = 0.05 * np.random.default_rng(0).normal(size=len(hours))
    wave = pd.DataFrame({"time": hours, "y": np.sin(hours.hour * np.pi / 12) + noise})
    wave[:300].to_csv(tmp_path / "forecast/wave.csv", index=False)
    wave.to_parquet(tmp_path / "forecast/wave.parquet")
    for name, value in dict(SERIES=["wave"], HELD_OUT=["wave"], CLASSES=["elec"]).items():
        monkeypatch.setattr(tables.data, name, value)
    monkeypatch.setattr(tables.data, "HELD_OUT_ROWS", 300)
    monkeypatch.setattr(bd, "Learner", functools.partial(bd.Learner, hidden=0, drift="none"))
    fixed_race(tables, 1.0, 2.0)
    run = functools.partial(command, tables, "--data", tmp_path, "--only")

    one_step = run("one-step")
    assert verdicts(one_step) == ["yes"] * 3, one_step
    assert all(0 < float(error) < 1 for error in one_step[0][2:5])
    assert run("held-out")[:2] == one_step[:2]
    classes = run("classes")
    assert verdicts(classes) == ["yes"] * 2, classes
    assert all(float(loss) < np.log(2) for loss in classes[0][2:6])
    assert results(run("speed")) == [("2.000", "NO")]


def test_forecasts_are_scored_by_the_scaled_quantile_loss(monkeypatch, tmp_path, command):
    deciles, past = np.tile(np.arange(1.0, 10), (2, 1)), np.array([0, 0, 2, 6.0])
    # For a target of 5, the pinball losses are 0.4, 0.6, 0.6 and 0.4 on either side.
    loss = forecasts.methods.scaled_quantile_loss(deciles, np.array([5, 5.0]), past, 2)
    assert loss == pytest.approx(2 * 4 / 9 / 4)
    monkeypatch.setattr(forecasts, "PANELS", [7])
    (row,) = command(forecasts, "--data", tmp_path, "--only", "scale")
    assert row[:2] == ["7", "full"]
    assert 0.8 < float(row[5]) < 2


def test_the_uci_score_is_in_the_targets_units(tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    table = pd.DataFrame({"x": x, "y": 100 * np.tanh(x) + 10 * noise, "test0": np.arange(400) % 2})
    table.to_csv(tmp_path / "set.csv", index=False)
    x, y, (test,) = uci.read(tmp_path / "set.csv")
    best = -0.5 * np.log(2 * np.pi * np.e * 10**2)
    assert abs(uci.log_likelihood(x, y, test, "full", 0, units=3) - best) < 0.15


def test_soft_reset_does_no_harm_to_a_run_with_a_late_burst(capsys):
    cell = ["--problems", "regression", "--optimizers", "AdamW", "--conditions", "late burst"]
    ordinary.main(cell)
    assert "1 of 1 are at most" in capsys.readouterr().out


def test_hindsight_agrees_with_statsmodels_and_finds_a_marked_step(tmp_path, command):
    y = np.arange(100) + 30 * (np.arange(100) >= 40) + np.random.default_rng(0).normal(size=100)
    (tmp_path / "changes").mkdir()
    series = {"a step in a trend": {"y": y.tolist(), "marked": [[40], [41]]}}
    (tmp_path / "changes" / "series.json").write_text(json.dumps(series))
    options = ["--data", tmp_path, "--rows", 200, "--seeds", 1, "--parts", "exact", "marked"]
    assert verdicts(command(hindsight, *options)) == ["yes"] * 8


def test_a_part_that_lacks_its_data_fails_before_anything_runs(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        command(hindsight, "--parts", "exact", "marked")
    out, error = capsys.readouterr()
    assert not out
    assert "give --data, or choose --parts without marked" in error


def test_a_missed_aim_is_printed_and_the_command_still_succeeds(fixed_race, command):
    fixed_race(handwritten, 1.0, 1.0)
    assert set(verdicts(command(handwritten, "--steps", 2))) == {"NO"}


def test_the_default_filter_beats_adam_on_turning_digits(tmp_path, command):
    options = ["--seeds", 1, "--networks", "dense", "--figure", tmp_path / "bins.png"]
    assert verdicts(command(networks, *options, "--parts", "scratch")) == ["yes"] * 3
    assert (tmp_path / "bins.png").exists()


def test_the_default_filter_keeps_more_than_each_peer_and_recalls_regimes(
    tmp_path, monkeypatch, command
):
    pixels, y = networks.learning.data.images(None, 0, 5000)
    x = np.uint8(255 * pixels)
    np.savez(
        tmp_path / "mnist.npz", x_train=x[:4500], y_train=y[:4500], x_test=x[4500:], y_test=y[4500:]
    )
    monkeypatch.setattr(continual, "SEQUENCES", dict([next(iter(continual.SEQUENCES.items()))]))
    monkeypatch.setattr(continual, "FILTERS", {"The default": bd.Filter})
    monkeypatch.setattr(
        continual.peers, "GRIDS", {n: own[1:2] for n, own in continual.peers.GRIDS.items()}
    )
    options = ["--mnist", tmp_path / "mnist.npz", "--rows", 800, "--seeds", 1]
    *theirs, ours, _, regimes = command(continual, *options, "--parts", "mnist", "regimes")
    assert all(0.3 < float(cells[2][:5]) < float(ours[2][:5]) for cells in theirs), theirs
    assert regimes[-1] == "yes"
