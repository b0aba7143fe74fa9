"""The abrupt changes in a stream, found with all its rows at hand."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bnn_drift._changes import inputs, restarts, search
from bnn_drift._changes.table import table
from bnn_drift._util import count_rows, is_traced
from bnn_drift.models import Model, as_array, check_inputs, check_targets

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["changes"]


def changes(y: Any, x: Any = None, model: Model | None = None, time: Any = None) -> "pd.DataFrame":
    """List the abrupt changes in a stream: when, how surely, and what moved by how much.

    Without a model, a segment has its own level, slope, noise and coefficients. Cycles, spikes and
    correlated noise are allowed for. With a model, a change is a row at which some or all of its
    parameters are drawn afresh from the prior. What gradual movement explains as well is no change.
    Rows count as evenly spaced, and a segment has at least 3, or 10 with inputs.

    Parameters
    ----------
    y : array or Series, shape (rows, ...)
        The targets in time order, with NaN where one is missing. For a model with several
        observed sites, a dict of such arrays.
    x : array, shape (rows, ...), DataFrame or dict of arrays, optional
        The inputs.
    model : model, optional
        From `bd.models`. The default for inputs is a linear regression on up to 50 of them, which
        takes data in any units.
    time : array, shape (rows,), optional
        A date or other label for each row. The default is the index of `y`, if that holds dates.
        Dates also say which cycles to look for.

    Returns
    -------
    pandas.DataFrame
        One line for each change that is more likely than not, in order. ``row`` is the first row
        after the change, and ``time`` its label. ``probability`` is that of a change between the
        neighbouring ones, and ``earliest`` and ``latest`` bound its row with 90%, as
        ``earliest_time`` and ``latest_time`` do its label. ``moved`` names what clearly moved.

        Each quantity then has a column with its value after the change minus that before, and
        one ending in ``_sd`` with the standard deviation of that. A bare series has ``level``,
        ``slope``, per row, and ``noise``. The default regression adds a coefficient for each input,
        and its ``level`` is at the mean of the inputs. A model has the elements of its sites,
        such as ``w[0]``. A network has ``prediction``, the root mean square change in E[y | x].

    Examples
    --------
    >>> y = np.repeat([0.0, 5.0], 50) + np.random.default_rng(1).normal(size=100)
    >>> found = bd.changes(y)
    >>> found["row"].tolist(), found["moved"].tolist()
    ([50], ['level'])
    """
    if is_traced(y, x):
        raise TypeError("changes cannot run under jit or vmap, since it returns a table")
    if model is None:
        targets = _series(y)
    else:
        if not isinstance(model, Model):
            raise TypeError("model must come from bd.models; wrap a function with from_numpyro")
        if x is None:
            raise ValueError("A model needs its inputs x; leave both out for a bare series")
        x = jax.tree.map(np.asarray, check_inputs(model, x))
        targets = np.asarray(check_targets(model, y, count_rows(x)))
    needed = 2 * (search.SHORTEST if x is None else search.SHORTEST_WITH_INPUTS)
    if (known := np.isfinite(targets.reshape(len(targets), -1)).any(1).sum()) < needed:
        raise ValueError(f"y has {known} known value(s), and finding a change takes {needed}")
    labels = _labels(time, y, len(targets))
    if model is not None:
        return table(restarts.find(model, x, targets), restarts.quantities(model), labels)
    columns = {} if x is None else inputs.columns_of(x, len(targets))
    return table(*inputs.find(columns, targets, labels), labels)


def _series(y: Any) -> np.ndarray:
    values = np.asarray(as_array("y", y), float)
    if values.ndim != 1 or not values.size:
        raise ValueError(f"Without a model, y must have shape (rows,), got {values.shape}")
    if np.isinf(values).any():
        raise ValueError(
            f"y is infinite in row {np.isinf(values).argmax()}; use NaN if it is missing"
        )
    return values


def _labels(time: Any, y: Any, rows: int) -> "pd.Index | None":
    import pandas as pd

    if time is None:
        index = getattr(y, "index", None)
        return index if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) else None
    if np.shape(time) != (rows,):
        raise ValueError(f"time must have shape ({rows},), one for each row, got {np.shape(time)}")
    return pd.Index(time if isinstance(time, pd.Series | pd.Index) else np.asarray(time))
