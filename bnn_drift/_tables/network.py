"""A classifier's model and filter, and the sizes that suit a table."""

import dataclasses
from typing import Any

from bnn_drift import drift, inference, models
from bnn_drift._filter import Filter
from bnn_drift._reading import Schema, UserError
from bnn_drift._tables.features import widths
from bnn_drift._tables.settings import Settings

# For each likelihood: the fewest and the most hidden units, and the weights to spend on them.
_UNITS = {"bernoulli": (8, 32, 300), "categorical": (16, 16, 0)}
_FEW_NUMBERS = 3
"""In so few dimensions, the rows can show a finer boundary than the prior expects."""
_LARGEST_FULL, _LARGEST_LOW_RANK = 800, 20_000


def choose_settings(schema: Schema, given: dict[str, Any]) -> Settings:
    """Fill in what the user left open, from the table's columns alone."""
    usual = "categorical" if len(schema.classes) > 2 else "bernoulli"
    settings = Settings(**{"likelihood": usual, "hidden": [], "covariance": "", **given})
    if settings.likelihood == "auto":
        settings = dataclasses.replace(settings, likelihood=usual)
    if len(schema.numeric) <= _FEW_NUMBERS:
        settings = dataclasses.replace(settings, magnification=2.0)
    if "hidden" not in given:
        fewest, most, weights = _UNITS[settings.likelihood]
        units = min(max(weights // (widths(schema, settings)[0] + 2), fewest), most)
        settings = dataclasses.replace(settings, hidden=[units])
    if "covariance" not in given:
        size, outputs = build_model(schema, settings).size, _outputs(schema, settings)
        if size * max(outputs / 2, 1) <= _LARGEST_FULL:
            covariance = "full"
        else:
            covariance = "low_rank" if outputs == 1 and size <= _LARGEST_LOW_RANK else "diagonal"
        settings = dataclasses.replace(settings, covariance=covariance)
    return settings


def build_model(schema: Schema, settings: Settings) -> models.Model:
    (inputs, hints), outputs = widths(schema, settings), _outputs(schema, settings)
    hidden = tuple(settings.hidden)
    likelihood: Any = settings.likelihood
    if settings.network == "tabular":
        return models.tabular(inputs, outputs, hidden, likelihood, hints // outputs)
    if not hidden:
        return models.linear(inputs, outputs, likelihood=likelihood)
    return models.mlp(inputs, outputs, hidden=hidden, likelihood=likelihood)


def build_filter(model: models.Model, settings: Settings) -> Filter:
    covariance: Any = settings.covariance
    try:
        rule = inference.gauss_newton(covariance)
        # A learner recalibrates its own predictions, by the targets that were known in time.
        return Filter(model, _drift_rule(settings.drift), rule, calibrate=False)
    except (ValueError, MemoryError) as error:
        raise UserError(f"{error} (see --covariance, --hidden and --drift)") from error


def _outputs(schema: Schema, settings: Settings) -> int:
    return len(schema.classes) if settings.likelihood == "categorical" else 1


def _drift_rule(choice: str | float) -> Any:
    if choice == "auto":
        # Fewer members than `drift.auto` has, since each may carry a full covariance.
        # A learner standardises its columns, so the prior's units are the data's.
        rules: Any = drift.auto()
        *slower_rates, _fastest_rate, rare_jumps, _frequent_jumps = (own.plain() for own in rules)
        return [*slower_rates, rare_jumps]
    if isinstance(choice, str) and choice != "none":
        return getattr(drift, choice)()
    return drift.fixed(1.0 if choice == "none" else float(choice))
