"""A layout-2 run of numbers, as rows from which today's model learns what the old one knew.

The old model was a network on standardised features, a calendar and lags. Its run kept recent
targets, but not their features. So each remembered target gets drawn features, and is moved by what
the old posterior makes of them. A run without features keeps its targets as they are.
"""

import functools
import hashlib
from typing import Any

import numpy as np

_Data = dict[str, Any]

NUMBER, TIME, RAW, VALUE, _WILD, _LOC, _SCALE, _CHANGE = range(8)
_DAY = 86400.0
_SECONDS = {"minute": 60.0, "hour": 3600.0, "day": _DAY, "week": 7 * _DAY, "year": 365.2425 * _DAY}
_MOST_STEPS = np.array([4000, 4000, 4000, 4000, 400])
_ROWS, _ALL_ROWS, _FEWEST_ROWS = 1000, 100_000, 16
_DOUBT = 1.12
"""For the old posterior's own spread, which its mean leaves out."""


def lessons(run: _Data, state: _Data, series: list[np.ndarray], spacing: float) -> np.ndarray:
    """Parsed rows, in order of time. `series` has the remembered entries of each."""
    leader, random = np.argmax(state["log_weights"]), np.random.default_rng(0)
    weights = {name: own[leader].astype(float) for name, own in state["belief"]["mean"].items()}
    blocks = [
        _lessons_of(run, weights, code, entries, spacing, random)
        for code, entries in enumerate(series)
        if len(entries)
    ]
    block = np.vstack([run["pending"][:0], *blocks])
    return block[np.argsort(block[:, 0], kind="stable")]


def _lessons_of(
    run: _Data, weights: _Data, code: int, entries: np.ndarray, spacing: float, random: Any
) -> np.ndarray:
    schema, scaling = run["schema"], run["past"]["features"]
    sizes = {name: len(own) for name, own in schema["categories"].items()}
    has_features = bool(schema["numeric"] or sizes.keys() - {schema["group"]})
    learned = min(min(run["scores"]["rows"], _ALL_ROWS) // max(len(schema["series"]), 1), _ROWS)
    added = max(learned - len(entries), 0) * (has_features or len(entries) < _FEWEST_ROWS)
    added *= bool(spacing > 0 and entries[-1, _SCALE] > 0)
    earlier = np.full((added, entries.shape[1]), np.nan)
    earlier[:, TIME] = entries[0, TIME] - spacing * np.arange(added, 0, -1)
    entries, rows = np.vstack([earlier, entries]), added + len(entries)

    standard = random.uniform(-(3**0.5), 3**0.5, (rows, len(schema["numeric"])))
    standard *= scaling["scale"] > 0
    drawn = [
        np.full(rows, code) if name == schema["group"] else random.integers(max(size, 1), size=rows)
        for name, size in sizes.items()
    ]
    codes, targets = np.array(drawn, int).reshape(-1, rows).T, entries[:, RAW]
    if spacing > 0 and entries[-1, _SCALE] > 0 and (has_features or added):
        usual = np.where([name == schema["group"] for name in sizes], codes, -1)
        predictive = functools.partial(_predictive, run, weights, spacing)
        mean, spread, _ = predictive(entries, 0 * standard, usual)
        residuals = np.append(random.normal(size=added), ((targets - mean) / spread)[added:])
        offsets = _offsets(predictive, entries, mean, spacing, schema, usual[0])
        mean, spread, given = predictive(entries, standard, codes)
        # They hold the effects of the features that the rows really had, and must teach none.
        given = np.column_stack([np.ones(rows), given[:, np.ptp(given, axis=0) > 0]])
        if rows > 2 * given.shape[1]:
            residuals[added:] /= max(np.sqrt(np.mean(residuals[added:] ** 2)), 1)
            residuals -= given @ np.linalg.lstsq(given, residuals)[0]
        targets = mean + offsets + _DOUBT * spread * residuals
        if (lowest := np.nanmin([*entries[:, RAW], *run["scores"]["recent"][:, 0]])) >= 0:
            targets = np.maximum(targets, lowest / 2)
        targets = np.round(targets) if schema["task"] == "count" else targets
    numbers = scaling["loc"] + scaling["scale"] * standard
    return np.column_stack([entries[:, TIME], targets, numbers, codes])


def _offsets(
    predictive: Any,
    entries: np.ndarray,
    mean: np.ndarray,
    spacing: float,
    schema: _Data,
    codes: Any,
) -> np.ndarray:
    """For recent rows, by how much the old forecast of their phase differs from the old `mean`.

    A series that wanders gets none, as today's model goes on from its last target anyway.
    """
    period = round(np.nan_to_num([*_cycles(spacing, schema["dated"]), spacing][0] / spacing, nan=1))
    steps, rows = max(period, 7) // period * period, len(entries)
    longer = np.vstack([entries, np.tile(entries[-1], (steps, 1))])
    longer[rows:, TIME] += spacing * np.arange(1, steps + 1)
    given = np.zeros((len(longer), len(schema["numeric"]))), np.tile(codes, (len(longer), 1))
    for _ in range(7):
        ahead = predictive(longer, *given)[0][rows:]
        longer[rows:, VALUE] = np.log1p(ahead) if schema["task"] == "count" else ahead
    phases = np.round(longer[:, TIME] / spacing - longer[-1, TIME] / spacing).astype(int) % period
    found = np.bincount(phases[rows:], ahead)[phases[:rows]] * period / steps - mean
    found[: -12 * steps] = 0
    return found * (1 - _kept(entries)) ** 2


def _cycles(spacing: float, dated: bool) -> np.ndarray:
    lengths = np.array(list(_SECONDS.values()))
    cycles = lengths[(lengths / spacing > 1.9) & (lengths / spacing <= _MOST_STEPS)][-2:]
    return np.append(cycles, [np.nan] * (2 - len(cycles)))[: 2 * dated]


def _kept(entries: np.ndarray) -> float:
    """The share of the last target's distance from the mean that the old model expected to last."""
    ratio = entries[-1, _CHANGE] / entries[-1, _SCALE]
    return np.nan_to_num(np.clip(1 - ratio**2 / 2, 0, 1 - 1e-12))


def _predictive(
    run: _Data,
    weights: _Data,
    spacing: float,
    entries: np.ndarray,
    standard: np.ndarray,
    codes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The old model's mean and spread for each entry, and its inputs other than the lags."""
    schema, settings = run["schema"], run["settings"]
    cycles = _cycles(spacing, schema["dated"])
    with np.errstate(all="ignore"):
        lagged, base, unit = _lags(settings, entries, spacing, cycles)
    calendar = _calendar(settings["calendar"] if schema["dated"] else [], entries[:, TIME], cycles)
    vectors = _category_vectors()[codes].reshape(len(codes), -1)
    x = np.hstack([given := np.hstack([standard, vectors, calendar]), lagged])
    h = x = x if x.size else np.zeros((len(codes), 1))
    is_tabular, layers = settings["network"] == "tabular", len(settings["hidden"])
    for index in range(layers):
        h = np.tanh(h @ weights[f"layer{index}/w"] + weights[f"layer{index}/b"])
    if is_tabular:
        total = x @ weights["linear/w"] + weights["linear/b"]
        total = (total + h @ weights["output/w"] if layers else total)[:, 0]
    else:
        last = f"layer{layers}/" if layers else ""
        total = (h @ weights[f"{last}w"] + weights[f"{last}b"]).ravel()
    if schema["task"] == "count":
        concentration = np.exp(weights.get("concentration", np.inf))
        if is_tabular:
            usual = np.expm1(base) + 0.1
            unit = np.maximum(unit, (1 + usual) ** -0.5)
            total, concentration = np.log(usual) + unit * total, concentration / unit**2
        return np.exp(total), np.sqrt(np.exp(total) + np.exp(2 * total) / concentration), given
    noise = np.exp(weights["noise"] + ((x @ weights["noise/w"])[:, 0] if is_tabular else 0))
    # A normal's 90% interval is as wide as that of Student's t at 1.3 times the scale.
    noise *= 1.3 if settings["likelihood"] == "student_t" else 1
    return base + unit * total, unit * noise, given


def _category_vectors() -> np.ndarray:
    digests = b"".join(hashlib.sha256(b"%d" % code).digest() for code in range(1000))
    vectors = (2.0 * (np.frombuffer(digests, np.uint8).reshape(1000, -1)[:, :16] & 1) - 1) / 4
    return np.vstack([np.eye(16), vectors[16:], np.zeros(16)])


def _calendar(choice: Any, time: np.ndarray, cycles: np.ndarray) -> np.ndarray:
    if not choice:
        return np.zeros((len(time), 0))
    lengths = cycles if choice == "auto" else np.array([_SECONDS[name] for name in choice])
    counts = (3, 2) if choice == "auto" else (3,) * len(choice)
    turns = [
        np.outer(time / own % 1, np.arange(1, n + 1))
        for own, n in zip(lengths, counts, strict=True)
    ]
    weekend = np.where((time // _DAY + 3) % 7 >= 5, 1.5, -0.6) * (7 * _DAY in lengths)
    angles = 2 * np.pi * np.hstack(turns)
    return np.nan_to_num(np.column_stack([np.sin(angles), np.cos(angles), weekend]))


def _lags(
    settings: _Data, entries: np.ndarray, spacing: float, cycles: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inputs that past targets gave, and the base and the unit of the network's output."""
    times, values = entries[:, TIME], np.append(entries[:, VALUE], np.nan)
    loc, scale = entries[-1, [_LOC, _SCALE]]
    anchors, ones = np.arange(len(times)) - settings["horizon"], np.ones(len(times))

    def at(wanted: np.ndarray) -> np.ndarray:
        index = np.searchsorted(times, wanted - spacing / 2).clip(max=len(times) - 1)
        return np.where(abs(times[index] - wanted) <= spacing / 2, values[index], np.nan)

    def mean(own: np.ndarray) -> np.ndarray:
        return np.nansum(own, axis=-1) / (~np.isnan(own)).sum(axis=-1)

    if settings["lags"] != "auto":
        inputs = (at(times[:, None] - spacing * np.array(settings["lags"])) - loc) / scale
        return np.nan_to_num(inputs).clip(-6, 6), loc * ones, scale * ones
    kept = _kept(entries)
    recent = values[np.maximum(anchors[:, None] - np.arange(16), -1)]
    last, unit = (
        np.nan_to_num(recent[:, 0], nan=values[~np.isnan(values)][0]),
        scale * (1 - kept**2) ** 0.5,
    )
    then, between = times[anchors.clip(0)], (unit * scale) ** 0.5
    columns = [
        (last - loc) / scale,
        (last - at(then - spacing)) / unit,
        (at(then - spacing) - at(then - 2 * spacing)) / unit,
        (mean(recent) - last) / between,
        np.log(mean(abs(np.diff(recent[:, :9]))) / unit + 0.1) + 0.4,
        0 * ones,
    ]
    for cycle in np.where((cycles > 365 * _DAY) & (spacing < 20 * _DAY), 364 * _DAY, cycles):
        skipped = np.ceil((settings["horizon"] - 0.5) * spacing / cycle).clip(1)
        own, before = (at(own[:, None] - (skipped + np.arange(4)) * cycle) for own in (times, then))
        surprise, gap = (own - loc - kept * (before - loc)) / unit, (own - last[:, None]) / between
        columns += [surprise[:, 0], mean(surprise), gap[:, 0], mean(gap)]
    return (
        np.nan_to_num(np.column_stack(columns)).clip(-6, 6),
        loc + kept * (last - loc),
        unit * ones,
    )
