"""What the default costs on a regression, beside mean-field beliefs at a network's eight rules."""

import argparse
import functools

import jax
import numpy as np

import bnn_drift as bd
from benchmarks._table import Table
from benchmarks.speed.timing import cells_of, race

ROWS, PARAMETERS = 4096, (4, 12, 24, 48, 50)


def sizes(table: Table, options: argparse.Namespace) -> None:
    rules = [own.plain() for own in bd.drift.auto()]
    for size in PARAMETERS:
        random, model = np.random.default_rng(0), bd.models.linear(size - 2)
        x = random.normal(size=(ROWS, size - 2))
        y = x.sum(1) / size**0.5 + 0.3 * random.normal(size=ROWS)
        runs = []
        for flt in bd.Filter(model, rules, bd.inference.gauss_newton("diagonal")), bd.Filter(model):
            past_the_early_rows, _ = flt.run(flt.init(jax.random.key(0)), x[:600], y[:600])
            runs.append(functools.partial(flt.run, past_the_early_rows, x, y))
        peer, ours = race(*runs, repeats=options.repeats)
        ratio, cells = ours.median / peer.median, cells_of(ROWS, peer, ours)
        cells = [f"{size} parameters, a row", "mean-field", *cells, f"{ratio:.1f}× the time"]
        table.row(*cells, value=ratio, high=2)
