"""Every variant and baseline: accuracy by task, γ by layer, and cost."""

import functools

from matplotlib.figure import Figure

from benchmarks.plasticity import report
from benchmarks.plasticity.learners import layer_names
from benchmarks.plasticity.methods import METHODS
from benchmarks.plasticity.store import Runs
from benchmarks.plasticity.study import Study

_ELSEWHERE = (
    "adam",
    "default_adam",
    "bayesian_default",
    "default_tuned_rate",
    "perfect",
    "perfect_same_rate",
)
COMPARED = tuple(name for name in METHODS if name not in (*_ELSEWHERE, *report.RECYCLERS))
TITLES = {
    "random_labels": "Random labels, MLP",
    "permuted_pixels": "Permuted pixels, MLP",
    "random_labels_cnn": "Random labels, CNN",
}
_MAPPED = ("default", "soft_reset", "bayesian")
_TASKS_MAPPED = 5


def run(study: Study) -> report.Report:
    """Compare every variant and baseline on three streams."""
    figure = Figure(figsize=(17, 9.5), layout="constrained")
    axes = figure.subplots(1 + len(_MAPPED), len(TITLES), height_ratios=[6] + [1] * len(_MAPPED))
    text = ""
    for column, (protocol, title) in zip(axes.T, TITLES.items(), strict=True):
        runs = study.each(functools.partial(study.runs, protocol), COMPARED)
        text += _table(study, protocol, runs)
        report.by_task(column[0], title, {m: r.score[:, 0] for m, r in runs.items()})
        layers = layer_names(study.protocols[protocol])
        for ax, method in zip(column[1:], _MAPPED, strict=True):
            ax.set_visible(method in runs)
            if method in runs:
                report.gamma_map(ax, method, runs[method].forget[0, 0, :_TASKS_MAPPED], layers)
        column[-1].set_xlabel("tasks completed")
    if images := [image for ax in axes[1:].flat for image in ax.images]:
        figure.colorbar(images[0], ax=axes[1:], label="1 − γ, first seed", pad=0.01)
    report.legend(figure)
    return report.Report(text, figure)


def _table(study: Study, protocol: str, runs: dict[str, Runs]) -> str:
    rows, devices = [], set()
    for method, found in runs.items():
        settings, accuracy = study.best(protocol, method), found.score[:, 0]
        cost = study.store.cost(study.protocols[protocol], method, settings)
        devices.add(cost["device"])
        rows.append(
            [
                METHODS[method].label,
                report.spread(accuracy),
                f"{accuracy[:, -5:].mean():.3f}",
                f"{cost['milliseconds']:.2f}",
                f"{cost['state_megabytes']:.2f} + {cost['working_megabytes']:.2f}",
                report.spell(settings),
            ]
        )
    title = (
        f"{TITLES[protocol]}: {study.protocols[protocol].describe()}. "
        f"Cost of one run on {', '.join(sorted(devices))}."
    )
    header = ["Method", "Accuracy", "Last 5 tasks", "ms a step", "MB: state + working", "Setting"]
    return report.table(title, header, rows)
