"""Warnings about a run or its data. Compiled code can only set flags, so these are for the host."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._filter.posterior import leader_of
from bnn_drift._filter.results import History
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._util import PyTree, Sites, is_traced, take
from bnn_drift.models import readable

_TOO_LARGE, _TOO_SMALL = 10.0, 1e-2
_ENOUGH_ROWS, _MOST_ROWS = 20, 1024
_FARTHEST = 6
_CHECK = "so the means and scales of its parameters may be far off. bd.diagnose checks them"


def warn_of_trouble(history: History) -> None:
    steps = f"of {len(history.skipped)} steps"
    # A skipped step's rows have been spoken of already.
    in_skipped = np.repeat(history.skipped, history.batch_size)[: len(history.outlier)]
    troubles = (
        ("skipped", history.skipped, f"{steps} gave non-finite values and were skipped", "step"),
        (
            "dropped",
            np.asarray(history.dropped) & ~in_skipped,
            "row(s) had a non-finite input or density, and were not learned from",
            "row",
        ),
        (
            "outlier and max_surprise",
            history.outlier,
            "isolated outlier(s) were scored but not learned from",
            "row",
        ),
        (
            "unsettled, and try Filter.fit on the first rows, or a larger num_steps",
            history.unsettled,
            f"{steps} did not settle, so their rows taught less than they should",
            "step",
        ),
    )
    for field, flags, what, unit in troubles:
        if len(found := np.flatnonzero(np.asarray(flags))):
            message = f"{len(found)} {what}, the first being {unit} {found[0]}; see history.{field}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)


def warn_of_doubt(spec: Spec, before: State, after: State) -> None:
    """Say why the posterior may be wrong, in the run in which that first becomes true."""
    if is_traced(spec, after) or not readable(after._log_weights):
        return
    with jax.core.eval_context():  # at once, even inside someone's jit
        said, found = _doubts(spec, before), _doubts(spec, after)
    for doubt in sorted(found - said):
        warnings.warn(doubt, RuntimeWarning, stacklevel=3)


def _doubts(spec: Spec, state: State) -> set[str]:
    found = set()
    if spec.caveat and state._step:
        found.add(f"{spec.caveat}, {_CHECK}")
    if state._early is not None and state._early.doubtful:
        found.add(f"One Gaussian describes this model's posterior badly, {_CHECK}")
    if spec.is_paced:
        found |= {
            f"The data put {name!r} over {_FARTHEST} standard deviations from its prior mean, so "
            "the prior distorts the posterior. Widen it, or centre the inputs"
            for name, distance in jax.device_get(_from_prior(spec, state)).items()
            if distance > _FARTHEST
        }
    return found


@compiled()
def _from_prior(spec: Spec, state: State) -> Sites:
    """How far each site's farthest entry lies from its prior mean, in the prior's units."""
    prior, means = spec.prior(state._prior_mean, 0), take(state._belief.mean, leader_of(state))
    return {
        name: jnp.max(abs(mean - prior.mean[name]) / jnp.sqrt(prior.variance[name]), initial=0)
        for name, mean in means.items()
    }


def warn_of_scale(spec: Spec, x: PyTree, y: PyTree, stacklevel: int = 3) -> None:
    """A built-in prior is all but sure that inputs and continuous targets are of about size 1."""
    model = spec.model
    if not model.expects_unit_scale or is_traced(spec) or not (readable(x) and readable(y)):
        return
    if spec.prior_scale != 1 or len(y) < _ENOUGH_ROWS:
        return
    found = _far_from_one("input", x)
    if not model.likelihood.discrete:
        found += _far_from_one("target", y)
    if found:
        warnings.warn(
            f"{'; '.join(found)}. The built-in priors expect sizes near 1, and may predict badly: "
            "use bd.streams.standardize, or set weight_scale= if this is meant",
            RuntimeWarning,
            stacklevel=stacklevel,
        )


def _far_from_one(kind: str, rows: PyTree) -> list[str]:
    sizes = np.ma.masked_invalid(np.abs(np.asarray(rows[:_MOST_ROWS], float)))
    # An image's pixels share one scale, though some are nearly always dark.
    columns = sizes.reshape(-1, 1) if sizes.ndim > 2 else sizes.reshape(len(sizes), -1)
    typical = np.ma.median(np.ma.masked_equal(columns, 0), axis=0).filled(1.0)
    far = typical > _TOO_LARGE
    if 0 < columns.filled(0).max() < _TOO_SMALL:  # one small column is merely ignored
        far = typical < _TOO_SMALL
    if not far.any():
        return []
    first, more = far.argmax(), f" (and {far.sum() - 1} more)" if far.sum() > 1 else ""
    label = f"the {kind}" if len(far) == 1 else f"{kind} column {first}{more}"
    return [f"{label} has values of about {typical[first]:.3g}"]
