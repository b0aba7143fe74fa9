"""What the user asked for, checked and made into the settings of a new run."""

import dataclasses
from typing import Any

from bnn_drift._reading import Roles, Schema, UserError, listing, note, quote
from bnn_drift._tables.predictor import choose_settings
from bnn_drift._tables.settings import LIKELIHOODS, Settings
from bnn_drift._tables.values import as_lags


def among(options: dict[str, Any], group: Any) -> dict[str, Any]:
    """The options that are fields of a dataclass."""
    names = {field.name for field in dataclasses.fields(group)}
    return {name: value for name, value in options.items() if name in names}


def roles_for(options: dict[str, Any]) -> Roles:
    """Refuse the options that cannot go together, whatever the table."""
    if "target" not in options:
        raise UserError("say which column to predict, with --target COL")
    if "time" not in options:
        if "time_unit" in options:
            raise UserError("--time-unit needs --time COL")
        if "group" in options and options.get("horizon", 1) > 1:
            raise UserError("--horizon with --group needs --time COL, to tell the steps apart")
    as_lags(options.get("lags", []), options.get("horizon", 1))
    roles, likelihood = among(options, Roles), options.get("likelihood")
    for task, likelihoods in LIKELIHOODS.items():
        if likelihood in likelihoods and roles.setdefault("task", task) != task:
            raise UserError(
                f"--likelihood {quote(likelihood or '')} is for --task {task}, not {roles['task']}"
            )
    return Roles(**roles, has_time_unit="time_unit" in options)


def settings_for(schema: Schema, roles: Roles, options: dict[str, Any]) -> Settings:
    given, many = among(options, Settings), len(schema.classes) > 2
    if many and given.get("likelihood") == "bernoulli":
        raise UserError(
            f"--likelihood 'bernoulli' is for two classes, not {listing(schema.classes)}"
        )
    if many and all(map(str.isdigit, schema.classes)) and not (roles.task or roles.classes):
        note("the target's few whole numbers are taken as classes; for amounts, use --task count")
    if given.get("calendar") not in (None, "auto", []) and not schema.dated:
        raise UserError("--calendar needs a column of dates, given as --time COL")
    if given.get("holidays") and not schema.dated:
        raise UserError("--holidays needs a column of dates, given as --time COL")
    if given.get("holidays") and schema.classes:
        raise UserError("--holidays is for a target of numbers: for classes, add a column of flags")
    given["lags"] = as_lags(given.get("lags", "auto"), given.get("horizon", 1))
    return choose_settings(schema, given)


def describe(schema: Schema, settings: Settings) -> str:
    task = f"task: {schema.task} of {quote(schema.target)}"
    lines = [f"{task} into {listing(schema.classes)}" if schema.classes else task]
    for kind, names in (("numeric", schema.numeric), ("categorical", list(schema.categories))):
        if names:
            lines.append(f"{kind} features: {listing(names)}")
    lags, calendar = (
        choice if isinstance(choice, str) else ",".join(map(str, choice)) or "none"
        for choice in (settings.lags, settings.calendar if schema.dated else [])
    )
    lines.append(f"lags: {lags}; calendar: {calendar}; horizon: {settings.horizon}")
    if holidays := settings.holidays:
        lines[-1] += f"; holidays: {holidays if isinstance(holidays, str) else len(holidays)}"
    network = "-".join(map(str, settings.hidden)) + " hidden units" if settings.hidden else "linear"
    lines.append(
        f"model: {network}, {settings.likelihood} likelihood, drift {settings.drift}, "
        f"{settings.covariance} covariance"
    )
    return "\n".join(lines)
