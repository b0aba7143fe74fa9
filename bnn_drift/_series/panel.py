"""Many series side by side: each is a lane of one compiled loop."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._series.belief import pack, unpack
from bnn_drift._series.step import Said, step
from bnn_drift.models import series

_ROWS_IN_A_CALL, _MOST_NUMBERS, _MOST_THREADS = 512, 200_000, 8


def lanes_for(count: int, numbers: int) -> int:
    """How many series go into one call. Each count is compiled, and should fit in the cache."""
    fits = (own for own in (16, 4) if 2 * own <= count and own * numbers <= _MOST_NUMBERS)
    return next(fits, 1)


def for_each_group(
    work: Callable[[np.ndarray, np.ndarray], None], owners: np.ndarray, lanes: int
) -> None:
    """Work on owners of like length, with their entries' indices: (lanes, longest), or -1."""
    order = np.argsort(owners, kind="stable")
    codes, starts, lengths = np.unique(owners[order], return_index=True, return_counts=True)

    def work_on(group: np.ndarray) -> None:
        along, indices = np.arange(lengths[group[0]]), np.full((lanes, lengths[group[0]]), -1)
        own = order.take(starts[group, None] + along, mode="clip")
        indices[: len(group)] = np.where(along < lengths[group, None], own, -1)
        with jax.enable_x64():
            work(codes[group], indices)

    first, *rest = np.split(np.argsort(-lengths, kind="stable"), range(lanes, len(codes), lanes))
    work_on(first)  # alone, so that it compiles for all
    if rest:
        # A call's arrays are too small for XLA to share among the cores.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            list(pool.map(work_on, rest))


def _empty(shape: tuple[int, ...], members: int, xp: Any) -> Said:
    of_members = Said._fields[: Said._fields.index("rows")]
    return Said(*(xp.zeros(shape + (members,) * (name in of_members)) for name in Said._fields))


@functools.partial(jax.jit, static_argnums=0)
def _advance(
    structure: series.Structure,
    members: series.Members,
    packed: jax.Array,
    rows: series.Row,
    keeps: jax.Array,
    length: jax.Array,
) -> tuple[jax.Array, Said]:
    def lane(belief: Any, row: series.Row, keep: jax.Array) -> Any:
        later, said = step(structure, members, belief, row)
        return jax.tree.map(functools.partial(jnp.where, keep), later, belief), said

    def lanes(index: Any, beliefs: Any) -> Any:
        return jax.vmap(lane)(beliefs, *jax.tree.map(lambda own: own[:, index], (rows, keeps)))

    def body(index: jax.Array, carry: Any) -> Any:
        beliefs, said = lanes(index, carry[0])
        return beliefs, jax.tree.map(lambda every, own: every.at[:, index].set(own), carry[1], said)

    count = len(members.power)
    start = unpack(structure, count, packed), _empty(keeps.shape, count, jnp)
    beliefs, said = jax.lax.fori_loop(0, length, body, start)
    return jax.vmap(lambda own: pack(own, jnp))(beliefs), said


def advance(
    structure: series.Structure,
    members: series.Members,
    beliefs: list[np.ndarray],
    owners: np.ndarray,
    rows: series.Row,
    keeps: np.ndarray,
) -> tuple[list[np.ndarray], Said]:
    """Predict each row from its owner's belief, which then learns it if it `keeps` it."""
    later, lanes = list(beliefs), lanes_for(len(beliefs), len(beliefs[0]))
    width, found = _ROWS_IN_A_CALL // lanes, _empty(owners.shape, len(members.power), np)
    # Memory that a worker took would not be used again by the next call's workers.
    for code in np.unique(owners):
        later[code] = np.empty_like(beliefs[code])

    def advance_group(codes: np.ndarray, indices: np.ndarray) -> None:
        packed = np.stack([beliefs[code] for code in np.resize(codes, lanes)])
        for start in range(0, indices.shape[1], width):
            part = indices[:, start : start + width]
            own = np.pad(part, [(0, 0), (0, width - part.shape[1])], constant_values=-1)
            given = series.Row(*(field[own] for field in rows)), keeps[own] & (own >= 0)
            packed, said = _advance(structure, members, packed, *given, part.shape[1])
            for every, new in zip(found, said, strict=True):
                every[own[own >= 0]] = np.asarray(new)[own >= 0]
        for code, belief in zip(codes, np.asarray(packed), strict=False):
            later[code][:] = belief

    for_each_group(advance_group, owners, lanes)
    return later, found
