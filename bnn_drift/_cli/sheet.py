"""The text of predictions.csv."""

import csv
import datetime
import io
import math
import re
from collections.abc import Iterable

import numpy as np

from bnn_drift._reading import Schema
from bnn_drift._tables import Predictions, labels_of, no_columns

_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?$)[-+=@\t\r＝＋－＠]")
_DIGITS = {"row": 15, "time": 15, "target": 15, "gamma": 7}
_DIGITS |= dict.fromkeys(("prediction", "lower_90", "upper_90"), 10)


def as_text(label: str) -> str:
    """Keep a spreadsheet from running a label as a formula."""
    return f"'{label}" if _FORMULA.match(label) else label


def header(schema: Schema) -> bytes:
    return _csv([no_columns(schema)])


def lines(said: Predictions, schema: Schema) -> bytes:
    found = said.columns(schema)
    if schema.shows_dates:
        found["time"] = _dates(found["time"], None if schema.zone is None else said.offset)
    return _csv(zip(*(_cells(name, own, schema) for name, own in found.items()), strict=True))


def _dates(moments: np.ndarray, offsets: np.ndarray | None) -> np.ndarray:
    """In ISO 8601, by the local clock."""
    local = moments if offsets is None else moments + offsets.astype("timedelta64[s]")
    texts = [text.removesuffix(".000000") for text in np.datetime_as_string(local).tolist()]
    if offsets is None:
        return np.array(texts)
    zones = (datetime.timezone(datetime.timedelta(seconds=own)) for own in offsets.tolist())
    return np.char.add(texts, [datetime.time(tzinfo=zone).isoformat()[8:] for zone in zones])


def _cells(name: str, values: np.ndarray, schema: Schema) -> Iterable[str]:
    if labels := labels_of(schema, name):
        texts = np.array([*map(as_text, labels), ""], object)
        return texts[np.nan_to_num(values, nan=-1).astype(int)]
    if values.dtype.kind == "U":
        return values
    digits = _DIGITS.get(name, 6)
    return ["" if math.isnan(value) else f"{value + 0.0:.{digits}g}" for value in values.tolist()]


def _csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="replace")
