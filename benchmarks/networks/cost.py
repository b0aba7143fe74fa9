"""What a Flax network costs: its time beside the built-in one's, and its memory."""

import argparse
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np

import bnn_drift as bd
from benchmarks._table import Table
from benchmarks.networks import data, peers
from benchmarks.speed.growth import peak_megabytes
from benchmarks.speed.timing import race

_WIDE = (768, 512)


def twin(table: Table, options: argparse.Namespace) -> None:
    pixels, y = data.images(None, 0, options.rows)
    x = pixels.reshape(len(y), -1)
    filters = (
        bd.Filter(
            bd.models.mlp(784, 10, hidden=(64,), activation="relu", likelihood="categorical")
        ),
        bd.Filter(bd.models.from_module(peers.dense(0), x[:2], likelihood="categorical")),
    )
    key = jax.random.key(0)
    runs = (functools.partial(f.run, f.init(key), x, y, batch_size=peers.BATCH) for f in filters)
    built_in, flax = (timing.median for timing in race(*runs, repeats=5))
    cells = "Digits", "dense, mlp then Flax", "seconds", built_in, flax
    table.row(*cells, value=flax / built_in, high=1.3)


def _peak(pretrained: bool) -> tuple[int, float]:
    random = np.random.default_rng(0)
    x, y = random.random((320, 784), np.float32), random.integers(0, 10, 320)
    net = peers.dense(0, _WIDE)
    model = bd.models.from_module(net, x[:2], likelihood="categorical", pretrained=pretrained)
    flt = bd.Filter(model)
    state, _ = flt.run(flt.init(jax.random.key(0)), x, y, batch_size=peers.BATCH)
    jax.block_until_ready(flt.moments(state, x))
    return model.size, peak_megabytes() / 1e3


def memory(table: Table, options: argparse.Namespace) -> None:
    for pretrained in (False, True):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            size, peak = fresh.submit(_peak, pretrained).result()
        network = f"{size:,} parameters" + (", pretrained" if pretrained else "")
        table.row("Ten batches, then moments", network, "peak GB", "", peak, value=peak, high=2)
