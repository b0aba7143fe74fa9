"""Refusing what does not suit a filter, before it causes an error deep inside JAX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._util import PyTree, checks, is_traced
from bnn_drift.models import as_array, readable

_LONGEST_GAP = float(np.finfo(np.float32).max)
_REMEDY = "If the model is the same, move it over with flt.adopt(state)."
_COPIES_IN_A_STEP = 5
"""Old, scored, predicted and updated covariances, and a change point's trials."""


def check_memory(spec: Spec) -> None:
    size, template = spec.model.size, spec.model.template
    form = spec.inference.form
    if spec.memory:
        row = sum(leaf.size for leaf in jax.tree.leaves(spec.model.example_x))
        floats = 2 * spec.memory * (row + 3 * spec.members * spec.model.likelihood.size)
        check_floats(floats, f"A memory of {spec.memory:,} rows", "Keep fewer.")
    if form.wirings:
        widest = max(own.inputs for own in form.wirings)
        check_floats(
            _COPIES_IN_A_STEP * spec.members * sum(own.inputs**2 for own in form.wirings),
            f"A covariance for each layer, the widest with {widest:,} inputs, for "
            f"{spec.members} member(s),",
            'Use gauss_newton("last_layer") or gauss_newton("diagonal").',
        )
    if form.block:
        size = sum(template[name].size for name in form.block)
    elif not form.is_full:
        return
    floats = _COPIES_IN_A_STEP * spec.members * size**2
    check_floats(
        floats,
        f"A full covariance of {size:,} parameters, for {spec.members} member(s),",
        'Use gauss_newton(covariance="low_rank"), which grows linearly.',
    )
    learners = [rules for rules in spec.groups if rules.reviews]
    carries = [jax.eval_shape(jax.vmap(lambda rule: rule.init(template)), own) for own in learners]
    check_floats(
        floats + _COPIES_IN_A_STEP * sum(leaf.size for leaf in jax.tree.leaves(carries)),
        f"Following a full covariance of {size:,} parameters once for each learned rate",
        'Learn fewer rates, as with adaptive(per="layer"), or use a diagonal covariance.',
    )


def check_floats(floats: int, what: str, remedy: str) -> None:
    """That so many numbers fit on the device."""
    needed = floats * jnp.result_type(float).itemsize
    device = jax.local_devices()[0].memory_stats() or {}  # a CPU has none of its own
    if needed > (limit := device.get("bytes_limit") or psutil.virtual_memory().total):
        raise ValueError(
            f"{what} needs about {needed / 2**30:,.0f} GiB of memory, and this device has "
            f"{limit / 2**30:,.0f} GiB. {remedy}"
        )


def check_one_state(state: State) -> None:
    if not isinstance(state, State):
        raise TypeError(f"state must come from init, step or run, got {type(state).__name__}")
    if state._log_weights.ndim != 1:
        raise ValueError("state is a stack of states; use jax.vmap to run them together")


def check_state(spec: Spec, state: State, member: int | None = None) -> None:
    """That this filter can read the state, and has the member."""
    if getattr(state, "_maker", None) is not spec.token:
        _check_layout(spec, state)
    if member is not None and not is_traced(member):
        checks.count("member", np.asarray(member)[()], -spec.members)
        if member >= spec.members:
            raise ValueError(f"member must be below {spec.members}, the number of members")


def _check_layout(spec: Spec, state: State) -> None:
    check_one_state(state)
    if (
        not spec.inference.form.holds(state._belief)
        or len(state._drift_carries) != len(spec.groups)
        or (state._units is not None, state._early is not None) != (spec.is_paced, spec.revisits)
        or (len(state._reservoir.y) if state._reservoir else 0) != spec.memory
        or {name: leaf.shape for name, leaf in state._belief.mean.items()}
        != {name: (spec.members, *site.shape) for name, site in spec.model.sites.items()}
    ):
        raise ValueError(
            "state comes from a different filter: its sites, drift rules, covariance or memory "
            f"differ. {_REMEDY}"
        )


def check_carry(held: PyTree, init: Callable[[Any], PyTree], argument: Any, owner: str) -> None:
    """That a state holds what a rule would have started with. This runs only while tracing."""

    def layout(tree: PyTree) -> Any:
        return jax.tree.structure(tree), [leaf.shape for leaf in jax.tree.leaves(tree)]

    needed = jax.eval_shape(init, argument)
    if needed is None or (held is not None and not jax.tree.leaves(needed)):
        return
    if layout(held) != layout(needed):
        raise ValueError(
            f"state comes from a different filter: it lacks the memory of this one's {owner}. "
            + _REMEDY
        )


def check_inference_carry(spec: Spec, state: State) -> None:
    held, init = state._inference_carry, jax.vmap(spec.inference.init)
    check_carry(held.optimizer, lambda b: init(b).optimizer, state._belief, "optimiser")
    check_carry(held.temperature, lambda b: init(b).temperature, state._belief, "temperature")


def check_batch(spec: Spec, rows: int) -> None:
    if spec.batch_size is not None and rows > spec.batch_size:
        raise ValueError(
            f"This filter's rates are set for batches of {spec.batch_size} rows, and {rows} would "
            f"make its steps too long. Use run, or make the filter with batch_size={rows}."
        )


def check_gaps(dt: Any, rows: int | None = None) -> Any:
    """`dt` as floats: one number, or one for each of so many rows."""
    dtype = jax.dtypes.canonicalize_dtype(float)
    if type(dt) in (float, int) and 0 <= dt < _LONGEST_GAP:  # a live step's usual case
        return np.asarray(dt, dtype)
    dt = as_array("dt", dt)
    if dt.shape not in ((), (rows,)):
        wanted = "one number" + ("" if rows is None else f" or have shape ({rows},)")
        raise ValueError(f"dt must be {wanted}, got shape {dt.shape}")
    if readable(dt):
        checks.non_negative("dt", np.asarray(dt, float))
    return dt.astype(dtype)
