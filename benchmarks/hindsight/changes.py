"""`bd.changes` on series that people marked, and on streams whose changes are known."""

import argparse
import functools
import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import signal

import bnn_drift as bd
from benchmarks._table import Table
from benchmarks.hindsight import families, marks, peers
from benchmarks.speed.timing import seconds

ROWS = 500
AIMS = {"F1": 0.75, "cover": 0.70}
_PENALTIES = 5.0 * 1.6 ** np.arange(11)
_TUNING_SEEDS = 10_000
"""The first of those on which PELT's penalty is chosen."""
_TIME = np.linspace(0, 1, ROWS)
_STEP = _TIME > 0.5

# Each has a way to make it from white noise, and its number of changes.
SERIES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int]] = {
    "white noise": (lambda e: e, 0),
    "heavy tails": (lambda e: np.sinh(2 * e), 0),
    "rare events": (lambda e: 1.0 * (e > 1.8), 0),
    "AR(1), 0.9": (lambda e: signal.lfilter([1], [1, -0.9], e), 0),
    "random walk": (np.cumsum, 0),
    "random walk of 100 rows": (lambda e: e[:100].cumsum(), 0),
    "growth by a share that varies": (lambda e: np.exp(3 * _TIME + e.cumsum() / 100), 0),
    "smooth curve": (lambda e: 10 * _TIME**2 + np.sin(9 * _TIME) + e, 0),
    "step of 0.5 sd": (lambda e: 0.5 * _STEP + e, 1),
    "step of 1 sd": (lambda e: _STEP + e, 1),
    "step of 2 sd": (lambda e: 2 * _STEP + e, 1),
    "bend, rising 10 sd": (lambda e: 20 * np.maximum(_TIME - 0.5, 0) + e, 1),
    "random walk whose drift turns": (lambda e: np.cumsum(e + 0.5 * _STEP - 0.25), 1),
}
# What is added to x·w, from the first of three inputs and white noise.
REGRESSIONS: dict[str, tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], int]] = {
    "regression, constant": (lambda x, e: e, 0),
    "regression, drifting": (lambda x, e: np.sin(6 * _TIME) * x + e, 0),
    "regression, AR(1) noise, 0.7": (lambda x, e: signal.lfilter([1], [1, -0.7], e), 0),
    "regression, one step of 1 sd": (lambda x, e: _STEP * x + e, 1),
}


def marked(table: Table, options: argparse.Namespace) -> None:
    series = json.loads((options.data / "changes" / "series.json").read_text(encoding="utf-8"))

    def scores(find: Callable[[np.ndarray], list[int]]) -> np.ndarray:
        each = [(find(np.array(s["y"], float)), s["marked"], len(s["y"])) for s in series.values()]
        return np.mean([(marks.f1(*own[:2]), marks.cover(*own)) for own in each], axis=0)

    def scaled(y: np.ndarray) -> list[int]:
        return peers.pelt((y - y.mean()) / y.std(), "steps", 2, 1)(3 * np.log(len(y)))

    ours, work = scores(lambda y: bd.changes(y)["row"].tolist()), f"{len(series)} marked series"
    rivals = {
        "naming no change": lambda y: [],
        "PELT": scaled,
        "binary segmentation": peers.binary_segmentation,
    }
    for name, find in rivals.items():
        for (measure, aim), peer, own in zip(AIMS.items(), scores(find), ours, strict=True):
            table.row(
                work,
                f"changes, against {name}",
                measure,
                peer,
                own,
                value=own,
                low=max(aim, round(peer, 3)),
            )


def simulated(table: Table, options: argparse.Namespace) -> None:
    """Each family beside PELT, and then how well the probabilities of all of them hold."""
    seeds, claims = range(4 * options.seeds), []
    for kind, setting in families.FAMILIES:
        tuning = [
            families.simulate(kind, setting, _TUNING_SEEDS + s) for s in range(options.seeds * 2)
        ]
        searches = [(peers.pelt(y, kind), cuts) for y, cuts in tuning]
        penalty = max(
            _PENALTIES,
            key=lambda own: marks.pooled_f1((find(own), cuts) for find, cuts in searches),
        )
        ours, theirs, alarms = [], [], []
        for seed in seeds:
            (y, cuts), (calm, _) = (families.simulate(kind, setting, seed, most) for most in (3, 0))
            found, false = bd.changes(y), bd.changes(calm)
            ours.append((found["row"].tolist(), cuts))
            theirs.append((peers.pelt(y, kind)(penalty), cuts))
            alarms.append((bool(peers.pelt(calm, kind)(penalty)), not false.empty))
            claims += [*_claims(found, cuts), *_claims(false, [])]
        peer, own = marks.pooled_f1(theirs), marks.pooled_f1(ours)
        table.row(f"{kind}, {setting}", "changes", "F1", peer, own, value=own, low=round(peer, 3))
        peer, own = np.mean(alarms, axis=0)
        table.row(f"{kind}, {setting}", "changes", "false alarms", peer, own, value=own, high=0.05)
    chance, is_real, is_held = np.array(claims).T
    for low, high in itertools.pairwise([0.5, 0.7, 0.9, 0.99, 1]):
        if (own := (low < chance) & (chance <= high)).any():
            measure = f"real, of {own.sum()} with a mean probability of {chance[own].mean():.3f}"
            table.note("all families", "changes", measure, "", is_real[own].mean())
    table.note(
        "all families", "changes", "real ones within their bounds", "", is_held[is_real > 0].mean()
    )


def _claims(found: Any, cuts: list[int]) -> Iterator[tuple[float, bool, bool]]:
    """Each probability, whether no other change is nearer a true one, and if its bounds hold it."""
    for index, own in enumerate(found.itertuples()):
        near = [cut for cut in cuts if abs(found["row"] - cut).argmin() == index]
        yield own.probability, bool(near), any(own.earliest <= cut <= own.latest for cut in near)


def alarms(table: Table, options: argparse.Namespace) -> None:
    """How often the number of changes is right."""
    noises = [
        np.random.default_rng(seed).normal(size=(4, ROWS)) for seed in range(4 * options.seeds)
    ]
    for name, (make, count) in SERIES.items():
        shares = (
            np.mean([len(find(make(own[0]))) == count for own in noises])
            for find in (peers.binary_segmentation, bd.changes)
        )
        table.note(name, "changes", f"share with {count} found", *shares)
    for name, (make, count) in REGRESSIONS.items():
        found = [bd.changes(own[1:].sum(0) + make(own[1], own[0]), own[1:].T) for own in noises]
        share = np.mean([len(own) == count for own in found])
        table.note(name, "changes", f"share with {count} found", "", share)


def long(table: Table, options: argparse.Namespace) -> None:
    rows, random = options.long_rows, np.random.default_rng(0)
    x, noise = random.normal(size=(rows, 3)), random.normal(size=rows)
    flips = np.arange(rows) * 5 // rows % 2
    for name, y, inputs in (
        ("series", flips + noise, None),
        ("regression", flips * x[:, 0] + noise, x),
        ("random walk", 30 * flips + noise.cumsum(), None),
    ):
        find = functools.cache(functools.partial(bd.changes, y, inputs))
        took = seconds(find)
        result = f"{took:.1f} s, at {find()['row'].tolist()}"
        table.note(f"{name}, {rows:,} rows", "changes", "a change in every fifth", "", result)
