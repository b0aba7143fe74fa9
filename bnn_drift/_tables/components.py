"""A forecaster's parts by name, for any rows, in the target's units."""

import collections
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from bnn_drift import _series
from bnn_drift._reading import TARGET, TIME, UserError, quote
from bnn_drift._tables import seasons
from bnn_drift._tables.design import feature_names
from bnn_drift._tables.forecaster import Forecaster
from bnn_drift.models import series

_CYCLES = {
    "minute": "minutely",
    "hour": "hourly",
    "day": "daily",
    "week": "weekly",
    "weekend": "weekly",
    "month": "monthly",
    "year": "yearly",
}
_DRAWS, _LONG = 400, 10_000
_TAKEN = {*_CYCLES.values(), "level", "transient", "interactions", "holidays", "effect", "noise"}
_TAKEN |= {"slope", "time", "group", "offset", "row", "chain", "draw", "feature", "series"}


class Components(NamedTuple):
    """Each has the shape (draws, rows)."""

    parts: dict[str, np.ndarray]
    """They add up to the row's median, but for what the lags foresee in the next few rows."""
    slope: np.ndarray
    noise: np.ndarray


def _part_of(column: str) -> str:
    return f"{column}_feature" if column in _TAKEN else column


def _groups(
    forecaster: Forecaster, structure: series.Structure
) -> tuple[list[str], _series.Groups]:
    schema = forecaster.schema
    own = {name: _part_of(name) for name in [*schema.numeric, *schema.categories]}
    cycles = [_CYCLES[cycle.name] for cycle in structure.cycles]
    fields = (
        [_CYCLES[name] for name, _, knots in structure.cycles for _ in range(knots)],
        [own.get(name or "", "holidays") for name in feature_names(schema, forecaster.settings)],
        cycles[:1] * structure.context,
        [
            own[name] if kind == series.Kind.CATEGORY else _CYCLES.get(name, name)
            for name, kind, _ in structure.tables
        ],
    )
    names = list(dict.fromkeys([*fields[0], *fields[3], *fields[1]]))
    masks = (np.array([[own == name for own in field] for name in names], bool) for field in fields)
    sizes = ((len(names), len(field)) for field in fields)
    return names, _series.Groups(*map(np.reshape, masks, sizes))


def _by_series(
    forecaster: Forecaster, block: np.ndarray, count: int
) -> Iterator[tuple[np.ndarray, Components]]:
    schema, settings = forecaster.schema, forecaster.settings
    ready, timing, rows = forecaster.facing(block)
    (names, groups), has_targets = _groups(forecaster, ready.model[0]), forecaster.has_targets()
    others, model = _series.population(*ready.model, ready.beliefs), ready.model
    order = np.argsort(timing.series, kind="stable")
    codes, starts = np.unique(timing.series[order], return_index=True)
    for code, at in zip(codes, np.split(order, starts[1:]), strict=True):
        if not has_targets[code]:
            name = quote(schema.series[code] if schema.group else schema.target)
            raise UserError(f"{name} has had no target yet, and so has no components")
        key = jax.random.fold_in(jax.random.key(settings.seed), code)
        own = series.Row(*(field[at] for field in rows))
        found = _series.draw_parts(*model, ready.beliefs[code], others, own, groups, count, key)
        shown = [*names, "interactions"] if model[0].hidden else names
        parts = collections.OrderedDict(level=found.level)  # JAX would sort a plain one
        parts |= zip(shown, found.groups, strict=False)
        parts |= {"transient": found.transient} if settings.lags else {}
        yield at, Components(parts, found.slope, found.noise)


def _joined(pieces: Iterable[tuple[np.ndarray, Any]]) -> Any:
    """Each series' arrays as one along the last axis, in the order of the rows."""
    rows, trees = zip(*pieces, strict=True)
    back = np.argsort(np.concatenate(rows))
    return jax.tree.map(lambda *own: np.concatenate(own, axis=-1)[..., back], *trees)


def draw_components(forecaster: Forecaster, block: np.ndarray, count: int) -> Components:
    return _joined(_by_series(forecaster, block, count))


def summarised(forecaster: Forecaster, block: np.ndarray) -> dict[str, np.ndarray]:
    """Each part's mean and standard deviation."""
    count = _DRAWS if len(block) < _LONG else _DRAWS // 4
    found = _joined(
        (at, jax.tree.map(lambda draws: np.array([draws.mean(0), draws.std(0)]), own.parts))
        for at, own in _by_series(forecaster, block, count)
    )
    return {
        name + end: own[index]
        for name, own in found.items()
        for index, end in enumerate(("", "_sd"))
    }


def rows_ahead(forecaster: Forecaster, code: int, count: int) -> np.ndarray:
    """A row for the series' last time and for so many steps more, with no features."""
    schema, clock = forecaster.schema, forecaster.past["clock"]
    block, spacing = np.full((count + 1, schema.width), np.nan), forecaster.bank.rhythm
    last = clock["series_times"][code]
    block[:, TIME] = last + np.nan_to_num(spacing, nan=1) * np.arange(count + 1)
    if schema.dated and spacing >= 28 * seasons.DAY:
        block[:, TIME] = seasons.months_after(last, spacing, count)
    if schema.group is not None:
        block[:, schema.position_of(schema.group)] = code
    if schema.zone is not None:
        block[:, -1] = forecaster.past["offset"]
    return block


def draw_present(forecaster: Forecaster, codes: list[int], count: int) -> dict[str, np.ndarray]:
    """Of each series now, (draws, series): its level, slope and noise, and each number's effect.

    An effect is for one unit of the feature, and has a further axis of features.
    """
    schema, width = forecaster.schema, len(forecaster.schema.numeric)
    block = np.vstack([rows_ahead(forecaster, code, 0) for code in codes])
    bank = forecaster.facing(block)[0]
    (structure, members), packed = bank.model, np.stack([bank.beliefs[code] for code in codes])
    seen = _series.unpack(structure, len(members.power), packed, whole=False).seen.columns
    # A flag's effect is that of its whole reach, and another feature's that of a usual change.
    step = np.where(seen.origin == 0, seen.reach, np.sqrt(seen.variance))[:, :width]
    step = np.where(step > 0, step, 1)
    # Each series gets a row with no feature moved, and then one for each feature.
    probes, moves = np.repeat(block[:, None], width + 1, axis=1), np.eye(width + 1, width, -1)
    usual = _series.reference(seen, np)[:, None, :width]
    probes[..., TARGET + 1 : TARGET + 1 + width] = usual + moves * step[:, None]
    found = draw_components(forecaster, probes.reshape(-1, schema.width), count)
    sites = {"level": found.parts["level"], "slope": found.slope, "noise": found.noise}
    sites = {name: own[:, :: width + 1] for name, own in sites.items()}
    if width:
        names = enumerate(map(_part_of, schema.numeric), 1)
        effects = [found.parts[name][:, index :: width + 1] for index, name in names]
        sites["effect"] = np.stack(effects, axis=-1) / step
    return sites
