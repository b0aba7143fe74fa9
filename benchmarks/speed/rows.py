"""Filters against River's forest for the same task, on the same rows, one at a time."""

import argparse
import functools

import jax
import numpy as np

import bnn_drift as bd
from benchmarks import _river
from benchmarks._table import Table
from benchmarks.speed.cliffs import Cell
from benchmarks.speed.timing import cells_of, race

ROWS = 4096


def _serve(flt: bd.Filter, state: bd.State, x: np.ndarray, y: np.ndarray) -> None:
    for row in range(len(y)):
        state, info = flt.step(state, x[row : row + 1], y[row : row + 1])
        info.prediction.item()  # a service waits for each answer


def _forecast_and_serve(flt: bd.Filter, state: bd.State, x: np.ndarray, y: np.ndarray) -> None:
    for row in range(len(y)):
        flt.moments(state, x[row : row + 1]).mean.item()
        state, _ = flt.step(state, x[row : row + 1], y[row : row + 1])


def _forest(likelihood: str, rows: list[_river.Row], y: np.ndarray) -> np.ndarray:
    classes = likelihood == "bernoulli"
    learn = _river.probabilities if classes else _river.predictions
    return learn(_river.forest_for(classes=classes, seed=0), rows, y)


def river(table: Table, options: argparse.Namespace) -> None:
    _race(table, options, [Cell(own, covariance="default") for own in ("gaussian", "bernoulli")])


def mean_field(table: Table, options: argparse.Namespace) -> None:
    _race(table, options, [Cell("bernoulli")])


def wrapper(table: Table, options: argparse.Namespace) -> None:
    from bnn_drift.river import Regressor

    x, y = Cell().rows(ROWS)
    given = _river.rows_of(x), y
    works = (lambda: _forest("gaussian", *given)), (lambda: _river.predictions(Regressor(), *given))
    peer, ours = race(*works, repeats=options.repeats)
    ratio, cells = ours.median / peer.median, cells_of(ROWS, peer, ours)
    cells = ["river.Regressor, a row", "River's forest regressor", *cells, f"{ratio:.2f}× the time"]
    table.row(*cells, value=ratio, high=0.5)


def _race(table: Table, options: argparse.Namespace, filters: list[Cell]) -> None:
    for cell in filters:
        flt, (x, y), likelihood = cell.filter(), cell.rows(ROWS), cell.likelihood
        given = flt, flt.init(jax.random.key(0)), x, y
        works = {"run": bd.Filter.run, "step": _serve, "moments and step": _forecast_and_serve}
        peer, *ours = race(
            functools.partial(_forest, likelihood, _river.rows_of(x), y),
            *(functools.partial(work, *given) for work in works.values()),
            repeats=options.repeats,
        )
        forest = f"River's forest {'classifier' if likelihood == 'bernoulli' else 'regressor'}"
        aims = {"run": 1} if cell.covariance == "default" else {"run": 1 / 12, "step": 1}
        for name, own in zip(works, ours, strict=True):
            ratio, cells = own.median / peer.median, cells_of(ROWS, peer, own)
            cells = [f"{name}, {cell}", forest, *cells, f"{ratio:.3f}× the time"]
            if name in aims:
                table.row(*cells, value=ratio, high=round(aims[name], 3))
            else:
                table.note(*cells)
