"""Cells that could pass for something else are read rightly, or refused with their cause."""

import dataclasses
import gzip

import numpy as np
import pandas as pd
import pytest

from bnn_drift._reading import Format, Roles, UserError, read

pytestmark = pytest.mark.filterwarnings("ignore::bnn_drift._reading.errors.Note")
NAN = np.nan


def column(name, cells):
    """A table of one column, with a target beside it unless it is the target."""
    beside = ("", "") if name == "y" else (",y", ",0")
    return f"{name}{beside[0]}\n" + "".join(f'"{cell}"{beside[1]}\n' for cell in cells)


def values(rows, position=2):
    return np.vstack(list(rows.blocks(1000)))[:, position]


def days(rows):
    return pd.to_datetime(values(rows, 0), unit="s").strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["-999.0", "-9.99e2", "-999.000", "2.5"], {"missing": ["-999"]}, [NAN, NAN, NAN, 2.5]),
        (["-999", "2"], {"missing": ["-999.0"]}, [NAN, 2]),
        (["-999,00", "2,5"], {"missing": ["-999"]}, [NAN, 2.5]),
        (["-9,999.00", "$2.5"], {"missing": ["-9999"]}, [NAN, 2.5]),
        (["999.000", "999,0"], {"missing": ["999"], "decimal": ","}, [999_000, NAN]),
        (["-999.0", "5%"], {"missing": ["-999"]}, [NAN, 0.05]),
        (["-999.0", "a", "-999.0"], {"missing": ["-999"]}, [NAN, 0, NAN]),
        (["1.1", "1.10", "1.1", "2", "2.0"], {"categorical": ["x"]}, [0, 1, 0, 2, 2]),
        (["0", "00", "1E2", "100"], {"categorical": ["x"]}, [0, 1, 2, 3]),
        (["DE", "NA", "", "N/A"], {}, [0, 1, NAN, NAN]),
        (["DE", "NA"], {"missing": ["NA"]}, [0, NAN]),
        (["sun", "NA"], {}, [0, NAN]),
        (["+", "-"], {}, [0, 1]),
        (["CHF 10.50", "CHF -2", "(CHF 3)"], {}, [10.5, -2, -3]),
        (["10,50 zł", "1 200,00 zł"], {}, [10.5, 1200]),
        (["R$ 1.200,50", "R$ 3"], {}, [1200.5, 3]),
        (["5%", "0", "12.5 %"], {}, [0.05, 0, 0.125]),
        (["1st", "2nd", "3rd"], {}, [0, 1, 2]),
        (["Room 1", "Room 2", "Room 3"], {}, [0, 1, 2]),
        (["EUR", "USD", "$", "$$"], {}, [0, 1, 2, 3]),
        (["Average", "Good", "Average"], {}, [0, 1, 0]),
        (["Ann", "Bob", "Max"], {}, [0, 1, 2]),
        (["Good", "Average"], {"categorical": ["x"]}, [0, 1]),
    ],
)
def test_features(cells, options, expected, read_rows):
    np.testing.assert_array_equal(values(read_rows(column("x", cells), **options)), expected)


@pytest.mark.parametrize(
    ("cells", "options", "classes", "expected"),
    [
        (["0.0", "1.0", "-999.0"], {"missing": ["-999"]}, ["0", "1"], [0, 1, NAN]),
        (["EU", "NA", "AS"], {"missing": ["NA"]}, ["AS", "EU"], [1, NAN, 0]),
        (["EU", "NA", "AS"], {"classes": ["AS,EU,NA"]}, ["AS", "EU", "NA"], [1, 2, 0]),
        (["TRUE", "NA", "FALSE"], {}, ["FALSE", "TRUE"], [1, NAN, 0]),
        (["1.10", "1.1"], {"categorical": ["y"]}, ["1.1", "1.10"], [1, 0]),
        (["01", "1", "00"], {}, ["0", "1"], [1, 1, 0]),
        (["02", "01"], {"classes": ["1,2"]}, ["1", "2"], [1, 0]),
    ],
)
def test_classes(cells, options, classes, expected, read_rows):
    rows = read_rows(column("y", cells), **options)
    assert rows.schema.classes == classes
    np.testing.assert_array_equal(values(rows, 1), expected)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["202312", "202401"], {}, ["2023-12-01", "2024-01-01"]),
        (["202312.0", "202401.0"], {}, ["2023-12-01", "2024-01-01"]),
        (["2023.10", "2023.12", "2024.01"], {}, ["2023-10-01", "2023-12-01", "2024-01-01"]),
        (["202351", "202352", "202401"], {}, ["2023-12-18", "2023-12-25", "2024-01-01"]),
        (["2023-W52", "2024-W01"], {}, ["2023-12-25", "2024-01-01"]),
        (["240130", "240131", "240201"], {}, ["2024-01-30", "2024-01-31", "2024-02-01"]),
        (["200101", "200102"], {"date_order": "ymd"}, ["2020-01-01", "2020-01-02"]),
        (["01302024", "01312024", "02012024"], {}, ["2024-01-30", "2024-01-31", "2024-02-01"]),
        (["20240131.0", "20240201.0"], {}, ["2024-01-31", "2024-02-01"]),
        (["24.01.01", "24.01.02"], {"date_order": "ymd"}, ["2024-01-01", "2024-01-02"]),
        (["24.01.31", "24.02.01"], {}, ["2024-01-31", "2024-02-01"]),
        (["01.01.24", "02.01.24"], {}, ["2024-01-01", "2024-01-02"]),
        (["01-Jan-72", "01-Feb-72"], {}, ["1972-01-01", "1972-02-01"]),
        (["31-Dec-99", "01-Jan-00"], {}, ["1999-12-31", "2000-01-01"]),
        (["24-Jan-31", "24-Feb-01"], {}, ["2024-01-31", "2024-02-01"]),
        (["Jan 5, 58", "Jan 6, 58"], {}, ["1958-01-05", "1958-01-06"]),
        (["12/31/69", "1/1/70"], {}, ["1969-12-31", "1970-01-01"]),
    ],
)
def test_times(cells, options, expected, read_rows):
    rows = read_rows(column("t", cells), time="t", **options)
    assert days(rows) == expected
    assert days(read_rows(column("t", cells[-1:]), schema=rows.schema)) == expected[-1:]


def test_a_counter_is_not_a_date(read_rows):
    assert not read_rows(column("t", range(200_001, 200_101)), time="t").schema.dated


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (column("y", ["EU", "NA", "AS"]), {}, "line 3.*'NA' could be a class.*--missing 'NA'"),
        (column("y", ["K", "Na", "Cl"]), {}, "line 3.*'Na' could be a class.*--classes"),
        (column("y", ["+", "-"]), {}, "line 3.*'-' could be a class"),
        (column("g", ["Europe", "NA"]), {"group": "g"}, "line 3.*no series.*--categorical 'g'"),
        (column("x", ["1.2k", "3M"]), {}, "line 2.*with a unit.*--categorical 'x'"),
        (column("x", ["950", "$1.2k", "800"]), {}, "line 3.*with a unit"),
        (column("x", ["500 g", "1.2 kg", "20 g"]), {}, "with a unit"),
        (column("x", ["THB 10.50", "THB 7.25", "THB 1.00"]), {}, "with a unit"),
        (column("y", ["1.2k", "3.4k"]), {}, "with a unit.*--task classification"),
        (column("x", ["CHF 5", "EUR 6"]), {}, "line 3.*another currency"),
        (column("x", ["5%", "5"]), {}, "line 3.*no percent sign, unlike '5%' on line 2"),
        ("x,y\na,1.5\nb,2\nAverage,1.75\n", {}, "line 4 is labelled 'Average'.*--categorical"),
        ("n,x,y\n1,a,1.5\n2,b,2\n,Mean:,1.75\n\n", {}, "line 4 is labelled 'Mean:'"),
        ("x,y\na,1.5\nb,2\nTotal 2024,3.5\nMin,1.5\nMax,2\n", {}, "line 4 is a row of totals"),
        ("x,y\n1,1.5\nTotal,1.5\n", {"categorical": ["x"]}, "line 3 is a row of totals"),
        ("x,y\n1,1.5\nDurchschnitt,1.5\n", {"ignore": ["x"]}, "line 3 is labelled"),
        (column("t", ["24.01.01", "24.01.02"]), {"time": "t"}, "dmy or --date-order ymd"),
        (column("t", ["24-Jan-01", "24-Jan-02"]), {"time": "t"}, "dmy or --date-order ymd"),
        (column("t", ["01012024", "01022024", "01032024"]), {"time": "t"}, "--date-order mdy"),
        (column("t", ["31-Dec-49", "01-Jan-50"]), {"time": "t"}, "line 3.*Years of two digits"),
        (column("x", ["a", "Москва"]).encode("cp1251"), {}, "line 3.*--encoding 'cp1251'"),
        (column("x", ["Αθήνα"]).encode("cp1253"), {}, "line 2.*--encoding"),
        (column("x", ["東京都"]).encode("cp932"), {}, "line 2.*--encoding"),
        (b"x,y\n\xf6,0\n" + "ö,1\n".encode(), {}, "line 3.*--encoding"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_refusal_names_the_cause(content, options, message, read_rows):
    with pytest.raises(UserError, match=message):
        read_rows(content, **options)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (column("x", ["-999.0"]), {"missing": ["-999", "-99"]}, "--missing '-99' matches no cell"),
        (column("y", ["up", "NA", "down"]), {}, "'NA' are taken to have no label.*--classes"),
        (column("x", ["1.1", "1.10"]), {"categorical": ["x"]}, "'1.1' and '1.10' are different"),
        (column("y", [*range(11)] * 5), {}, "11 different whole numbers.*--task classification"),
        (column("t", ["201201", "201202"]), {"time": "t"}, "yyyymm.*--date-order ymd"),
        (column("t", ["24.01.01", "24.02.01"]), {"time": "t"}, "day first.*--date-order ymd"),
        (column("x", ["Köln"]).encode("cp1252"), {}, "read as Windows-1252"),
    ],
    ids=range(7),
)
def test_a_choice_that_could_be_wrong_gets_one_note(content, options, message, read_rows):
    with pytest.warns(UserWarning, match=message) as notes:
        read_rows(content, **options)
    assert len(notes) == 1


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_the_first_accent_may_come_late(encoding, read_rows):
    words = ["Århus", "5€ off", "þá", "coração", "Süß"]
    content = column("BMI", ["a" * 1000] * 300 + words).encode(encoding)
    for file in (content, gzip.compress(content, 1)):
        assert read_rows(file).schema.categories["BMI"][1:] == [w.casefold() for w in words]


@pytest.mark.parametrize(
    ("first", "later", "order", "expected"),
    [
        (["30/01/2024", "31/01/2024"], ["02/01/2024", "02/02/2024"], "mdy", "2024-02-02"),
        (["28/02/2024", "29/02/2024"], ["03/01/2024"], "mdy", "2024-03-01"),
        (["12/30/2023", "12/31/2023"], ["01/02/2024", "01/03/2024"], None, "2024-01-03"),
        (["01/30/2024", "01/31/2024"], ["01/02/2024", "02/02/2024"], "dmy", "2024-02-02"),
        (["30/01/2024", "31/01/2024"], ["01/02/2024", "02/02/2024"], None, "2024-02-02"),
    ],
)
def test_a_later_file_cannot_swap_day_and_month_unseen(first, later, order, expected, read_rows):
    schema = read_rows(column("t", first), time="t").schema
    if order is not None:
        with pytest.raises(UserError, match=f"fits the run better.*--date-order {order} or"):
            read_rows(column("t", later), schema=schema)
    assert days(read_rows(column("t", later), schema=schema, date_order=order))[-1] == expected


def test_a_monthly_run_keeps_its_stride(read_rows):
    schema = read_rows(column("t", ["01/12/2023", "01/01/2024"]), time="t", date_order="dmy").schema
    later = read_rows(column("t", ["01/02/2024", "01/03/2024"]), schema=schema)
    assert days(later) == ["2024-02-01", "2024-03-01"]
    with pytest.raises(UserError, match="fits the run better as mdy"):
        read_rows(column("t", ["02/01/2024", "03/01/2024"]), schema=schema)


def test_later_tables_keep_labels_and_scales(read_rows, tmp_path):
    first = "c,p,v,y\nNA,5%,2.50,0\nDE,6%,007,1\n"
    schema = read_rows(first, categorical=["v"]).schema
    later = read_rows("c,p,v,y\nNA,0.07,7,0\n", schema=schema)
    assert next(later.blocks(1)).tolist() == [[0, 0, 0.07, 0, 1]]
    frame = pd.DataFrame({"c": ["NA"], "p": [0.07], "v": [2.5], "y": [0]})
    assert next(read(frame, Format(), schema).blocks(1)).tolist() == [[0, 0, 0.07, 0, 0]]
    with pytest.raises(UserError, match=r"line 2, column 'p'.*no percent sign"):
        read_rows("c,p,v,y\nNA,7,7,0\n", schema=schema)
    with pytest.warns(UserWarning, match="percent signs in 'p', unlike before"):
        read_rows(first, schema=dataclasses.replace(schema, percent=[]))


def test_frames_have_nulls_and_typed_gaps(tmp_path):
    frame = pd.DataFrame({"x": [-999.0, np.inf, 2.0], "y": ["Europe", "NA", None]})
    rows = read(frame, Format(missing=(-999, np.inf)), Roles(target="y"))
    assert rows.schema.classes == ["Europe", "NA"]
    np.testing.assert_array_equal(next(rows.blocks(3)), [[0, 0, NAN], [0, 1, NAN], [0, NAN, 2]])
