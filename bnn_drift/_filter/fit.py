"""Taking past rows in as one block, for every member."""

import dataclasses
import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._filter.spec import Spec, compiled
from bnn_drift._filter.state import State
from bnn_drift._math import Gaussian
from bnn_drift._util import PyTree, is_traced, take
from bnn_drift.inference import Block, Fitter, LeastSquares, Variational, make_block


def _fitter(spec: Spec, belief: Gaussian, block: Block) -> Fitter:
    model = spec.model
    if spec.fit == "variational":
        return Variational(model, belief, block)
    return LeastSquares(
        model, belief, block, spec.fit == "exact", model.randomized, spec.fits_width
    )


@compiled()
def _start(spec: Spec, belief: Gaussian, x: PyTree, y: jax.Array) -> tuple[Block, PyTree]:
    block = make_block(spec.model, belief.mean, x, y)
    return block, _fitter(spec, belief, block).start()


@compiled()
def _improve(spec: Spec, belief: Gaussian, block: Block, iterate: PyTree) -> PyTree:
    return _fitter(spec, belief, block).improve(iterate)


@compiled()
def _refine(spec: Spec, belief: Gaussian, block: Block, iterate: PyTree) -> PyTree:
    return _fitter(spec, belief, block).refine(iterate)


@compiled()
def _finish(spec: Spec, belief: Gaussian, block: Block, iterate: PyTree) -> Gaussian:
    return _fitter(spec, belief, block).finish(iterate)


@compiled()
def _with_beliefs(spec: Spec, state: State, beliefs: list[Gaussian]) -> State:
    belief = jax.tree.map(lambda *leaves: jnp.stack(leaves), *beliefs)
    carry = state._inference_carry
    memory = jax.vmap(spec.inference.temperature.remember)(belief, carry.temperature)
    carry = dataclasses.replace(carry, temperature=memory)
    return dataclasses.replace(state, _belief=belief, _inference_carry=carry)


def fit(spec: Spec, state: State, x: PyTree, y: jax.Array, progress: bool) -> State:
    if is_traced(spec, state, x, y):
        fitted = jax.lax.map(lambda belief: _fit_traced(spec, belief, x, y), state._belief)
        return _with_beliefs(spec, state, [take(fitted, i) for i in range(spec.members)])
    members = [take(jax.device_get(state._belief), index) for index in range(spec.members)]
    beliefs: list[Gaussian] = []
    # Nothing here is traced, so it is evaluated at once even inside someone's jit.
    with jax.core.eval_context():
        for belief in members:
            # In a first state, members of one width are alike, and one fit serves them all.
            earlier = zip(members, beliefs, strict=False)
            same = (done for other, done in earlier if _are_equal(other, belief))
            beliefs.append(next(same, None) or _fit_watched(spec, belief, x, y, progress))
    return _with_beliefs(spec, state, beliefs)


def _are_equal(first: Gaussian, second: Gaussian) -> bool:
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def _fit_traced(spec: Spec, belief: Gaussian, x: PyTree, y: jax.Array) -> Gaussian:
    block, iterate = _start(spec, belief, x, y)
    fitter = _fitter(spec, belief, block)
    _, iterate = jax.lax.while_loop(
        lambda now: (now[0] < fitter.most_rounds) & ~now[1].done,
        lambda now: (now[0] + 1, _improve(spec, belief, block, now[1])),
        (0, iterate),
    )
    refine = functools.partial(_refine, spec, belief, block)
    iterate = jax.lax.cond(fitter.is_rough(iterate), refine, lambda same: same, iterate)
    return _finish(spec, belief, block, iterate)


def _fit_watched(spec: Spec, belief: Gaussian, x: PyTree, y: jax.Array, progress: bool) -> Gaussian:
    """The same from the host, where it can show progress, hear Ctrl-C, and warn."""
    from tqdm.auto import tqdm

    block, iterate = _start(spec, belief, x, y)
    if len(dropped := np.flatnonzero(block.batches.invalid)):
        warnings.warn(
            f"fit left out {len(dropped)} row(s) with a non-finite input or density, the first "
            f"being row {dropped[0]}",
            RuntimeWarning,
            stacklevel=4,
        )
    if not np.any(block.batches.observed):
        return belief
    fitter = _fitter(spec, belief, block)
    with tqdm(desc="fit", unit=" rounds", disable=not progress) as bar:
        for _ in range(fitter.most_rounds):
            iterate = jax.device_get(_improve(spec, belief, block, iterate))
            bar.update()
            if iterate.done:
                break
        if fitter.is_rough(iterate):
            bar.set_postfix_str("refining by NUTS")
            iterate = jax.device_get(_refine(spec, belief, block, iterate))
    fitted = _finish(spec, belief, block, iterate)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(fitted)):
        raise ValueError("fit overflowed; look for huge values, and standardise inputs and targets")
    if iterate.unsettled:
        warnings.warn(
            "fit did not settle, so the posterior may be far off; check it with bd.diagnose",
            RuntimeWarning,
            stacklevel=4,
        )
    return fitted
