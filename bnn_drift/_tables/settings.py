"""The model that the user asked for."""

import dataclasses

LIKELIHOODS = {
    "classification": ("bernoulli", "categorical"),
    "regression": ("student_t", "gaussian"),
    "count": ("negative_binomial", "poisson"),
}
DRIFT_RULES = ("auto", "none", "changepoint", "gradient", "linearized")
COVARIANCES = ("diagonal", "low_rank", "full")
CYCLES = ("minute", "hour", "day", "week", "year")
MAX_LAG, MAX_LAGS = 16_000, 500
"""The longest lag, and how many there may be."""
MAX_HORIZON = 4_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A checkpoint stores every field, so a new default never changes an old run."""

    likelihood: str
    hidden: list[int]
    covariance: str
    drift: str | float = "auto"
    batch_size: int = 1
    time_unit: float | None = None
    seed: int = 0
    lags: str | list[int] = "auto"
    calendar: str | list[str] = "auto"
    holidays: str | list[str] = dataclasses.field(default_factory=list)
    horizon: int = 1
    magnification: float = 1.0
    """The factor on a classifier's standardised numbers."""
    network: str = "tabular"
    """Of a classifier. Runs of layout 1 have "mlp"."""
