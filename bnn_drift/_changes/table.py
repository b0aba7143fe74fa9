"""The changes that were found, as a DataFrame."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from bnn_drift._changes.search import Change

if TYPE_CHECKING:
    import pandas as pd

Moves: TypeAlias = dict[str, tuple[Any, Any]]
"""For each quantity, by how much it moved and the standard deviation of that."""
Finding: TypeAlias = tuple[Change, Moves]

_CLEARLY = 3.0
"""The standard deviations by which a quantity must move to be named."""


def table(
    findings: list[Finding], quantities: list[str], time: "pd.Index | None"
) -> "pd.DataFrame":
    import pandas as pd

    def field(name: str, dtype: type) -> np.ndarray:
        return np.array([getattr(change, name) for change, _ in findings], dtype)

    columns: dict[str, Any] = {"row": field("row", int)}
    if time is not None:
        columns["time"] = time[columns["row"]]
    columns["probability"] = field("probability", float)
    columns |= {name: field(name, int) for name in ("earliest", "latest")}
    if time is not None:
        columns |= {f"{name}_time": time[columns[name]] for name in ("earliest", "latest")}
    columns["moved"] = pd.array([_what_moved(*own) for own in findings], "string")
    for name in quantities:
        label = f"{name}_change" if name in columns else name
        pairs = np.array([moves[name] for _, moves in findings], float).reshape(-1, 2)
        columns[label], columns[f"{label}_sd"] = pairs.T
    return pd.DataFrame(columns)


def _what_moved(change: Change, moves: Moves) -> str:
    """The clearest of those that the evidence is for, and then any other that clearly did."""
    names, clarity = list(moves), [abs(size) / (scale + 1e-30) for size, scale in moves.values()]
    first = max(change.kinds or range(len(names)), key=clarity.__getitem__)
    rest = sorted({*range(len(names))} - {first}, key=clarity.__getitem__, reverse=True)
    return ", ".join([names[first], *(names[own] for own in rest if clarity[own] > _CLEARLY)])
