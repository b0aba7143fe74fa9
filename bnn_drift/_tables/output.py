"""Predictions as a pandas frame."""

import datetime
import re
import zoneinfo
from typing import Any

import numpy as np
import pandas as pd

from bnn_drift._reading import TIME, Rows, Schema
from bnn_drift._tables.predictions import Predictions, labels_of, no_columns, time_and_group

_TYPES = (
    (r"True|False", "True".__eq__, "boolean"),
    (r"0|-?[1-9]\d{0,17}", int, "Int64"),
    (r"-?(0|[1-9]\d*)(\.\d*[1-9]|\.0)?", float, "Float64"),
)


def with_offsets(said: Predictions, schema: Schema) -> dict[str, np.ndarray]:
    return said.columns(schema) | {"offset": said.offset}


def places_of(block: np.ndarray, schema: Schema) -> dict[str, np.ndarray]:
    """The columns that say where rows belong, for `as_frame`."""
    found = time_and_group(schema.as_given(block[:, TIME]), schema.series_of(block), schema)
    return found | {"offset": schema.offsets_of(block)}


def as_frame(
    parts: list[dict[str, np.ndarray]], source: Any, rows: Rows, wanted: np.ndarray
) -> pd.DataFrame:
    """Lines for some of the table's rows, in its own order and with its index.

    `wanted` says which of `rows` each of the last predictions is for. -1 is for none.
    """
    parts = parts or [no_columns(rows.schema) | {"offset": np.zeros(0)}]
    positions = rows.positions()[wanted[wanted >= 0]]
    chosen, columns = (np.flatnonzero(wanted >= 0) - len(wanted))[np.argsort(positions)], {}
    for name in parts[0]:
        values = np.concatenate([part[name] for part in parts])[chosen]
        labels = labels_of(rows.schema, "target" if name.startswith("path_") else name)
        columns[name] = _labelled(values, labels) if labels else values
    offsets = columns.pop("offset")
    if rows.schema.shows_dates and (rows.zone or rows.schema.zone):
        moments = pd.DatetimeIndex(columns["time"], tz="UTC")
        columns["time"] = moments.tz_convert(
            rows.zone or _zone(rows.schema, moments, offsets)
        ).array
    index = source.index if isinstance(source, pd.DataFrame) else pd.RangeIndex(rows.count)
    return pd.DataFrame(columns, index=index[np.sort(positions)])


def _zone(schema: Schema, moments: pd.DatetimeIndex, offsets: np.ndarray) -> Any:
    """A pandas column has one zone, so times that came with several offsets need one that fits."""
    assert schema.zone is not None
    if schema.zone[0] not in "+-" or not len(offsets):
        return schema.zone
    if not np.ptp(offsets):
        return datetime.timezone(datetime.timedelta(seconds=offsets[0]))
    for name in sorted(zoneinfo.available_timezones(), key=lambda own: ("Europe/" not in own, own)):
        if moments[0].to_pydatetime().astimezone(zoneinfo.ZoneInfo(name)).utcoffset() == (
            datetime.timedelta(seconds=offsets[0])
        ):
            local = moments.tz_convert(zoneinfo.ZoneInfo(name)).tz_localize(None)
            if ((local - moments.tz_localize(None)).total_seconds() == offsets).all():
                return zoneinfo.ZoneInfo(name)
    return "UTC"


def _labelled(codes: np.ndarray, labels: list[str]) -> Any:
    """Labels that are all booleans or all plain numbers come back as such."""
    typed: Any = pd.array(labels, dtype=object)
    for pattern, convert, dtype in _TYPES:
        if all(re.fullmatch(pattern, label) for label in labels):
            typed = pd.array(list(map(convert, labels)), dtype=dtype)  # type: ignore[call-overload]
            break
    found = typed.take(np.nan_to_num(codes, nan=-1).astype(int), allow_fill=True)
    return found if found.isna().any() else found.to_numpy()
