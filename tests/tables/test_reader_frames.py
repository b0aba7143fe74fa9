"""Frames and typed files give the rows of the clean CSV of the same data."""

import dataclasses
import datetime
import decimal
import io
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bnn_drift._reading import Format, Roles, UserError, read

CSV = (
    "t,x,n,shop,open,y\n"
    "2024-01-31,0.1,3,a,True,1.5\n"
    "2024-02-01,,4,,False,\n"
    "2024-02-02,0.30000000000000004,,b,,2\n"
)
ROLES = Roles(target="y", time="t")
FRAME = pd.read_csv(io.StringIO(CSV), parse_dates=["t"]).assign(x=[0.1, np.nan, 0.1 + 0.2])
DAYS = [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1), datetime.date(2024, 2, 2)]


def objects(*values):
    return pd.Series(values, dtype=object)


@pytest.fixture
def parsed():
    def parsed(source, meaning=ROLES, spelling=None, **keywords):
        rows = read(source, spelling or Format(), meaning, **keywords)
        return rows.schema, np.vstack(list(rows.blocks(2)))

    return parsed


FRAMES = {
    "plain": FRAME,
    "reordered": FRAME.iloc[:, ::-1],
    "nullable": FRAME.convert_dtypes(),
    "Arrow-backed": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "objects": FRAME.astype(object),
    "categorical": FRAME.astype({"shop": "category", "open": "category"}),
    "big-endian": FRAME.assign(n=FRAME.n.to_numpy().astype(">f8")),
    "sparse": FRAME.astype({"n": pd.SparseDtype(float)}),
    "mixed numbers": FRAME.assign(n=objects(np.int8(3), 4.0, pd.NA)),
    "numbers and text": FRAME.assign(x=objects("0,1", "n/a", 0.1 + 0.2)),
    "decimals": FRAME.assign(y=objects(decimal.Decimal("1.5"), None, decimal.Decimal(2))),
    "decimals and floats": FRAME.assign(y=objects(decimal.Decimal("1.5"), pd.NaT, 2.0)),
    "nanoseconds": FRAME.astype({"t": "datetime64[ns]"}),
    "dates": FRAME.assign(t=DAYS),
    "dates as text": FRAME.assign(t=["31 Jan 2024", "1 Feb 2024", "2 Feb 2024"]),
    "dates as numbers": FRAME.assign(t=[20240131, 20240201, 20240202]),
    "periods": FRAME.assign(t=FRAME.t.dt.to_period("D")),
    "named index": FRAME.set_index("t"),
    "unnamed index of dates": FRAME.set_index("t").rename_axis(None),
    "level of an index": FRAME.assign(id=[7, 8, 9]).set_index(["id", "t"]),
    "index and column": FRAME.set_index("t", drop=False),
    "Polars": pl.from_pandas(FRAME),
    "Polars types": pl.from_pandas(FRAME).cast(
        {"t": pl.Date, "n": pl.UInt8, "shop": pl.Categorical, "y": pl.Decimal(9, 2)}
    ),
    "Polars NaN": pl.from_pandas(FRAME).with_columns(pl.col("x").fill_null(np.nan)),
    "Arrow": pa.Table.from_pandas(FRAME),
}


@pytest.mark.parametrize("form", FRAMES)
def test_a_frame_reads_as_the_clean_file(form, parsed, tmp_path):
    (tmp_path / "clean.csv").write_text(CSV)
    expected_schema, expected = parsed(tmp_path / "clean.csv")
    for meaning in (ROLES, expected_schema):
        schema, values = parsed(FRAMES[form], meaning)
        assert values.tobytes() == expected.tobytes()
        assert dataclasses.replace(schema, decimal=".", date_digits=None) == expected_schema


STORED = {
    name: frame
    for name, frame in FRAMES.items()
    if isinstance(frame, pd.DataFrame) and not re.search("endian|sparse|mixed| and [tf]", name)
}
STORED |= {
    "categories of numbers": FRAME.assign(n=pd.Categorical([30, 10, 30])),
    "identifiers in the index": FRAME.set_axis(pd.Index([7, 3, 9], name="order")),
    "categories in the index": FRAME.set_axis(pd.CategoricalIndex([*"abc"], name="order")),
    "counted time": FRAME.drop(columns="t").set_axis(pd.RangeIndex(5, 11, 2, name="t")),
    "unnamed periods": FRAME.drop(columns="t").set_axis(
        pd.period_range("2024", periods=3, freq="M")
    ),
    "zoned": FRAME.assign(t=FRAME.t.dt.tz_localize("Asia/Tokyo")),
    "durations": FRAME.assign(n=pd.to_timedelta([1, 2, None], "min")),
}


@pytest.mark.parametrize("form", STORED)
def test_parquet_reads_as_the_frame_that_it_was_written_from(form, parsed, tmp_path):
    STORED[form].to_parquet(tmp_path / "stored")
    (schema, values), (expected_schema, expected) = (
        parsed(tmp_path / "stored"),
        parsed(STORED[form]),
    )
    assert (schema, values.tobytes()) == (expected_schema, expected.tobytes())


def test_a_frame_needs_no_temporary_folder(parsed, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    panel = pd.DataFrame({"t": [1, 2, 1, 2], "shop": [*"aabb"], "y": [0.5, 1.5, 2.5, 3.5]})
    values = parsed(panel, Roles(target="y", time="t", group="shop"))[1]
    assert values[:, 1].tolist() == [0.5, 2.5, 1.5, 3.5]


@pytest.mark.parametrize("kind", ["pandas", "Polars", "Parquet"])
def test_typed_values_are_exact(kind, parsed, tmp_path):
    random = np.random.default_rng(0)
    microseconds = np.sort(random.integers(-(10**15), 2 * 10**15, 5000))
    y = random.normal(size=5000) * 10.0 ** random.integers(-30, 30, 5000)
    narrow = random.normal(size=5000).astype(np.float32)
    frame = pd.DataFrame({"t": microseconds.astype("datetime64[us]"), "x": narrow, "y": y})
    frame.to_parquet(tmp_path / "typed")
    frame.to_csv(tmp_path / "clean.csv", index=False)
    source = {"pandas": frame, "Polars": pl.from_pandas(frame), "Parquet": tmp_path / "typed"}[kind]
    values = next(read(source, Format(), ROLES).blocks(5000))
    np.testing.assert_array_equal(values[:, :2], np.c_[microseconds / 1e6, y])
    np.testing.assert_array_equal(values[:, 2].astype(np.float32), narrow)
    assert values.tobytes() == parsed(tmp_path / "clean.csv")[1].tobytes()


def test_names_need_not_be_text_and_may_differ_in_case_alone(parsed):
    frame = pd.DataFrame({0: [1.5], 1: [2.5], 2: [[1]], "T": [20.0], "t": [7]})
    schema, values = parsed(frame, Roles(target=1, time="t", ignore=2))
    assert (schema.target, schema.numeric) == ("1", ["0", "T"])
    assert values.tolist() == [[7, 2.5, 1.5, 20]]


def test_a_categorical_of_numbers_stays_categorical(parsed):
    frame = pd.DataFrame({"zip": [75, 10], "y": [20, 30]}, dtype="category")
    schema, _ = parsed(frame, Roles(target="y"))
    assert (schema.categories, schema.classes) == ({"zip": ["75", "10"]}, ["20", "30"])


def test_a_later_frame_may_have_other_types(parsed):
    first = pd.DataFrame({"n": [1, 2], "on": [True, False], "zip": [75, 10**15], "y": [0, 1]})
    schema, _ = parsed(first, Roles(target="y", categorical=("zip",)))
    later = pd.DataFrame({"n": [True], "on": [0.0], "zip": [1e15], "y": [True]})
    assert parsed(later, schema)[1].tolist() == [[0, 1, 1, 1, 1]]
    for gap in (None, np.nan, pd.NaT, pd.NA):
        empty = pd.DataFrame(dict.fromkeys(first, (gap,)))
        assert np.isnan(parsed(empty, schema)[1][:, 1:]).all()
    assert np.isnan(parsed(pl.DataFrame(dict.fromkeys(first, (None,))), schema)[1][:, 1:]).all()


def test_rows_to_forecast_need_no_target(parsed, tmp_path):
    schema, expected = parsed(FRAME)
    expected[:, 1] = np.nan
    future = FRAME.drop(columns="y")
    future.to_csv(tmp_path / "future.csv", index=False)
    for source in (future, tmp_path / "future.csv"):
        np.testing.assert_array_equal(parsed(source, schema, need_target=False)[1], expected)
        with pytest.raises(UserError, match="no column 'y'"):
            parsed(source, schema)
    bare, _ = parsed(FRAME[["y"]], Roles(target="y"))
    assert parsed(pd.DataFrame(index=range(3)), bare, need_target=False)[1].shape == (3, 2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (FRAME.assign(x=[1, np.inf, 2]), "row 2, column 'x': 'inf' is not a finite number"),
        (FRAME.assign(x=objects(1.5, 2, "oops")), "row 3, column 'x': 'oops' is not a number"),
        (FRAME.assign(x=FRAME.t), "row 1, column 'x': '2024-01-31' is a date"),
        (FRAME.assign(x=[[1], [2], [3]]), "column 'x' holds list"),
        (FRAME.assign(x=1j), "column 'x' holds complex"),
        (FRAME.assign(t=[DAYS[0], None, DAYS[2]]), "row 2, column 't'.*no time"),
        (FRAME[::-1], "row 2, column 't': '2024-02-01' .*backwards"),
        (FRAME[:0], "no rows"),
        (pl.from_pandas(FRAME).lazy().select("y"), "not LazyFrame"),
        (pl.DataFrame({"y": [1]}, {"y": pl.Int128}), "type that Arrow lacks"),
        (FRAME.y, "not Series"),
    ],
)
def test_refusal_names_the_cause(source, message, parsed):
    with pytest.raises(UserError, match=message):
        parsed(source)
