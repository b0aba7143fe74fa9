"""Labels that look like a gap, as NA does, or like another label, as 1.10 does."""

import collections
import re
from collections.abc import Collection, Sequence

from bnn_drift._reading.columns.tally import Tally
from bnn_drift._reading.errors import note, quote
from bnn_drift._reading.labels import label_key
from bnn_drift._reading.schema import Schema

_ANSWERS = {"true", "false", "yes", "no", "up", "down", "on", "off"}
_TRUTHS = {"0": "false", "1": "true", "false": "0", "true": "1"}


def labels_among_gaps(column: Tally, *, has_nulls: bool) -> list[str]:
    """The column's words for no value that look more like its other labels."""
    others = [spelling for own in column.spellings.values() for spelling in own]
    are_codes = all(re.fullmatch("[A-Z]{2,5}", label) for label in others)
    are_answers = _ANSWERS.issuperset(column.spellings)
    doubtful = {"Na", "Nan", "Nat"}  # no program writes a gap so
    if has_nulls or (are_codes and not are_answers):
        doubtful.add("NA")
    if {"+", "++"} & set(others):
        doubtful |= {"-", "--"}
    return sorted(
        word for word in doubtful & column.absent if word.lower() not in column.gaps.given
    )


def match_labels(column: Tally, known: Sequence[str], schema: Schema, *, may_grow: bool) -> None:
    """Take new labels for the known ones that they are another spelling of."""
    new = column.spellings.keys() - set(known)
    if not new:
        return
    twins = collections.defaultdict(list)
    for key in known:
        twins[label_key(key)].append(key)
    unspelled = {label_key(key): key for key in known[: schema.unspelled.get(column.name, 0)]}
    for key in sorted(new):
        alike = twins[label_key(key)]
        # Spreadsheets drop leading zeros, and a typed number has no spelling at all.
        same = [
            twin
            for twin in alike
            if (column.is_typed or twin.lstrip("0") == key.lstrip("0"))
            and not (may_grow and twin in column.spellings)
        ]
        if label_key(key) in unspelled:
            column.aliases[key] = unspelled[label_key(key)]
        elif len(same) == 1:
            column.aliases[key] = same[0]
        elif column.is_typed and _TRUTHS.get(key) in known and set(known) <= set(_TRUTHS):
            # A frame's booleans turn into 0 and 1 when it is joined or filled, and the reverse.
            column.aliases[key] = _TRUTHS[key]
        else:
            alike.append(key)
    if may_grow:
        mention_twins(column.name, [keys for keys in twins.values() if new.intersection(keys)])


def mention_twins(name: str, groups: Collection[list[str]]) -> None:
    if pair := next((keys for keys in groups if len(keys) > 1), None):
        note(f"column {quote(name)}: {quote(pair[0])} and {quote(pair[-1])} are different labels")
