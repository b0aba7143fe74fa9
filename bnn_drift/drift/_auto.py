"""The rules that the default filter runs side by side."""

import math

import jax.numpy as jnp
from jax.typing import ArrayLike

from bnn_drift._util import checks
from bnn_drift.drift._changepoint import Changepoint
from bnn_drift.drift._fixed import fixed
from bnn_drift.drift._rule import Rule

_RATES = (0.0, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
_HAZARDS = (1e-4, 1e-3)


def auto(time_scale: ArrayLike = 1.0) -> tuple[Rule, ...]:
    """Drift with nothing to tune: several rules, which the filter weighs by evidence.

    Six fixed rates, δ = 0 and 1e-5 to 1e-1, follow gradual change. Two change-point rules,
    with hazards 1e-4 and 1e-3, catch jumps.

    Parameters
    ----------
    time_scale : float
        A typical gap between steps, in the units of ``dt``.

    Returns
    -------
    tuple of rules
        Add your own with ``[*bd.drift.auto(), rule]``.

    Examples
    --------
    >>> hourly_rows_timed_in_seconds = bd.drift.auto(time_scale=3600.0)
    """
    checks.scalar("time_scale", time_scale)
    checks.positive("time_scale", time_scale)
    per_unit = 1 / jnp.asarray(time_scale, float)
    return (
        *(fixed(delta=rate * per_unit) for rate in _RATES),
        *(Changepoint(rate=-math.log1p(-hazard) * per_unit) for hazard in _HAZARDS),
    )
