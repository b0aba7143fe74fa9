"""Soft Reset for point estimates (eq. 15 to 18)."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from bnn_drift._math import kernel
from bnn_drift._util import PyTree, checks, is_traced
from bnn_drift.drift import Rule, Surprise, fill
from bnn_drift.optim._arguments import (
    as_inner,
    as_loss,
    as_seed,
    split_seed,
    unlike_params,
)
from bnn_drift.optim._evidence import initial_variance, point_evidence
from bnn_drift.optim._gamma import GammaLog, imposed_forget, is_known_one, log_gamma
from bnn_drift.optim._pace import only_drifts, paced, relative_length, squares
from bnn_drift.optim._revival import ReviveState, revive
from bnn_drift.optim._selection import Mask, Selection, check_mask, select_leaves


class SoftResetState(NamedTuple):
    """A NamedTuple like Optax's own states, which is what checkpoint libraries know."""

    inner_state: optax.OptState
    anchor: PyTree
    initial_variance: PyTree
    """The default rule needs no variance, and keeps its ledger of resets here, so that states
    saved without one have the same layout."""
    carry: PyTree
    seed: jax.Array
    gamma: GammaLog


def soft_reset(
    inner: optax.GradientTransformation,
    *,
    drift: Rule | None = None,
    proximal_steps: int | None = None,
    proximal_penalty: ArrayLike = 0.0,
    prior_scale: ArrayLike = 0.05,
    scale: ArrayLike = 0.9,
    prior_mean: Literal["init", "zero"] = "init",
    raise_rate: bool = True,
    mask: Mask = None,
    key: jax.Array | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Pull parameters back towards their initial values when the data call for it.

    Each update chooses γ, drifts to θ̃ = γθ + (1−γ)θ₀, and takes `inner`'s step from there,
    multiplied by γ² + (1−γ²)/s² (Galashov et al., 2024, eq. 16 and 17).

    Parameters
    ----------
    inner : optax.GradientTransformation
        Any optimiser, learning rate included. Gradient clipping belongs in here.
    drift : rule, optional
        One rule from `bd.drift`. The default learns γ per layer from the gradient that you
        pass, with nothing to tune. It forgets no faster than `inner` can learn, and wraps
        `inner` in `revive`. `bd.drift.linearized` is one pass as well.
        `bd.drift.gradient` is the paper's rule: it needs ``value_fn``, and takes the step with
        the gradient at θ̃.
    proximal_steps : int, optional
        Take I steps of `inner` from θ̃ on the proximal loss of eq. 18, which needs
        ``value_fn``. With 1, any rule takes its step with the gradient at θ̃.
    proximal_penalty : float
        λ̂, which holds those steps near θ̃.
    prior_scale : float
        f. The prior's σ₀ is f times the root mean square of each initial leaf. Only rules
        that sample or have a variance term use it.
    scale : float
        s in (0, 1]. The belief about θ has the fixed scale sσ₀.
    prior_mean : {"init", "zero"}
        The prior's mean. A full reset towards zero leaves all hidden units alike.
    raise_rate : bool
        False leaves the length of `inner`'s step as it is.
    mask : pytree of bool, or callable, optional
        As in Optax: the leaves that drift. The others get `inner`'s update alone.
    key : Array, optional
        Seeds the rules that sample.

    Returns
    -------
    optax.GradientTransformationExtraArgs
        ``update(updates, state, params)`` takes two keywords. ``value_fn(params)`` is the
        batch's mean loss. ``gamma`` imposes a value in place of the rule's: one number,
        ``{layer: number}`` or a tree like the parameters. A literal ``gamma=1.0`` compiles
        to `inner`'s own update.

    Examples
    --------
    >>> tx = bd.optim.soft_reset(optax.sgd(0.1))
    >>> params = {"w": jnp.ones(3)}
    >>> updates, state = tx.update({"w": jnp.ones(3)}, tx.init(params), params)
    >>> optax.apply_updates(params, updates)["w"]
    Array([0.9, 0.9, 0.9], dtype=float32)
    """
    wrapped, seed = as_inner(inner), as_seed(key)
    rule = Surprise() if drift is None else drift
    _check(rule, proximal_steps, proximal_penalty, prior_scale, scale)
    checks.one_of("prior_mean", prior_mean, ("init", "zero"))
    checks.one_of("raise_rate", raise_rate, (True, False))
    check_mask(mask)
    rule, reviving = rule.with_defaults("optimizer"), revive(inner, mask=mask)

    def init(params: PyTree) -> SoftResetState:
        chosen = select_leaves(params, mask)
        picked = chosen.pick(params)
        zero = unlike_params(fill(0.0, picked), params)
        return SoftResetState(
            inner_state=wrapped.init(params),
            # A copy, so that the caller may donate both the parameters and the state.
            anchor=jax.tree.map(jnp.array, picked) if prior_mean == "init" else zero,
            initial_variance=unlike_params(initial_variance(picked, chosen.layers), params),
            carry=unlike_params(rule.init(picked), params),
            seed=jnp.array(seed),
            gamma=unlike_params(log_gamma(chosen, fill(0.0, picked)), params),
        )

    def learn(
        state: SoftResetState, chosen: Selection, grads: PyTree, params: PyTree, loss: Callable
    ) -> tuple[PyTree, SoftResetState]:
        following, draw_key = split_seed(state.seed)
        evidence = point_evidence(
            chosen.pick(params),
            prior_mean=state.anchor,
            prior_variance=jax.tree.map(lambda v: prior_scale**2 * v, state.initial_variance),
            scale=scale,
            layers=chosen.layers,
            gradient=chosen.pick(grads),
            loss=lambda part: loss(chosen.merge(part, params)),
            key=draw_key,
        )
        forget, carry = rule.revise(state.carry, evidence)
        # A batch that `inner` knows how to skip must not spoil the parameters through γ.
        forget = jax.tree.map(_number_or, forget, fill(0.0, forget))
        carry = jax.tree.map(_number_or, carry, state.carry)
        return forget, state._replace(carry=carry, seed=following)

    def update(
        updates: PyTree,
        state: SoftResetState,
        params: PyTree = None,
        *,
        gamma: PyTree = None,
        **extra_args: Any,
    ) -> tuple[PyTree, SoftResetState]:
        grads, chosen = updates, select_leaves(params, mask)
        picked, loss = chosen.pick(params), as_loss(extra_args)
        if not chosen.layers.names or (is_known_one(gamma) and proximal_steps is None):
            updates, inner_state = wrapped.update(grads, state.inner_state, params, **extra_args)
            unmoved = unlike_params(log_gamma(chosen, fill(0.0, picked)), params)
            return updates, state._replace(inner_state=inner_state, gamma=unmoved)

        def inner_step(slope: PyTree, inner_state: PyTree, at: PyTree) -> tuple[PyTree, PyTree]:
            if drift is not None or gamma is not None:
                return wrapped.update(slope, inner_state, at, **extra_args)
            shared = ReviveState(inner_state, state.anchor)  # so that θ₀ is stored once
            move, shared = reviving.update(slope, shared, at, **extra_args)
            return move, shared.inner_state

        planned = None
        if gamma is None:
            forget, state = learn(state, chosen, grads, params, loss)
            if drift is None:
                planned = inner_step(grads, state.inner_state, params)
                forget, state = _safeguarded(forget, state, chosen, params, *planned)
        else:
            forget = imposed_forget(gamma, chosen, params)
        # Not f·(θ₀ − θ): XLA would share that difference with the rule by writing it to memory.
        shift = jax.tree.map(lambda f, to, now: f * to - f * now, forget, state.anchor, picked)
        drifted = chosen.change(jnp.add, params, shift)
        widening = jax.tree.map(lambda f: 1 + kernel.renewed(f) * (scale**-2 - 1), forget)

        def widened(move: PyTree, inner_state: PyTree) -> tuple[PyTree, PyTree]:
            # After `inner`, as Adam would normalise a factor on the gradient away.
            return chosen.change(jnp.multiply, move, widening) if raise_rate else move, inner_state

        def step(slope: PyTree, inner_state: PyTree, at: PyTree) -> tuple[PyTree, PyTree]:
            return widened(*inner_step(slope, inner_state, at))

        def proximal_step(carry: tuple[PyTree, PyTree], _: None) -> tuple[Any, None]:
            moved, inner_state = carry
            at = optax.apply_updates(drifted, moved)
            slope = chosen.change(
                lambda g, away, wider: g + proximal_penalty / wider * away,
                jax.grad(loss)(at),
                chosen.pick(moved),
                widening,
            )
            move, inner_state = step(slope, inner_state, at)
            return (optax.apply_updates(moved, move), inner_state), None

        if proximal_steps is not None and proximal_steps > 1:
            first = (jax.tree.map(jnp.zeros_like, params), state.inner_state)
            (moved, inner_state), _ = jax.lax.scan(proximal_step, first, length=proximal_steps)
        elif planned is not None and proximal_steps is None:
            moved, inner_state = widened(*planned)
        else:
            fresh = proximal_steps == 1 or (gamma is None and rule.needs_loss)
            slope = jax.grad(loss)(drifted) if fresh else grads
            moved, inner_state = step(slope, state.inner_state, drifted)
        state = state._replace(inner_state=inner_state, gamma=log_gamma(chosen, forget))
        return chosen.change(jnp.add, moved, shift), state

    return optax.GradientTransformationExtraArgs(init, update)


def _safeguarded(
    asked: PyTree,
    state: SoftResetState,
    chosen: Selection,
    params: PyTree,
    move: PyTree,
    inner_state: optax.OptState,
) -> tuple[PyTree, SoftResetState]:
    """The default rule's 1 − γ, once it is known how far the inner optimiser means to `move`."""
    # Not θ − θ₀, which XLA would share with the rule by writing it to memory.
    learned = jax.tree.map(jnp.subtract, state.anchor, chosen.pick(params))
    move, learned = (squares(own, chosen.layers) for own in (chosen.pick(move), learned))
    forget, ledger = paced(
        asked,
        jax.tree.map(relative_length, move, learned),
        Surprise.level(state.carry),
        state.initial_variance,
    )
    forget = jax.tree.map(_number_or, forget, fill(0.0, forget))
    ledger = jax.tree.map(_number_or, ledger, state.initial_variance)
    forget = optax.tree.where(only_drifts(move, inner_state), asked, forget)
    return forget, state._replace(initial_variance=ledger)


def _number_or(value: jax.Array, fallback: jax.Array) -> jax.Array:
    if not jnp.issubdtype(value.dtype, jnp.floating):
        return value
    return jnp.where(jnp.isfinite(value), value, fallback)


def _check(
    rule: Any, steps: int | None, penalty: ArrayLike, prior_scale: ArrayLike, scale: ArrayLike
) -> None:
    if not isinstance(rule, Rule):
        raise TypeError(
            "drift must be one rule, such as bd.drift.gradient(); an optimiser has one set of "
            f"parameters, so it cannot run several side by side. Got {type(rule).__name__}"
        )
    settings = {"proximal_penalty": penalty, "prior_scale": prior_scale, "scale": scale}
    for name, value in settings.items():
        checks.scalar(name, value)
    checks.non_negative("proximal_penalty", penalty)
    checks.positive("prior_scale", prior_scale)
    checks.positive("scale", scale)
    checks.unit_interval("scale", scale)
    if steps is not None:
        checks.count("proximal_steps", steps)
    elif not is_traced(penalty) and penalty != 0:
        raise ValueError("proximal_penalty does nothing without proximal_steps")
