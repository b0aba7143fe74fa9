"""How much of each task a filter keeps as it learns the later ones."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bnn_drift._filter import Filter, State, spec_of
from bnn_drift._util import count_rows
from bnn_drift.models import check_inputs, check_targets


@dataclasses.dataclass(frozen=True, eq=False)
class Retention:
    """The result of `bd.retention`.

    Attributes
    ----------
    matrix : ndarray, shape (tasks, tasks)
        Row i holds the accuracy on every task's test rows, just after learning task i.
    log_predictive : ndarray, shape (tasks,)
        The mean prequential log density of each task's training rows.
    state : State
        After the last task.
    """

    matrix: np.ndarray
    log_predictive: np.ndarray
    state: State = dataclasses.field(repr=False)

    @property
    def mean(self) -> float:
        """The mean accuracy over all tasks at the end."""
        return float(self.matrix[-1].mean())

    @property
    def forgetting(self) -> float:
        """How far an earlier task ends below its best since it was learned, on average."""
        earlier = range(len(self.matrix) - 1)
        losses = [self.matrix[task:-1, task].max() - self.matrix[-1, task] for task in earlier]
        return float(np.mean(losses or 0))


def retention(
    flt: Filter, state: State, tasks: Iterable[Sequence[Any]], *, batch_size: int | None = None
) -> Retention:
    """Learn tasks one after another, and test on all of them after each.

    The filter makes one pass, and is not told where a task ends.

    Parameters
    ----------
    flt : Filter
        Of a model whose target is Bernoulli or categorical.
    state : State
    tasks : iterable of (x, y, x_test, y_test)
        Rows as in `Filter.run`. Test rows whose label is NaN do not count.
    batch_size : int, optional
        The rows in each step. The default is 16, or what `bayesian_soft_reset` was given.

    Returns
    -------
    Retention
        With ``matrix``, ``mean``, ``forgetting``, ``log_predictive`` and ``state``.

    Examples
    --------
    >>> flt = bd.Filter(bd.models.linear(2, likelihood="bernoulli"), bd.drift.fixed(1.0))
    >>> x = np.array([[1.0, 0.0], [-1.0, 0.0]] * 8)
    >>> tasks = [(own, x[:, 0] > 0, own, x[:, 0] > 0) for own in (x, x[:, ::-1])]
    >>> bd.retention(flt, flt.init(jax.random.key(0)), tasks).mean
    1.0
    """
    model, tasks = spec_of(flt).model, list(tasks)
    if not model.likelihood.logits.all():
        raise ValueError(
            f"retention measures accuracy, so it needs a model of classes, not {model}"
        )
    if not tasks or not all(isinstance(own, tuple | list) and len(own) == 4 for own in tasks):
        raise ValueError("tasks must hold one or more tasks, each as (x, y, x_test, y_test)")
    labels = []
    for number, (*_, x_test, y_test) in enumerate(tasks):
        try:
            rows = count_rows(check_inputs(model, x_test))
            labels.append(np.asarray(check_targets(model, y_test, rows, None)))
        except (TypeError, ValueError) as error:
            raise type(error)(f"In the test rows of task {number}: {error}") from None
        if np.isnan(labels[-1]).all():
            raise ValueError(f"Task {number} has no test row with a label")

    def accuracy(x: Any, y: np.ndarray) -> float:
        shares = np.asarray(flt.moments(state, x, dt=0.0).mean)
        said = shares > 0.5 if shares.size == y.size else shares.argmax(-1)
        return float(np.mean((said.reshape(y.shape) == y)[~np.isnan(y)]))

    matrix, scores = [], []
    batch_size = (spec_of(flt).batch_size or 16) if batch_size is None else batch_size
    for x, y, *_ in tasks:
        state, history = flt.run(state, x, y, batch_size=batch_size)
        scores.append(np.nanmean(history.log_predictive))
        matrix.append([accuracy(task[2], own) for task, own in zip(tasks, labels, strict=True)])
    return Retention(np.array(matrix), np.array(scores, float), state)
