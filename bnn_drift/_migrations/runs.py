"""Earlier layouts of a run, which is the `extra` of a `Learner`'s or command's checkpoint.

Each step makes the next layout. The constants are those layouts' own, and so never change.
"""

import re
import zlib
from typing import Any

import jax
import numpy as np

from bnn_drift._migrations import forecasters

_Data = dict[str, Any]

_TIME, _TARGET = 0, 1
_SCORE, _BASELINE, _RECENT_TIME = 1, 2, 4
_ADDED_MEASURES = 3
_ENTRY_WIDTH = 9
_RECENT_TARGETS, _GAPS_FOR_SPACING = 200, 31
_UNUSED_STANDARDISER = {
    "version": np.asarray(2),
    "rows": np.asarray(0),
    "held": np.full(32, np.nan),
    "loc": np.asarray(np.nan),
    "recent": np.zeros(0),
    "patience": np.asarray(2),
    **dict.fromkeys(("scale", "count", "mean", "squares", "strikes"), np.asarray(0.0)),
}
_ALWAYS_GAPS = ["NA", "NaN", "NaT", "-", "--"]
"""The first release's words for no value that the reader may now take for labels."""
_NUMBER = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d+[.,]?\d*([eE][-+]?\d+)?")


def upgrade_run(run: _Data, state: _Data) -> _Data:
    """Bring a run of any earlier layout to the current one. `state` is its checkpoint's."""
    if run["command_line"] == 1:
        run = _from_layout_1(run)
    return _with_todays_past(_from_layout_2(run), state) if run["command_line"] == 2 else run


def _from_layout_1(run: _Data) -> _Data:
    """Such a run keeps its model, which has no lags."""
    past, scores, pending = run["past"], run["scores"], run["pending"]
    rows, targets = scores["rows"], scores["recent"][:, 0]
    timed = run["schema"]["time"] is not None
    times = np.append(past.get("last_time", []), pending[:, _TIME]) if timed else np.zeros(0)

    schema = run["schema"] | {"revision": 1, "group": None, "series": [], "percent": []}
    schema |= {"date_digits": None, "time_step": None}
    schema["latest_time"] = float(times[-1]) if len(times) else None
    clock = {name: past[name] for name in ("last_time", "gaps") if name in past}
    has_ties = bool((np.diff(times) == 0).any())
    if gaps := past.get("gaps"):
        schema["time_step"] = None if np.isnan(gaps["loc"]) else float(gaps["loc"])
        has_ties |= bool(gaps["count"] + np.isfinite(gaps["held"]).sum() < rows - 1)
    if rows:
        clock |= {"rows": rows, "series_times": past.get("last_time", np.array([float(rows)]))}

    ledger = {
        "tail": np.zeros(0, np.uint32),
        "closing": np.column_stack([times, 0 * times])[-1:],
        "has_ties": has_ties,
    }
    numbers = np.arange(rows - len(targets), rows) + 1
    longer = {
        "bins": np.pad(scores["bins"], [(0, 0), (0, _ADDED_MEASURES), (0, 0)]),
        "tame": np.pad(scores["tame"], [(0, _ADDED_MEASURES), (0, 0)]),
        "recent": np.column_stack([scores["recent"], np.nan * numbers, numbers]),
    }
    series = [_only_series(past, clock, targets, schema["task"])] if rows else []
    return run | {
        "command_line": 2,
        "schema": schema,
        "settings": run["settings"] | {"lags": [], "calendar": [], "horizon": 1, "network": "mlp"},
        "scores": scores | longer,
        "ledger": run["ledger"] | ledger,
        "past": {"clock": clock, "series": _joined(series), "features": past.get("features")},
    }


def _only_series(past: _Data, clock: _Data, targets: np.ndarray, task: str) -> _Data:
    """One entry stands for all the past: the last target, and the scale of those before it."""
    level = _UNUSED_STANDARDISER | (past.get("target") or {}) | {"version": np.asarray(2)}
    last = past["last_target"]
    entry = {
        "number": clock["rows"] - 1,
        "time": clock["series_times"],
        "raw": last,
        "value": np.log1p(last) if task == "count" else last,
        "wild": np.nan,
        "loc": level["loc"],
        "scale": level["scale"],
        "change": np.nan,
        "record": np.fmax.reduce(np.append(targets, last)),
    }
    entries = np.column_stack(list(entry.values()))[~np.isnan(np.atleast_1d(last))]
    return {"entries": entries, "level": level, "change": _UNUSED_STANDARDISER}


def _joined(series: list[_Data]) -> _Data:
    """Layout 2 has one array for each field, led by a blank series. -1 marks a single number."""
    blank = dict.fromkeys(("level", "change"), _UNUSED_STANDARDISER)
    every = [blank | {"entries": np.zeros((0, _ENTRY_WIDTH))}, *series]
    return {
        "values": jax.tree.map(lambda *own: np.concatenate([*map(np.atleast_1d, own)]), *every),
        "lengths": jax.tree.map(lambda *own: np.r_[[(*np.shape(a), -1)[0] for a in own]], *every),
    }


def _from_layout_2(run: _Data) -> _Data:
    """A run that the first release began was read by that release's rules, as revision 1."""
    schema, ledger = run["schema"] | {"unspelled": {}, "zone": None}, run["ledger"]
    is_first = schema.pop("revision") == 1
    if is_first:
        labels = schema["categories"] | {schema["target"]: schema["classes"]}
        schema["unspelled"] = {name: len(known) for name, known in labels.items()}
        schema["missing"] = [*schema["missing"], *_ALWAYS_GAPS]
        # The checksums are of rows as they were read then, and -999.0 was no gap to --missing -999.
        # Only the targets were kept, so only they can be read again.
        ledger = ledger | {"tail": ledger["tail"][: None if schema["time"] is None else 0]}
    ledger = ledger | {"targets": _checksums(_last_targets(run) if is_first else np.zeros(0))}
    if not ledger["open_rows"].size:
        ledger = ledger | {"open_rows": run["pending"][:0]}
    if schema["time"] is not None:
        ledger = ledger | _timetable(ledger, run)
    own, baseline = run["scores"]["bins"][:, [_SCORE, _BASELINE], 1].sum(axis=0)
    scores = run["scores"] | {"holes": int(max(baseline - own, 0))}
    return run | {"command_line": 3, "schema": schema, "ledger": ledger, "scores": scores}


def _with_todays_past(run: _Data, state: _Data) -> _Data:
    """Layout 3 has the entries of all series in one array, and another model for numbers."""
    past, joined = dict(run["past"]), run["past"]["series"]
    series = np.split(joined["values"]["entries"], np.cumsum(joined["lengths"]["entries"]))[1:-1]
    kept = [forecasters.NUMBER, forecasters.TIME, forecasters.RAW]
    parts = [np.insert(own[:, kept], 0, code, axis=1) for code, own in enumerate(series)]
    past["entries"] = np.vstack([np.zeros((0, 4)), *parts])
    del past["series"]
    run = run | {"settings": run["settings"] | {"holidays": [], "magnification": 1.0}}
    if run["schema"]["classes"]:
        return run | {"past": past}

    clock, schema = dict(past.get("clock", {})), run["schema"]
    gaps = np.sort(clock.get("first_gaps", []))
    spacing = gaps[(len(gaps) - 1) // 2] if len(gaps) else schema["time_step"] or np.nan
    spacing = float(spacing if schema["time"] else 1)
    if spacing > 0:
        clock["first_gaps"] = np.full(_GAPS_FOR_SPACING, spacing)
    waiting, rows = forecasters.lessons(run, state, series, spacing), clock.get("rows", 0)
    bank = {"waiting": waiting, "rows": rows, "learned": rows - len(waiting), "rhythm": spacing}
    return run | {
        "past": {"clock": clock, "entries": past["entries"], "offset": 0.0},
        "bank": bank | {"design": None, "beliefs": []},
    }


def _timetable(ledger: _Data, run: _Data) -> _Data:
    """Layout 2 knew which series had a row at the last time, and whether any time came twice."""
    tail = ledger["tail"]
    gaps = np.diff(run["scores"]["recent"][:, _RECENT_TIME])
    # A run of layout 1 kept no times, so its ties must be taken to be usual.
    tied = ledger["has_ties"] * np.sum((gaps == 0) | np.isnan(gaps))
    return {
        "forgotten": 0 if len(tail) == ledger["run_rows"] else None,
        "closing": np.pad(ledger["closing"], [(0, 0), (0, 2)], constant_values=-1),
        "ties": np.tile([len(gaps) + 1, tied, 0], (max(len(run["schema"]["series"]), 1), 1)),
        "awaited": run["pending"][:0],
    }


def _last_targets(run: _Data) -> np.ndarray:
    """The targets as today's reader gives them, with a gap for any spelling of a missing number."""
    schema = run["schema"]
    targets = np.append(run["scores"]["recent"][:, 0], run["pending"][:, _TARGET])
    gaps = [_as_number(word) for word in schema["missing"]]
    if schema["classes"]:
        gaps = list(np.flatnonzero(np.isin([*map(_as_number, schema["classes"])], gaps)))
    return np.where(np.isin(targets, gaps), np.nan, targets)[-_RECENT_TARGETS:]


def _as_number(word: str) -> float:
    return float(word.replace(",", ".")) if _NUMBER.fullmatch(word.strip()) else np.nan


def _checksums(targets: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(target.tobytes()) for target in targets], np.uint32)
