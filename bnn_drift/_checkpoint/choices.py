"""Telling what a user chose from what was left to a default, which is free to change."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from bnn_drift._checkpoint.fingerprint import agree

_DERIVED = ("widths", "fits_width", "solver", "defaults")
"""These follow from the rest, or are only a way to the same end."""


@dataclasses.dataclass(frozen=True)
class _Default:
    value: Any


def objections(saved: dict[str, Any], own: dict[str, Any]) -> Iterator[str]:
    """How two "filter" sections differ, but for settings that both left at their defaults."""
    then, now = _as_chosen(saved), _as_chosen(own)
    for key in then:
        in_full = next(_differences(saved[key], own[key], key), None)
        chosen = next(_differences(then[key], now[key], key), None)
        if in_full and chosen:
            yield in_full if key == "drift" else chosen


def are_alike(saved: dict[str, Any], own: dict[str, Any]) -> bool:
    """Whether two "filter" sections describe one filter."""
    return _equal(saved | {"defaults": None}, own | {"defaults": None})


def _as_chosen(section: dict[str, Any]) -> dict[str, Any]:
    defaults = section["defaults"]

    def marked(settings: dict[str, Any], usual: dict[str, Any]) -> dict[str, Any]:
        return {
            key: _Default(value) if key in usual and _equal(value, usual[key]) else value
            for key, value in settings.items()
            if key not in _DERIVED
        }

    def rule(own: dict[str, Any]) -> dict[str, Any]:
        return marked(own, defaults["rules"].get(own["rule"], {})) | {"rule": own["rule"]}

    drift = [rule(own) for own in _with_auto_as_one(section["drift"], defaults["auto"])]
    is_usual = _equal(section["drift"], defaults["filter"]["drift"])
    return marked(section, defaults["filter"]) | {
        "drift": _Default(drift) if is_usual else drift,
        "inference": rule(section["inference"]),
    }


def _with_auto_as_one(rules: list[Any], auto: list[Any]) -> list[Any]:
    """The rules, with ``auto(time_scale)`` in place of those that it stood for."""
    for start in range(len(rules) - len(auto) + 1):
        run, rate = rules[start : start + len(auto)], "delta" if "delta" in auto[-1] else "rate"
        if run[-1]["rule"] != auto[-1]["rule"] or not np.all(run[-1][rate]):
            continue
        scale = auto[-1][rate] / run[-1][rate]
        if _equal(run, [_slower(own, scale) for own in auto]):
            one = {"rule": "auto", "time_scale": scale}
            return [*rules[:start], one, *rules[start + len(auto) :]]
    return rules


def _slower(rule: dict[str, Any], scale: Any) -> dict[str, Any]:
    return rule | {key: rule[key] / scale for key in ("delta", "rate") if key in rule}


def _equal(first: Any, second: Any) -> bool:
    return not any(_differences(first, second, ""))


def _differences(saved: Any, own: Any, where: str) -> Iterator[str]:
    if isinstance(saved, _Default) and isinstance(own, _Default):
        return
    saved, own = (each.value if isinstance(each, _Default) else each for each in (saved, own))
    if isinstance(saved, dict) and isinstance(own, dict) and saved.keys() == own.keys():
        for key in saved:
            yield from _differences(saved[key], own[key], f"{where}.{key}")
    elif isinstance(saved, list) and len(saved) != len(own):
        yield f"it has {len(saved)} {where} rule(s), not {len(own)}"
    elif isinstance(saved, list):
        for index, pair in enumerate(zip(saved, own, strict=True)):
            yield from _differences(*pair, f"{where}[{index}]")
    elif not _same(saved, own, 1e-2 if where.endswith("step_lengths") else 1e-5):
        yield f"its {where} is {_in_words(saved)}, not {_in_words(own)}"


def _same(saved: Any, own: Any, relative: float) -> bool:
    if all(isinstance(value, float | np.ndarray) for value in (saved, own)):
        return agree(saved, own, relative=relative)
    return type(saved) is type(own) and not isinstance(saved, dict) and saved == own


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        if "step_lengths" in value:
            return "an Optax optimiser"
        return value.get("rule") or f"set for {list(value)}"
    if isinstance(value, np.ndarray):
        return np.array2string(value.ravel(), threshold=6)
    return f"{value:.6g}" if isinstance(value, float) else repr(value)
