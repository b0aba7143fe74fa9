"""From a file as someone saved it, or a frame, to a typed table. It knows nothing of models.

The source is read once. `sources` yields its cells, and `columns` reads each cell in every way that
is still possible. At the end `meaning` chooses among those readings, and `assembly` lays the chosen
ones out as `rows`. The whole table is thus checked before anything is learned from it.
"""

from typing import Any

from bnn_drift._reading.errors import Note, UserError, in_python, listing, note, quote
from bnn_drift._reading.labels import label_key, name_key
from bnn_drift._reading.options import (
    DATE_ORDERS,
    MAX_CATEGORIES,
    MAX_CLASSES,
    MAX_COLUMNS,
    Format,
    Roles,
)
from bnn_drift._reading.rows import Rows
from bnn_drift._reading.schema import TARGET, TIME, Schema

__all__ = [
    "DATE_ORDERS",
    "MAX_CATEGORIES",
    "MAX_CLASSES",
    "MAX_COLUMNS",
    "TARGET",
    "TIME",
    "Format",
    "Note",
    "Roles",
    "Rows",
    "Schema",
    "UserError",
    "in_python",
    "label_key",
    "listing",
    "name_key",
    "note",
    "quote",
    "read",
]


def read(
    source: Any, spelling: Format, meaning: Roles | Schema, *, need_target: bool = True
) -> Rows:
    """Read a table for the first time, or by the schema of an earlier one.

    `source` is a path, "-" for standard input, or a pandas or Polars frame. With a schema and
    without `need_target`, the target's column may be absent, and is then all NaN.
    """
    # Late, as these bring in pandas and PyArrow.
    from bnn_drift._reading.assembly import assemble
    from bnn_drift._reading.meaning import extend, infer
    from bnn_drift._reading.scan import Scan
    from bnn_drift._reading.sources import opened

    earlier = meaning.missing if isinstance(meaning, Schema) else []
    with opened(source, spelling, meaning) as table, table.scratch() as spool:
        scan = Scan(table, spool, [*earlier, *spelling.missing])
        if isinstance(meaning, Schema):
            schema = extend(scan, spelling, meaning, need_target=need_target)
        else:
            schema = infer(scan, spelling, meaning)
        rows = assemble(scan, schema, spelling)
    for word in spelling.missing:
        if word not in earlier and word.strip().lower() in scan.gaps.unmatched:
            note(f"--missing {quote(word)} matches no cell")
    if isinstance(meaning, Schema) and (names := schema.percent[len(meaning.percent) :]):
        note(f"there are percent signs in {listing(names)}, unlike before: 5% is read as 0.05")
    return rows
