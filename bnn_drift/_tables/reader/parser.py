"""From cells to checked rows of numbers."""

from pathlib import Path

import numpy as np

from bnn_drift._tables.columns import FEATURES, Schema
from bnn_drift._tables.errors import listing, note, quote
from bnn_drift._tables.options import MAX_CATEGORIES, Format
from bnn_drift._tables.reader.cells import Cells
from bnn_drift._tables.reader.clocks import Clocks
from bnn_drift._tables.reader.labels import label_codes, written_key
from bnn_drift._tables.reader.lookalikes import match_labels
from bnn_drift._tables.reader.notation import check_percent, decimal_marks, refuse_mixed_currencies
from bnn_drift._tables.reader.numbers import parse_numbers
from bnn_drift._tables.reader.rows import Rows, in_time_order
from bnn_drift._tables.reader.survey import Survey
from bnn_drift._tables.reader.table import Table
from bnn_drift._tables.reader.times import parse_dates

_YEAR = 365.25 * 86_400


def parse(
    table: Table, schema: Schema, surveys: dict[int, Survey], spelling: Format, path: Path
) -> Rows:
    """Write the rows to `path`, adding to the schema the categories and spellings found."""
    parser = _Parser(table, schema, surveys, spelling)
    count, settled = 0, {name: len(known) for name, known in schema.categories.items()}
    with path.open("wb") as file:
        for chunk in table.chunks(list(surveys)):
            named = {surveys[index].name: cells for index, cells in chunk.cells.items()}
            block = parser.parse(chunk.rows, named)
            # One bit pattern for NaN and one for zero, as rows are later told by their checksum.
            file.write(np.where(np.isnan(block), np.nan, block + 0.0).tobytes())
            count += len(block)
    rows = Rows(schema, count, path, table.place)
    if not parser.is_in_time_order:
        rows = in_time_order(rows, settled)
    for column in surveys.values():
        if column.name == schema.group:
            new = schema.categories[column.name][len(schema.series) :]
            schema.series += [column.labels[key].most_common(1)[0][0].strip() for key in new]
    _mention_counters(rows)
    return rows


class _Parser:
    def __init__(
        self, table: Table, schema: Schema, surveys: dict[int, Survey], spelling: Format
    ) -> None:
        self._schema = schema
        self._surveys = {column.name: column for column in surveys.values()}
        self._clocks, self._overall = Clocks(), Clocks()
        self.is_in_time_order = True
        names = {
            *schema.numeric,
            None if schema.dated else schema.time,
            None if schema.classes else schema.target,
        }
        numeric = {index: column for index, column in surveys.items() if column.name in names}
        for column in numeric.values():
            refuse_mixed_currencies(column)
            check_percent(column, schema)
        marks, shared = decimal_marks(table, numeric, spelling.decimal, schema.decimal)
        self._marks = {surveys[index].name: mark for index, mark in marks.items()}
        schema.decimal = shared
        for column in surveys.values():
            if column.date_order and schema.dated:
                order = spelling.date_order or column.date_order.settle(schema)
                schema.date_order = order
        for name, known in schema.categories.items():
            match_labels(self._surveys[name], known, schema, may_grow=True)
        if target := self._surveys.get(schema.target):
            self._classes = [written_key(label) for label in schema.classes]
            if schema.classes:
                match_labels(target, self._classes, schema, may_grow=False)

    def parse(self, rows: np.ndarray, chunk: dict[str, Cells]) -> np.ndarray:
        schema = self._schema
        codes = {name: self._categories(name, chunk[name]) for name in schema.categories}
        series = None if schema.group is None else codes[schema.group]
        target = chunk.get(schema.target)
        return np.column_stack(
            [
                rows,
                np.zeros(len(rows))
                if schema.time is None
                else self._time(chunk[schema.time], series),
                np.full(len(rows), np.nan) if target is None else self._target(target),
                *(self._numbers(name, chunk[name]) for name in schema.numeric),
                *codes.values(),
            ]
        )

    def _numbers(self, name: str, cells: Cells) -> np.ndarray:
        return parse_numbers(cells, self._marks[name], self._surveys[name].gaps)

    def _time(self, cells: Cells, series: np.ndarray | None) -> np.ndarray:
        name = self._schema.time or ""
        gaps = self._surveys[name].gaps
        known = gaps.without_numbers(gaps.without_words(cells))
        cells.refuse(~known.present, "gives no time, and --time needs one in every row")
        if self._schema.dated:
            values = parse_dates(known, self._schema)
        else:
            values = self._numbers(name, known)
        steps = self._clocks.advance(values, series)
        if cell := cells.first(steps < 0):
            raise cell.error(_backwards(self._schema, np.nanmin(steps)))
        self.is_in_time_order &= not (self._overall.advance(values, None) < 0).any()
        self._keep_stride(values, steps[steps > 0])
        return values

    def _keep_stride(self, times: np.ndarray, steps: np.ndarray) -> None:
        schema, last = self._schema, float(times.max())
        before = last if schema.latest_time is None else schema.latest_time
        if schema.time_step is None and (len(steps) or last > before):
            schema.time_step = float(np.median(steps)) if len(steps) else last - before
        schema.latest_time = max(before, last)

    def _target(self, cells: Cells) -> np.ndarray:
        schema = self._schema
        if schema.classes:
            codes = self._codes(schema.target, cells, list(self._classes))
            cells.refuse(
                codes >= len(schema.classes),
                f"is not among the classes {listing(schema.classes)}. A run's classes are set when "
                "it starts, by its first file or --classes. --missing leaves such rows unlabelled",
            )
            return codes
        values = self._numbers(schema.target, cells)
        if schema.task == "count":
            wrong = (values < 0) | (values % 1 > 0) | (values > 2**24)
            cells.refuse(wrong, f"is not a count from 0 to {2**24:,}: use --task regression")
        return values

    def _categories(self, name: str, cells: Cells) -> np.ndarray:
        codes = self._codes(name, cells, self._schema.categories[name])
        cells.refuse(
            codes >= MAX_CATEGORIES,
            f"is past the limit of {MAX_CATEGORIES:,} categories. If the column is an identifier, "
            f"start again with --ignore {quote(name)}",
        )
        if name == self._schema.group and (cell := cells.first(np.isnan(codes))):
            remedy = f". If it is a name, use --categorical {quote(name)}" * (cell.text == "NA")
            raise cell.error(f"names no series, and --group needs one in every row{remedy}")
        return codes

    def _codes(self, name: str, cells: Cells, known: list[str]) -> np.ndarray:
        return label_codes(cells, known, self._surveys[name].key_of)


def _backwards(schema: Schema, step: float) -> str:
    within = "" if schema.group is None else " in its series"
    problem = f"is earlier than the row before it{within}, and time cannot run backwards"
    if schema.dated and 90 < -step / _YEAR < 100:
        return f"{problem}. Years of two digits are read within one century: write them in full"
    several = ". If the table holds several series, see --group" if schema.group is None else ""
    return (
        f"{problem}: sort the rows, oldest first. If the clocks went back, write times in UTC or "
        f"with their offset{several}"
    )


def _mention_counters(rows: Rows) -> None:
    head = next(rows.blocks(1000))[:, FEATURES]
    for name, values in zip(rows.schema.numeric, head.T, strict=False):
        if len(values) >= 100 and (np.diff(values) == 1).all():
            column = quote(name)
            note(f"column {column} counts the rows. If it is an identifier, use --ignore {column}")
