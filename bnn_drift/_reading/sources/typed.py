"""Typed columns, brought to the few Arrow types that the reader works with.

Those are text, integers, float64, booleans, and timestamps in microseconds. A gap is a null.
"""

import datetime
import decimal
import numbers
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnn_drift._reading.cells import tidy

_AS_THEY_ARE = ("string", "integer", "boolean", "datetime", "timedelta", "empty")


class Unreadable(Exception):
    """A column holds the type that is this error's message."""


def from_arrow(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    array, kind = (
        array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array,
        array.type,
    )
    if pa.types.is_dictionary(kind):
        return from_arrow(array.dictionary).take(array.indices)
    if isinstance(kind, pa.ExtensionType):
        return from_pandas(array.to_pandas())
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return array
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        # A float32 0.1 becomes the float64 0.1, which narrows back to the same bits. Arrow's own
        # cast would add digits to it, and does not round a decimal to the nearest float.
        wide = array if kind == pa.float64() else array.cast(pa.string()).cast(pa.float64())
        return pc.if_else(gaps, None, wide) if pc.any(gaps := pc.is_nan(wide)).as_py() else wide
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        moments = array.to_numpy(zero_copy_only=False).astype("datetime64[us]")
        return pa.array(moments).cast(pa.timestamp("us", getattr(kind, "tz", None)))
    if pa.types.is_duration(kind):
        seconds = array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        return pa.array(seconds, from_pandas=True)
    if pa.types.is_time(kind):
        return from_objects(array.to_numpy(zero_copy_only=False))
    try:
        return tidy(array.cast(pa.string()))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise Unreadable(kind) from error


def from_pandas(column: pd.Series | pd.Index) -> pa.Array:
    values: Any = column.array
    if isinstance(values, pd.Categorical):
        return from_pandas(values.categories).take(pa.array(values.codes, mask=values.codes < 0))
    if isinstance(column.dtype, pd.PeriodDtype):
        return from_pandas(pd.Index(values.to_timestamp()))
    if isinstance(column.dtype, pd.SparseDtype):
        return from_pandas(pd.Series(values.to_dense()))
    if column.dtype == object or isinstance(column.dtype, pd.IntervalDtype):
        return from_objects(column.to_numpy(object))
    if isinstance(column.dtype, np.dtype) and not column.dtype.isnative:
        column = column.astype(column.dtype.newbyteorder())
    try:
        array = pa.array(column, from_pandas=True)
    except pa.ArrowException as error:
        raise Unreadable(column.dtype) from error
    return from_arrow(array)


def from_objects(values: np.ndarray) -> pa.Array:
    values = np.where(pd.isna(values), None, values)  # type: ignore[call-overload]
    kind = pd.api.types.infer_dtype(values, skipna=True)
    if kind in ("datetime", "date"):
        zones = {str(getattr(value, "tzinfo", None)) for value in values if value is not None}
        kind = kind if len(zones) == 1 else "mixed"  # text keeps each one's own offset
    try:
        if kind in _AS_THEY_ARE:
            return from_arrow(pa.array(values))
        if kind in ("floating", "mixed-integer-float", "decimal"):
            return from_arrow(pa.array(values.astype(np.float64)))
        if kind in ("date", "datetime64"):
            return from_pandas(pd.to_datetime(values))
    except (ValueError, TypeError, OverflowError):
        pass  # integers or dates beyond 64 bits, say, which text can hold
    return tidy(pa.array([None if value is None else _spell(value) for value in values], "string"))


def _spell(value: Any) -> str:
    """A cell of a column of mixed types, as text that is read back exactly."""
    if isinstance(value, list | tuple | set | dict | np.ndarray | complex):
        raise Unreadable(type(value).__name__)
    if isinstance(value, pd.Period):
        value = value.start_time
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, numbers.Integral) or not isinstance(value, numbers.Real | decimal.Decimal):
        text = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
        return text.decode(errors="backslashreplace")
    number = decimal.Decimal(repr(float(value)))
    if not number.is_finite():
        return str(value)
    # With no decimal mark, as in 125e-2, it does not matter which one the column's text has.
    places = -int(number.normalize().as_tuple().exponent)
    return f"{int(number.scaleb(places))}e-{places}" if places > 0 else str(int(number))
