"""What the target column asks for: the task, and its classes."""

import itertools
import re

from bnn_drift._reading.columns.column import Column
from bnn_drift._reading.columns.disguises import refuse_disguised_numbers
from bnn_drift._reading.columns.lookalikes import labels_among_gaps, mention_twins
from bnn_drift._reading.columns.tally import Tally
from bnn_drift._reading.errors import UserError, listing, note, quote
from bnn_drift._reading.labels import label_key, written_key
from bnn_drift._reading.options import MAX_CLASSES

_FEW_CLASSES = 10


def infer_task(target: Column, rows: int, *, is_timed: bool) -> str:
    name = quote(target.name)
    if not target.labels.spellings:
        raise UserError(f"the target, {name}, is empty in all {rows:,} rows")
    if not target.is_numeric:
        refuse_disguised_numbers(target, "--task classification if these are classes")
        return "classification"
    keys = set(map(label_key, target.labels.spellings))
    whole = all(re.fullmatch(r"-?\d+", key) for key in keys)
    few = 2 <= len(keys) <= min(_FEW_CLASSES, target.values / 5)
    if is_timed and keys == {"0"}:  # a series that has yet to launch
        return "regression"
    if is_timed and whole and few and len(keys) > 2:
        note(
            f"the target, {name}, has a few whole numbers, which are taken as amounts. If they are "
            "labels, use --task classification"
        )
        return "regression" if any(key.startswith("-") for key in keys) else "count"
    if keys <= {"0", "1"} or (whole and few):
        return "classification"
    if whole and 2 <= len(keys) <= min(MAX_CLASSES, target.values / 2):
        note(
            f"the target, {name}, has {len(keys)} different whole numbers, which are taken as "
            "amounts. If they are labels, use --task classification"
        )
    return "regression"


def settle_gaps(target: Tally, *, has_nulls: bool) -> None:
    """Decide whether a word such as NA is a class or a row with no label."""
    name = quote(target.name)
    for word in labels_among_gaps(target, has_nulls=has_nulls):
        if not has_nulls:
            raise target.first([word]).error(
                "could be a class or stand for no value: name all the classes with --classes A,B, "
                f"or use --missing {quote(word)}"
            )
        target.take_as_label(word)
    if words := [w for w in sorted(target.absent) if w and w.lower() not in target.gaps.given]:
        note(
            f"rows whose {name} is {listing(words)} are taken to have no label. If that is a "
            "class, name all the classes with --classes A,B"
        )


def find_classes(target: Tally, declared: list[str], *, as_written: bool) -> list[str]:
    """The classes in sorted order, each in its commonest spelling."""
    key_of = written_key if as_written else label_key
    spellings = declared or list(map(target.commonest, target.spellings.values()))
    found = {key_of(label): label for label in spellings if label}
    if not declared and set(found) <= {"0", "1"}:
        found = {"0": "0", "1": "1"}
    if len(found) > MAX_CLASSES:
        raise UserError(
            f"the target, {quote(target.name)}, has more than the limit of {MAX_CLASSES} classes. "
            "Check --target, or use --task regression if it holds numbers"
        )
    if len(found) < 2:
        raise UserError(
            f"the target, {quote(target.name)}, has only the class {listing(found.values())}: "
            "name all the classes with --classes A,B"
        )
    if not declared:
        alike = itertools.groupby(sorted(found, key=label_key), label_key)
        mention_twins(target.name, [list(keys) for _, keys in alike])
    if all(re.fullmatch(r"-?\d+(\.\d+)?", key) for key in found):
        return sorted(sorted(found), key=float)
    return [found[key] for key in sorted(found)]
