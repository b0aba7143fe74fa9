"""Running a stream of any length from the host, in blocks of one compiled size."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._filter import revisit
from bnn_drift._filter.loop import scan
from bnn_drift._filter.loop.delay import Laggard
from bnn_drift._filter.loop.scan import Settings
from bnn_drift._filter.loop.tape import Tape
from bnn_drift._filter.records import Records
from bnn_drift._filter.results import History, Info, Path
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._filter.trouble import warn_of_scale, warn_of_trouble
from bnn_drift._filter.validation import check_gaps
from bnn_drift._util import PyTree, count_rows, is_traced, on_one_device, take
from bnn_drift.models import Model, check_inputs, check_targets, in_layout, readable


def _concatenate(trees: list[PyTree]) -> PyTree:
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *a: np.concatenate(a), *trees)


def _blocks(
    model: Model, settings: Settings, chunks: Iterable[Any], dt: Any, block_rows: int
) -> Iterator[PyTree]:
    """(x, y, gaps) of `block_rows` rows each, but for the last, however the chunks were cut."""
    pending, held, seen = [], 0, 0
    for chunk in chunks:
        if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3):
            raise TypeError(
                "run() needs x and y, or an iterable of (x, y) or (x, y, dt) chunks; "
                f"got a chunk of type {type(chunk).__name__}"
            )
        targets = next(iter(chunk[1].values())) if isinstance(chunk[1], Mapping) else chunk[1]
        if np.shape(targets)[:1] == (0,):
            continue
        x = jax.tree.map(np.asarray, in_layout(model, chunk[0]))
        rows = count_rows(x)
        y = np.asarray(check_targets(model, chunk[1], rows))
        own_dt = np.asarray(check_gaps(chunk[2], rows) if len(chunk) == 3 else check_gaps(dt))
        gaps = scan.row_gaps(own_dt, seen, rows, settings.batch_size, np)
        first, seen, start = seen, seen + rows, 0
        while start < rows:
            part = slice(start, min(rows, start + block_rows - held))
            # Cast a block at a time, and copy: a reader may reuse its buffer for the next chunk.
            piece = check_inputs(model, take(x, part), first + start), y[part], gaps[part]
            pending.append(jax.tree.map(np.array, piece))
            held, start = held + part.stop - start, part.stop
            if held == block_rows:
                yield _concatenate(pending)
                pending, held = [], 0
    if held:
        yield _concatenate(pending)


def is_chunked(x: Any) -> bool:
    return isinstance(x, Iterable) and not isinstance(x, Mapping) and not hasattr(x, "shape")


def suits_the_host(*arguments: PyTree) -> bool:
    """False for what is traced or spread over devices, which NumPy cannot cut into blocks."""
    return not is_traced(arguments) and on_one_device(arguments)


@compiled()
def run_whole(
    spec: Spec, settings: Settings, state: State, x: PyTree, y: jax.Array, dt: jax.Array
) -> tuple[State, History]:
    """A run as a single program, for use under transformations and across devices."""
    rows = len(y)
    steps = -(-rows // settings.batch_size)
    gaps = scan.row_gaps(dt, 0, rows, settings.batch_size, jnp)
    data = scan.as_steps(spec.model, (x, y, gaps), steps, settings.batch_size, jnp)
    stride = settings.stride(steps)
    laggard = Laggard(spec, settings, state)
    state, infos, records = scan.scan(
        spec, settings.batch_size, settings, state, data, steps, 0, stride
    )
    if settings.delay:
        infos = laggard.rescore(data, infos)
    path = None
    if settings.record:
        recorded = jnp.arange(0, steps, stride)
        mean, scale = take(records, slice(len(recorded)))
        path = Path(step=recorded, mean=mean, scale=scale)
    return state, scan.as_history(settings, infos, rows, path)


def run_at_once(
    spec: Spec, settings: Settings, state: State, *data: PyTree
) -> tuple[State, History]:
    state, history = run_whole(spec, settings, state, *data)
    if readable(history.skipped) and readable(history.outlier):
        warn_of_trouble(history)
    return state, history


def run_blocks(
    spec: Spec,
    settings: Settings,
    state: State,
    chunks: Iterable[Any],
    dt: Any,
    total_rows: int | None,
    progress: bool,
) -> tuple[State, History]:
    from tqdm.auto import tqdm

    capacity, size = scan.block_steps(spec, settings), settings.batch_size
    tapes, path, steps, rows = None, None, 0, 0
    laggard = Laggard(spec, settings, state)
    bar = tqdm(total=total_rows, unit=" rows", disable=not progress)
    # Nothing here is traced, so it is evaluated at once even inside someone's jit.
    with bar, jax.core.eval_context():
        for whole in _blocks(spec.model, settings, chunks, dt, capacity * size):
            if not steps:
                warn_of_scale(spec, whole[0], whole[1], stacklevel=4)
            while len(whole[1]):
                spare = state._early and state._early.steps_to_spare(size)
                cut = size * (spare or capacity)
                block, whole = take(whole, slice(cut)), take(whole, slice(cut, None))
                count = math.ceil(len(block[1]) / size)
                stride = settings.stride(max(steps + count, math.ceil((total_rows or 0) / size)))
                first = -steps % stride
                data = scan.as_steps(spec.model, block, capacity, size, np)
                state, info, records = _advance(spec, settings, state, data, count, first, stride)
                if settings.delay:
                    info = laggard.rescore(take(data, slice(count)), info)
                tapes = tapes or jax.tree.map(Tape, info)
                jax.tree.map(Tape.append, tapes, info)
                if settings.record:
                    path = _extend(path, steps + np.arange(first, count, stride), records, stride)
                steps, rows = steps + count, rows + len(block[1])
                bar.update(len(block[1]))
    if tapes is None:
        raise ValueError("The stream is empty: it gave no rows")
    history = scan.as_history(settings, jax.tree.map(Tape.finish, tapes), rows, path)
    warn_of_trouble(history)
    return state, jax.device_put(history)


def pass_over(spec: Spec, state: State, batch_size: int, rows: PyTree) -> State:
    """The state after (x, y, gaps), with no visits, by the compiled code of a plain `run`."""
    settings = Settings(batch_size=batch_size, revisits=False)
    steps, on_host = -(-len(rows[1]) // batch_size), suits_the_host(spec, state, rows)
    capacity = scan.block_steps(spec, settings) if on_host else steps
    for first in range(0, steps, capacity):
        block = take(rows, slice(first * batch_size, (first + capacity) * batch_size))
        data = scan.as_steps(spec.model, block, capacity, batch_size, np if on_host else jnp)
        count = min(capacity, steps - first)
        state = scan.scan(spec, batch_size, settings, state, data, count, 0, 1)[0]
    return state


def _advance(
    spec: Spec, settings: Settings, state: State, data: PyTree, count: int, first: int, stride: int
) -> tuple[State, Info, PyTree]:
    """The steps of a block, after none but the last of which the early rows can be due."""
    plain = dataclasses.replace(settings, revisits=False)
    last, *found = scan.scan(spec, settings.batch_size, plain, state, data, count, first, stride)
    (info, records), state = jax.device_get(found), revisit.when_due(spec, last)
    slot, offset = divmod(count - 1 - first, stride)
    if state is not last and settings.record and offset == 0 <= slot:
        records = jax.device_get(scan.put(records, slot, _record(spec, settings.record, state)))
    return state, take(info, slice(count)), records


@compiled()
def _record(spec: Spec, records: Records, state: State) -> PyTree:
    return records.of_state(spec, state)


def _extend(path: Path | None, steps: Any, records: PyTree, stride: int) -> Path:
    mean, scale = take(records, slice(len(steps)))
    new = Path(step=steps.astype(np.int32), mean=mean, scale=scale)
    return new if path is None else _concatenate([take(path, path.step % stride == 0), new])
