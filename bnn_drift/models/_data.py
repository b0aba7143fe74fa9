"""Turning what users pass as data into arrays, with errors that name the cause."""

import datetime
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._util import PyTree, count_rows, is_traced, take
from bnn_drift.models._model import Model
from bnn_drift.models._program import Program

_ROWS_CHECKED_AT_ONCE = 256
_SPANS = (datetime.timedelta, np.timedelta64)
_DATES = (datetime.date, datetime.time, np.datetime64)


def as_array(name: str, value: Any) -> Any:
    """A JAX array as it is, and anything else as a numeric NumPy array."""
    if (type(value) is np.ndarray and value.dtype.kind in "biuf") or isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and is_traced(value):
        return jnp.asarray(value)
    # A table's own conversion may cast its dates to the type of its numbers, as Polars' does.
    if wrong := other_than_numbers(value):
        raise TypeError(
            f"{name} must be an array of numbers, and its columns {wrong} hold something "
            "else. Leave them out, or use bd.Learner, which reads text and dates."
        )
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of numbers: {error}") from None
    _refuse_times(name, array)
    if array.dtype == object and value is not None:
        array = _from_objects(name, array)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be an array of numbers, got dtype {array.dtype}")
    if isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, array.astype(float))
    return array


def _refuse_times(name: str, array: np.ndarray) -> None:
    """NumPy would cast its own to a count of whatever unit they happen to have."""
    kinds = set(map(type, array.flat)) if array.dtype == object else {array.dtype.type}
    if any(issubclass(kind, _DATES) for kind in kinds):
        raise TypeError(
            f"{name} must be an array of numbers, but holds dates or times; subtract a start and "
            "divide by a unit, such as np.timedelta64(1, 'D')"
        )
    if any(issubclass(kind, _SPANS) for kind in kinds):
        raise TypeError(
            f"{name} holds time spans; divide by a unit, such as np.timedelta64(1, 'D')"
        )


def _from_objects(name: str, array: np.ndarray) -> np.ndarray:
    """Floats, with NaN for None and for pandas' NA."""
    import pandas as pd

    try:
        return np.where(pd.isna(array), np.nan, array).astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of numbers: {error}") from None


def column_names(table: Any) -> list[Any]:
    """Those of a pandas, Polars or PyArrow table. Anything else has none."""
    # In this order, since PyArrow's `columns` are the arrays themselves.
    offered = [own for own in ("column_names", "columns") if hasattr(type(table), own)]
    return list(getattr(table, offered[0])) if offered else []


def other_than_numbers(table: Any) -> list[Any]:
    """The names of a table's columns that do not convert to numbers."""
    names, wrong = column_names(table), []
    dtypes = getattr(table, "dtypes", [None] * len(names)) if names else ()
    for column, dtype in zip(names, dtypes, strict=True):
        # Taking out every column of a wide pandas frame would cost more than a step.
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            continue
        try:
            as_array("column", np.asarray(table[column]))
        except TypeError:
            wrong.append(column)
    return wrong


def as_inputs(x: Any) -> PyTree:
    """One array or a dict of them, with the same number of rows, at least one."""
    named = isinstance(x, Mapping)
    if named and not x:
        raise ValueError("x is an empty dict; the model needs at least one input")
    arrays = {label: as_array(label, value) for label, value in _labelled(x).items()}
    for label, array in arrays.items():
        if array.ndim == 0:
            raise ValueError(
                f"{label} has no axis of rows. Give one row as an array of length 1, and bind "
                "constants to the model with functools.partial."
            )
    lengths = {label: len(array) for label, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The inputs have different numbers of rows: {lengths}")
    if 0 in lengths.values():
        raise ValueError("The batch is empty: x has no rows")
    return dict(zip(x, arrays.values(), strict=True)) if named else arrays["x"]


def readable(array: Any) -> bool:
    """Whether the values can be checked here: not traced, and not on other hosts."""
    if isinstance(array, jax.Array):
        return not is_traced(array) and array.is_fully_addressable
    return True


def _labelled(x: PyTree) -> dict[str, Any]:
    return {f"x[{k!r}]": v for k, v in x.items()} if isinstance(x, Mapping) else {"x": x}


def in_layout(model: Model, x: Any) -> PyTree:
    """Inputs with the names and row shapes that the model was made with."""
    if isinstance(model.example_x, dict):
        x = {name: x[name] for name in column_names(x) if name in model.example_x} or x
    x = as_inputs(x)
    got, wanted = (sorted(t) if isinstance(t, dict) else "one array" for t in (x, model.example_x))
    if got != wanted:
        raise ValueError(f"The model's inputs are {wanted}, but x is {got}")
    examples = _labelled(model.example_x)
    for label, array in _labelled(x).items():
        _check_shape(label, array, "rows", examples[label].shape)
    return x


def check_inputs(model: Model, x: Any, first_row: int = 0) -> PyTree:
    """Inputs in the layout and dtypes that the model was made with."""
    x, example = in_layout(model, x), model.example_x
    if isinstance(x, dict):
        x = {name: _like(f"x[{name!r}]", x[name], example[name]) for name in x}
    else:
        x = _like("x", x, example)
    check_indices(model, x, first_row)
    return x


def check_indices(model: Model, x: PyTree, first_row: int = 0) -> None:
    if model.stray_indices is None or not all(map(readable, jax.tree.leaves(x))):
        return
    x, rows = jax.tree.map(np.asarray, x), count_rows(x)
    for start in range(0, rows, _ROWS_CHECKED_AT_ONCE):
        # Always as many rows, so that one compilation serves.
        index = np.minimum(start + np.arange(_ROWS_CHECKED_AT_ONCE), rows - 1)
        with jax.core.eval_context():
            stray = np.asarray(model.stray_indices(take(x, index)))
        for row in index[stray]:
            values = _labelled(take(x, row))
            # A row with a missing value is a matter for the step.
            if all(np.isfinite(value).all() for value in values.values()):
                shown = ", ".join(f"{k} = {v}" for k, v in values.items() if v.size <= 8)
                raise ValueError(
                    f"Row {first_row + row} makes the model index outside an array, or below 0 "
                    f"({shown}). Number groups from 0, and size each plate for all the groups "
                    "that may ever come."
                )


def check_finite(x: PyTree) -> None:
    for label, array in _labelled(x).items():
        if readable(array) and len(wrong := np.argwhere(~np.isfinite(array))):
            raise ValueError(f"{label} has a missing or infinite value in row {wrong[0][0]}")


def _check_shape(label: str, array: Any, rows: int | str, row_shape: tuple[int, ...]) -> None:
    if array.ndim == 0 or array.shape[1:] != row_shape or rows not in ("rows", len(array)):
        wanted = str((rows, *row_shape)).replace("'", "")
        raise ValueError(f"{label} must have shape {wanted}, got {array.shape}")


def _like(label: str, array: Any, example: np.ndarray) -> Any:
    if array.dtype == example.dtype:
        return array
    if example.dtype.kind != "f":
        if not readable(array):
            # A cast could silently truncate, so the model gets what it was given.
            return array
        with np.errstate(invalid="ignore"):
            changed = np.asarray(array).astype(example.dtype) != np.asarray(array)
        if changed.any():
            raise ValueError(
                f"{label} holds {np.asarray(array)[changed][0]}, but the model was made with "
                f"{example.dtype} values there; make it with floats if they are allowed"
            )
    return _cast(array, example.dtype)


@np.errstate(over="ignore")
def _cast(array: Any, dtype: Any) -> Any:
    return array.astype(dtype)


def side_by_side(program: Program, y: Any) -> Any:
    """Several targets, from a dict or a table, as one array of shape (rows, D)."""
    names = [name for name, _, _ in program.targets]
    if not set(names).issubset(y if isinstance(y, Mapping) else column_names(y)):
        raise TypeError(f"The model observes several sites, so y must be a dict with {names}")
    arrays = {name: as_array(f"y[{name!r}]", y[name]) for name in names}
    rows = len(jnp.atleast_1d(arrays[names[0]]))
    for name, shape, _ in program.targets:
        _check_shape(f"y[{name!r}]", arrays[name], rows, shape)
    xp: Any = np if all(map(readable, arrays.values())) else jnp
    return xp.concatenate([array.reshape(rows, -1) for array in arrays.values()], axis=1)


def check_targets(model: Model, y: Any, rows: int, mask: Any = None) -> Any:
    """Targets as floats, NaN where they are missing or masked out."""
    if y is None:
        raise TypeError("y is required; mark missing targets with NaN")
    y = side_by_side(model.program, y) if model.program.targets else as_array("y", y)
    _check_shape("y", y, rows, model.example_y.shape)
    dtype = jax.dtypes.canonicalize_dtype(float)
    y = y if y.dtype == dtype else _cast(y, dtype)
    if mask is not None:
        mask = as_array("mask", mask)
        _check_shape("mask", mask, rows, ())
        if mask.dtype != bool and readable(mask) and not np.isin(mask, (0, 1)).all():
            raise ValueError("mask must be boolean: True for the rows whose target counts")
        where: Any = np.where if readable(y) and readable(mask) else jnp.where
        y = where(mask.reshape(rows, *[1] * (y.ndim - 1)), y, np.asarray(np.nan, dtype))
    if not model.likelihood.takes_any_number and readable(y):
        check_support(model, np.asarray(y))
    return y


def check_support(model: Model, y: np.ndarray) -> None:
    by_site = model.likelihood.by_site(y.reshape(len(y), -1))
    for site, (likelihood, own) in zip(model.observed, by_site, strict=True):
        with np.errstate(invalid="ignore"):
            wrong = np.isfinite(own) & ~np.asarray(likelihood.accepts(own))
        if wrong.any():
            raise ValueError(
                f"Targets of {site!r} must be {likelihood.wanted}, but row "
                f"{np.argwhere(wrong)[0][0]} has {own[wrong][0]:g}, which is out of range"
            )
        if own.shape[1] > 1 and (lost := (own == own) & ~likelihood.usable(own)).any():
            warnings.warn(
                f"{lost.any(1).sum()} row(s) hold only part of a {likelihood.name} target of "
                f"{site!r}, which needs all its entries, so that part is not learned from",
                RuntimeWarning,
                stacklevel=4,
            )
