"""The predictor for a target of classes: a filter with its features."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np

from bnn_drift._filter import Filter, History, State, run_behind, spec_of
from bnn_drift._reading import TARGET, Schema
from bnn_drift._tables.clock import Timing
from bnn_drift._tables.features import encode
from bnn_drift._tables.memory import VALUE
from bnn_drift._tables.network import build_filter, build_model
from bnn_drift._tables.predictions import Predictions, as_shares, of_classes, of_rows
from bnn_drift._tables.recalibration import choose_powers, power_given, sharpened
from bnn_drift._tables.settings import Settings

_PATHS = 199


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classifier:
    """It never changes: learning gives a new one, so that a failure on the way loses nothing."""

    schema: Schema
    settings: Settings
    flt: Filter
    state: State
    past: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What the features remember and, as "waiting", the rows that `state` may not know yet."""

    @classmethod
    def start(cls, schema: Schema, settings: Settings) -> "Classifier":
        flt = build_filter(build_model(schema, settings), settings)
        state = flt.init(jax.random.key(settings.seed))
        return cls(schema=schema, settings=settings, flt=flt, state=state)

    def learn(self, block: np.ndarray) -> tuple["Classifier", Predictions]:
        """Predict each row of a block and then learn from it."""
        encoded, past = encode(block, self.schema, self.settings, self.past)
        timing, labels = encoded.timing, block[:, TARGET]
        rows = [encoded.inputs()[0], labels.astype(np.float32), timing.dt]
        if self.settings.horizon > 1 or (self.schema.group and self.schema.time):
            state, history, past["waiting"] = self._run_behind(rows, timing)
        else:
            state, history = self._run(rows)
        shares, scores = as_shares(history.prediction), np.asarray(history.log_predictive, float)
        if self.settings.network == "tabular":
            powers, past["evidence"] = choose_powers(shares, labels, timing, past.get("evidence"))
            shares = sharpened(shares, powers)
            given = shares[np.arange(len(labels)), np.nan_to_num(labels).astype(int)]
            scores = 0 * labels + np.log(given)
        step = np.arange(len(block)) // self.settings.batch_size
        said = of_classes(shares) | {
            "log_loss": -scores,
            "gamma": np.asarray(history.gamma)[step],
            "skipped": np.asarray(history.skipped)[step] | np.asarray(history.dropped),
            "outlier": np.asarray(history.outlier),
        }
        baselines = encoded.memory.baselines(self.schema.dated)
        later = dataclasses.replace(self, state=state, past=past)
        return later, of_rows(block, self.schema, timing, baselines, said)

    def expect(self, row: np.ndarray) -> np.ndarray:
        """The probabilities of the next row's classes. It is quicker than `learn`."""
        encoded, _ = encode(row[None], self.schema, self.settings, self.past)
        return self._shares(self.state, encoded.inputs()[0], encoded.timing.dt[0])[0]

    def forecast(self, block: np.ndarray, paths: int = 0) -> Predictions:
        """Predict the rows that come next. In each path, a drawn label is a lag of later rows."""
        plain, labelled = encode(block, self.schema, self.settings, self.past)[0], block.copy()
        labelled[:, TARGET] = 0  # so that each row has an entry
        encoded, _ = encode(labelled, self.schema, self.settings, self.past)
        encoded = dataclasses.replace(encoded, affinities=plain.affinities)
        timing, memory, count = encoded.timing, encoded.memory, max(paths, _PATHS)
        drawn, row_of_entry = np.zeros((len(block), count)), np.full(len(memory.entries), -1)
        row_of_entry[memory.before(timing.number + 1)] = np.arange(len(block))

        def labels(entries: np.ndarray) -> np.ndarray:
            rows = row_of_entry[entries]
            own = np.moveaxis(drawn[rows], -1, 0)
            return np.where(rows < 0, memory.entries[entries, VALUE], own)

        random = np.random.default_rng([self.settings.seed, timing.number[0]])
        state, shares = self.caught_up(), []
        for row, elapsed in enumerate(np.cumsum(timing.dt)):
            own = self._shares(state, encoded.inputs([row], labels)[0][:, 0], elapsed)
            # Evenly spaced levels, so that few paths give each class its due.
            levels = (random.permutation(count) + random.random()) / count
            drawn[row] = (own.cumsum(axis=1)[:, :-1] < levels[:, None]).sum(axis=1)
            shares.append(own.mean(axis=0))
        said = of_classes(np.array(shares)) | {"draws": drawn}
        return of_rows(block, self.schema, timing, plain.memory.baselines(self.schema.dated), said)

    def likelihood(self) -> str:
        return self.settings.likelihood

    def caught_up(self) -> State:
        """The state that has learned every row."""
        return self._run(self.past["waiting"])[0] if "waiting" in self.past else self.state

    def _shares(self, state: State, x: np.ndarray, elapsed: float) -> np.ndarray:
        """The classes' probabilities at some inputs, with the power that the past has chosen."""
        evidence = self.past.get("evidence")
        power = 1.0 if evidence is None else power_given(evidence[-1])
        return sharpened(as_shares(self.flt.moments(state, x, dt=elapsed).mean), power)

    def _run(self, rows: list[np.ndarray]) -> tuple[State, History]:
        x, y, dt = rows
        with warnings.catch_warnings():
            # These count from the start of the block. The summary has the totals.
            warnings.filterwarnings("ignore", r".*see history\.", RuntimeWarning)
            size = self.settings.batch_size
            return self.flt.run(self.state, x, y, batch_size=size, dt=dt, num_samples=0)

    def _run_behind(self, new: list[np.ndarray], timing: Timing) -> tuple[State, History, Any]:
        size, waiting = self.settings.batch_size, self.past.get("waiting", [own[:0] for own in new])
        rows = tuple(np.concatenate(parts) for parts in zip(waiting, new, strict=True))
        learned = timing.number[0] - len(waiting[0])
        known = (timing.known[::size] - learned) // size
        state, history = run_behind(spec_of(self.flt), self.state, rows, known, size, 0)
        return state, history, [own[known[-1] * size :] for own in rows]
