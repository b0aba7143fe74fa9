"""What the reader makes of each kind of column."""

import datetime

import numpy as np
import pytest

from bnn_drift._reading import UserError


def table(**columns):
    lines = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(f'"{cell}"' for cell in line) + "\n" for line in lines)


@pytest.mark.parametrize(
    ("y", "options", "task", "classes"),
    [
        (["1", "0.0", "1.000000e+00"], {}, "classification", ["0", "1"]),
        (["0", "0"], {}, "classification", ["0", "1"]),
        (["10", "2", "-1"] * 5, {}, "classification", ["-1", "2", "10"]),
        (["YES", "no", "yes", " yes", "None"], {}, "classification", ["no", "None", "yes"]),
        (["EU", "EU"], {"classes": ["NA,EU"]}, "classification", ["EU", "NA"]),
        (["16", "40", "32"], {}, "regression", []),
        (["0.5", "1.5"] * 9, {}, "regression", []),
        (["0", "1"], {"task": "regression"}, "regression", []),
        (["16", "40"], {"task": "classification"}, "classification", ["16", "40"]),
    ],
)
def test_task_and_classes(y, options, task, classes, read_rows):
    schema = read_rows(table(y=y), **options).schema
    assert (schema.task, schema.classes) == (task, classes)


def test_columns_can_be_ignored_declared_and_given_gaps(read_rows):
    content = table(**{"a, b": "pq", "c": "rs", "zip": [75, 10], "x": [-999, 4], "y": [0, 1]})
    rows = read_rows(content, ignore=["A, B", "c,"], categorical=["zip"], missing=["-999"])
    np.testing.assert_array_equal(next(rows.blocks(2)), [[0, 0, np.nan, 0], [0, 1, 4, 1]])


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"x": ["1", "2", "inf"]}, {}, "line 4, column 'x': 'inf' .*--missing 'inf'"),
        ({"x": ["off"] * 5 + ["1.5", "2.5"]}, {}, "line 2, column 'x': 'off' is not a number"),
        ({"x": ["1 kg", "2 kg", "3.5 kg"]}, {}, "number with a unit"),
        ({"x": ["1", "1e999"]}, {}, "line 3.*too large"),
        ({"x": ["2024-01-31"]}, {}, "--time 'x' or --ignore 'x'"),
        ({"x": [f"id{i}" for i in range(50)]}, {}, "identifier.*--ignore 'x'"),
        ({"x": [f"id{i // 2}" for i in range(2002)]}, {}, "1,000 categories.*--ignore 'x'"),
        ({"y": [f"c{i}" for i in range(101)]}, {}, "limit of 100 classes"),
        ({"y": ["1.5", "2", "oops"]}, {}, "line 4, column 'y': 'oops'"),
        ({"y": ["up", "up"]}, {}, "--classes"),
        ({"y": ["NA"]}, {}, "empty in all"),
        ({"y": ["3", "2.5"]}, {"task": "count"}, "line 3.*not a count"),
        ({"price": "1"}, {"ignore": ["prize"]}, "no column 'prize'.*Did you mean 'price'"),
        ({"x": "1"}, {"ignore": ["y"]}, "also given to --ignore"),
        ({"t": [1, 3, 2]}, {"time": "t"}, "line 4, column 't'.*backwards"),
        ({"t": ["2024-01-02", "2024-01-01"]}, {"time": "t"}, "line 3, column 't'.*backwards"),
        ({"t": [1, ""]}, {"time": "t"}, "line 3.*no time"),
        ({"t": ["2024-01-02", "2024-02-30"]}, {"time": "t"}, "line 3.*not a date"),
        ({"t": ["2024-01-02", "now"]}, {"time": "t"}, "line 3.*not a date"),
        ({"t": ["5 Jan"]}, {"time": "t"}, "line 2.*not a date"),
        ({"t": ["01/01/2024", "01/02/2024"]}, {"time": "t"}, "line 3, column 't'.*--date-order"),
    ],
)
def test_refusal_names_the_cause(columns, options, message, read_rows):
    length = len(next(iter(columns.values())))
    with pytest.raises(UserError, match=message):
        read_rows(table(**{"y": ["0"] * length, **columns}), **options)


def test_a_row_counter_gets_a_hint(read_rows):
    with pytest.warns(UserWarning, match="'n' counts the rows"):
        read_rows(table(n=range(100), y=[0] * 100))


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S,%f", "%Y/%m/%d %H:%M"),
        *(
            "%d/%m/%Y %H:%M",
            "%m/%d/%Y %I:%M %p",
            "%d.%m.%Y %H:%M",
            "%d.%m.%y %H:%M",
            "%m/%d/%y %H:%M",
        ),
        *("%d %b %Y %H:%M", "%B %d, %Y %I:%M %p", "%d-%b-%y %H:%M", "%a, %d %b %Y %H:%M:%S GMT"),
        *("%Y%m%d%H%M%S", "%Y%m%dT%H%M", "%Y-%m-%d %H:%M UTC", "%a %b %d %H:%M:%S %Y"),
    ],
)
def test_spellings_of_time(spelling, read_values):
    start = datetime.datetime(2024, 1, 31, 13, 45, tzinfo=datetime.UTC)
    moments = [start + datetime.timedelta(hours=hours) for hours in (0, 11, 11, 50)]
    values = read_values(table(t=[m.strftime(spelling) for m in moments], y="0101"), time="t")
    assert values[:, 0].tolist() == [moment.timestamp() for moment in moments]


@pytest.mark.parametrize(
    ("times", "options", "hours"),
    [
        (["20240131", "20240201"], {}, 24),
        (["2024-01", "2024-02"], {}, 31 * 24),
        (["Jan 2024", "Feb 2024"], {}, 31 * 24),
        (["2024Q1", "2024Q2"], {}, 91 * 24),
        (["01.01.2024", "01.02.2024"], {}, 31 * 24),
        (["01/01/2024", "01/02/2024"], {"date_order": "dmy"}, 31 * 24),
        (["01/01/2024", "01/02/2024"], {"date_order": "mdy"}, 24),
        (["1/31/2024 23:00", "2/1/2024"], {}, 1),
        (["2024-10-27 02:30+02:00", "2024-10-27 02:00+01:00"], {}, 0.5),
        (["9:30", "13:00:00"], {}, 3.5),
        (["0,5", "7200,5"], {}, 2),
    ],
)
def test_gaps(times, options, hours, read_values):
    values = read_values(table(t=times, y="01"), time="t", **options)
    assert values[1, 0] - values[0, 0] == 3600 * hours


def test_a_later_file_is_read_by_the_first_ones_schema(read_rows):
    first = read_rows("t;x;shop;y\n31/01/2024;0,5;a;up\n31/01/2024;1;b;down\n", time="t").schema
    content = "Y;new;Shop;x;t\nUP;1;c;1.234;01/02/2024\n;1;B;;02/02/2024\n"
    with pytest.warns(UserWarning, match="left out: 'new'"):
        later = read_rows(content, schema=first)
    np.testing.assert_array_equal(
        next(later.blocks(2)), [[1706745600, 1, 1234, 2], [1706832000, np.nan, np.nan, 1]]
    )
    with pytest.raises(UserError, match="line 2, column 'y': 'flat' is not among the classes"):
        read_rows("t;x;shop;y\n01/02/2024;1;a;flat\n", schema=first)
    with pytest.raises(UserError, match="no column 'shop'"):
        read_rows("t;x;y\n01/02/2024;1;up\n", schema=first)
