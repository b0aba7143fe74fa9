"""Fitting one belief to a block of rows, in rounds: from the host, or inside a trace."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._math import Gaussian
from bnn_drift._util import PyTree, pytree
from bnn_drift.inference import Block, Fitter, LeastSquares, Variational, make_block

_MOST_CHAINED = 100
"""Parameters. With more groups than that, a hierarchy's scale is nearly Gaussian."""


@pytree
class Fitted:
    belief: Gaussian
    log_evidence: jax.Array
    """Of the block. It is −∞ where the way to fit gives none."""
    unsettled: jax.Array
    doubtful: jax.Array


@pytree
class Task:
    belief: Gaussian
    block: Block
    guess: Gaussian | None = None
    """As in `Variational`."""

    def fitter(self, spec: Spec) -> Fitter:
        model, given = spec.model, (self.belief, self.block)
        if spec.fit == "variational":
            return Variational(model, *given, self.guess)
        return LeastSquares(model, *given, spec.fit == "exact", model.randomized, spec.fits_width)

    def may_refine(self, spec: Spec) -> bool:
        """A brief fit is spared the chain, unless the posterior stays curved as the rows grow."""
        return self.guess is None or (spec.entangled and spec.model.size <= _MOST_CHAINED)


@compiled()
def task_for(
    spec: Spec, belief: Gaussian, x: PyTree, y: jax.Array, guess: Gaussian | None = None
) -> Task:
    return Task(belief=belief, block=make_block(spec.model, belief.mean, x, y), guess=guess)


@compiled()
def _start(spec: Spec, task: Task) -> PyTree:
    return task.fitter(spec).start()


@compiled()
def _improve(spec: Spec, task: Task, iterate: PyTree) -> PyTree:
    return task.fitter(spec).improve(iterate)


@compiled()
def _refine(spec: Spec, task: Task, iterate: PyTree) -> PyTree:
    return task.fitter(spec).refine(iterate)


@compiled()
def _finish(spec: Spec, task: Task, iterate: PyTree) -> Fitted:
    fitter = task.fitter(spec)
    return Fitted(
        belief=fitter.finish(iterate),
        log_evidence=fitter.log_evidence(iterate),
        unsettled=iterate.unsettled,
        doubtful=fitter.is_doubtful(iterate),
    )


def traced(spec: Spec, task: Task) -> Fitted:
    fitter = task.fitter(spec)
    _, iterate = jax.lax.while_loop(
        lambda now: (now[0] < fitter.most_rounds) & ~now[1].done,
        lambda now: (now[0] + 1, _improve(spec, task, now[1])),
        (0, _start(spec, task)),
    )
    if task.may_refine(spec):
        refine = functools.partial(_refine, spec, task)
        iterate = jax.lax.cond(fitter.is_rough(iterate), refine, lambda same: same, iterate)
    return _finish(spec, task, iterate)


def on_host(spec: Spec, task: Task, after_round: Callable[[], Any] = lambda: None) -> Fitted:
    """The same, but it hears Ctrl-C, and compiles the chain only if that is needed."""
    fitter, iterate = task.fitter(spec), jax.device_get(_start(spec, task))
    for _ in range(fitter.most_rounds):
        iterate = jax.device_get(_improve(spec, task, iterate))
        after_round()
        if iterate.done:
            break
    if task.may_refine(spec) and fitter.is_rough(iterate):
        iterate = jax.device_get(_refine(spec, task, iterate))
    return _finish(spec, task, iterate)
