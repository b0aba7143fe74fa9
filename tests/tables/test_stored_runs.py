"""Runs that earlier releases saved. Each .json file holds what that release said of its run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnn_drift as bd
from bnn_drift._cli import main

FOLDER = Path(__file__).parents[1] / "data" / "layout-2"
RUNS = {"learner": "learner.ckpt", "panel": "panel.ckpt", "command": "command"}
UNSEEN = 14
each = pytest.mark.parametrize("name", RUNS)


def stored(name):
    """The learner, its table with the unseen rows at the end, and what it said."""
    then = json.loads((FOLDER / f"{name}.json").read_text())
    return bd.Learner.load(FOLDER / RUNS[name]), pd.read_csv(FOLDER / f"{name}.csv"), then


def by_series(table):
    return table.sold.groupby(table.get("shop", np.zeros(len(table))))


@each
def test_it_opens_whole(name):
    learner, table, then = stored(name)
    assert learner.summary()["rows"] == len(table) - UNSEEN
    for key, value in then["summary"].items():
        if key == "settings":
            assert value.items() <= learner.summary()[key].items()
        else:
            # The command's last two rows did not fill a batch, so today's model scores them.
            close = pytest.approx(value, abs=0.02 if name == "command" else 1e-3)
            assert learner.summary()[key] == close, key
    schema = learner._record.predictor.schema
    assert (schema.categories, schema.series) == (then["categories"], then["series"])
    # The old weight of the price is for standardised units, and today's effect for its own.
    if name != "panel":  # whose network has a share in that effect
        weight = np.ravel(then["mean"]["linear/w"])[0] * table.sold.std() / table.price.std()
        assert learner.to_arviz().posterior["effect"].mean() == pytest.approx(weight, rel=0.15)


@each
def test_it_forecasts_as_it_did_on_average(name):
    learner, table, then = stored(name)
    found = learner.forecast(table[-UNSEEN:].drop(columns="sold"))
    spread = by_series(table).transform("std")[-UNSEEN:]
    for column, values in then["forecast"].items():
        assert (abs(found[column] - values) / spread).mean() < 1 / 4, column


ECHOES = pytest.mark.xfail(
    strict=True, reason="its old model echoes earlier days' prices, for which today's has no part"
)


@pytest.mark.parametrize("name", ["learner", "command", pytest.param("panel", marks=ECHOES)])
def test_it_forecasts_each_row_as_it_did(name):
    learner, table, then = stored(name)
    found = learner.forecast(table[-UNSEEN:].drop(columns="sold"))
    spread = by_series(table).transform("std")[-UNSEEN:]
    for column, values in then["forecast"].items():
        np.testing.assert_array_less(abs(found[column] - values), spread / 4, err_msg=column)


@each
def test_saved_again_it_knows_its_rows_and_goes_on_learning(name, tmp_path):
    learner, table, then = stored(name)
    learner.save(tmp_path / "again.ckpt")
    learner = bd.Learner.load(tmp_path / "again.ckpt")
    with pytest.warns(UserWarning, match=f"skipping the first {len(table) - UNSEEN} row"):
        found = learner.run(table)
    assert found.log_loss.mean() < np.mean(then["later_log_loss"]) + 0.1
    assert learner.summary()["rows"] == len(table)
    # The baselines of the first new rows repeat targets that only the file can have supplied.
    last, week_ago = by_series(table).shift(1), by_series(table).shift(7)
    for key, repeated in (("baseline_mae", last), ("seasonal_baseline_mae", week_ago.fillna(last))):
        assert learner.summary()[key] == pytest.approx(abs(table.sold - repeated).mean(), rel=1e-5)


def test_the_command_adds_to_a_stored_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("bnn_drift._cli.run.reuse_compiled_code", lambda: None)
    _, table, then = stored("command")
    out = shutil.copytree(FOLDER / "command", tmp_path / "out")
    before = pd.read_csv(out / "predictions.csv")
    assert main(["run", str(FOLDER / "command.csv"), "--out", str(out), "--resume"]) == 0
    found = pd.read_csv(out / "predictions.csv")
    np.testing.assert_array_equal(found.target, table.sold)
    # The last two rows did not fill a batch of four, and are predicted again.
    pd.testing.assert_frame_equal(found[: len(before) - 2], before[:-2])
    assert found.log_loss[-UNSEEN:].mean() < np.mean(then["later_log_loss"]) + 0.1
