"""The claims that the documentation makes, each checked."""

import functools

import numpy as np

from benchmarks.plasticity import report
from benchmarks.plasticity.methods import METHODS
from benchmarks.plasticity.study import Study

SOFT_RESETS = ("soft_reset", "bayesian", "one_pass")
DEFAULT_ACCURACY = 0.50
DEFAULT_LOSS = 0.01

Claim = tuple[str, float, float, bool]
"""What is claimed, the measured figure, what it is set against, and whether it holds."""


def run(study: Study) -> report.Report:
    """Check that Soft Reset beats the baselines, and that its default is safe."""
    methods = (*report.BASELINES, *SOFT_RESETS, "default")
    runs = study.each(functools.partial(study.runs, "target"), methods)
    accuracy = {method: found.score[:, 0] for method, found in runs.items()}
    text = report.table(
        f"Random labels: {study.protocols['target'].describe()}.",
        ["Method", "Accuracy", "First 5 tasks", "Last 5 tasks", "Setting"],
        (
            [
                METHODS[method].label,
                report.spread(own),
                f"{own[:, :5].mean():.3f}",
                f"{own[:, -5:].mean():.3f}",
                report.spell(study.best("target", method)),
            ]
            for method, own in accuracy.items()
        ),
    )
    claims = [*tuned_claims(accuracy), *_default_claims(study, accuracy)]
    text += report.table(
        "Claims.",
        ["Claim", "Measured", "Against", "Holds"],
        ([claim, f"{a:.3f}", f"{b:.3f}", "yes" if ok else "NO"] for claim, a, b, ok in claims),
    )
    figure, axes = report.panels(1, 1, height=4.2)
    report.by_task(axes[0, 0], "Random labels", accuracy)
    report.legend(figure)
    return report.Report(text, figure)


def tuned_claims(accuracy: dict[str, np.ndarray]) -> list[Claim]:
    baselines = [accuracy[method].mean() for method in report.BASELINES if method in accuracy]
    claims = []
    for method in (method for method in SOFT_RESETS if method in accuracy):
        label, own = METHODS[method].label, accuracy[method]
        if baselines:
            mean, best = own.mean(), max(baselines)
            claims.append((f"{label} beats the best baseline", mean, best, mean > best))
        first, last = own[:, :5].mean(), own[:, -5:].mean()
        claims.append((f"{label}: last 5 tasks no worse than first 5", last, first, last >= first))
    return claims


def _default_claims(study: Study, accuracy: dict[str, np.ndarray]) -> list[Claim]:
    if "default" not in accuracy:
        return []
    mean = accuracy["default"].mean()
    claims = [("With no setting: random labels", mean, DEFAULT_ACCURACY, mean >= DEFAULT_ACCURACY)]
    memorised = study.protocols["target"]
    never = {"period": memorised.tasks * memorised.steps_per_task}
    streams = {
        "permuted pixels": (study.protocols["permuted_pixels"], {}),
        "real labels that never change": (study.protocols["unchanging"], {}),
        "random labels that never change": (memorised, never),
    }
    for name, (protocol, change) in streams.items():
        settings = [{**METHODS["default"].grid[0], **change}]
        own, plain = (
            study.store.runs(protocol, method, settings, study.seeds).score.mean()
            for method in ("default", "sgd")
        )
        claim = f"With no setting, loses at most {DEFAULT_LOSS} to sgd(0.1): {name}"
        claims.append((claim, own, plain, own >= plain - DEFAULT_LOSS))
    return claims
