"""What an accelerator is bought for: many filters at once, and one very large network."""

import argparse
import functools
from collections.abc import Callable

import jax
import numpy as np
import optax

import bnn_drift as bd
from benchmarks._table import Table
from benchmarks.speed.steps import RATE, Problem
from benchmarks.speed.timing import cells_of, race

# Layer sizes, batch size, steps in one timed call, and filters.
MANY = ((8, 32, 32, 2), 1, 20, 1000)
HUGE = ((784, 2048, 2048, 2048, 10), 128, 3, None)


def _measure(table: Table, label: str, make: Callable[[], Problem], repeats: int) -> None:
    problem, adam = make(), optax.adam(RATE)
    peer, ours = race(problem.svi(adam), problem.elbo(adam), repeats=repeats)
    ratio, cells = peer.median / ours.median, cells_of(problem.steps, peer, ours)
    table.row(label, "NumPyro SVI", *cells, f"{ratio:.2f}× faster", value=ratio, low=1)
    if jax.default_backend() != "cpu":
        with jax.default_device(jax.devices("cpu")[0]):
            (peer,) = race(make().elbo(adam), repeats=repeats)
        ratio, cells = peer.median / ours.median, cells_of(problem.steps, peer, ours)
        table.row(label, "the same on the CPU", *cells, f"{ratio:.1f}× faster", value=ratio, low=1)


def throughput(table: Table, options: argparse.Namespace) -> None:
    repeats = min(options.repeats, 3)
    _measure(table, f"ELBO step, {MANY[3]:,} filters under vmap", lambda: Problem(*MANY), repeats)
    label = f"ELBO step, {'-'.join(map(str, HUGE[0]))}, batch {HUGE[1]}"
    _measure(table, label, lambda: Problem(*HUGE), repeats)


def streams(table: Table, options: argparse.Namespace) -> None:
    """The default filter on a small network, each with rows of its own."""
    flt, rows, counts = bd.Filter(bd.models.mlp(8)), 8, (1_000, 10_000)

    @jax.jit
    @jax.vmap
    def scores(key: jax.Array, data: jax.Array) -> jax.Array:
        return flt.run(flt.init(key), data[:, 1:], data[:, 0])[1].log_predictive

    works = []
    for count in counts:
        data = np.random.default_rng(0).standard_normal((count, rows, 9), np.float32)
        works.append(functools.partial(scores, jax.random.split(jax.random.key(0), count), data))
    few, many = race(*works, repeats=min(options.repeats, 3))
    cells = [*cells_of(rows * counts[0], few), *cells_of(rows * counts[1], many)]
    ratio = many.median / few.median * counts[0] / counts[1]
    label = f"{counts[1]:,} filters under vmap, a row", f"{counts[0]:,} filters"
    table.row(*label, *cells, f"{ratio:.2f}× the time", value=ratio, high=1.2)
