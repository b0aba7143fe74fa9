"""From each column's readings to checked rows of numbers."""

import itertools
from collections.abc import Iterator

import numpy as np

from bnn_drift._reading.columns.column import Readings
from bnn_drift._reading.columns.lookalikes import match_labels
from bnn_drift._reading.errors import listing, note, quote
from bnn_drift._reading.labels import written_key
from bnn_drift._reading.options import MAX_CATEGORIES, Format
from bnn_drift._reading.ordering import by_series, by_time, renumbered
from bnn_drift._reading.rows import Made, Rows, Stored
from bnn_drift._reading.scan import Scan
from bnn_drift._reading.schema import Schema
from bnn_drift._reading.series import number_series
from bnn_drift._reading.timeline import Timeline


def assemble(scan: Scan, schema: Schema, spelling: Format) -> Rows:
    """Make the rows, adding to the schema the categories and spellings found."""
    table, settled = scan.table, {name: len(known) for name, known in schema.categories.items()}
    marks = _decimal_marks(scan, schema, spelling.decimal)
    timeline = None if schema.time is None else Timeline(scan, schema, spelling, marks)
    codes = {
        name: number_series(scan, schema, timeline)
        if name == schema.group
        else _number_categories(scan, schema, name)
        for name in schema.categories
    }
    has_target = any(column.name == schema.target for column in scan.columns.values())
    if has_target and schema.classes:
        codes[schema.target] = _number_classes(scan, schema)

    def values(name: str, found: dict[str, Readings]) -> np.ndarray:
        return codes[name][found[name]["label"]] if name in codes else found[name][marks[name]]

    def block_of(rows: np.ndarray, found: dict[str, Readings]) -> np.ndarray:
        target = values(schema.target, found) if has_target else np.nan * rows
        if schema.task == "count":
            wrong = rows[(target < 0) | (target % 1 > 0) | (target > 2**24)]
            problem = f"is not a count from 0 to {2**24:,}: use --task regression"
            scan.refuse(schema.target, wrong, problem)
        time, *offset = timeline.of(rows, found) if timeline else [0 * rows]
        features = [values(name, found) for name in (*schema.numeric, *schema.categories)]
        block = np.column_stack([time, target, *features, *offset, rows])
        # One bit pattern for NaN and one for zero, as rows are later told by their checksum.
        return np.where(np.isnan(block), np.nan, block + 0.0)

    blocks: Iterator[np.ndarray] = itertools.starmap(block_of, scan.chunks())
    if timeline and not timeline.check(codes.get(schema.group or "")):
        blocks = by_time(Stored(blocks, table.scratch(), schema.width + 1))
    if is_panel := timeline and schema.group is not None:
        blocks = renumbered(by_series(blocks, schema), schema, settled)
    if table.is_in_memory and not is_panel:
        chunks = list(scan.chunks())
        store: Made | Stored = Made(lambda index: block_of(*chunks[index]), len(chunks))
    else:
        store = Stored(blocks, table.scratch(), schema.width + 1)
    rows = Rows(schema, store, table.place, timeline.zone if timeline else None)
    _mention_counters(rows)
    return rows


def _decimal_marks(scan: Scan, schema: Schema, given: str | None) -> dict[str, str]:
    """1.234 and 1,234 follow their column, or else the other columns, or else earlier tables."""
    names = {*schema.numeric, None if schema.classes else schema.target}
    numeric = {
        own.name: own.numbers
        for own in scan.columns.values()
        if own.name in names
        or (
            (own.name == schema.time and not schema.shows_dates)
            and (not schema.dated or own.numbers.count >= own.values / 2)
        )
    }
    if proven := {numbers.mark for numbers in numeric.values()} - {None}:
        schema.decimal = proven.pop() if len(proven) == 1 else None
    schema.decimal = given or schema.decimal
    for name, numbers in numeric.items():
        had_signs = name in schema.percent
        if numbers.check_percent(has_had_signs=had_signs) and not had_signs:
            schema.percent.append(name)
    delimiter = scan.table.delimiter
    return {name: own.settle(given, schema.decimal, delimiter) for name, own in numeric.items()}


def _number_categories(scan: Scan, schema: Schema, name: str) -> np.ndarray:
    labels, known = scan.named(name).labels, schema.categories[name]
    match_labels(labels, known, schema, may_grow=True)
    problem = (
        f"is past the limit of {MAX_CATEGORIES:,} categories. If the column is an identifier, "
        f"start again with --ignore {quote(name)}"
    )
    return labels.codes(known, MAX_CATEGORIES, problem)


def _number_classes(scan: Scan, schema: Schema) -> np.ndarray:
    labels, known = scan.named(schema.target).labels, list(map(written_key, schema.classes))
    match_labels(labels, known, schema, may_grow=False)
    problem = (
        f"is not among the classes {listing(schema.classes)}. A run's classes are set when it "
        "starts, by its first file or --classes. --missing leaves such rows unlabelled"
    )
    return labels.codes(known, len(known), problem)


def _mention_counters(rows: Rows) -> None:
    head = next(rows.blocks(1000))[:, rows.schema.features]
    for name, values in zip(rows.schema.numeric, head.T, strict=False):
        if len(values) >= 100 and (np.diff(values) == 1).all():
            column = quote(name)
            note(f"column {column} counts the rows. If it is an identifier, use --ignore {column}")
