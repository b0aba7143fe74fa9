"""Whether a column's numbers are written alike: in one decimal mark, currency and scale."""

from collections.abc import Mapping

from bnn_drift._tables.columns import Schema
from bnn_drift._tables.errors import quote
from bnn_drift._tables.reader.survey import Survey
from bnn_drift._tables.reader.table import Table


def decimal_marks(
    table: Table, surveys: Mapping[int, Survey], given: str | None, earlier: str | None
) -> tuple[dict[int, str], str | None]:
    """Each numeric column's decimal mark, and the file's if that is known.

    1.234 and 1,234 can be read two ways. They follow the rest of their column, or else the
    other columns, or else the earlier files of the same run.
    """
    proven = {column.mark for column in surveys.values()} - {None}
    shared = given or (next(iter(proven)) if len(proven) == 1 else None if proven else earlier)
    marks = {index: given or _mark(table, column, shared) for index, column in surveys.items()}
    return marks, shared


def _mark(table: Table, column: Survey, shared: str | None) -> str:
    if "." in column.first and "," in column.first:
        before, after = sorted((column.first["."], column.first[","]), key=lambda cell: cell.row)
        raise after.error(
            f"and {quote(before.text)}, on {table.place(before.row)}, have different decimal "
            "marks: make them alike, or see --categorical if they are not numbers"
        )
    if mark := column.mark or shared:
        return mark
    # Between commas, a point is a decimal point.
    cell = column.first.get("either ,")
    cell = cell or (None if table.delimiter == "," else column.first.get("either ."))
    if cell is None:
        return "."
    raise cell.error(
        "could have a decimal mark or a thousands separator: say which mark is the decimal one, "
        "with --decimal point or --decimal comma"
    )


def refuse_mixed_currencies(column: Survey) -> None:
    if len(column.currencies) > 1:
        before, after, *_ = sorted(column.currencies.values(), key=lambda cell: cell.row)
        raise after.error(f"is in another currency than {quote(before.text)}: convert to one")


def check_percent(column: Survey, schema: Schema) -> None:
    """5% is 0.05, and a 5 beside it could be either 5 or 0.05."""
    percent, plain = column.first.get("percent"), column.first.get("plain")
    if percent and plain:
        raise plain.error(
            f"has no percent sign, unlike {quote(percent.text)} on {percent.place(percent.row)}: "
            f"write all with one or all without, or see --ignore {quote(column.name)}"
        )
    if percent and column.name not in schema.percent:
        schema.percent.append(column.name)
    elif column.name in schema.percent and column.first.get("above one"):
        raise column.first["above one"].error(
            "has no percent sign, unlike the run's earlier values, where 5% was read as 0.05: "
            "write it with one, or as such a fraction"
        )
