"""A series with inputs or none, and no model: its changes in the data's own units."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bnn_drift._changes import series
from bnn_drift._changes.table import Finding
from bnn_drift.models import as_array

if TYPE_CHECKING:
    import pandas as pd

_OWN = ["level", "slope", "noise"]
_MOST_INPUTS = 50


def columns_of(x: Any, rows: int) -> dict[str, np.ndarray]:
    """The inputs by name, from a DataFrame, a Series, a dict or an array."""
    if isinstance(x, Mapping) or hasattr(x, "columns"):
        names = x if isinstance(x, Mapping) else x.columns
        columns = {
            str(name): np.asarray(as_array(f"x[{name!r}]", x[name]), float) for name in names
        }
    elif (array := np.asarray(as_array("x", x), float)).ndim == 2:
        columns = {f"w[{index}]": column for index, column in enumerate(array.T)}
    else:
        columns = {str(getattr(x, "name", None) or "w"): array}
    if not columns or any(column.shape != (rows,) for column in columns.values()):
        raise ValueError(
            f"Without a model, x must hold columns of {rows} numbers, as many as y has; got shapes "
            f"{[column.shape for column in columns.values()]}"
        )
    return columns


def find(
    columns: dict[str, np.ndarray], y: np.ndarray, time: "pd.Index | None"
) -> tuple[list[Finding], list[str]]:
    """The findings, and the names of their quantities. "level" is y at the mean of the inputs."""
    if taken := sorted(columns.keys() & {"level", "noise"}):
        raise ValueError(f"x has a column {taken[0]!r}, as the result does; rename it")
    if len(columns) > _MOST_INPUTS:
        raise ValueError(f"x has {len(columns)} columns; past {_MOST_INPUTS}, give a model too")
    given = np.ma.masked_invalid(np.reshape(list(columns.values()), (len(columns), len(y))).T)
    units = np.ma.filled(given.std(axis=0), 0)
    units = np.append([1, 1, 1], np.where(units > 0, units, 1))
    x = np.ma.filled((given - given.mean(axis=0)) / units[len(_OWN) :], 0)
    y = np.where(np.ma.getmaskarray(given)[:, given.count(axis=0) > 0].any(axis=1), np.nan, y)
    own = ["trend" if name == "slope" and name in columns else name for name in _OWN]
    findings = [
        (
            change,
            dict(
                zip([*own, *columns], zip(sizes / units, errors / units, strict=True), strict=True)
            ),
        )
        for change, (sizes, errors) in series.find(y, x, time)
    ]
    return findings, [*columns, *own]
