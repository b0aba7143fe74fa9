"""The paper's experiments on its own data. With no data given, redraw them from `paper.json`."""

import argparse
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import bnn_drift as bd
from benchmarks.plasticity import report
from benchmarks.plasticity.methods import METHODS, Settings, grid
from benchmarks.plasticity.protocols import SIZES, Protocol
from benchmarks.plasticity.store import Store
from benchmarks.plasticity.study import TUNING_SEEDS
from bnn_drift._util import replacing

RESULTS = Path(__file__).with_name("paper.json")


@dataclasses.dataclass(frozen=True)
class Experiment:
    title: str
    source: str
    protocol: Protocol
    seeds: int
    tuning_tasks: int
    grids: dict[str, list[Settings]]


def _one_step(low: float, high: float) -> dict[str, list[Settings]]:
    """Six settings for each method, about two learning rates."""
    pair, belief = (low, high), {"f": 0.05, "s": 0.9}
    rates = tuple(round(rate, 4) for rate in np.geomspace(low / 3, 1.5 * high, 6).tolist())
    return {
        "sgd": grid(rate=rates),
        "l2_init": grid(rate=pair, strength=(1e-4, 5e-4, 2.5e-3)),
        "shrink_and_perturb": [
            {"rate": rate, "decay": decay, "noise": round(0.06 * decay**0.5, 5)}
            for rate in pair
            for decay in (3e-5, 2e-4, 1e-3)
        ],
        "hard_reset": grid(rate=rates, boundary_gamma=0.0),
        "soft_reset": grid(rate=pair, eta=(0.01, 0.03, 0.09), **belief),
        "bayesian": grid(rate=pair, eta=(0.01, 0.03, 0.09), **belief),
        "bayesian_default": METHODS["bayesian_default"].grid,
        "default": METHODS["default"].grid,
    }


_TEN_STEPS = grid(rate=(0.003, 0.01), eta=(0.001, 0.003), f=0.05, s=0.9)
_PAPER = SIZES["paper"]
EXPERIMENTS = {
    "permuted": Experiment(
        "Permuted MNIST", "mnist", _PAPER["permuted_pixels"], 3, 10, _one_step(0.03, 0.1)
    ),
    "random-mnist": Experiment(
        "Random-label MNIST",
        "mnist",
        dataclasses.replace(_PAPER["target"], images=2048, tasks=25, batch_size=64),
        2,
        3,
        _one_step(0.1, 0.2),
    ),
    "random-cifar": Experiment(
        "Random-label CIFAR-10",
        "cifar10",
        dataclasses.replace(
            _PAPER["random_labels_cnn"], images=256, tasks=10, batch_size=32, stride=2
        ),
        1,
        2,
        _one_step(0.1, 0.2),
    ),
    "proximal": Experiment(
        "Permuted MNIST, ten steps a batch",
        "mnist",
        dataclasses.replace(_PAPER["permuted_pixels"], tasks=10),
        1,
        1,
        {
            "ten_steps": grid(rate=(0.001, 0.003, 0.01, 0.03)),
            "proximal": [{**own, "penalty": 0.01} for own in _TEN_STEPS],
            "bayesian_proximal": _TEN_STEPS,
        },
    ),
}


def measure(store: Store, experiment: Experiment, method: str) -> dict[str, Any]:
    """The setting that tuning chooses, and with it each seed's accuracy on each task."""
    tried, best = experiment.grids[method], 0
    if len(tried) > 1:
        shorter = dataclasses.replace(experiment.protocol, tasks=experiment.tuning_tasks)
        best = int(
            np.nanargmax(store.runs(shorter, method, tried, TUNING_SEEDS).score.mean((0, 2)))
        )
    found = store.runs(experiment.protocol, method, [tried[best]], range(experiment.seeds))
    return {"setting": tried[best], "accuracy": found.score[:, 0].astype(float).round(4).tolist()}


def show(name: str, results: dict[str, Any], folder: Path) -> None:
    experiment = EXPERIMENTS[name]
    scores = {m: np.array(results[m]["accuracy"]) for m in experiment.grids if m in results}
    rows = (
        [
            METHODS[method].label,
            report.spread(own),
            f"{own[:, -5:].mean():.3f}",
            report.spell(results[method]["setting"]),
        ]
        for method, own in scores.items()
    )
    title = f"{experiment.title}: {experiment.protocol.describe()}."
    print(report.table(title, ["Method", "Accuracy", "Last 5 tasks", "Setting"], rows))
    figure, axes = report.panels(1, 1, height=3.8)
    report.by_task(axes[0, 0], experiment.title, scores)
    report.legend(figure)
    figure.savefig(folder / f"paper-{name}.png", dpi=90)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.plasticity.paper", description=__doc__
    )
    add = parser.add_argument
    add("--mnist", type=Path, help="as `bd.streams.load_mnist` takes it")
    add("--cifar10", type=Path, help="as `bd.streams.load_cifar10` takes it")
    add("--experiments", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    add("--methods", nargs="+", choices=METHODS, default=METHODS, metavar="NAME")
    add("--results", type=Path, default=RESULTS, help="the file to read, and to update")
    add("--out", type=Path, default=Path("results/plasticity"), help="default: %(default)s")
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)

    def stored() -> dict[str, Any]:
        return json.loads(args.results.read_bytes()) if args.results.exists() else {}

    for name in args.experiments:
        experiment = EXPERIMENTS[name]
        if path := getattr(args, experiment.source):
            images, labels = getattr(bd.streams, f"load_{experiment.source}")(path)
            store = Store(args.out / "runs", images, labels)
            for method in (own for own in experiment.grids if own in args.methods):
                found, results = measure(store, experiment, method), stored()
                results.setdefault(name, {})[method] = found
                with replacing(args.results) as file:
                    file.write(json.dumps(results, separators=(",", ":")).encode() + b"\n")
        if name in stored():
            show(name, stored()[name], args.out)


if __name__ == "__main__":
    main()
