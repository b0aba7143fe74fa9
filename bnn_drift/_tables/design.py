"""The model that suits a table of numbers, and each row as that model takes it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from bnn_drift._reading import TARGET, TIME, Schema, UserError
from bnn_drift._tables import seasons
from bnn_drift._tables.holiday_calendar import holidays_in
from bnn_drift._tables.seasons import DAY, SECONDS
from bnn_drift._tables.settings import Settings
from bnn_drift.models import series
from bnn_drift.models.series import Kind, Part

_JOINT_CATEGORIES = 8
"""So many of a column's first categories are features. Each later one has a slot."""
_HOLIDAY_FEATURES = 4
"""A holiday, the day before one, the day after one, and one at a weekend."""
_HOLIDAY_NAMES, _MOST_PHASES, _MOST_STATES = 48, 1500, 200_000
_NUMBERS, _FEW_MEMBERS = 100_000, 18
"""About how many numbers the members of a series hold together, and the fewest worth having."""
_POWERS = {
    "student_t": (1,),
    "gaussian": (1,),
    "negative_binomial": (0, 1 / 3, 0.5),
    "poisson": (0.5,),
}
_USUAL_SPACINGS = np.array(
    [
        *(own * unit for unit in (1, 60) for own in (1, 2, 5, 10, 15, 20, 30)),
        *(own * 3600 for own in (1, 2, 3, 4, 6, 8, 12, 24, 168, 336)),
        *(SECONDS["year"] / own for own in (12, 6, 4, 3, 2, 1)),
    ]
)


class _Richness(NamedTuple):
    joint: int
    members: int
    knots: int
    """The most for any cycle."""
    phases: int
    """The most slots for any cycle."""


_RICHNESS = {
    "full": _Richness(400, 48, 53, _MOST_PHASES),
    "low_rank": _Richness(32, 18, 12, 60),
    "diagonal": _Richness(12, 6, 12, 32),
}


def categorical(schema: Schema) -> list[str]:
    return [name for name in schema.categories if name != schema.group]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    structure: series.Structure
    members: series.Members
    spacing: float

    @classmethod
    def choose(cls, schema: Schema, settings: Settings, spacing: float) -> "Design":
        richness, usual = _RICHNESS[settings.covariance], spacing
        if schema.dated and spacing > 0:
            usual = _USUAL_SPACINGS[abs(np.log(_USUAL_SPACINGS / spacing)).argmin()]
            spacing = usual if abs(np.log(usual / spacing)) < 0.05 else spacing
        steps = _steps_in_cycles(schema, settings, usual)
        cycles, tables = _shapes(steps, richness, is_automatic=settings.calendar == "auto")
        lags = settings.lags
        if isinstance(lags, str):
            every = _usual_lags(steps if usual <= DAY else {})
            lags = [own for own in every if own >= settings.horizon]
        tables += [Part("holidays", Kind.SLOT, _HOLIDAY_NAMES)] * bool(settings.holidays)
        tables += [Part(name, Kind.CATEGORY, 0) for name in categorical(schema)]
        features, context = len(feature_names(schema, settings)), 3 * bool(cycles and usual < DAY)
        structure = series.Structure(
            cycles=cycles,
            features=features,
            context=context,
            tables=tuple(tables),
            lags=tuple(lags),
            hidden=tuple(settings.hidden) if features or context else (),
            most_joint=richness.joint,
        )
        if structure.size > _MOST_STATES:
            raise UserError(
                f"the model would have {structure.size:,} parameters, past the limit of "
                f"{_MOST_STATES:,}: use smaller --hidden layers"
            )
        numbers = structure.joint**2 + 8 * structure.size + 2 * len(structure.slot_kinds)
        count = max(_NUMBERS // numbers, _FEW_MEMBERS if numbers < _NUMBERS / 2 else 9)
        members = series.choose_members(
            min(count, richness.members),
            period=next(iter(steps.values()), 1),
            is_fine=not (schema.dated and usual > 2 * DAY),
            has_long_cycle=Kind.LONG_CYCLE in structure.kinds,
            has_transient=bool(settings.lags),
            has_tails=settings.likelihood not in ("gaussian", "poisson"),
            powers=_POWERS.get(settings.likelihood, series.POWERS),
        )
        members = _with_drift(members, settings, spacing)
        return cls(structure=structure, members=members, spacing=float(spacing))

    def rows(
        self, schema: Schema, settings: Settings, block: np.ndarray, names: list[str]
    ) -> series.Row:
        """`names` are the holidays that have had a slot so far. New ones are added to it."""
        local = np.nan_to_num(block[:, TIME] + schema.offsets_of(block))
        features = [block[:, schema.features][:, : len(schema.numeric)]]
        is_off, slots, first = seasons.is_weekend(local), [], 1
        for name, kind, count in self.structure.tables:
            if name != "holidays" and kind != Kind.CATEGORY:
                slots.append(first + seasons.phase(name, local, count))
                first += count
        if settings.holidays:
            flags, codes = self._holidays(settings.holidays, local, names)
            features.append(np.column_stack([flags, flags[:, 0] * is_off * (self.spacing <= DAY)]))
            slots.append(np.where((codes >= 0) & (codes < _HOLIDAY_NAMES), first + codes, 0))
            first, is_off = first + _HOLIDAY_NAMES, is_off | (flags[:, 0] > 0)
        for index, name in enumerate(columns := categorical(schema)):
            codes = block[:, schema.position_of(name)]
            features.append(0 * codes[:, None] + (codes[:, None] == np.arange(_JOINT_CATEGORIES)))
            later = np.nan_to_num(codes).astype(int) - _JOINT_CATEGORIES
            slots.append(np.where(later < 0, 0, first + later * len(columns) + index))
        cycles, nothing = self.structure.cycles, np.zeros((len(block), 0))
        knots = [
            seasons.knots("day", local, count) * is_off[:, None]
            if name == "weekend"
            else seasons.knots(name, local, count)
            for name, _, count in cycles
        ]
        context = nothing
        if self.structure.context:
            angle = 2 * np.pi * seasons.position(cycles[0].name, local)
            context = np.column_stack([2 * np.sin(angle), 2 * np.cos(angle), 2 * is_off - 0.6])
        return series.Row(
            target=block[:, TARGET],
            time=block[:, TIME],
            spacing=np.full(len(block), self.spacing),
            knots=np.hstack([nothing, *knots]),
            features=np.hstack(features),
            context=context,
            slots=np.column_stack([nothing, *slots]).astype(np.int32),
        )

    def _holidays(
        self, choice: str | list[str], local: np.ndarray, names: list[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The holidays in each row's span, the next and the last, and the first one's number."""
        span = max(np.nan_to_num(self.spacing) / DAY, 1)
        edges = seasons.spans(local, span)
        days, named = holidays_in(choice, edges.min(), edges.max())
        passed = np.searchsorted(days, edges)
        before, during, after = np.diff(passed).T
        found = [named[index] for index in passed[during > 0, 1]]
        names += [name for name in dict.fromkeys(found) if name not in names]
        codes = np.full(len(local), -1)
        codes[during > 0] = list(map(names.index, found))
        return np.column_stack([during, after, before]).astype(float), codes


def feature_names(schema: Schema, settings: Settings) -> list[str | None]:
    """The column that each of the model's features comes from, or None for the holidays."""
    of_categories = [name for name in categorical(schema) for _ in range(_JOINT_CATEGORIES)]
    return [*schema.numeric, *[None] * _HOLIDAY_FEATURES * bool(settings.holidays), *of_categories]


def _with_drift(members: series.Members, settings: Settings, spacing: float) -> series.Members:
    """The members learn their rates, unless the user has fixed one."""
    if settings.drift in ("none", "changepoint"):
        return series.with_fixed_drift(members, 0, jumps=settings.drift == "changepoint")
    if isinstance(settings.drift, str):
        return members
    units = np.nan_to_num(spacing / (settings.time_unit or spacing), nan=1)
    variance = max(settings.drift**units, 0.01) ** -2 - 1
    return series.with_fixed_drift(members, variance, jumps=False)


def _steps_in_cycles(schema: Schema, settings: Settings, spacing: float) -> dict[str, int]:
    """The shortest cycle comes first."""
    if not (schema.dated and spacing > 0):
        return {}
    names = settings.calendar
    if names == "auto":
        suited = seasons.cycles(np.array([spacing]))[0]
        names = [name for name, length in SECONDS.items() if length in suited]
    return {name: steps for name in names if (steps := round(SECONDS[name] / spacing)) > 1}


def _shapes(
    steps: dict[str, int], richness: _Richness, *, is_automatic: bool
) -> tuple[tuple[Part, ...], list[Part]]:
    """The knots for the broad shape of each cycle, and the slots for what is sharper."""
    cycles, tables = [], []
    for name, count in steps.items():
        most = {"week": 7, "year": 26 if count > 53 else 53}.get(name, 48)
        kind = Kind.LONG_CYCLE if name == "year" and len(steps) > 1 else Kind.SHORT_CYCLE
        cycles.append(Part(name, kind, knots := min(count, most, richness.knots)))
        if name == "week" and "day" in steps:
            cycles.append(Part("weekend", kind, min(steps["day"], 24)))
        if name == "year" and count > 53:
            sizes = {Kind.SPAN: 53, Kind.SLOT: 366, Kind.STEP: 366}
            tables += [Part(name, kind, size) for kind, size in sizes.items()]
        elif knots < count:
            tables.append(Part(name, Kind.SLOT, min(count, 672) if name == "week" else count))
    if is_automatic and steps.get("week") == 7:
        tables.append(Part("month", Kind.SLOT, 32))
    return tuple(cycles), [table for table in tables if table.size <= richness.phases]


def _usual_lags(steps: dict[str, int]) -> list[int]:
    seasonal = [count for count in steps.values() if count <= 1008 and count != 365]
    near = [own + shift for own in seasonal for shift in (0, 1, 2, -1)[: 2 + 2 * (own > 20)]]
    return sorted({1, 2, 3, *near, *(2 * own + shift for own in seasonal for shift in (0, 1))})
