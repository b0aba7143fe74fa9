"""The default beside tuned rivals, and the paper's own comparison."""

import functools
from collections.abc import Sequence

import numpy as np

from benchmarks.plasticity import report
from benchmarks.plasticity.methods import METHODS
from benchmarks.plasticity.study import Study

RIVALS = ("sgd", "l2_init", "shrink_and_perturb", *report.RECYCLERS)
DEFAULTS = ("default", "default_tuned_rate")
_PAPERS = ("sgd", "hard_reset", "l2_init", "soft_reset", "default", "bayesian")


def rivals(study: Study) -> report.Report:
    """Compare the default with remedies that are not told the boundaries either."""
    streams = {
        "random_labels": "Random labels",
        "permuted_pixels": "Permuted pixels",
        "random_labels_cnn": "Random labels, CNN",
        "slow_regression": "Slowly changing regression",
    }
    return _compare(study, streams, (*RIVALS, *DEFAULTS))


def fading(study: Study) -> report.Report:
    """The same methods on so many permutations that SGD decays."""
    return _compare(study, {"long_permuted": "Permuted pixels, a long run"}, (*RIVALS, *DEFAULTS))


def single_rows(study: Study) -> report.Report:
    """The same methods on a few of those permutations, one row at a time."""
    return _compare(study, {"single_rows": "Permuted pixels, single rows"}, (*RIVALS, *DEFAULTS))


def regime(study: Study) -> report.Report:
    """The paper's methods on random labels, for the --size and --epochs given."""
    return _compare(study, {"target": "Random labels"}, _PAPERS)


def _compare(study: Study, streams: dict[str, str], methods: Sequence[str]) -> report.Report:
    columns = min(len(streams), 2)
    figure, axes = report.panels(len(streams) // columns, columns, height=3.8)
    text = ""
    for ax, (name, title) in zip(axes.flat, streams.items(), strict=True):
        protocol = study.protocols[name]
        runs = study.each(functools.partial(study.runs, name), methods)
        # Errors are shown without the sign that makes them scores.
        shown = {method: np.abs(found.score[:, 0]) for method, found in runs.items()}
        measure = "squared error" if protocol.is_regression else "accuracy"
        fifth = max(protocol.tasks // 5, 1)
        text += report.table(
            f"{title}: {protocol.describe()}.",
            ["Method", measure.capitalize(), "First fifth", "Last fifth", "Setting"],
            (
                [
                    METHODS[method].label,
                    report.spread(own),
                    f"{own[:, :fifth].mean():.3f}",
                    f"{own[:, -fifth:].mean():.3f}",
                    report.spell(study.best(name, method)),
                ]
                for method, own in shown.items()
            ),
        )
        report.by_task(ax, title, shown, measure)
    report.legend(figure)
    return report.Report(text, figure)
