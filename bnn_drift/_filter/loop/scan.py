"""Many steps in one compiled loop."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from bnn_drift._filter import revisit
from bnn_drift._filter.loop.calls import total_gap
from bnn_drift._filter.loop.fused import compiled_whole
from bnn_drift._filter.padding import pad
from bnn_drift._filter.records import Records
from bnn_drift._filter.results import PER_ROW, History, Info, Path
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.rates import floats_in_rates
from bnn_drift._filter.step.step import step
from bnn_drift._util import PyTree, Sites, pytree, static, take
from bnn_drift.inference import make_batch
from bnn_drift.models import Model

_MOST_STEPS = 1024
_MOST_FLOATS = 2**20
_MOST_WORK = 2**29
"""Parameters times rows in a block, so that the progress bar moves and Ctrl-C is heard."""


@pytree
class Settings:
    """The settings of a run."""

    batch_size: int = static()
    num_samples: int = static(default=0)
    record: Records = dataclasses.field(default_factory=Records)
    max_records: int = static(default=1000)
    delay: int = static(default=0)
    revisits: bool = static(default=True)
    """False if the caller sees to the early rows, so that the loop can be one plain kernel."""

    def stride(self, steps: int) -> int:
        """The steps between records. A power of two, so that a path can be thinned as it grows."""
        return 1 << (-(-steps // self.max_records) - 1).bit_length()


def block_steps(spec: Spec, settings: Settings) -> int:
    """How many steps the host hands to one call of the compiled loop."""
    model = spec.model
    per_row = sum(leaf.size for leaf in jax.tree.leaves(model.example_x))
    per_row += model.example_y.size * (1 + settings.num_samples) + floats_in_rates(spec)
    rows = min(_MOST_FLOATS // per_row, _MOST_WORK // (model.size * spec.members))
    return max(1, min(_MOST_STEPS, rows // settings.batch_size))


def as_steps(model: Model, rows: PyTree, steps: int, batch_size: int, xp: Any) -> PyTree:
    """Pad (x, y, gaps) with rows that have no target and take no time, and cut it into batches."""
    filled = pad(rows, (model.example_x, np.nan, 0.0), steps * batch_size, xp)
    return jax.tree.map(lambda leaf: leaf.reshape(steps, batch_size, *leaf.shape[1:]), filled)


def empty(shapes: PyTree, length: int) -> PyTree:
    """Buffers for `length` values of these shapes."""
    return jax.tree.map(lambda leaf: jnp.zeros((length, *leaf.shape), leaf.dtype), shapes)


def put(buffers: PyTree, index: Any, values: PyTree) -> PyTree:
    return jax.tree.map(
        lambda all_, one: jax.lax.dynamic_update_index_in_dim(all_, one, index, 0), buffers, values
    )


@compiled_whole()
def scan(
    spec: Spec,
    rows: int,
    settings: Settings,
    state: State,
    data: PyTree,
    count: Any,
    first_record: Any,
    stride: Any,
) -> tuple[State, Info, tuple[Sites, Sites]]:
    """Take the first `count` steps of `data`. As that is traced, one program serves any length.

    `data` is (x, y, gaps). A fourth entry marks trial steps, which leave the state as it was.
    """
    capacity = len(data[1])

    def one_step(state: State, index: Any) -> tuple[State, Info]:
        x, y, gaps, *trial = take(data, index)
        batch = make_batch(spec.model, x, y)
        following, info = step(spec, state, batch, total_gap(gaps), settings.num_samples)
        following = optax.tree.where(trial[0], state, following) if trial else following
        return revisit.when_due(spec, following) if settings.revisits else following, info

    def snapshot(state: State) -> tuple[Sites, Sites]:
        return settings.record.of_state(spec, state)

    def body(index: Any, carry: PyTree) -> PyTree:
        state, infos, records = carry
        state, info = traced_once(state, index)
        if settings.record:
            slot, offset = jnp.divmod(index - first_record, stride)
            records = jax.lax.cond(
                offset == 0, lambda: put(records, slot, snapshot(state)), lambda: records
            )
        return state, put(infos, index, info), records

    traced_once = jax.jit(one_step, inline=True)
    zero = jnp.zeros((), jnp.int32)
    infos = empty(traced_once.eval_shape(state, zero)[1], capacity)
    records = empty(jax.eval_shape(snapshot, state), min(capacity, settings.max_records))
    return jax.lax.fori_loop(zero, jnp.asarray(count, jnp.int32), body, (state, infos, records))


def as_history(settings: Settings, infos: Info, rows: int, path: Path | None) -> History:
    """Lay the steps' rows end to end, without the padding."""
    fields = {name: value for name, value in vars(infos).items() if not name.startswith("_")}

    def end_to_end(steps: jax.Array) -> jax.Array:
        return steps.reshape(-1, *steps.shape[2:])[:rows]

    def draws_first(steps: jax.Array) -> jax.Array:
        draws = steps.swapaxes(0, 1)
        return draws.reshape(len(draws), -1, *draws.shape[3:])[:, :rows]

    fields |= {name: jax.tree.map(end_to_end, fields[name]) for name in PER_ROW}
    fields["draws"] = jax.tree.map(draws_first, infos.draws)
    return History(**fields, path=path, batch_size=settings.batch_size)


def row_gaps(dt: Any, first: int, rows: int, batch_size: int, xp: Any) -> Any:
    """Each row's gap. A step's whole time goes to its first row."""
    if dt.ndim:
        return dt
    return xp.where(xp.arange(first, first + rows) % batch_size == 0, dt, xp.zeros_like(dt))
