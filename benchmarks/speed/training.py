"""A training step against NumPyro's SVI and against plain SGD."""

import argparse
from collections.abc import Callable

import jax
import optax

import bnn_drift as bd
from benchmarks._table import Table
from benchmarks.speed.steps import RATE, Problem, Work
from benchmarks.speed.timing import cells_of, race

# Layer sizes, batch size, and steps in one timed call.
SMALL = ((8, 32, 32, 2), 1, 2000)
MEDIUM = ((784, 100, 100, 10), 16, 200)
LARGE = ((784, 256, 256, 256, 256, 10), 128, 20)


def _label(kind: str, size: tuple[tuple[int, ...], int, int]) -> str:
    return f"{kind}, {'-'.join(map(str, size[0]))}, batch {size[1]}"


def elbo(table: Table, options: argparse.Namespace) -> None:
    on_cpu = jax.default_backend() == "cpu"
    for size, least in ((SMALL, 4), (MEDIUM, 3), (LARGE, 1.5)):
        problem, optimizer = Problem(*size), optax.adam(RATE)
        peer, ours = race(problem.svi(optimizer), problem.elbo(optimizer), repeats=options.repeats)
        ratio, cells = peer.median / ours.median, cells_of(problem.steps, peer, ours)
        cells = [_label("ELBO step", size), "NumPyro SVI", *cells, f"{ratio:.2f}× faster"]
        table.row(*cells, value=ratio, low=least if on_cpu else 1)


def _against_sgd(
    table: Table,
    options: argparse.Namespace,
    kind: str,
    size: tuple[tuple[int, ...], int, int],
    make: Callable[[Problem], Work],
    most: float | None = None,
) -> None:
    problem, sgd = Problem(*size), optax.sgd(RATE)
    peer, ours = race(problem.optimizer(sgd), make(problem), repeats=3 * options.repeats)
    ratio, cells = ours.median / peer.median, cells_of(problem.steps, peer, ours)
    label = _label(f"{kind} step", size)
    cells = [label, "optax.sgd", *cells, f"{ratio:.2f}× the time"]
    if most is None:
        table.note(*cells)
    else:
        table.row(*cells, value=ratio, high=most)


def soft_reset(table: Table, options: argparse.Namespace) -> None:
    optimizer = bd.optim.soft_reset(optax.sgd(RATE))
    _against_sgd(table, options, "Soft Reset", LARGE, lambda own: own.optimizer(optimizer), 1.3)


def gauss_newton(table: Table, options: argparse.Namespace) -> None:
    cheapest, default = (
        bd.inference.gauss_newton("diagonal", cg_steps=1),
        bd.inference.gauss_newton(),
    )
    kind = "Gauss-Newton, diagonal, cg_steps=1, uncalibrated"
    _against_sgd(table, options, kind, MEDIUM, lambda own: own.filter(cheapest, calibrate=False), 4)
    _against_sgd(table, options, "Default Gauss-Newton", MEDIUM, lambda own: own.filter(default))
