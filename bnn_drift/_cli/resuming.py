"""The options that may be given again on --resume."""

from typing import Any

from bnn_drift._reading import Roles, Schema, UserError, label_key, name_key
from bnn_drift._tables import Settings, among, as_lags, describe


def refuse_changes(options: dict[str, Any], schema: Schema, settings: Settings) -> None:
    """Repeating an option is fine, so that a script can simply add --resume."""
    given = among(options, Settings)
    if "lags" in given:
        given["lags"] = as_lags(given["lags"], settings.horizon)
    kept = {name: value == getattr(settings, name) for name, value in given.items()}
    stored = {
        "target": [schema.target],
        "task": [schema.task],
        "time": [schema.time or ""],
        "group": [schema.group or ""],
        "ignore": [*schema.ignored, schema.time or "", schema.group or ""],
        "categorical": [*schema.categories, schema.target],
        "classes": schema.classes,
    }
    for name, value in among(options, Roles).items():
        key = label_key if name == "classes" else name_key
        known = set(map(key, stored[name]))
        kept[name] = all(
            key(entry) in known or set(map(key, entry.split(","))) - {""} <= known
            for entry in ([value] if isinstance(value, str) else value)
        )
    if changed := [f"--{name.replace('_', '-')}" for name, same in kept.items() if not same]:
        raise UserError(
            f"{' and '.join(changed)} cannot change on --resume: leave it out, or start a new run. "
            f"This run has\n{describe(schema, settings)}"
        )
