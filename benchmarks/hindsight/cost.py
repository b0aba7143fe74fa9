"""What learned rates and smoothing cost, and whether `auto` would gain by learning rates too."""

import argparse
import functools

import jax
import numpy as np

import bnn_drift as bd
from benchmarks import _streams
from benchmarks._table import Table
from benchmarks.hindsight import paths
from benchmarks.speed.timing import race


def times(table: Table, options: argparse.Namespace) -> None:
    x, y, _ = paths.simulate(np.full((options.rows, len(paths.RATES)), 0.998), 0)
    network, full = bd.models.mlp(x.shape[1]), paths.INFERENCES["full"]
    for work, model, inference, per, recorded in (
        ("4 weights, full", paths.MODEL, full, "parameter", {"record": "w"}),
        ("network, mean-field", network, None, "site", {"at": x[:10]}),
        ("network, full", network, full, "site", {"at": x[:10]}),
    ):
        fixed, adaptive = (
            functools.partial(flt.run, flt.init(jax.random.key(0)), x, y)
            for drift in (bd.drift.fixed(delta=1e-3), bd.drift.adaptive(per))
            for flt in [bd.Filter(model, drift, inference)]
        )
        rivals = {
            "fixed": fixed,
            f"adaptive, per {per}": adaptive,
            "fixed, smoothed": functools.partial(fixed, smooth=True, **recorded),
            "the same, one path": functools.partial(fixed, smooth=True, num_paths=1, **recorded),
        }
        for name, own in zip(rivals, race(*rivals.values(), repeats=3), strict=True):
            table.note(work, name, "µs a row", "", round(1e6 * own.median / len(y)))


def real(table: Table, options: argparse.Namespace) -> None:
    """Beside `auto`, whose own log loss `benchmarks.real_streams` reports."""
    drifts = {
        "auto": bd.drift.auto(),
        "adaptive": bd.drift.adaptive(),
        "both": [*bd.drift.auto(), bd.drift.adaptive()],
    }
    for name in _streams.COLUMNS:
        stream = _streams.standardized(options.data, name)
        runs = [
            functools.partial(flt.run, flt.init(jax.random.key(0)), stream.x, stream.y)
            for flt in (bd.Filter(stream.model, drift) for drift in drifts.values())
        ]
        seconds = np.array([own.median for own in race(*runs, repeats=3)])
        losses = np.array([-np.nanmean(run()[1].log_predictive) for run in runs])
        found = zip(drifts, losses - losses[0], seconds / seconds[0], strict=True)
        for drift, excess, ratio in list(found)[1:]:
            result = f"{excess:+.3f}; {ratio:.1f}×"
            table.note(name, drift, "log loss above auto's; time over auto's", "", result)
