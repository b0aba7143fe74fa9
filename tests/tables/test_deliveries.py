"""However a table is delivered, a run learns what one clean run learns, or refuses unchanged."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import bnn_drift as bd
from bnn_drift._cli import main, run
from bnn_drift._tables.timetable import Timetable

pytestmark = pytest.mark.filterwarnings("ignore::bnn_drift._reading.Note")
SMALL = {"hidden": 0, "drift": "none", "likelihood": "gaussian"}
DAYS = 24


def panel(days=DAYS, shops="ABC", seed=0):
    dates = pd.date_range("2024-03-20", periods=days, tz="Europe/Berlin")
    table = pd.MultiIndex.from_product([dates, [*shops]], names=["day", "shop"]).to_frame(False)
    random = np.random.default_rng(seed)
    table["x"] = random.normal(size=len(table)).round(3)
    return table.assign(y=(50 + 3 * table.x + random.normal(size=len(table))).round(3))


def learner_of(*tables):
    learner = bd.Learner("y", time="day", group="shop", **SMALL)
    for table in tables:
        learner.run(table)
    return learner


def assert_alike(learner, expected):
    assert learner.summary() == expected.summary()
    ours, theirs = (own.filter.posterior(own.state).mean for own in (learner, expected))
    for site in ours:
        np.testing.assert_allclose(ours[site], theirs[site], rtol=1e-5)


class Killed(BaseException):
    pass


class Job(RuleBasedStateMachine):
    """A folder that gets overlapping, reordered, incomplete and wrong parts of one table."""

    accepted = refused = kills = 0

    @initialize(seed=st.integers(0, 99), shops=st.sampled_from(["A", "ABC"]), tied=st.booleans())
    def start(self, seed, shops, tied):
        self.folder, self.random = Path(tempfile.mkdtemp()), np.random.default_rng(seed)
        table = panel(shops=shops, seed=seed)
        table = table[(self.random.random(len(table)) < 0.9) | (table.index < 3)]
        table = table.assign(
            y=table.y.mask((self.random.random(len(table)) < 0.1) & (table.index > 5))
        )
        if tied and shops == "A":
            table = table.assign(
                day=table.day.iloc[np.sort(self.random.integers(0, 12, len(table)))].array
            )
        self.table = table.reset_index(drop=True)
        # What the folder has been given, and for which of those rows also the target.
        self.given = pd.Series(False, self.table.index)
        self.answered, self.is_cut_off = self.given.copy(), False
        self.deliver(0, 4, 0, False, None)

    @rule(
        back=st.sampled_from([0, 1, 2, 5, 40]),
        ahead=st.sampled_from([12, 7, 2, 1, 0]),
        blanks=st.integers(0, 2),
        lags=st.booleans(),
        kill=st.sampled_from([None, None, 0, 1, 2]),
    )
    def deliver(self, back, ahead, blanks, lags, kill):
        reached = int(self.given.cummin().sum())
        part = self.table[max(reached - back, 0) : reached + ahead].copy()
        if lags:
            part = part[(part.shop != "B") | (part.index < reached)]
        if not len(part):
            return
        hidden = self.random.choice(part.index[-6:], blanks)
        part.loc[hidden, "y"] = np.nan
        status = self.call(self.reordered(part), kill=kill)
        if status == 0:
            self.given[part.index], self.is_cut_off = True, False
            self.answered[part.index.difference(hidden)] = True
            Job.accepted += 1
        self.is_cut_off, self.was_corrected = self.is_cut_off or status is None, False

    @precondition(lambda self: self.given.sum() > 8 and not self.was_corrected)
    @rule(back=st.integers(1, 9), column=st.sampled_from(["x", "y"]), ahead=st.integers(0, 3))
    def correct(self, back, column, ahead):
        self.was_corrected = True
        learned = self.table.index[self.answered & self.table.y.notna()]
        row = learned[-min(back, len(learned))]
        # Among usual ties, a lone row with other features is rightly taken for a further one.
        is_tied = self.table.duplicated(["day", "shop"]).any()
        first = 0 if is_tied and column == "x" else row
        part = self.table[first : row + 1 + ahead].copy()
        part.loc[row, column] += 1
        if is_tied and column == "x" and part.day[row] == part.day[0]:
            return
        assert self.call(self.reordered(part)) == 1

    @precondition(lambda self: not self.is_cut_off)
    @rule()
    def load_and_save(self):
        bd.Learner.load(self.folder / "out").save(self.folder / "out")

    def teardown(self):
        if hasattr(self, "folder"):
            assert self.call(self.reordered(self.table)) == 0
            assert self.call(self.table, out="clean") == 0
            for name in ("predictions.csv", "summary.json"):
                ours, clean = (self.folder / out / name for out in ("out", "clean"))
                assert ours.read_text() == clean.read_text()
            shutil.rmtree(self.folder)

    def reordered(self, part):
        """By shop, or by day with the shops in any order. Rows of one shop keep theirs."""
        if not self.given.any():  # the first table settles the order of the shops
            return part
        rank = part.shop.map(dict(zip("ABC", self.random.permutation(3), strict=True)))
        order = ["rank"] if self.random.random() < 0.3 else ["day", "rank"]
        return part.assign(rank=rank).sort_values(order, kind="stable").drop(columns="rank")

    def call(self, part, out="out", kill=None):
        """The exit status, or None if it was killed at its `kill`-th checkpoint."""
        file, out = self.folder / "part.csv", self.folder / out
        part.to_csv(file, index=False)
        before = {path: path.read_bytes() for path in out.glob("*")}
        options = [f"--{name}={value}" for name, value in SMALL.items()]
        options += ["--target=y", "--time=day", "--group=shop", *["--resume"] * bool(before)]
        save, saves = run._FolderLearner._save, iter(range(99))

        def fragile(*arguments):
            if next(saves) == kill:
                raise Killed
            save(*arguments)

        with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
            patch.setattr(run._FolderLearner, "_save", fragile)
            if status := main(["run", str(file), "--out", str(out), *options]):
                assert {path: path.read_bytes() for path in out.glob("*")} == before
                Job.refused += 1
            return status
        Job.kills += 1
        return None


def test_any_deliveries_equal_one_clean_run(monkeypatch):
    for slow in ("write_report", "write_posterior", "reuse_compiled_code"):
        monkeypatch.setattr(run, slow, lambda *_: None)
    alive = learner_of(panel())  # and with it the compiled code, which each call would trace anew
    # Small, so that a short table is learned in several stretches, and partly forgotten.
    monkeypatch.setattr("bnn_drift._tables.learner._LONGEST_STRETCH", 5)
    monkeypatch.setattr("bnn_drift._tables.settled.REMEMBERED", 20)
    run_state_machine_as_test(Job, settings=settings(max_examples=8, stateful_step_count=15))
    del alive
    assert min(Job.accepted, Job.refused, Job.kills) >= 3


@pytest.mark.parametrize("shop", "ABC")
@pytest.mark.parametrize("days_late", [1, 5])
@pytest.mark.parametrize("is_absent", [False, True])
def test_a_late_target_or_row_is_learned_at_its_own_time(shop, days_late, is_absent):
    table = panel()
    late = (table.shop == shop) & (table.day >= table.day.unique()[-days_late])
    learner = learner_of(table[~late] if is_absent else table.assign(y=table.y.mask(late)))
    found = learner.run(table[late])
    clean = learner_of()
    pd.testing.assert_frame_equal(found, clean.run(table)[late], rtol=1e-5)
    assert_alike(learner, clean)


def test_a_target_is_waited_for_through_31_times():
    table = panel(60, "A")
    for row, is_taken in ((28, True), (27, False)):
        learner = learner_of(table.assign(y=table.y.mask(table.index == row)))
        refusal = pytest.raises(ValueError, match=f"row {row + 1}, .*corrected, late or too old")
        with contextlib.nullcontext() if is_taken else refusal:
            assert learner.run(table).index.tolist() == [row]


def test_forecast_rows_give_way_and_an_older_forecast_does_not_undo_them():
    table = panel()
    planned = table[60:].assign(x=0.0, y=np.nan)
    learner = learner_of(table[:60], planned, table[60:66], planned[:6], table[66:])
    assert_alike(learner, learner_of(table))


@pytest.mark.parametrize("column", ["x", "y"])
def test_a_corrected_last_row_is_refused_although_a_time_once_came_twice(column):
    table = panel(40, "A")
    table.loc[9, "day"] = table.day[8]
    learner, again = learner_of(table[:30]), table[29:].copy()
    again.loc[29, column] += 1
    with pytest.raises(ValueError, match=r"row 1: .*cannot be revised"):
        learner.run(again)
    assert len(learner.run(pd.concat([table[29:30], again]))) == 11  # the refusal's own advice


def test_a_corrected_row_does_not_fill_in_a_blank_that_shares_its_time():
    table = panel(40, "A")
    table.loc[38, ["day", "y"]] = table.day[39], np.nan
    with pytest.raises(ValueError, match="cannot be revised"):
        learner_of(table, table[39:].assign(y=0.0))


def test_a_log_with_many_ties_may_be_cut_anywhere():
    table = panel(60, "A")
    table["day"] = table.day.iloc[np.arange(60) // 4].array
    assert_alike(learner_of(*(table[i : i + 7] for i in range(0, 60, 7))), learner_of(table))


def test_rows_older_than_those_remembered(monkeypatch):
    monkeypatch.setattr("bnn_drift._tables.settled.REMEMBERED", 10)
    table = panel()
    learner = learner_of(table[:60])
    for wrong in (table[:30], table.assign(y=table.y.mask(table.index == 4, 0.0))):
        with pytest.raises(ValueError, match="new rows alone"):
            learner.run(wrong)
    with pytest.warns(UserWarning, match="first 20 row.* too old to check"):
        assert len(learner.run(table[30:66])) == 6
    assert len(learner.run(table)) == 6


def test_what_is_remembered_does_not_grow(read_rows):
    lines = (f"{t // 20_000},{'ab'[t % 2]},{t},{t if t % 2 else ''}\n" for t in range(60_000))
    rows = read_rows("t,g,x,y\n" + "".join(lines), time="t", group="g")
    ledger, sizes = Timetable(open_rows=np.zeros((0, rows.width))), []
    ledger.begin(rows, "-")
    for block in rows.blocks(10_000):
        ledger.take(block, rows.schema, block[:0])
        sizes.append(sum(np.asarray(own).nbytes for own in vars(ledger).values()))
    assert max(sizes[3:]) <= max(sizes[:3]) < 500_000
    start, sources = ledger.begin(rows, "-")
    assert (start, (sources >= 0).sum()) == (60_000, 0)
