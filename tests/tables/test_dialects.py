"""Every spelling of a table reads as the clean one, or stops and says why."""

import csv
import gzip
import io
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bnn_drift._reading import Format, Roles, UserError, read
from bnn_drift._reading.options import MAX_COLUMNS, MAX_LINE

pytestmark = pytest.mark.filterwarnings("ignore::bnn_drift._reading.errors.Note")

CLEAN = "price,site,y\n1234.5,Köln,up\n-0.25,Bonn,down\n,Köln,\n7,Bonn,up\n"
VALUES = [[0, 1, 1234.5, 0], [0, 0, -0.25, 1], [0, np.nan, np.nan, 0], [0, 1, 7, 1]]
HEAD, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def parquet(table):
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file)
    return file.getvalue()


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "quoted decimal commas": CLEAN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234"),
    "thousands apostrophes": CLEAN.replace("1234", "1’234"),
    "accounts": CLEAN.replace("1234.5", "$1234.50").replace("-0.25", "($0.25)"),
    "other minus signs": CLEAN.replace("-0.25", "−0.25"),
    "percent": CLEAN.replace("1234.5", "123450%").replace("-0.25", "−25 %").replace("7", "700%"),
    "currency codes": CLEAN.replace("1234.5", "CHF 1'234.50").replace("7", "CHF 7.–"),
    "exponents": CLEAN.replace("1234.5", "1.2345E+03"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 unmarked": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308", 1),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "blank rows": CLEAN.replace("up\n", "up\n\n  \n,,\n"),
    "comments": CLEAN.replace("down\n", "down\n# restarted, 12:00\n"),
    "titles": 'The "y report\nTarget,y\ny,,\n\n' + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",Köln", ', "Köln"'),
    "letter case": CLEAN.replace(HEAD, " PRICE,Site ,Y").replace("up", "UP", 1),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters in rows": HEAD + "\n" + BODY.replace("\n", ",\n"),
    "trailing delimiter in header": HEAD + ",\n" + BODY,
    "joined files": CLEAN.replace("down\n", f"down\n\ufeff{HEAD}\n"),
    "pandas index": pd.read_csv(io.StringIO(CLEAN)).to_csv(),
    "column order": pd.read_csv(io.StringIO(CLEAN)).iloc[:, ::-1].to_csv(index=False),
    "missing words": CLEAN.replace(",Köln,\n", "#N/A,Köln,NA\n"),
    "newer errors": CLEAN.replace(",Köln,\n", "#CALC!,Köln,#SPILL!\n"),
    "colour codes": CLEAN.replace("up", "\x1b[32mup\x1b[0m", 1),
    "gzip": gzip.compress(GERMAN.encode("cp1252")),
    "Parquet": parquet(pa.Table.from_pandas(pd.read_csv(io.StringIO(CLEAN)).set_axis([*"abcd"]))),
}


@pytest.mark.parametrize("form", FORMS)
def test_form_reads_as_the_clean_file(form, read_rows):
    rows = read_rows(FORMS[form])
    np.testing.assert_array_equal(next(rows.blocks(10)), VALUES)
    assert list(rows.schema.categories.values()) == [["köln", "bonn"]]


@pytest.mark.parametrize("form", ["clean", "gzip", "Parquet"])
def test_standard_input(form, monkeypatch):
    content = FORMS[form].encode() if form == "clean" else FORMS[form]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    rows = read("-", Format(), Roles(target="y"))
    np.testing.assert_array_equal(next(rows.blocks(10)), VALUES)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x;y\n1,234;0\n", {"decimal": ","}, 1.234),
        ("x;y\n1,234;0\n", {"decimal": "."}, 1234),
        ("x,y\n1.234,0\n", {}, 1.234),
        ("x;y\n1.234;0,5\n", {}, 1234),
        ("x;y\n" + "1,234;0\n" * 50_000 + "0,5;1\n", {}, 1.234),
        ('x,y\n"12,34,567",0\n', {}, 1234567),
        ("x y\n3 0\n", {"delimiter": " "}, 3),
        ("x,y\n1,1\nx,y\n3,0\n", {"header_line": 3}, 3),
        ("ж,y\n3,0\n".encode("cp1251"), {"encoding": "cp1251", "target": "Ж"}, 0),
        (parquet(pa.table({"x": [1.234], "y": [0]})), {"decimal": ","}, 1.234),
    ],
    ids=range(10),
)
def test_the_file_or_an_option_settles_it(content, options, expected, read_values):
    assert read_values(content, **options)[0, 2] == expected


REFUSED = {
    "ambiguous comma": ("x;y\n5;0\n1,234;1\n", r"line 3, column 'x': '1,234' .*--decimal"),
    "ambiguous point": ("x;y\n1.234;1\n", r"line 2, column 'x': '1.234' .*--decimal"),
    "both marks": ("x;y\n0.5;0\n0,5;1\n", r"line 3, column 'x': '0,5' and '0.5', on line 2"),
    "two currencies": ("x,y\n$5,0\n€6,1\n", "line 3, column 'x': '€6' is in another currency"),
    "two delimiters": ("a,y,b;y;c\n1,2,3;4;5\n", "line 1: .*--delimiter"),
    "unquoted decimal commas": ("x,y\n1,5,0\n2,5,1\n", "line 2, column 'column 3'.*needs quotes"),
    "long row": ('T\n\nx,y\n"a\nb",0\n\n \nc,1\nd,0,7\n', "line 9 has 3 cells .* line 3, has 2"),
    "short row": ("x,y\n1,0\n2,1\n3", "line 4 has 1 cells"),
    "late typo": ("x,y\n" + "1,0\n \n" * 50_000 + "1O,1\n", "line 100002, column 'x': '1O'"),
    "open quote": ('y,x\n0,a\n1,"b\n0,c\n1,d\n', "line 3: a quote"),
    "stray quotes": ('x,y\na,0\n"b,1\nc,0\n"d,1\n', "line 3: a quote"),
    "open quote in a long file": ('x,y\n"1,0\n' + "1,0\n" * 200_000, "line 2: a quote"),
    "totals": ("x,y\na,1.5\nb,2\nTotal,3.5\n", "line 4 is a row of totals"),
    "mixed encodings": ("x,y\nö,0\n".encode() + b"\xf6,1\n", "line 3 .*--encoding"),
    "empty": (" \n", "empty"),
    "header alone": ("x,y\n", "no rows"),
    "no header": ("1,0\n2,1\n", "no column 'y'.*--header-line"),
    "twin columns": ("x,X,y\n1,2,0\n", "columns 1 and 2 are all named"),
    "workbook": (b"PK\x03\x04rest", "workbook"),
    "binary": (np.random.default_rng(0).bytes(5000), "not text"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-9], "gzip file is damaged"),
    "cut Parquet": (FORMS["Parquet"][:-9], "Parquet file is damaged"),
    "nested Parquet": (parquet(pa.table({"x": [[1]], "y": [0]})), "column 'x' holds list"),
    "long line": ("x,y\n1,0\n" + "9" * (MAX_LINE + 1), "line 3 is over the limit"),
    "many columns": ("y" + ",x" * MAX_COLUMNS + "\n", "2,001 columns; the limit"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusal_names_the_cause(case, read_rows):
    content, message = REFUSED[case]
    with pytest.raises(UserError, match=message):
        read_rows(content)


WORDS = ["north", "Süd", "a, b", "c;d", 'say "hi" twice', "=1+2", "two\nlines", "t\tab", "5€ off"]
CENTS = st.integers(-(10**9), 10**9)
TABLES = st.lists(
    st.tuples(CENTS, st.none() | CENTS, st.none() | st.sampled_from(WORDS)), min_size=1, max_size=9
)


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(
    table=TABLES,
    delimiter=st.sampled_from(",;\t"),
    marks=st.sampled_from(
        [("", "."), (",", "."), ("", ","), (".", ","), ("\xa0", ","), ("'", ".")]
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    titles=st.lists(st.sampled_from([[], ["Sales"], ["Exported", "today"]]), max_size=3),
    zipped=st.booleans(),
    random=st.randoms(use_true_random=False),
)
def test_random_tables_in_random_dialects_read_back(
    read_values, table, delimiter, marks, encoding, ending, quoting, titles, zipped, random
):
    def number(cents):
        spelled = "" if cents is None else f"{cents / 100:,.2f}"
        return spelled.translate(dict(zip(b",.", marks, strict=True)))

    def word(text):
        return random.choice([str.upper, str.lower, " {} ".format])(text or "")

    order, text = random.sample(range(3), 3), io.StringIO()
    records = [*titles, [word(["sales", "unit price", "shop"][i]) for i in order]]
    for sales, price, shop in table:
        records.append([[number(sales), number(price), word(shop)][i] for i in order])
        records += random.choice([[], [], [[]], [["", "", ""]]])
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(records)
    content = text.getvalue().replace("\n", ending).encode(encoding)

    shops = list(dict.fromkeys(shop for *_, shop in table if shop))
    expected = [
        [
            0,
            sales / 100,
            np.nan if price is None else price / 100,
            shops.index(shop) if shop else np.nan,
        ]
        for sales, price, shop in table
    ]
    content = gzip.compress(content) if zipped else content
    values = read_values(content, "Sales", task="regression", categorical=["shop"])
    np.testing.assert_array_equal(values, expected)
