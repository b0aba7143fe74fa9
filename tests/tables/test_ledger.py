"""Runs without a time column, whose rows are known by their order."""

import numpy as np
import pytest

from bnn_drift._reading import TARGET, Note, UserError
from bnn_drift._tables.ledger import Ledger

pytestmark = pytest.mark.filterwarnings("ignore::bnn_drift._reading.Note")


@pytest.fixture
def file_of(read_rows):
    return lambda *spans: read_rows("x,y\n" + "".join(f"{i},{i % 2}\n" for s in spans for i in s))


@pytest.fixture
def ledger(file_of):
    """A run that learned rows 0 to 49 from one file, and was stopped at row 90 of another."""
    ledger = Ledger()
    for name, span, learned in (("monday", range(50), 50), ("tuesday", range(50, 100), 40)):
        rows = file_of(span)
        assert ledger.begin(rows, name)[0] == 0
        ledger.take(next(rows.blocks(learned)), rows.schema, None)
    return ledger


@pytest.mark.parametrize(
    ("span", "skipped"),
    [
        (range(50, 100), 40),
        (range(50, 130), 40),
        (range(130), 90),
        (range(20, 110), 70),
        (range(89, 95), 1),
    ],
)
def test_rows_learned_before_are_skipped(span, skipped, ledger, file_of):
    assert ledger.begin(file_of(span), "-")[0] == skipped


@pytest.mark.parametrize(
    "spans",
    [
        [range(50)],
        [range(50, 80)],
        [range(50, 80), range(81, 120)],
        [range(30, 60)],
        [[7], range(1, 120)],
        [range(60, 89), [500], range(90, 99)],
    ],
)
def test_an_older_shorter_or_edited_file_is_refused(spans, ledger, file_of):
    with pytest.raises(UserError, match="learned before"):
        ledger.begin(file_of(*spans), "tuesday")


def test_rows_left_behind_are_mentioned(ledger, file_of):
    with pytest.warns(Note, match="10 rows of tuesday still unlearned"):
        assert ledger.begin(file_of(range(100, 130)), "wednesday")[0] == 0


def test_a_file_that_was_begun_and_not_learned_can_be_given_again(file_of):
    ledger, rows = Ledger(), file_of(range(50))
    assert ledger.begin(rows, "monday")[0] == ledger.begin(rows, "monday")[0] == 0


def test_a_few_equal_rows_in_another_file_are_new(file_of):
    ledger, rows = Ledger(), file_of(range(2))
    ledger.begin(rows, "monday")
    ledger.take(next(rows.blocks(2)), rows.schema, None)
    assert ledger.begin(rows, "monday")[0] == 2
    assert ledger.begin(rows, "tuesday")[0] == 0


@pytest.mark.parametrize(
    ("span", "learned", "targets"),
    [
        (range(40), 40, 40),
        (range(30, 40), 40, 40),
        (range(33, 40), 40, 37),
        (range(35, 40), 40, 35),
    ],
)
def test_a_later_file_fills_in_the_rows_that_had_no_target(span, learned, targets, read_rows):
    def file_of(span, known):
        lines = (f"{i},{i},{i if i < known else ''}\n" for i in span)
        return read_rows("t,x,y\n" + "".join(lines), task="regression")

    ledger, settled = Ledger(), []
    forecasts = file_of(range(35), known=30)
    for rows in (forecasts, forecasts, file_of(span, 40)):
        start, _ = ledger.begin(rows, "log")
        settled += [ledger.take(block, rows.schema, None) for block in rows.blocks(3, start)]
    assert ledger.run_rows == len(np.vstack(settled)) == learned
    assert np.isfinite(np.vstack(settled)[:, TARGET]).sum() == targets
    # The last file again adds nothing, although it may have settled rows of the one before.
    assert ledger.begin(rows, "log")[0] == rows.count


def after(rows):
    ledger = Ledger()
    ledger.begin(rows, "-")
    ledger.take(next(rows.blocks(rows.count)), rows.schema, None)
    return ledger


def test_an_edit_before_the_remembered_rows_is_found(file_of):
    with pytest.raises(UserError, match="edited"):
        after(file_of(range(9000))).begin(file_of([7], range(1, 9010)), "-")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("change", [0.5, 0.05])
@pytest.mark.parametrize("feature", [0, 1])
def test_flags_are_skipped_when_shared_and_never_by_chance(seed, change, feature, read_rows):
    flags = np.cumsum(np.random.default_rng(seed).random((9000, 2)) < change, axis=0) % 2

    def file_of(start, stop):
        return read_rows("x,y\n" + "".join(f"{x * feature},{y}\n" for x, y in flags[start:stop]))

    assert after(file_of(0, 3000)).begin(file_of(3000, 9000), "-")[0] == 0
    assert after(file_of(0, 3000)).begin(file_of(1000, 9000), "-")[0] == 2000


def test_a_cycle_that_goes_on_is_new(file_of):
    cycles = [range(24)] * 10
    assert after(file_of(*cycles)).begin(file_of(range(5, 24), *cycles), "-")[0] == 0
