"""From a file as someone saved it, or a frame, to rows of numbers.

The whole table is checked before the filter sees a row, so that bad input costs nothing:
`formats` opens it as a `table` of `cells`, `survey` learns how each column is spelled, `schema`
gives each column its meaning, and `parser` turns the cells into `rows` in a scratch file.
"""

from pathlib import Path
from typing import Any

from bnn_drift._tables.columns import Schema
from bnn_drift._tables.errors import listing, note, quote
from bnn_drift._tables.options import Format, Roles
from bnn_drift._tables.reader.formats import open_table
from bnn_drift._tables.reader.gaps import Gaps
from bnn_drift._tables.reader.labels import label_key, name_key
from bnn_drift._tables.reader.parser import parse
from bnn_drift._tables.reader.rows import Rows
from bnn_drift._tables.reader.schema import extend, infer

__all__ = ["Rows", "label_key", "name_key", "read"]


def read(
    source: Any,
    scratch: Path,
    spelling: Format,
    meaning: Roles | Schema,
    *,
    need_target: bool = True,
) -> Rows:
    """Read a table for the first time, or by the schema of an earlier one.

    `source` is a path, "-" for standard input, or a pandas or Polars frame. The rows lie in
    `scratch` until it is used again. With a schema and without `need_target`, the target's
    column may be absent, and is then all NaN.
    """
    table = open_table(source, scratch, spelling, meaning)
    earlier = meaning.missing if isinstance(meaning, Schema) else []
    gaps = Gaps([*earlier, *spelling.missing])
    if isinstance(meaning, Schema):
        schema, surveys = extend(table, spelling, meaning, gaps, need_target=need_target)
    else:
        schema, surveys = infer(table, spelling, meaning, gaps)
    rows = parse(table, schema, surveys, spelling, scratch / "rows")
    for word in spelling.missing:
        if word not in earlier and word.strip().lower() in gaps.unmatched:
            note(f"--missing {quote(word)} matches no cell")
    if isinstance(meaning, Schema) and (names := schema.percent[len(meaning.percent) :]):
        note(f"there are percent signs in {listing(names)}, unlike before: 5% is read as 0.05")
    return rows
