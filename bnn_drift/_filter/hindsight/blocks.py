"""A finished run in blocks, and a way through them backwards that keeps few states in memory."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from bnn_drift._filter.hindsight.schedule import schedule_of
from bnn_drift._filter.loop import Settings, as_steps, row_gaps
from bnn_drift._filter.results import History
from bnn_drift._filter.spec import Spec
from bnn_drift._util import PyTree, along_rows, take
from bnn_drift.models import check_inputs


class Blocks:
    """The steps of a finished run, without what it left out, in blocks of one size."""

    def __init__(
        self,
        spec: Spec,
        settings: Settings,
        rows: PyTree,
        history: History,
        capacity: int,
        xp: Any,
    ) -> None:
        self._model, self._batch_size, self._xp = spec.model, settings.batch_size, xp
        (x, y, dt), self.capacity, self.steps = rows, capacity, len(history.skipped)
        flags = history.log_evidence, history.outlier, history.dropped
        evidence, outlier, dropped = map(xp.asarray, flags)
        schedule = schedule_of(spec, history.weights, history.rates)
        self.schedule = jax.tree.map(xp.asarray, schedule)
        # A step that every member skipped took no time either.
        skipped = xp.repeat(xp.isnan(evidence), settings.batch_size)[: len(y)]
        gaps = xp.where(skipped, 0, row_gaps(xp.asarray(dt), 0, len(y), settings.batch_size, xp))
        self._rows, self._left_out = (x, y, gaps), skipped | outlier | dropped

    def __len__(self) -> int:
        return -(-self.steps // self.capacity)

    def count(self, block: int) -> int:
        return min(self.capacity, self.steps - block * self.capacity)

    def __getitem__(self, block: int) -> PyTree:
        size, xp = self.capacity * self._batch_size, self._xp
        own = slice(block * size, (block + 1) * size)
        x, y, gaps = take(self._rows, own)
        y = xp.where(along_rows(self._left_out[own], y), xp.nan, y)
        rows = jax.tree.map(xp.asarray, check_inputs(self._model, x)), y, gaps
        steps = np.minimum(block * self.capacity + np.arange(self.capacity), self.steps - 1)
        data = as_steps(self._model, rows, self.capacity, self._batch_size, xp)
        return *data, take(self.schedule, steps)


def in_reverse(
    advance: Callable[[Any, int], Any], state: Any, blocks: range, most_saved: int
) -> Iterator[tuple[int, Any]]:
    """Each block with the state before it, from the last to the first.

    States are recomputed from saved ones, in as many levels as it takes to save few in each.
    """
    if len(blocks) == 1:
        yield blocks[0], state
        return
    size = -(-len(blocks) // most_saved)
    parts, saved = [blocks[at : at + size] for at in range(0, len(blocks), size)], [state]
    for part in parts[:-1]:
        for block in part:
            state = advance(state, block)
        saved.append(state)
    for part in reversed(parts):
        yield from in_reverse(advance, saved.pop(), part, most_saved)
