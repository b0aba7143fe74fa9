"""Runs that the first release began, whose reader had other rules, resume under today's.

It learned the first 60 rows of each table. The second release took gaps-resumed on to row 330.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bnn_drift as bd
from bnn_drift._reading import TARGET, TIME, UserError
from bnn_drift._tables import layout

pytestmark = pytest.mark.filterwarnings("ignore::bnn_drift._reading.Note")
FOLDER = Path(__file__).parents[1] / "data" / "layout-1"
GAPS = pytest.mark.parametrize(("name", "learned"), [("gaps", 60), ("gaps-resumed", 330)])


def table_of(name):
    return pd.read_csv(FOLDER / f"{name}.csv", dtype=str, keep_default_na=False)


def record_of(name):
    return layout.load(FOLDER / f"{name}.ckpt")


@pytest.fixture
def resume(read_rows):
    """The table's schema and rows, and how many of them the run knows already."""

    def resume(record, table, **options):
        rows = read_rows(table.to_csv(index=False), schema=record.predictor.schema, **options)
        return rows.schema, next(rows.blocks(rows.count)), record.turn_to(rows, "-")[1]

    return resume


@pytest.mark.parametrize("start", [0, 30, 60])
def test_labels_keep_their_meaning_and_rows_are_known(start, resume):
    record, table = record_of("labels"), table_of("labels")[start:]
    schema, rows, skipped = resume(record, table)
    assert skipped == 60 - start
    assert schema.categories == record.predictor.schema.categories
    codes = np.array(schema.categories["code"], float)[rows[:, 3].astype(int)]
    np.testing.assert_array_equal(codes, table.code.astype(float))
    np.testing.assert_array_equal(np.isnan(rows[:, 4]), table.region == "NA")
    np.testing.assert_array_equal(rows[:, TARGET], table.y.map({"0.50": 0, "1.50": 1}))


def test_labels_that_are_new_to_the_run_follow_todays_rules(resume):
    record = record_of("labels")
    schema, _, _ = resume(record, table_of("labels")[-2:].assign(code=["3.1", "3.10"]))
    assert schema.categories["code"] == [
        *record.predictor.schema.categories["code"],
        *("3.1", "3.10"),
    ]


def test_the_migration_outlasts_a_save(resume, tmp_path):
    layout.save(tmp_path / "again.ckpt", record_of("labels"))
    assert resume(layout.load(tmp_path / "again.ckpt"), table_of("labels"))[2] == 60


@pytest.mark.parametrize("start", [0, 30, 60])
def test_years_of_two_digits_carry_on_in_the_runs_century(start, resume):
    _, rows, skipped = resume(record_of("years"), table_of("years")[start:])
    assert skipped == 60 - start
    expected = pd.date_range("2069-10-28", periods=70)[start:]
    assert list(pd.to_datetime(rows[:, TIME], unit="s")) == list(expected)


def test_a_later_row_with_the_last_target_is_not_lost(resume):
    table = table_of("years")
    table.loc[60, "y"] = table.y[59]
    assert resume(record_of("years"), table[60:])[2] == 0


@GAPS
def test_rows_that_now_read_otherwise_are_not_learned_twice(name, learned, resume):
    """The run took -999.0 for a number, although it had --missing -999."""
    record, table = record_of(name), table_of("gaps")
    _, rows, skipped = resume(record, table[learned - 40 :])
    assert skipped == 40
    assert not (rows == -999).any()
    assert resume(record, table[learned:])[2] == 0
    with pytest.raises(UserError, match=rf"new rows alone \(the run has {learned}\)"):
        resume(record, table)


@GAPS
def test_a_rolling_export_is_followed_across_the_upgrade(name, learned):
    learner, table = bd.Learner.load(FOLDER / f"{name}.ckpt"), pd.read_csv(FOLDER / "gaps.csv")
    for last in (learned + 1, learned + 3, learned + 10):
        found = learner.run(table[last - 40 : last])
        assert found.row.iloc[-1] == learner.summary()["rows"] == last
