"""The predictor for a target of numbers: parsed rows in, predictions in the target's units out."""

import dataclasses
import itertools
from typing import Any

import jax
import numpy as np

from bnn_drift import _series
from bnn_drift._reading import TARGET, TIME, Schema
from bnn_drift._tables import seasons
from bnn_drift._tables.bank import Bank
from bnn_drift._tables.clock import Timing, read_clock
from bnn_drift._tables.memory import SERIES, Memory
from bnn_drift._tables.predictions import Predictions, of_draws, of_rows
from bnn_drift._tables.settings import Settings
from bnn_drift.models import series

_DRAWS, _FEW_PATHS, _MANY_PATHS, _MANY_ROWS = 199, 200, 1000, 50_000
_SHOWN, _MOST_SHOWN = 200, 200_000
"""The targets that are kept for figures: of each series, and of all together."""
_DONORS, _SAMPLED, _ROWS_AT_ONCE = 20, 100, 2048


@dataclasses.dataclass(frozen=True, kw_only=True)
class Forecaster:
    """It never changes: learning gives a new one, so that a failure on the way loses nothing."""

    schema: Schema
    settings: Settings
    bank: Bank
    past: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The clock, the remembered targets, and the last row's offset from UTC."""

    def learn(self, block: np.ndarray) -> tuple["Forecaster", Predictions]:
        """Predict each row of a block and then learn from it."""
        schema, settings = self.schema, self.settings
        timing, clock = read_clock(block, schema, settings, self.past.get("clock", {}))
        memory = Memory(block[:, TARGET], timing, self.past.get("entries"))
        is_behind = settings.horizon > 1 or (schema.group and schema.time)
        bank, parts = self.bank, []
        changes = np.flatnonzero(np.diff(np.nan_to_num(timing.rhythm))) + 1
        for start, stop in itertools.pairwise([0, *changes, len(block)]):
            own = slice(start, stop)
            bank = bank.with_rows(_timed(block[own], timing.time[own]))
            if np.isnan(timing.rhythm[start]) and (memory.anchor[own] < 0).all():
                parts.append(_nothing(stop - start))
                continue
            until = timing.known[stop - 1] if is_behind or stop < len(block) else bank.rows
            bank = bank.designed_for(timing.rhythm[start], schema, settings)
            bank, said = bank.advanced(timing.known[own], until, schema, settings)
            for at in np.array_split(np.arange(stop - start), 1 + (stop - start) // _ROWS_AT_ONCE):
                mixture = _series.Mixture(bank.model[1], type(said)(*(a[at] for a in said)))
                parts.append(self._described(mixture, block[own, TARGET][at]))

        season = np.nan_to_num(seasons.periods(timing.spacing[-1:])[0, 0]) * schema.dated
        shown = min(_SHOWN, _MOST_SHOWN // max(len(schema.series), 1))
        entries = memory.kept(shown, season + 2 * timing.spacing[-1])
        past = {"clock": clock, "entries": entries, "offset": float(schema.offsets_of(block)[-1])}
        bank = bank.without_learned_rows() if timing.settled else bank
        said = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        later = dataclasses.replace(self, bank=bank, past=past)
        return later, of_rows(block, schema, timing, memory.baselines(schema.dated), said)

    def forecast(self, block: np.ndarray, paths: int = 0) -> Predictions:
        """Predict the rows that come next, whatever their targets. `draws` has `paths` or more."""
        bank, timing, rows = self.facing(block)
        beliefs, owners, has_targets = bank.beliefs, timing.series, self.has_targets()
        count = max(paths + paths % 2, _MANY_PATHS if len(block) < _MANY_ROWS else _FEW_PATHS)
        key = jax.random.fold_in(jax.random.key(self.settings.seed), timing.number[0])
        others, draws = _series.population(*bank.model, beliefs), np.empty((len(block), count))

        def drawn(own: list[np.ndarray], owners: np.ndarray, at: np.ndarray, count: int) -> Any:
            chosen = series.Row(*(field[at] for field in rows))
            return _series.draw_paths(*bank.model, own, others, owners, chosen, count, key)

        old, new, donors = map(
            np.flatnonzero, (has_targets[owners], ~has_targets[owners], has_targets)
        )
        draws[new] = np.nan
        if len(old):
            draws[old] = drawn(beliefs, owners[old], old, count)
        if len(new) and len(donors):
            # Each path of a series with no past is that of some series that has one.
            donors = donors[np.linspace(0, len(donors) - 1, min(len(donors), _DONORS)).astype(int)]
            codes = np.unique(owners[new], return_inverse=True)[1]
            pairs = (codes * len(donors) + np.arange(len(donors))[:, None]).ravel()
            lent = [*beliefs, *[beliefs[own] for own in donors] * (codes.max() + 1)]
            each = -(-count // (2 * len(donors))) * 2
            found = drawn(lent, len(beliefs) + pairs, np.tile(new, len(donors)), each)
            found = found.reshape(len(donors), len(new), each).transpose(1, 2, 0)
            draws[new] = found.reshape(len(new), -1)[:, :count]
        said = of_draws(self._as_task(np.median(draws, axis=1)), draws)
        memory = Memory(np.nan * block[:, TARGET], timing, self.past.get("entries"))
        return of_rows(block, self.schema, timing, memory.baselines(self.schema.dated), said)

    def facing(self, block: np.ndarray) -> tuple[Bank, Timing, series.Row]:
        """The bank that has learned every row, and further rows as its model takes them."""
        given, bank = (self.schema, self.settings), self.bank
        timing, _ = read_clock(block, *given, self.past.get("clock", {}))
        bank = bank.designed_for(
            timing.rhythm[-1] if np.isnan(bank.rhythm) else bank.rhythm, *given
        )
        bank = bank.advanced(np.zeros(0, int), bank.rows, *given)[0]
        bank, rows = bank.encoded(_timed(block, timing.time), *given)
        return bank, timing, rows

    def has_targets(self) -> np.ndarray:
        """Whether each series has had one."""
        codes = np.arange(max(len(self.schema.series), 1))
        return np.isin(codes, self.past.get("entries", np.zeros((0, 1)))[:, SERIES])

    def likelihood(self) -> str | None:
        """In words, as the evidence has it so far."""
        if not (beliefs := self.bank.beliefs):
            return None
        (structure, members), packed = self.bank.model, beliefs[:: -(-len(beliefs) // _SAMPLED)]
        sample = _series.unpack(structure, len(members.power), np.stack(packed), whole=False)
        return _series.likelihood_of(members, sample)

    def _described(self, mixture: _series.Mixture, targets: np.ndarray) -> dict[str, np.ndarray]:
        return of_draws(self._as_task(mixture.median()), mixture.draws(_DRAWS)) | {
            "log_loss": -mixture.log_density(targets) + 0 * targets,
            "gamma": mixture.average((1 + mixture.said.moved) ** -0.5),
            "outlier": mixture.average(mixture.said.wild) > 0.5,
        }

    def _as_task(self, prediction: np.ndarray) -> np.ndarray:
        return np.round(prediction) if self.schema.task == "count" else prediction


def _timed(block: np.ndarray, time: np.ndarray) -> np.ndarray:
    """With the clock's times, which a table without a time column lacks."""
    return np.column_stack([time, block[:, TIME + 1 :]])


def _nothing(rows: int) -> dict[str, np.ndarray]:
    """What can be said of the first row of a series."""
    unknown = np.full(rows, np.nan)
    rest = {"log_loss": unknown, "gamma": np.ones(rows), "outlier": np.zeros(rows, bool)}
    return of_draws(unknown, np.full((rows, _DRAWS), np.nan)) | rest
