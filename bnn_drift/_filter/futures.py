"""Possible futures, a row at a time, for a caller whose inputs depend on the targets drawn."""

import jax

from bnn_drift._filter.draws import Draw, drifted, map_draws, target_of
from bnn_drift._filter.posterior import choose_members
from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._util import PyTree, pytree


@pytree
class Futures:
    draws: Draw
    """The parameters of each future, along a leading axis."""
    members: jax.Array
    key: jax.Array


@compiled("count")
def open_futures(spec: Spec, key: jax.Array, state: State, count: int) -> Futures:
    member_key, draw_key, later_key = jax.random.split(key, 3)
    members = choose_members(state._log_weights, member_key, count, None)
    draws = map_draws(spec.model, lambda draw, *_: draw, state, members, draw_key, None)
    return Futures(draws=draws, members=members, key=later_key)


@compiled()
def advance_futures(
    spec: Spec, state: State, futures: Futures, x: PyTree, gap: jax.Array
) -> tuple[Futures, PyTree, PyTree]:
    """Let a gap pass. Returns each future's target for its own row of `x`, and its expectation."""

    def advance(now: Draw, member: jax.Array, row: PyTree, key: jax.Array) -> PyTree:
        drift_key, target_key = jax.random.split(key)
        now = drifted(spec, state, member, now, gap, drift_key)
        return now, *(
            target_of(spec.model, spec.inference.linearizes, noise, now, (row, None), target_key)
            for noise in (True, False)
        )

    own_key, later_key = jax.random.split(futures.key)
    keys = jax.random.split(own_key, len(futures.members))
    draws, targets, expected = jax.vmap(advance)(futures.draws, futures.members, x, keys)
    return Futures(draws=draws, members=futures.members, key=later_key), targets, expected
