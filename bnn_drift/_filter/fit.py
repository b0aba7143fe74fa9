"""Taking past rows in as one block, for every member."""

import dataclasses
import warnings

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._filter import loop, revisit, rounds
from bnn_drift._filter.early import ROOM
from bnn_drift._filter.rounds import Fitted
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._filter.step.recall import holds_past_belief
from bnn_drift._math import Gaussian
from bnn_drift._util import PyTree, is_traced, take, where_rows
from bnn_drift.inference import Pulls

_MOST_STEPS = 256
"""In the pass that weighs a network's members."""


def fit(spec: Spec, state: State, x: PyTree, y: jax.Array, progress: bool) -> State:
    if is_traced(spec, state, x, y):
        fits = jax.lax.map(
            lambda own: rounds.traced(spec, rounds.task_for(spec, own, x, y)), state._belief
        )
        each = [take(fits, index) for index in range(spec.members)]
        return _with_fits(spec, state, each, _pass_over(spec, state, x, y))
    members, each = jax.device_get(state._belief), []
    beliefs = [take(members, index) for index in range(spec.members)]
    # Nothing here is traced, so it is evaluated at once even inside someone's jit.
    with jax.core.eval_context():
        for belief in beliefs:
            # In a first state, members of one width are alike, and one fit serves them all.
            same = (done for other, done in zip(beliefs, each) if _are_equal(other, belief))  # noqa: B905
            each.append(next(same, None) or _fit_watched(spec, belief, x, y, progress))
        if each[0] is None:
            return state
        return _with_fits(spec, state, each, _pass_over(spec, state, x, y))


def _are_equal(first: Gaussian, second: Gaussian) -> bool:
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def _pass_over(spec: Spec, state: State, x: PyTree, y: jax.Array) -> State:
    """Filter the rows in their order, a unit of time apart, to see what they say of the drift."""
    if spec.members == 1 and not (spec.is_paced or spec.memory):
        return state
    size = 1 if spec.identifiable else -(-len(y) // _MOST_STEPS)
    return loop.pass_over(spec, state, size, (x, y, np.ones(len(y))))


@compiled()
def _with_fits(spec: Spec, state: State, fits: list[Fitted], passed: State) -> State:
    fitted = jax.tree.map(lambda *leaves: jnp.stack(leaves), *fits)
    carry, log_weights, early = state._inference_carry, passed._log_weights, passed._early
    memory = jax.vmap(spec.inference.temperature.remember)(fitted.belief, carry.temperature)
    if early is not None and state._early is not None:
        # The fit's evidence is comparable only if every earlier row was visited too.
        still, counting = take(fitted, spec.still), state._early.count <= ROOM
        whole = state._early.evidence[spec.still] + still.log_evidence
        weighed, lead, _ = revisit.weigh(spec, early.evidence, whole)
        log_weights = jnp.where(counting, weighed, log_weights)
        early = dataclasses.replace(
            early, evidence=whole + lead, due=jnp.array(False), doubtful=still.doubtful
        ).erased(early.count >= ROOM)
    # Past beliefs are of other regimes than this block's.
    beliefs = where_rows(holds_past_belief(spec, state), state._belief, fitted.belief)
    if (reservoir := passed._reservoir) is not None:
        rows = reservoir.batch(spec.model, jnp.arange(spec.memory))
        pulls = jax.vmap(lambda mean: Pulls.at(spec.model, mean, rows))(beliefs.mean)
        reservoir = dataclasses.replace(reservoir, pulls=pulls)
    return dataclasses.replace(
        state,
        _belief=beliefs,
        _reservoir=reservoir,
        _inference_carry=dataclasses.replace(carry, temperature=memory),
        _log_weights=log_weights,
        _units=passed._units,
        _early=early,
    )


def _fit_watched(
    spec: Spec, belief: Gaussian, x: PyTree, y: jax.Array, progress: bool
) -> Fitted | None:
    """From the host, where it can show progress and warn. None if no row counts."""
    from tqdm.auto import tqdm

    task = rounds.task_for(spec, belief, x, y)
    if len(dropped := np.flatnonzero(task.block.batches.invalid)):
        warnings.warn(
            f"fit left out {len(dropped)} row(s) with a non-finite input or density, the first "
            f"being row {dropped[0]}",
            RuntimeWarning,
            stacklevel=4,
        )
    if not np.any(task.block.batches.observed):
        return None
    with tqdm(desc="fit", unit=" rounds", disable=not progress) as bar:
        fitted = rounds.on_host(spec, task, after_round=bar.update)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted.belief)):
        raise ValueError("fit overflowed; look for huge values, and standardise inputs and targets")
    if fitted.unsettled:
        warnings.warn(
            "fit did not settle, so the posterior may be far off; check it with bd.diagnose",
            RuntimeWarning,
            stacklevel=4,
        )
    return fitted
