"""Other remedies for lost plasticity, to compare Soft Reset with."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from bnn_drift._math import quick_normal_like
from bnn_drift._util import PyTree, checks, is_traced
from bnn_drift.drift import fill
from bnn_drift.optim._arguments import as_inner, as_seed, split_seed, unlike_params
from bnn_drift.optim._gamma import GammaLog, log_gamma
from bnn_drift.optim._selection import Mask, Selection, check_mask, select_leaves


class L2InitState(NamedTuple):
    inner_state: optax.OptState
    anchor: PyTree


class ShrinkAndPerturbState(NamedTuple):
    inner_state: optax.OptState
    seed: jax.Array


class HardResetState(NamedTuple):
    inner_state: optax.OptState
    anchor: PyTree
    age: jax.Array
    """Updates since the last reset."""
    gamma: GammaLog


def l2_init(
    inner: optax.GradientTransformation, strength: ArrayLike, *, mask: Mask = None
) -> optax.GradientTransformationExtraArgs:
    """Add λ‖θ − θ₀‖² to the loss, where θ₀ is what ``init`` was given.

    Parameters
    ----------
    inner : optax.GradientTransformation
        The optimiser, which receives the gradient plus 2λ(θ − θ₀).
    strength : float
        λ.
    mask : pytree of bool, or callable, optional
        As in Optax: the leaves to penalise.

    Returns
    -------
    optax.GradientTransformationExtraArgs

    Examples
    --------
    >>> tx = bd.optim.l2_init(optax.sgd(0.2), 1e-3)
    """
    wrapped = as_inner(inner)
    checks.scalar("strength", strength)
    checks.non_negative("strength", strength)
    check_mask(mask)

    def init(params: PyTree) -> L2InitState:
        picked = select_leaves(params, mask).pick(params)
        return L2InitState(wrapped.init(params), jax.tree.map(jnp.array, picked))

    def update(
        updates: PyTree, state: L2InitState, params: PyTree = None, **extra_args: Any
    ) -> tuple[PyTree, L2InitState]:
        chosen = select_leaves(params, mask)
        grads = chosen.change(
            lambda g, now, first: g + 2 * strength * (now - first),
            updates,
            chosen.pick(params),
            state.anchor,
        )
        updates, inner_state = wrapped.update(grads, state.inner_state, params, **extra_args)
        return updates, state._replace(inner_state=inner_state)

    return optax.GradientTransformationExtraArgs(init, update)


def shrink_and_perturb(
    inner: optax.GradientTransformation,
    shrink: ArrayLike,
    noise: ArrayLike,
    *,
    mask: Mask = None,
    key: jax.Array | None = None,
) -> optax.GradientTransformationExtraArgs:
    """At every update, replace θ by λθ + σε, with ε standard normal, and add `inner`'s step.

    Parameters
    ----------
    inner : optax.GradientTransformation
        The optimiser.
    shrink : float
        λ in [0, 1]. 1 does not shrink.
    noise : float
        σ, in the parameters' own units.
    mask : pytree of bool, or callable, optional
        As in Optax: the leaves to shrink and perturb.
    key : Array, optional
        Seeds the noise.

    Returns
    -------
    optax.GradientTransformationExtraArgs

    Examples
    --------
    >>> tx = bd.optim.shrink_and_perturb(optax.sgd(0.1), 0.9995, 1e-3, key=jax.random.key(1))
    """
    wrapped, seed = as_inner(inner), as_seed(key)
    checks.scalar("shrink", shrink)
    checks.unit_interval("shrink", shrink)
    checks.scalar("noise", noise)
    checks.non_negative("noise", noise)
    check_mask(mask)

    def init(params: PyTree) -> ShrinkAndPerturbState:
        return ShrinkAndPerturbState(wrapped.init(params), jnp.array(seed))

    def update(
        updates: PyTree, state: ShrinkAndPerturbState, params: PyTree = None, **extra_args: Any
    ) -> tuple[PyTree, ShrinkAndPerturbState]:
        chosen = select_leaves(params, mask)
        picked = jax.tree.map(jnp.asarray, chosen.pick(params))
        following, noise_key = split_seed(state.seed)
        updates, inner_state = wrapped.update(updates, state.inner_state, params, **extra_args)
        if chosen.layers.names:
            updates = chosen.change(
                lambda move, now, draw: move + (shrink - 1) * now + noise * draw,
                updates,
                picked,
                quick_normal_like(noise_key, picked),
            )
        return updates, ShrinkAndPerturbState(inner_state, following)

    return optax.GradientTransformationExtraArgs(init, update)


def hard_reset(
    inner: optax.GradientTransformation,
    *,
    every: int | None = None,
    layers: Literal["all", "last"] = "all",
    mask: Mask = None,
) -> optax.GradientTransformationExtraArgs:
    """Return to the initial parameters, on a timetable or when told to.

    An update that resets takes no step in the leaves that it resets, as their gradient is that
    of the discarded network. A reset of every leaf also restarts `inner`, with its schedules.

    Parameters
    ----------
    inner : optax.GradientTransformation
        The optimiser.
    every : int, optional
        Reset at updates ``every``, ``2 * every`` and so on, counted from 0 or from the last
        reset.
    layers : {"all", "last"}
        The last layer is the last of a list or of a module's fields, or the highest-numbered
        key of a dict. Where that does not settle it, use `mask`.
    mask : pytree of bool, or callable, optional
        As in Optax: the leaves to reset.

    Returns
    -------
    optax.GradientTransformationExtraArgs
        ``update(grads, state, params, gamma=0.0)`` resets now, and ``gamma=1.0`` does not.
        Without ``gamma``, `every` decides.

    Examples
    --------
    >>> tx = bd.optim.hard_reset(optax.adam(1e-3), every=10_000, layers="last")
    """
    wrapped = as_inner(inner)
    checks.one_of("layers", layers, ("all", "last"))
    if every is not None and not is_traced(every):
        checks.count("every", np.asarray(every).item() if isinstance(every, jax.Array) else every)
    check_mask(mask)

    def choose(params: PyTree) -> Selection:
        chosen = select_leaves(params, mask)
        return chosen.last_layer() if layers == "last" else chosen

    def init(params: PyTree) -> HardResetState:
        chosen = choose(params)
        anchor = jax.tree.map(jnp.array, chosen.pick(params))
        gamma = unlike_params(log_gamma(chosen, fill(0.0, anchor)), params)
        return HardResetState(wrapped.init(params), anchor, jnp.zeros((), jnp.int32), gamma)

    def update(
        updates: PyTree,
        state: HardResetState,
        params: PyTree = None,
        *,
        gamma: ArrayLike | None = None,
        **extra_args: Any,
    ) -> tuple[PyTree, HardResetState]:
        chosen, due = choose(params), _is_due(gamma, every, state.age)
        updates, inner_state = wrapped.update(updates, state.inner_state, params, **extra_args)
        updates = chosen.change(
            lambda move, now, first: jnp.where(due, first - now, move),
            updates,
            chosen.pick(params),
            state.anchor,
        )
        if chosen == select_leaves(params, None):
            inner_state = optax.tree.where(
                due, wrapped.init(chosen.merge(state.anchor, params)), inner_state
            )
        return updates, state._replace(
            inner_state=inner_state,
            age=optax.safe_increment(jnp.where(due, 0, state.age)),
            gamma=unlike_params(log_gamma(chosen, fill(due, state.anchor)), params),
        )

    return optax.GradientTransformationExtraArgs(init, update)


def _is_due(gamma: ArrayLike | None, every: int | None, age: jax.Array) -> jax.Array:
    if gamma is None:
        return jnp.array(False) if every is None else age >= every
    checks.scalar("gamma", gamma)
    if not is_traced(gamma):
        checks.unit_interval("gamma", gamma)
        checks.one_of("a hard reset's gamma", np.asarray(gamma).item(), (0, 1))
    return jnp.asarray(gamma) < 1
