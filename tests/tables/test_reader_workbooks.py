"""A sheet of a workbook reads as the clean CSV of its table."""

import datetime
import io

import numpy as np
import openpyxl
import pytest

from bnn_drift._reading import UserError

pytestmark = pytest.mark.filterwarnings("ignore::bnn_drift._reading.errors.Note")

CSV = "t,2024,shop,open,y\n2024-01-31,1.234,a,True,1.5\n2024-02-01 06:30,,7,False,2\n"
CSV += "2024-02-02,0.5,,,\n"
HEAD = ["t", 2024, "shop", "open", "y"]
BODY = [
    [datetime.date(2024, 1, 31), 1.234, "a", True, 1.5],
    [datetime.datetime(2024, 2, 1, 6, 30), None, 7, False, 2],
    [datetime.datetime(2024, 2, 2), 0.5, None, None, None],
]
OPTIONS = {"time": "t", "categorical": ["shop"]}


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


FORMS = {
    "plain": {"data": [HEAD, *BODY]},
    "titles": {"data": [["Report"], ["Target", "y"], [], HEAD, *BODY]},
    "margins": {"data": [[], [], *([None, *row] for row in [HEAD, *BODY])]},
    "blank rows and a repeated header": {"data": [HEAD, BODY[0], [], [" "], HEAD, *BODY[1:]]},
    "cells of text": {"data": [HEAD, *BODY[:2], ["2 Feb 2024", "0,5", "n/a", None, "#DIV/0!"]]},
    "other sheets": {"notes": [["Read me"]], "hidden": [HEAD], "data": [HEAD, *BODY]},
}


@pytest.mark.parametrize("form", FORMS)
def test_form_reads_as_the_clean_file(form, read_values):
    expected = read_values(CSV, **OPTIONS)
    assert read_values(workbook(**FORMS[form]), **OPTIONS).tobytes() == expected.tobytes()


def test_durations_are_seconds_and_newer_errors_are_gaps(read_values):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["t", "lap", "y"])
    laps = [(90, "mm:ss"), (90.25, "mm:ss.0"), (129_600, "mm:ss"), (4000, "[h]:mm:ss")]
    for hour, (seconds, shown) in enumerate(laps):
        book.active.append([datetime.time(hour), seconds / 86_400, ["#CALC!", 1.5][hour % 2]])
        book.active.cell(hour + 2, 2).number_format = shown
    book.active["C2"].data_type = "e"
    book.save(file)
    expected = [[3600 * i, [np.nan, 1.5][i % 2], laps[i][0]] for i in range(4)]
    np.testing.assert_array_equal(read_values(file.getvalue(), time="t"), expected)


def test_options_choose_the_sheet_and_the_header(read_values):
    content = workbook(old=[["y"], [1.5]], new=[[], ["y"], [2.5], ["y"], [3.5]])
    assert read_values(content, sheet="NEW", header_line=4).tolist() == [[0, 3.5]]


@pytest.mark.parametrize(
    ("sheets", "options", "message"),
    [
        ({"a": [HEAD, *BODY], "b": [HEAD]}, {}, "'a', 'b' all have column 'y'.*--sheet 'a'"),
        ({"a": [["x"]], "b": [["z"]]}, {}, "'a', 'b' have no column 'y'"),
        ({"a": [["x"], [1]]}, {}, "no column 'y'.*The columns are 'x'"),
        ({"a": [HEAD]}, {"sheet": "b"}, "no sheet 'b'"),
        ({"a": [HEAD]}, {}, "no rows"),
        ({}, {}, "empty"),
        ({"a": [[], ["y"], [1.5], [2.5], ["oops"]]}, {}, "row 5 of sheet 'a', column 'y': 'oops'"),
        ({"a": [HEAD, *BODY, ["Total", 1.7]]}, OPTIONS, "row 5 of sheet 'a' is a row of totals"),
    ],
)
def test_refusal_names_the_cause(sheets, options, message, read_rows):
    with pytest.raises(UserError, match=message):
        read_rows(workbook(**sheets), **options)
