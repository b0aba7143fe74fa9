"""Smoothing a stream of any length in blocks, with a bounded number of beliefs in memory."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._filter.hindsight import passes
from bnn_drift._filter.hindsight.blocks import Blocks, in_reverse
from bnn_drift._filter.hindsight.schedule import Account, best_account, is_in_doubt
from bnn_drift._filter.loop import Settings, block_steps, suits_the_host
from bnn_drift._filter.posterior import floats_in
from bnn_drift._filter.records import Records
from bnn_drift._filter.results import History, Path
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._util import PyTree, call_on_any_mesh, checks, take
from bnn_drift.inference import VarianceScaled

_MOST_FLOATS = 2**25
"""In the beliefs of one block, and in the saved states of each level of `in_reverse`."""
_FEWEST_SAVED = 8
_FLOATS_IN_PATHS, _FEWEST_PATHS, _MOST_PATHS = 2**15, 16, 1000


def check_request(
    spec: Spec, smooth: bool, num_paths: int | None, records: Records, chunked: bool
) -> None:
    if num_paths is not None:
        checks.count("num_paths", num_paths)
        if not smooth:
            raise ValueError("num_paths counts draws of the smoothed path, so it needs smooth=True")
    if smooth and not records:
        raise ValueError(
            "There is nothing to smooth: name sites with record=[...], or give inputs as at= to "
            "smooth the function there"
        )
    if smooth and isinstance(spec.inference.temperature, VarianceScaled):
        raise ValueError(
            "A filter with variance_scaled temperatures cannot be smoothed: its variances are not "
            "those of a posterior, and the smoother weighs past and future by them. Use a number "
            "as the temperature."
        )
    if smooth and chunked:
        raise TypeError(
            "Chunks cannot be smoothed, since the smoother reads the rows again, from the last to "
            "the first. Give x and y as arrays; np.memmap serves for more than fits in memory."
        )


def smooth(
    spec: Spec,
    settings: Settings,
    ends: tuple[State, State],
    rows: PyTree,
    history: History,
    num_paths: int | None,
    progress: bool,
) -> History:
    """The history of a run between two states over the rows (x, y, dt), given them all."""
    state, last = ends
    if num_paths is None:
        num_paths = min(max(_FLOATS_IN_PATHS // spec.model.size, _FEWEST_PATHS), _MOST_PATHS)
    if is_in_doubt(spec) and spec.smoothing != spec.inference.form:  # the belief is made anew
        exact = dataclasses.replace(spec.inference, form=spec.smoothing, exact_rows=math.inf)
        spec = dataclasses.replace(spec, inference=exact)
    per_step = floats_in(state._belief) // spec.members + spec.model.size
    capacity = max(1, min(block_steps(spec, settings), _MOST_FLOATS // per_step))

    def read_back(spec: Spec, settings: Settings, run: PyTree, xp: Any) -> Path:
        state, last, rows, history = run
        blocks = Blocks(spec, settings, jax.tree.map(xp.asarray, rows), history, capacity, xp)
        state, width = passes.one_belief(spec, state, last, blocks.schedule.weights)
        spec = dataclasses.replace(spec, width=width)
        shown = progress and xp is np
        records = _records_backwards(spec, settings, (state, last), blocks, num_paths, shown)
        found = [take(jax.tree.map(xp.asarray, own), slots) for own, slots in records]
        mean, scale, draws = jax.tree.map(lambda *parts: xp.concatenate(parts), *reversed(found))
        draws = jax.tree.map(lambda own: own.swapaxes(0, 1), draws)
        filtered = history.path
        return Path(step=filtered.step, mean=mean, scale=scale, draws=draws, filtered=filtered)

    given = spec, settings, (state, last, rows, history)
    if not suits_the_host(given):
        path = call_on_any_mesh(functools.partial(read_back, xp=jnp), *given)
        return dataclasses.replace(history, path=path)
    with jax.core.eval_context():  # at once, even inside someone's jit
        path = read_back(*given, np)
    return dataclasses.replace(history, path=jax.device_put(path))


def _records_backwards(
    spec: Spec,
    settings: Settings,
    ends: tuple[State, State],
    blocks: Blocks,
    num_paths: int,
    progress: bool,
) -> Iterator[tuple[PyTree, np.ndarray]]:
    """Each block's records, and the slots that they fill, from the last block to the first."""
    from tqdm.auto import tqdm

    state, last = ends

    def forwards(
        start: State, block: int, account: Account
    ) -> tuple[State, passes.Trail, jax.Array]:
        # With fixed dtypes, so that every account shares one compilation.
        account = Account(pace=jnp.asarray(account.pace, float), decided=jnp.bool(account.decided))
        # Waiting keeps the trails of many blocks from being queued at once.
        return jax.block_until_ready(
            passes.forwards(spec, start, blocks[block], blocks.count(block), account)
        )

    def evidence_of(account: Account) -> jax.Array:
        now, total = state, jnp.zeros(())
        for block in range(len(blocks)):
            now, _, evidence = forwards(now, block, account)
            total += evidence
        return total

    account = best_account(spec, evidence_of)
    starts = in_reverse(
        lambda start, block: forwards(start, block, account)[0],
        state,
        range(len(blocks)),
        most_saved=max(_FEWEST_SAVED, _MOST_FLOATS // floats_in(state)),
    )
    stride, now = settings.stride(blocks.steps), None
    for block, start in tqdm(
        starts, "smoothing", len(blocks), unit=" blocks", disable=not progress
    ):
        end, trails, _ = forwards(start, block, account)
        now = now or passes.turn_around(spec, settings, end, last, num_paths)
        count, first = blocks.count(block), -block * blocks.capacity % stride
        now, records = passes.backwards(
            spec, settings, start, blocks[block], trails, now, count, first, stride
        )
        yield records, 1 + np.arange(len(range(first, count, stride)))
