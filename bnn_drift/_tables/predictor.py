"""A filter with its features: parsed rows in, predictions in the target's own units out."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np

from bnn_drift._filter import Filter, History, State, run_behind, spec_of
from bnn_drift._reading import TARGET, TIME, Schema
from bnn_drift._tables.clock import Timing
from bnn_drift._tables.features import Encoded, encode
from bnn_drift._tables.lags import Lagged
from bnn_drift._tables.network import build_filter, build_model
from bnn_drift._tables.predictions import Predictions, as_shares, of_classes, of_draws
from bnn_drift._tables.recalibration import choose_powers, choose_stretches, power_given, sharpened
from bnn_drift._tables.settings import Settings

_DRAWS = 199


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictor:
    """It never changes: learning gives a new one, so that a failure on the way loses nothing."""

    schema: Schema
    settings: Settings
    flt: Filter
    state: State
    past: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What the features remember and, as "waiting", the rows that `state` may not know yet."""

    @classmethod
    def start(cls, schema: Schema, settings: Settings) -> "Predictor":
        flt = build_filter(build_model(schema, settings), settings)
        state = flt.init(jax.random.key(settings.seed))
        return cls(schema=schema, settings=settings, flt=flt, state=state)

    def learn(self, block: np.ndarray) -> tuple["Predictor", Predictions]:
        """Predict each row of a block and then learn from it."""
        encoded, past = encode(block, self.schema, self.settings, self.past)
        (x, lagged), timing = encoded.inputs(), encoded.timing
        rows = [x, encoded.targets(block[:, TARGET], lagged), timing.dt]
        if self.settings.horizon > 1 or (self.schema.group and self.schema.time):
            state, history, past["waiting"] = self._run_behind(rows, timing)
        else:
            state, history = self._run(rows)
        describe = self._of_classes if self.schema.classes else self._of_numbers
        said = describe(history, encoded, lagged)
        if self.settings.network == "tabular" and self.schema.task != "count":
            said, past["evidence"] = self._recalibrated(said, block[:, TARGET], timing)
        step = np.arange(len(block)) // self.settings.batch_size
        baseline, seasonal_baseline = encoded.baselines()
        return dataclasses.replace(self, state=state, past=past), Predictions(
            number=timing.number,
            known=timing.known,
            time=self.schema.as_given(block[:, TIME]),
            offset=self.schema.offsets_of(block),
            dt=timing.dt,
            series=timing.series,
            target=block[:, TARGET],
            baseline=baseline,
            seasonal_baseline=seasonal_baseline,
            gamma=np.asarray(history.gamma)[step],
            skipped=np.asarray(history.skipped)[step] | np.asarray(history.dropped),
            outlier=np.asarray(history.outlier),
            **said,
        )

    def expect(self, row: np.ndarray) -> np.ndarray:
        """The next row's mean, or its classes' probabilities. It is quicker than `learn`."""
        encoded, _ = encode(row[None], self.schema, self.settings, self.past)
        x, lagged = encoded.inputs()
        if self.schema.classes:
            return self.shares(self.state, x, encoded.timing.dt[0])[0]
        mean = self.flt.moments(self.state, x, dt=encoded.timing.dt[0]).mean
        return (lagged.base + lagged.unit * np.asarray(mean))[0]

    def shares(self, state: State, x: np.ndarray, elapsed: float) -> np.ndarray:
        """The classes' probabilities at some inputs, with the power that the past has chosen."""
        evidence = self.past.get("evidence")
        power = 1.0 if evidence is None else power_given(evidence[-1])
        return sharpened(as_shares(self.flt.moments(state, x, dt=elapsed).mean), power)

    def caught_up(self) -> State:
        """The state that has learned every row."""
        return self._run(self.past["waiting"])[0] if "waiting" in self.past else self.state

    @property
    def _draws(self) -> int:
        return 0 if self.schema.classes else _DRAWS

    def _run(self, rows: list[np.ndarray]) -> tuple[State, History]:
        x, y, dt = rows
        with warnings.catch_warnings():
            # These count from the start of the block. The summary has the totals.
            warnings.filterwarnings("ignore", r".*see history\.", RuntimeWarning)
            size = self.settings.batch_size
            return self.flt.run(self.state, x, y, batch_size=size, dt=dt, num_samples=self._draws)

    def _run_behind(self, new: list[np.ndarray], timing: Timing) -> tuple[State, History, Any]:
        size, waiting = self.settings.batch_size, self.past.get("waiting", [own[:0] for own in new])
        rows = tuple(np.concatenate(parts) for parts in zip(waiting, new, strict=True))
        learned = timing.number[0] - len(waiting[0])
        known = (timing.known[::size] - learned) // size
        state, history = run_behind(spec_of(self.flt), self.state, rows, known, size, self._draws)
        return state, history, [own[known[-1] * size :] for own in rows]

    def _of_classes(self, history: History, *_: Any) -> dict[str, Any]:
        log_loss = -np.asarray(history.log_predictive, np.float64)
        return of_classes(as_shares(history.prediction)) | {"log_loss": log_loss}

    def _of_numbers(self, history: History, encoded: Encoded, lagged: Lagged) -> dict[str, Any]:
        draws = np.asarray(history.draws, np.float64)
        log_loss = -np.asarray(history.log_predictive, np.float64)
        if self.schema.task == "count":
            draws = encoded.plausible(draws)
            # A count's mean is swept far off by the tail while its log rate is still unsure.
            prediction = np.median(draws, axis=0)
        else:
            unit = np.where(lagged.unit > 0, lagged.unit, np.nan)
            prediction = lagged.base + lagged.unit * np.asarray(history.prediction)
            draws, log_loss = lagged.base + unit * draws, log_loss + np.log(unit)
        return of_draws(prediction, draws.T) | {"log_loss": log_loss}

    def _recalibrated(
        self, said: dict[str, Any], targets: np.ndarray, timing: Timing
    ) -> tuple[dict[str, Any], np.ndarray]:
        earlier = self.past.get("evidence")
        if not self.schema.classes:
            stretches, evidence = choose_stretches(said, targets, timing, earlier)
            middle = said["prediction"][:, None]
            draws = middle + stretches[:, None] * (said["draws"] - middle)
            return said | of_draws(said["prediction"], draws), evidence
        powers, evidence = choose_powers(said["probabilities"], targets, timing, earlier)
        shares = sharpened(said["probabilities"], powers)
        given = shares[np.arange(len(targets)), np.nan_to_num(targets).astype(int)]
        return of_classes(shares) | {"log_loss": 0 * targets - np.log(given)}, evidence
