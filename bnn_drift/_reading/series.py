"""Telling a panel's series apart, and numbering them."""

import collections
import itertools

import numpy as np

from bnn_drift._reading.columns.lookalikes import match_labels
from bnn_drift._reading.columns.tally import Tally
from bnn_drift._reading.errors import note, quote
from bnn_drift._reading.labels import written_key
from bnn_drift._reading.options import MAX_SERIES
from bnn_drift._reading.scan import Scan
from bnn_drift._reading.schema import Schema
from bnn_drift._reading.timeline import Timeline


def number_series(scan: Scan, schema: Schema, timeline: Timeline | None) -> np.ndarray:
    """The series of each spelling. New ones are numbered in the order in which they begin."""
    labels = scan.named(schema.group).labels
    known, name = schema.categories[labels.name], quote(labels.name)
    if labels.absent:
        cell = labels.first(labels.absent)
        remedy = f". If it is a name, use --categorical {name}" * (cell.text == "NA")
        raise cell.error(f"names no series, and --group needs one in every row{remedy}")
    match_labels(labels, known, schema, may_grow=True)
    if len(labels.spellings) > MAX_SERIES:
        timeline = None  # not every cell has been read
    firsts, times = _times(labels, timeline)

    names = {code: [own] for code, own in enumerate(schema.series)}
    twins = collections.defaultdict(list)
    for code, key in enumerate(known):
        twins[key].append(code)
    exact = {_cased(own): code for code, own in enumerate(schema.series)}
    codes, settled = np.zeros(len(labels.numbers)), len(known)
    for label in sorted(labels.numbers, key=lambda own: firsts[labels.numbers[own]]):
        key = labels.aliases.get(written_key(label), written_key(label))
        alike = [
            code
            for code in twins[key]
            if all(_is_variant(label, other, times) for other in names[code])
        ]
        code = exact.get(_cased(label), alike[0] if alike else len(known))
        if code == len(known):
            if code == MAX_SERIES:
                raise labels.first([label]).error(f"is past the limit of {code:,} series")
            if twins[key]:
                other = quote(names[twins[key][0]][0])
                note(f"column {name}: {other} and {quote(label)} are different series")
            twins[key].append(code)
            known.append(key)
        names.setdefault(code, []).append(label)
        codes[labels.numbers[label]] = code
    schema.series += [labels.commonest(names[code]) for code in range(settled, len(known))]
    return codes


def _times(labels: Tally, timeline: Timeline | None) -> tuple[np.ndarray, dict[str, set[float]]]:
    """Each spelling's first time, and all the times of those that have a twin."""
    if timeline is None:
        return np.arange(len(labels.numbers)), {}
    firsts = np.full(len(labels.numbers), np.inf)
    alike = itertools.chain(*(own for own in labels.spellings.values() if len(own) > 1))
    found = {label: set[float]() for label in alike}
    for _, times, numbers in timeline.with_labels():
        assert numbers is not None
        np.minimum.at(firsts, numbers, times)
        for label, own in found.items():
            own.update(times[numbers == labels.numbers[label]].tolist())
    return firsts, found


def _is_variant(label: str, other: str, times: dict[str, set[float]]) -> bool:
    """North and NORTH are one series unless both report at one time. aB3 is a code of its own."""
    if _cased(label) == _cased(other) or label.casefold() != other.casefold():
        return True
    are_words = all(
        own in (own.lower(), own.upper(), own.title(), own.capitalize()) for own in (label, other)
    )
    return are_words and times.get(label, set()).isdisjoint(times.get(other, ()))


def _cased(label: str) -> str:
    return " ".join(label.split())
