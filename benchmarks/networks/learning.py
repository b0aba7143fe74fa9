"""The default filter and Adam on the same network and the same images."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import bnn_drift as bd
from benchmarks._table import Table
from benchmarks.networks import data, peers

NETWORKS = {"dense": peers.dense, "convolutional": peers.Convolutional}
_TURNS, _EPOCHS = (0, 45, 90), 10


def _sources(options: argparse.Namespace) -> Iterator[tuple[str, Path | None]]:
    yield "Digits", None
    if options.fashion:
        yield "Fashion-MNIST", options.fashion


def _flat(pixels: np.ndarray, angles: tuple[float, ...]) -> np.ndarray:
    return data.turned(pixels, angles).reshape(len(pixels), -1)


def _filtered(flt: bd.Filter, seed: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    history = flt.run(flt.init(jax.random.key(seed)), x, y, batch_size=peers.BATCH)[1]
    return np.asarray(history.prediction)


def _classifier(net: Any, **options: Any) -> Any:
    return bd.models.from_module(net, np.zeros((2, 784)), likelihood="categorical", **options)


def _average(runs: list[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    """Each method's measures over the seeds. A run is the labels, then each one's probabilities."""
    return list(np.mean([[peers.measures(own, y) for own in rest] for y, *rest in runs], axis=0))


def scratch(table: Table, options: argparse.Namespace) -> None:
    pooled = {}
    for name in options.networks:
        flt = bd.Filter(_classifier(NETWORKS[name](0)))
        for source, folder in _sources(options):
            runs = []
            for seed in range(options.seeds):
                pixels, y = data.images(folder, seed, options.rows)
                x = _flat(pixels, _TURNS)
                runs.append(
                    (y, peers.best_adam(NETWORKS[name](seed), x, y), _filtered(flt, seed, x, y))
                )
            adam, ours = _average(runs)
            aims = {"low": round(adam[0], 3)}, {"high": round(adam[1] - 0.05, 3)}, {"high": 0.04}
            measures = "accuracy", "log loss", "calibration error"
            for measure, peer, own, aim in zip(measures, adam, ours, aims, strict=True):
                table.row(source, name, measure, peer, own, value=own, **aim)
            pooled[f"{source}, {name}"] = [np.concatenate(own) for own in zip(*runs, strict=True)]
    if options.figure:
        _draw_reliability(pooled).savefig(options.figure, dpi=90)


def last_layer(table: Table, options: argparse.Namespace) -> None:
    """The peer here is a diagonal covariance."""
    model = _classifier(peers.dense(0))
    rules = (bd.inference.gauss_newton(kind) for kind in ("diagonal", "last_layer"))
    filters, runs = [bd.Filter(model, inference=rule) for rule in rules], []
    for seed in range(options.seeds):
        pixels, y = data.images(None, seed, options.rows)
        runs.append((y, *(_filtered(flt, seed, _flat(pixels, _TURNS), y) for flt in filters)))
    diagonal, full = _average(runs)
    table.note("Digits", "dense, full last layer", "log loss", diagonal[1], full[1])


def pretrained(table: Table, options: argparse.Namespace) -> None:
    """Adam trains on a third of the images, upright, and the rest are the stream."""
    known = options.rows // 3
    for source, folder in _sources(options):
        runs: dict[tuple[str, int], list[Any]] = {}
        for seed in range(options.seeds):
            pixels, y = data.images(folder, seed, options.rows)
            upright = _flat(pixels[:known], (0,))
            net, _ = peers.adam(peers.dense(seed), upright, y[:known], 3e-3, _EPOCHS)
            for train in ("all", "last"):
                flt = bd.Filter(_classifier(net, pretrained=True, train=train))
                for angle in (45, 0):
                    x, later = _flat(pixels[known:], (angle,)), y[known:]
                    found = peers.best_adam(net, x, later), _filtered(flt, seed, x, later)
                    runs.setdefault((train, angle), []).append((later, *found))
        for (train, angle), own in runs.items():
            adam, ours = (found[1] for found in _average(own))
            cells = f"{source}, turned by {angle}°", f"pretrained, train={train!r}", "log loss"
            if (train, angle) == ("all", 45):
                table.row(*cells, adam, ours, value=ours, high=round(adam, 3))
            else:
                table.note(*cells, adam, ours)


def _draw_reliability(pooled: dict[str, list[np.ndarray]]) -> Figure:
    figure = Figure((2.9 * len(pooled), 3.2), layout="constrained")
    panels = figure.subplots(1, len(pooled), sharey=True, squeeze=False)[0]
    for ax, (title, (y, *methods)) in zip(panels, pooled.items(), strict=True):
        ax.plot([0, 1], [0, 1], color="0.7", linewidth=1)
        for label, shares in zip(("Adam", "bnn_drift"), methods, strict=True):
            counts, sure, right = peers.reliability(shares, y)
            ax.plot(sure[counts >= 30], right[counts >= 30], "o-", markersize=3, label=label)
        ax.set(title=title, xlabel="Confidence")
    panels[0].set_ylabel("Accuracy")
    panels[0].legend(frameon=False)
    return figure
