"""Predicting steps from a state that lags behind them, since targets arrive late."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._filter.loop import scan
from bnn_drift._filter.loop.scan import Settings
from bnn_drift._filter.records import Records
from bnn_drift._filter.results import History, Info
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._util import PyTree, is_traced, take

_FORESEEN = (
    "log_predictive",
    "prediction",
    "noise_variance",
    "parameter_variance",
    "draws",
    "log_evidence",
)


def foresee(
    spec: Spec, settings: Settings, state: State, steps: PyTree, known: np.ndarray
) -> tuple[State, Info]:
    """Predict the last ``len(known)`` of `steps`, each after learning the first ``known[i]``.

    `steps` is (x, y, gaps), cut into batches, and `known` never falls. Returns the state that made
    the last prediction, and the `Info` of the predicted steps.
    """
    x, y, gaps = steps
    traced = is_traced(spec, state, steps)
    xp: Any = jnp if traced else np
    predicted = np.arange(len(y) - len(known), len(y))
    # A prediction is a whole step across its horizon, whose new state is then thrown away.
    order = np.insert(np.arange(known[-1]), known, predicted)
    trial = np.insert(np.zeros(known[-1], bool), known, True)
    clock = xp.cumsum(xp.append(0, gaps.sum(axis=1)).astype(float))
    earlier = xp.where(trial, clock[order] - clock[np.cumsum(~trial)], 0)
    gaps = gaps[order] + (earlier[:, None] * (np.arange(settings.batch_size) == 0)).astype(
        gaps.dtype
    )

    settings = dataclasses.replace(settings, record=Records(), delay=0)
    capacity, infos = len(order) if traced else scan.block_steps(spec, settings), []
    for start in range(0, len(order), capacity):
        count = min(capacity, len(order) - start)
        part = np.minimum(np.arange(start, start + capacity), len(order) - 1)
        data = (*take((x, y), order[part]), gaps[part], trial[part])
        state, info, _ = scan.scan(spec, settings.batch_size, settings, state, data, count, 0, 1)
        info = info if traced else jax.device_get(info)
        infos.append(take(info, np.flatnonzero(trial[start : start + count])))
    return state, jax.tree.map(lambda *parts: xp.concatenate(parts), *infos)


class Laggard:
    """A second state, which follows a run `settings.delay` steps behind."""

    def __init__(self, spec: Spec, settings: Settings, state: State) -> None:
        self._spec, self._settings, self._state = spec, settings, state
        self._waiting: PyTree = None

    def rescore(self, steps: PyTree, info: Info) -> Info:
        """The `Info` of the run's next steps, with the predictions that could be made in time."""
        count = len(steps[1])
        if self._waiting is not None:
            steps = jax.tree.map(lambda *parts: np.concatenate(parts), self._waiting, steps)
        total = len(steps[1])
        known = np.maximum(np.arange(total - count, total) - self._settings.delay, 0)
        self._state, late = foresee(self._spec, self._settings, self._state, steps, known)
        self._waiting = take(steps, slice(int(known[-1]), None))
        return dataclasses.replace(info, **{name: getattr(late, name) for name in _FORESEEN})


def run_behind(
    spec: Spec, state: State, rows: PyTree, known: np.ndarray, batch_size: int, num_samples: int
) -> tuple[State, History]:
    """`foresee` for rows (x, y, gaps) on the host, with the `History` of the predicted ones."""
    settings = Settings(
        batch_size=batch_size, num_samples=num_samples, record=Records(), max_records=1, delay=0
    )
    steps = -(-len(rows[1]) // batch_size)
    data = scan.as_steps(spec.model, rows, steps, batch_size, np)
    state, infos = foresee(spec, settings, state, data, known)
    predicted = len(rows[1]) - (steps - len(known)) * batch_size
    return state, scan.as_history(settings, infos, predicted, None)
