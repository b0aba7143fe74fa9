"""Filters beside the least that their work can cost: bare Kalman filters, and a bare call."""

import argparse
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks._table import Table
from benchmarks.speed.cliffs import FEATURES, HIDDEN, Cell
from benchmarks.speed.timing import cells_of, race

ROWS, _NOISE = 1024, 0.1
_SIZE = (FEATURES + 2) * HIDDEN + 1
_GAMMAS = 1 - np.geomspace(1e-6, 1e-1, 8, dtype=np.float32)


def _network(weights: jax.Array, x: jax.Array) -> jax.Array:
    first = weights[: -HIDDEN - 1].reshape(FEATURES + 1, HIDDEN)
    hidden = jnp.tanh(jnp.sum(jnp.append(x, 1)[:, None] * first, axis=0))
    return jnp.sum(jnp.append(hidden, 1) * weights[-HIDDEN - 1 :])


def _member(gamma: jax.Array, belief: Any, x: jax.Array, y: jax.Array) -> Any:
    """An extended Kalman filter with known noise and no checks."""
    mean, spread = gamma * belief[0], belief[1]
    prediction, slopes = jax.value_and_grad(_network)(mean, x)
    full, fresh = spread.ndim == 2, (1 - gamma**2) / FEATURES
    cross = gamma**2 * (spread @ slopes if full else spread * slopes) + fresh * slopes
    gain = cross / (jnp.sum(cross * slopes) + _NOISE)
    change = fresh * jnp.eye(_SIZE) - jnp.outer(gain, cross) if full else fresh - gain * cross
    return (mean + gain * (y - prediction), gamma**2 * spread + change), prediction


@jax.jit
def _bank(beliefs: Any, *rows: jax.Array) -> Any:
    step = functools.partial(jax.vmap(_member, (0, 0, None, None)), _GAMMAS)
    return jax.lax.scan(lambda now, row: step(now, *row), beliefs, rows)


def bare(covariance: str, x: np.ndarray, y: np.ndarray) -> Any:
    spread = (np.eye if covariance == "full" else np.ones)(_SIZE) / FEATURES
    mean = np.random.default_rng(0).normal(0, FEATURES**-0.5, _SIZE)
    beliefs = tuple(jnp.stack([own] * len(_GAMMAS)) for own in (mean, spread))
    return functools.partial(_bank, beliefs, x, y)


def floors(table: Table, options: argparse.Namespace) -> None:
    for covariance in ("diagonal", "full"):
        cell = Cell(covariance=covariance)
        flt, (x, y) = cell.filter(), cell.rows(ROWS)
        run = functools.partial(flt.run, flt.init(jax.random.key(0)), x, y)
        peer, ours = race(bare(covariance, x, y), run, repeats=options.repeats)
        ratio, cells = ours.median / peer.median, cells_of(ROWS, peer, ours)
        cells = [f"run, {covariance}, a row", "bare filters", *cells, f"{ratio:.1f}× the time"]
        if covariance == "full":
            table.row(*cells, value=ratio, high=2)
        else:
            table.note(*cells)

    call, number = jax.jit(lambda state, row: (state + row, state * row)), np.ones(1, np.float32)

    def calls() -> None:
        state = number
        for _ in range(ROWS):
            state, answer = call(state, number)
            answer.item()

    (own,) = race(calls, repeats=options.repeats)
    table.note("A bare compiled call, read", "", *cells_of(ROWS, own), "", "")
