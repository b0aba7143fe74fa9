"""Giving each column its meaning: decided on the first file, and kept for the ones that follow."""

import copy
from collections.abc import Iterable, Iterator

from bnn_drift._reading.columns.column import Column, Holds
from bnn_drift._reading.columns.digits import serial_of
from bnn_drift._reading.columns.disguises import check_categories
from bnn_drift._reading.columns.lookalikes import labels_among_gaps
from bnn_drift._reading.columns.target import find_classes, infer_task, settle_gaps
from bnn_drift._reading.errors import UserError, listing, note, quote
from bnn_drift._reading.labels import label_key, name_key
from bnn_drift._reading.options import Format, Roles
from bnn_drift._reading.scan import Scan
from bnn_drift._reading.schema import Schema
from bnn_drift._reading.sources.footers import refuse_footer
from bnn_drift._reading.sources.table import Table


def infer(scan: Scan, spelling: Format, roles: Roles) -> Schema:
    """Decide the task and the kind of each column."""
    table = scan.table
    target = table.find(roles.target, "--target")
    time = None if roles.time is None else table.find(roles.time, "--time")
    group = None if roles.group is None else table.find(roles.group, "--group")
    ignored = set(_named(table, roles.ignore, "--ignore")) - {time, group}
    categorical = set(_named(table, roles.categorical, "--categorical"))
    is_group_as_written = group in categorical
    categorical |= {i for i in range(len(table.names)) if i == group or table.is_categorical(i)}
    if group is not None and group in (target, time):
        raise UserError(f"{quote(table.names[group])} is given to --group and --target or --time")
    if target in ignored or target == time:
        raise UserError(f"the target, {quote(roles.target)}, is also given to --ignore or --time")
    # Row labels, as pandas and R save them.
    row_labels = table.unnamed if table.delimiter is None else table.unnamed & {0}
    ignored |= row_labels - {target, time, group}
    # Sorted, so that the order of the columns does not matter.
    features = sorted(
        set(range(len(table.names))) - ignored - {target, time},
        key=lambda index: (name_key(table.names[index]), table.names[index]),
    )
    classes = [label.strip() for entry in roles.classes for label in entry.split(",")]
    schema = Schema(
        target=table.names[target],
        task="",
        classes=classes,
        numeric=[],
        categories={},
        ignored=[table.names[index] for index in sorted(ignored)],
        missing=list(spelling.missing),
        time=None if time is None else table.names[time],
        group=None if group is None else table.names[group],
    )
    holds: dict[int, Holds] = dict.fromkeys([*features, target], "anything")
    scan.run(_columns(scan, schema, holds if time is None else holds | {time: "times"}), group)
    declared = categorical | ({target} if roles.task == "classification" else set())
    refuse_footer(table, {target: set(map(label_key, classes))}, declared)

    for index in features:
        column = scan.columns[index]
        if index in table.unnamed and index != group:
            _refuse_values_without_name(column)
            schema.ignored.append(scan.columns.pop(index).name)
        elif index not in categorical and column.is_numeric:
            schema.numeric.append(column.name)
        else:
            if index != group:
                check_categories(column, declared=index in categorical)
            if not column.numbers.count:
                _keep_labels(column, table.has_nulls or (index == group and is_group_as_written))
            schema.categories[column.name] = []
    is_labelled, column = bool(classes) or target in categorical, scan.columns[target]
    schema.task = roles.task or (
        "classification"
        if is_labelled
        else infer_task(column, scan.rows, is_timed=time is not None)
    )
    if schema.task == "classification":
        if not (column.is_numeric or classes):
            settle_gaps(column.labels, has_nulls=table.has_nulls)
        as_written = is_labelled or target in declared or not column.is_numeric
        schema.classes = find_classes(column.labels, classes, as_written=as_written)
    elif classes:
        raise UserError(f"--classes is for classification, but the task is {schema.task}")
    if time is not None:
        column = scan.columns[time]
        schema.date_digits = column.dates.layouts.settle(spelling.date_order) or serial_of(
            column.numbers, keeps_units=roles.has_time_unit
        )
        schema.dated = schema.date_digits is not None or column.numbers.count < column.values / 2
        schema.zone = column.dates.zone or column.dates.last_offset
    return schema


def extend(scan: Scan, spelling: Format, earlier: Schema, *, need_target: bool) -> Schema:
    """Find an earlier run's columns in a new table."""
    table, schema = scan.table, copy.deepcopy(earlier)
    schema.missing = list(dict.fromkeys([*earlier.missing, *spelling.missing]))
    holds: dict[int, Holds] = {table.find(name, "a feature"): "numbers" for name in schema.numeric}
    labels = {table.find(name, "a feature"): keys for name, keys in schema.categories.items()}
    if need_target or table.matching(schema.target):
        target = table.find(schema.target, "the target; to forecast, give it with empty cells")
        holds[target] = "numbers"
        if schema.classes:
            labels[target] = [label_key(label) for label in schema.classes]
    if schema.time is not None:
        kind: Holds = "dates" if schema.shows_dates else "times"
        holds[table.find(schema.time, "--time")] = kind if schema.dated else "numbers"
    holds |= dict.fromkeys(labels, "labels")

    known = {*holds, *(index for name in schema.ignored for index in table.matching(name))}
    if new := sorted(set(range(len(table.names))) - known - table.unnamed):
        note(f"new columns are left out: {listing(table.names[index] for index in new)}")
    spare = table.unnamed - known - {0} if table.delimiter else set()
    group = None if schema.group is None else table.find(schema.group, "--group")
    scan.run(_columns(scan, schema, holds | dict.fromkeys(spare, "numbers")), group)
    refuse_footer(table, labels, None)
    for index in spare:
        _refuse_values_without_name(scan.columns.pop(index))
    for index, keys in labels.items():
        column = scan.columns[index]
        if any(map(str.isalpha, "".join([*keys, *column.labels.spellings]))):
            _keep_labels(column, table.has_nulls)
    return schema


def _named(table: Table, entries: Iterable[str], option: str) -> Iterator[int]:
    for entry in entries:
        for name in [entry] if table.matching(entry) else filter(str.strip, entry.split(",")):
            yield from table.matching(name) or [table.find(name, option)]


def _columns(scan: Scan, schema: Schema, holds: dict[int, Holds]) -> dict[int, Column]:
    """They bear the schema's names, which a later table may spell otherwise."""
    table, gaps = scan.table, scan.gaps
    names = [schema.target, schema.time, *schema.numeric, *schema.categories]
    known = {index: name for name in names if name is not None for index in table.matching(name)}
    # A known label, such as NA, is not a gap.
    labels = {schema.target: schema.classes}
    labels |= {name: [*{*keys} - gaps.given] for name, keys in schema.categories.items()}
    columns = {}
    for index, kind in holds.items():
        table.find(table.names[index], "a feature")  # refuses a name that two columns have
        name = known.get(index, table.names[index])
        own = gaps.apart_from(labels[name]) if labels.get(name) else gaps
        columns[index] = Column(name, own, kind, schema)
    return columns


def _keep_labels(column: Column, has_nulls: bool) -> None:
    for word in labels_among_gaps(column.labels, has_nulls=has_nulls):
        column.labels.take_as_label(word)


def _refuse_values_without_name(column: Column) -> None:
    if cell := column.numbers.first.get("value"):
        raise cell.error(
            "has no name above it in the header. If it is part of the cell before, that cell "
            f"needs quotes. Otherwise name the column, or --ignore {quote(column.name)}"
        )
