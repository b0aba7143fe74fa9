"""Filters against River's forest for the same task, on the same rows, one at a time."""

import argparse
import functools

import jax
import numpy as np

import bnn_drift as bd
from benchmarks import _river
from benchmarks._table import Table
from benchmarks.speed.cliffs import LIKELIHOODS, Cell
from benchmarks.speed.timing import cells_of, race

ROWS = 8192
_CLASSIFYING = "bernoulli", "categorical"


def _serve(flt: bd.Filter, state: bd.State, x: np.ndarray, y: np.ndarray) -> None:
    for row in range(len(y)):
        state, info = flt.step(state, x[row : row + 1], y[row : row + 1])
        info.prediction.item()  # a service waits for each answer


def _forest(likelihood: str, rows: list[_river.Row], y: np.ndarray) -> np.ndarray:
    classes = likelihood in _CLASSIFYING
    learn = _river.probabilities if classes else _river.predictions
    return learn(_river.forest_for(classes=classes, seed=0), rows, y)


def river(table: Table, options: argparse.Namespace) -> None:
    _race(table, options, [Cell(own, covariance="default") for own in ("gaussian", "bernoulli")])


def mean_field(table: Table, options: argparse.Namespace) -> None:
    _race(table, options, [Cell(own) for own in LIKELIHOODS])


def _race(table: Table, options: argparse.Namespace, filters: list[Cell]) -> None:
    for cell in filters:
        likelihood = cell.likelihood
        flt, (x, y) = cell.filter(), cell.rows(ROWS)
        given = flt.init(jax.random.key(0)), x, y
        works = [
            functools.partial(_forest, likelihood, _river.rows_of(x), y),
            functools.partial(flt.run, *given),
        ]
        if likelihood in ("gaussian", "bernoulli"):
            works.append(functools.partial(_serve, flt, *given))
        peer, ours, *live = race(*works, repeats=options.repeats)

        forest = f"River's forest {'classifier' if likelihood in _CLASSIFYING else 'regressor'}"
        ratio, cells = peer.median / ours.median, cells_of(ROWS, peer, ours)
        aim = 1 if cell.covariance == "default" else 8 if likelihood == "bernoulli" else 4
        cells = [f"run, {likelihood}, a row", forest, *cells, f"{ratio:.1f}× faster"]
        table.row(*cells, value=ratio, low=aim)
        for own in live:
            ratio, cells = own.median / peer.median, cells_of(ROWS, peer, own)
            cells = [f"step, {likelihood}", forest, *cells, f"{ratio:.1f}× the time"]
            table.row(*cells, value=ratio, high=1.5)
