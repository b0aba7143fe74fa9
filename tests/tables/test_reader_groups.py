"""Several series in one table."""

import numpy as np
import pandas as pd
import pytest

from bnn_drift._reading import Format, Roles, UserError, read

ROLES = Roles(target="y", time="t", group="shop")


def shops(days):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"t": np.repeat(np.arange(days), 3), "shop": np.tile([1, 2, 3], days)})
    frame["sky"] = random.choice([*"abcdefgh", None], len(frame))
    frame["y"] = random.normal(size=len(frame))
    return frame.drop(index=[0, 3]).reset_index(drop=True)  # the first shop opens late


def test_rows_and_codes_are_the_same_however_the_table_is_sorted_or_cut():
    by_time = shops(3000)
    rows = read(by_time, Format(), ROLES)
    schema, expected = rows.schema, next(rows.blocks(9000))
    assert (schema.group, schema.categories["shop"]) == ("shop", ["2", "3", "1"])
    np.testing.assert_array_equal(by_time.y.to_numpy()[rows.positions()], expected[:, 1])
    shuffled = pd.concat([by_time[:2], by_time[2:].sample(frac=1, random_state=0)])
    shuffled = shuffled.sort_values("t", kind="stable")
    assert next(read(shuffled, Format(), ROLES).blocks(9000)).tobytes() == expected.tobytes()

    by_shop = by_time.sort_values("shop", kind="stable")
    rows = read(by_shop, Format(), ROLES)
    assert next(rows.blocks(9000)).tobytes() == expected.tobytes()
    np.testing.assert_array_equal(by_shop.y.to_numpy()[rows.positions()], expected[:, 1])
    assert rows.where(0) == "row 2999"

    meaning, parts = ROLES, []
    for part in (by_shop[by_shop.t < 2], by_shop[by_shop.t >= 2]):
        rows = read(part, Format(), meaning)
        meaning, parts = rows.schema, [*parts, *rows.blocks(1000)]
    assert np.vstack(parts).tobytes() == expected.tobytes()
    assert meaning.categories == schema.categories


def test_positions_count_data_rows_and_dates_are_ordered_within_series(read_rows):
    content = "t,g,y\n02/01/2024,a,1\n\n01/02/2024,a,2\n02/01/2024,b,3\n01/02/2024,b,4\n"
    rows = read_rows(content, time="t", group="g")
    assert (rows.schema.date_order, rows.positions().tolist()) == ("dmy", [0, 2, 1, 3])
    assert rows.where(2) == "line 4"


@pytest.mark.filterwarnings("ignore::bnn_drift._reading.Note")
@pytest.mark.parametrize(
    ("names", "times", "count"),
    [
        (["aB3", "Ab3"], [1, 1], 2),
        (["aB3", "Ab3"], [1, 2], 2),
        (["ab3", "AB3"], [1, 1], 2),
        (["North", " NORTH", "north."], [1, 2, 3], 1),
        (["McDonald", "McDonald "], [1, 2], 1),
        (["1", "1.0"], [1, 2], 1),
    ],
)
def test_letter_case_tells_codes_apart_and_not_words(names, times, count, read_rows):
    def table(start, order):
        return "t,g,y\n" + "".join(f"{start + times[i]},{names[i]},{i}.5\n" for i in order)

    first = read_rows(table(0, range(len(names))), time="t", group="g")
    assert len(first.schema.series) == count
    codes = dict(next(first.blocks())[:, 1:].tolist())
    for index in range(len(names)):  # each keeps its series when it comes alone
        later = read_rows(table(10, [index]), schema=first.schema)
        assert next(later.blocks())[0, 2] == codes[index + 0.5]


def test_series_with_one_row_each_are_no_identifier(read_rows):
    rows = read_rows("g,y\n" + "".join(f"s{i},{i}.5\n" for i in range(50)), group="g")
    assert len(rows.schema.categories["g"]) == 50


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("t,g,y\n2,a,0\n1,b,1\n1,a,0\n", {}, "line 4, column 't'.*in its series.*backwards"),
        ("t,g,y\n2,a,0\n" + "1,b,1\n" * 60_000 + "1,a,0\n", {}, "line 60003, column 't'"),
        ("t,g,y\n1,a,0\n2,,1\n", {}, "line 3, column 'g'.*names no series"),
        ("t,g,y\n" + "".join(f"1,{i},0\n" for i in range(100_001)), {}, "limit of 100,000"),
        ("t,g,y\n1,a,0\n", {"group": "y"}, "given to --group and --target"),
        ("t,g,y\n2,a,0\n1,b,1\n", {"group": None}, "backwards.*--group"),
    ],
    ids=range(6),
)
def test_refusal_names_the_cause(content, options, message, read_rows):
    with pytest.raises(UserError, match=message):
        read_rows(content, **{"time": "t", "group": "g", **options})
