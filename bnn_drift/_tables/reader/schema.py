"""Giving each column its meaning: decided on the first file, and kept for the ones that follow."""

import copy
from collections.abc import Iterable, Iterator

from bnn_drift._tables.columns import Schema
from bnn_drift._tables.errors import UserError, listing, note, quote
from bnn_drift._tables.options import Format, Roles
from bnn_drift._tables.reader.disguises import check_categories
from bnn_drift._tables.reader.footers import refuse_footer
from bnn_drift._tables.reader.gaps import Gaps
from bnn_drift._tables.reader.labels import label_key, name_key
from bnn_drift._tables.reader.lookalikes import labels_among_gaps
from bnn_drift._tables.reader.survey import Holds, Survey, survey
from bnn_drift._tables.reader.table import Table
from bnn_drift._tables.reader.target import find_classes, infer_task, settle_gaps


def infer(
    table: Table, spelling: Format, roles: Roles, gaps: Gaps
) -> tuple[Schema, dict[int, Survey]]:
    """Decide the task and the kind of each column."""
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
    surveys = _blank_surveys(
        table, schema, gaps, holds if time is None else holds | {time: "times"}
    )
    rows = survey(table, surveys, schema.group)
    declared = categorical | ({target} if roles.task == "classification" else set())
    refuse_footer(table, {target: set(map(label_key, classes))}, declared)

    for index in features:
        column = surveys[index]
        if index in table.unnamed and index != group:
            _refuse_values_without_name(column)
            schema.ignored.append(surveys.pop(index).name)
        elif index not in categorical and column.is_numeric:
            schema.numeric.append(column.name)
        else:
            check_categories(column, declared=index in categorical)
            if not column.numbers:
                _keep_labels(column, table.has_nulls or (index == group and is_group_as_written))
            schema.categories[column.name] = []
    is_labelled = bool(classes) or target in categorical
    schema.task = roles.task or (
        "classification" if is_labelled else infer_task(surveys[target], rows)
    )
    if schema.task == "classification":
        settle_gaps(surveys[target], has_nulls=table.has_nulls, are_declared=bool(classes))
        as_written = is_labelled or target in declared or not surveys[target].is_numeric
        schema.classes = find_classes(surveys[target], classes, as_written=as_written)
    elif classes:
        raise UserError(f"--classes is for classification, but the task is {schema.task}")
    if time is not None:
        column = surveys[time]
        schema.date_digits = column.layouts.settle(spelling.date_order)
        schema.dated = schema.date_digits is not None or column.numbers < column.values / 2
    return schema, surveys


def extend(
    table: Table, spelling: Format, earlier: Schema, gaps: Gaps, *, need_target: bool
) -> tuple[Schema, dict[int, Survey]]:
    """Find an earlier run's columns in a new table."""
    schema = copy.deepcopy(earlier)
    schema.missing = list(dict.fromkeys([*earlier.missing, *spelling.missing]))
    holds: dict[int, Holds] = {table.find(name, "a feature"): "numbers" for name in schema.numeric}
    labels = {table.find(name, "a feature"): keys for name, keys in schema.categories.items()}
    if need_target or table.matching(schema.target):
        target = table.find(schema.target, "the target; to forecast, give it with empty cells")
        holds[target] = "numbers"
        if schema.classes:
            labels[target] = [label_key(label) for label in schema.classes]
    if schema.time is not None:
        holds[table.find(schema.time, "--time")] = "dates" if schema.dated else "numbers"
    surveys = _blank_surveys(table, schema, gaps, holds | dict.fromkeys(labels, "labels"))

    known = {*surveys, *(index for name in schema.ignored for index in table.matching(name))}
    if new := sorted(set(range(len(table.names))) - known - table.unnamed):
        note(f"new columns are left out: {listing(table.names[index] for index in new)}")
    spare = {i: Survey(table.names[i], gaps, "numbers") for i in table.unnamed - known - {0}}
    survey(table, surveys | spare if table.delimiter else surveys, schema.group)
    refuse_footer(table, labels, None)
    for column in spare.values():
        _refuse_values_without_name(column)
    for index, keys in labels.items():
        column = surveys[index]
        if any(map(str.isalpha, "".join([*keys, *column.labels]))):
            _keep_labels(column, table.has_nulls)
    return schema, surveys


def _named(table: Table, entries: Iterable[str], option: str) -> Iterator[int]:
    for entry in entries:
        for name in [entry] if table.matching(entry) else filter(str.strip, entry.split(",")):
            yield from table.matching(name) or [table.find(name, option)]


def _blank_surveys(
    table: Table, schema: Schema, gaps: Gaps, holds: dict[int, Holds]
) -> dict[int, Survey]:
    """The surveys bear the schema's names, which a later table may spell otherwise."""
    names = [schema.target, schema.time, *schema.numeric, *schema.categories]
    known = {index: name for name in names if name is not None for index in table.matching(name)}
    # A known label, such as NA, is not a gap.
    labels = {schema.target: schema.classes}
    labels |= {name: [*{*keys} - gaps.given] for name, keys in schema.categories.items()}
    surveys = {}
    for index, kind in holds.items():
        table.find(table.names[index], "a feature")  # refuses a name that two columns have
        name = known.get(index, table.names[index])
        own = gaps.apart_from(labels[name]) if labels.get(name) else gaps
        surveys[index] = Survey(name, own, kind, schema.latest_time)
    return surveys


def _keep_labels(column: Survey, has_nulls: bool) -> None:
    for word in labels_among_gaps(column, has_nulls=has_nulls):
        column.take_as_label(word)


def _refuse_values_without_name(column: Survey) -> None:
    if cell := column.first.get("value"):
        raise cell.error(
            "has no name above it in the header. If it is part of the cell before, that cell "
            f"needs quotes. Otherwise name the column, or --ignore {quote(column.name)}"
        )
