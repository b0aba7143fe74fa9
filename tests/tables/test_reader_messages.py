"""Errors and notes speak of flags or of keywords, as suits the caller."""

import warnings

import pytest

from bnn_drift._reading.errors import UserError, in_python, note


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("use --ignore 'id' or --time 'id'", "use ignore=['id'] or time='id'"),
        ("--date-order dmy or --decimal comma", "date_order='dmy' or decimal=','"),
        ("a run's --classes A,B, the run's --task", "a run's classes=['A', 'B'], the run's task="),
        ("'--time x' is odd: see --missing if so", "'--time x' is odd: see missing= if so"),
        ("""--missing "it's --time" """, """missing=["it's --time"] """),
        (r"""'"a\' --time' or --time""", r"""'"a\' --time' or time="""),
    ],
)
def test_python_callers_are_told_keywords(flags, keywords):
    with in_python():
        assert str(UserError(flags)) == keywords
        with pytest.warns(UserWarning, match="=") as notes:
            note(flags)
    assert str(notes[0].message) == keywords
    assert str(UserError(flags)) == flags


def test_a_refusal_is_a_value_error(read_rows):
    with in_python(), pytest.raises(ValueError, match=r"use time='x' or ignore=\['x'\]"):
        read_rows("x,y\n2024-01-31,0\n")


def test_a_repeated_note_is_shown_each_time_at_the_callers_line():
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("default")
        for _ in range(2):
            note("again")
    assert [entry.filename for entry in notes] == [__file__] * 2
