"""Continual learning: what is kept of old tasks, beside the prequential score."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy import stats
from sklearn.metrics import roc_auc_score

import bnn_drift as bd
from benchmarks._table import Table
from benchmarks.continual import peers, tasks
from benchmarks.continual.tasks import Images, Task
from benchmarks.speed.timing import race

TUNING_SEED = 100
FILTERS: dict[str, Callable[..., bd.Filter]] = {
    "The default": bd.Filter,
    "No drift": lambda model: bd.Filter(model, bd.drift.fixed(1.0)),
    "`memory=200`": lambda model: bd.Filter(model, memory=peers.MEMORY),
}
SEQUENCES = {
    "permuted, domain-incremental": tasks.permuted,
    "split, domain-incremental": tasks.split_with_shared_labels,
    "split, class-incremental": tasks.split,
}
AIMS = {
    ("MNIST, permuted, domain-incremental", "The default"): 0.80,
    ("MNIST, permuted, domain-incremental", "No drift"): 0.85,
    ("MNIST, split, class-incremental", "`memory=200`"): 0.75,
    ("MNIST, ten permuted tasks", "The default"): 0.84,
}


@functools.cache
def network(inputs: int, classes: int, hidden: tuple[int, ...]) -> Any:
    return bd.models.mlp(
        inputs, classes, hidden=hidden, activation="relu", likelihood="categorical"
    )


def filtered(make: Any, sequence: list[Task], seed: int, hidden: Any) -> peers.Result:
    x, y = (np.concatenate([task[part] for task in sequence]) for part in (0, 1))
    flt = make(network(x.shape[1], int(y.max()) + 1, hidden))
    state, history = flt.run(flt.init(jax.random.key(seed)), x, y, batch_size=peers.BATCH)
    return float(history.log_predictive.mean()), lambda x: np.asarray(flt.moments(state, x).mean)


def measure(method: Any, sequence: list[Task], seed: int, hidden: Any) -> np.ndarray:
    """Retention, the same if told each test row's task, and the prequential log density."""
    score, predict = method(sequence, seed, hidden)
    found = []
    for _, y, x_test, y_test in sequence:
        shares = predict(x_test)
        told = np.where(np.isin(np.arange(shares.shape[1]), y), shares, -1)
        found.append([np.mean(own.argmax(1) == y_test) for own in (shares, told)])
    return np.append(np.mean(found, axis=0), score)


def compare(
    table: Table, name: str, make: Any, methods: dict[str, list[Any]], hidden: Any, seeds: int
) -> None:
    for method, grid in methods.items():
        if len(grid) > 1:
            sequence = make(TUNING_SEED)
            grid = [max(grid, key=lambda own: measure(own, sequence, TUNING_SEED, hidden)[0])]
        runs = np.array([measure(grid[0], make(seed), seed, hidden) for seed in range(seeds)])
        kept, told, score = runs.mean(0)
        cells = name, method, f"{kept:.3f} ± {runs[:, 0].std():.3f}", score
        if aim := AIMS.get((name, method)):
            table.row(*cells, value=kept, low=aim)
        else:
            table.note(*cells)
        if "class-incremental" in name:
            table.note(name.replace("class", "task"), method, told, "")


def _ours(*names: str) -> dict[str, list[Any]]:
    return {name: [functools.partial(filtered, FILTERS[name])] for name in names}


def _sequences(table: Table, source: str, images: Images, options: argparse.Namespace) -> None:
    for name, sequence in SEQUENCES.items():
        make = functools.partial(sequence, images, rows=options.rows)
        methods = peers.GRIDS | _ours(*FILTERS)
        compare(table, f"{source}, {name}", make, methods, (100,), options.seeds)


def _digits(options: argparse.Namespace, side: int = 14) -> Images:
    return Images.load(bd.streams.load_mnist, options.mnist, side)


def mnist(table: Table, options: argparse.Namespace) -> None:
    _sequences(table, "MNIST", _digits(options), options)


def cifar(table: Table, options: argparse.Namespace) -> None:
    images = Images.load(bd.streams.load_cifar10, options.cifar, 8)
    centre, scale = images.x.mean(), 4 * images.x.std()  # so that both sets have about one range
    x, x_test = ((own - centre) / scale for own in (images.x, images.x_test))
    _sequences(table, "CIFAR-10", Images(x, images.y, x_test, images.y_test), options)


def long(table: Table, options: argparse.Namespace) -> None:
    make = functools.partial(tasks.permuted, _digits(options, 28), rows=2 * options.rows, count=10)
    methods = {"Adam": peers.GRIDS["Adam"]} | _ours("The default")
    compare(table, "MNIST, ten permuted tasks", make, methods, (100, 100), options.seeds)


def novelty(table: Table, options: argparse.Namespace) -> None:
    """How well the predictive entropy tells digits 5 to 9 from the five that were learned."""
    images, found = _digits(options), []
    for seed in range(options.seeds):
        known = np.random.default_rng(seed).permutation(np.flatnonzero(images.y < 5))
        task = [(images.x[own], images.y[own]) for own in [known[: 5 * options.rows]]]
        members = [peers.adam(task, 5 * seed + own, (100,), 1e-3)[1] for own in range(5)]
        ensemble = np.mean([predict(images.x_test) for predict in members], axis=0)
        ours = filtered(bd.Filter, task, seed, (100,))[1](images.x_test)
        entropies = stats.entropy([ensemble, ours], axis=2)
        found.append([roc_auc_score(images.y_test >= 5, own) for own in entropies])
    theirs, ours = np.mean(found, axis=0)
    table.note("New digits, AUROC", "Five Adam networks", theirs, "")
    table.row("New digits, AUROC", "The default", ours, "", value=ours, low=0.9)


def regret_on_regimes(flt: bd.Filter, seed: int) -> float:
    """Three sets of weights, and 30 stays of 100 rows, of which the last 20 are scored."""
    random = np.random.default_rng(seed)
    weights = random.normal(size=(3, 8))[np.repeat(np.cumsum(random.integers(1, 3, 30)) % 3, 100)]
    x, noise = random.normal(size=weights.shape), random.normal(0, 0.5, len(weights))
    _, history = flt.run(flt.init(jax.random.key(seed)), x, np.sum(x * weights, axis=1) + noise)
    return float(np.mean((stats.norm.logpdf(noise, 0, 0.5) - history.log_predictive)[1000:]))


def regimes(table: Table, options: argparse.Namespace) -> None:
    model, plain = bd.models.linear(8, noise=0.5, bias=False), _plain_rules()
    without, ours = (
        float(np.mean([regret_on_regimes(flt, seed) for seed in range(options.seeds)]))
        for flt in (bd.Filter(model, plain), bd.Filter(model))
    )
    table.note("Returning regimes, regret", "Fixed rates and change points", without, "")
    table.row("Returning regimes, regret", "The default", ours, "", value=ours, high=0.12)


def _plain_rules() -> list[Any]:
    return [rule.plain() for rule in bd.drift.auto()]


def cost(table: Table, options: argparse.Namespace) -> None:
    """The peer is a mean-field belief under each of eight plain drift rules."""
    for side, hidden in (14, (100,)), (28, (100, 100)):
        ((x, y, *_),) = tasks.permuted(_digits(options, side), 0, options.rows // 2, 1)
        model, diagonal = network(side**2, 10, hidden), bd.inference.gauss_newton("diagonal")
        runs = [
            functools.partial(flt.run, flt.init(jax.random.key(0)), x, y, batch_size=peers.BATCH)
            for flt in (bd.Filter(model, _plain_rules(), diagonal), bd.Filter(model))
        ]
        peer, ours = (1e3 * own.median * peers.BATCH / len(y) for own in race(*runs, repeats=3))
        cells = f"{side} × {side}, ms a batch", f"The default; mean-field takes {peer:.1f}"
        table.row(*cells, f"{ours:.1f}", "", value=ours / peer, high=2)


PARTS = {part.__name__: part for part in (mnist, cifar, long, novelty, regimes, cost)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, help="as `bd.streams.load_mnist` takes it")
    parser.add_argument("--cifar", type=Path, help="as `bd.streams.load_cifar10` takes it")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rows", type=int, default=2000, help="of a task; a multiple of 16")
    parser.add_argument("--seeds", type=int, default=3, help="how many, counted from 0")
    options = parser.parse_args()
    for name in set(options.parts) - {"regimes"}:
        if getattr(options, needed := "cifar" if name == "cifar" else "mnist") is None:
            parser.error(f"give --{needed}, or choose --parts without {name}")
    table = Table("Tasks", "Method", "Retention, or the named measure", "Prequential log density")
    for name in options.parts:
        PARTS[name](table, options)


if __name__ == "__main__":
    main()
