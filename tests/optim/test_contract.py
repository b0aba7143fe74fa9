"""What every optimiser promises, checked on each of them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx, serialization

import bnn_drift as bd
from bnn_drift.optim import hard_reset, l2_init, revive, shrink_and_perturb, soft_reset


def sampled(inner, steps=1, per="layer", **options):
    return soft_reset(inner, drift=bd.drift.gradient(0.01, num_steps=steps, per=per), **options)


OPTIMIZERS = {
    "default": soft_reset,
    "linearized": lambda inner, **kw: soft_reset(inner, drift=bd.drift.linearized(100.0), **kw),
    "fixed": lambda inner, **kw: soft_reset(
        inner, drift=bd.drift.fixed(0.999), prior_mean="zero", raise_rate=False, **kw
    ),
    "sampled": sampled,
    "proximal": lambda inner, **kw: sampled(
        inner, 2, "parameter", proximal_steps=2, proximal_penalty=0.1, **kw
    ),
    "revive": revive,
    "l2_init": lambda inner, **kw: l2_init(inner, 1e-3, **kw),
    "shrink_and_perturb": lambda inner, **kw: shrink_and_perturb(inner, 0.999, 1e-3, **kw),
    "hard_reset": lambda inner, **kw: hard_reset(inner, every=2, **kw),
    "hard_reset_last": lambda inner, **kw: hard_reset(inner, every=2, layers="last", **kw),
}
WITHOUT_GAMMA = ("revive", "l2_init", "shrink_and_perturb")
each = pytest.mark.parametrize("name", OPTIMIZERS)


def first_params():
    return [
        {"w": jnp.array([0.5, -0.5]), "b": jnp.zeros(2)},
        {"w": jnp.array([0.25, 0.5]), "b": jnp.zeros(2)},
    ]


def loss(params):
    return sum(jnp.sum((leaf - 2.0) ** 2) for leaf in jax.tree.leaves(params)) / 2


def step(tx, params, state):
    updates, state = tx.update(jax.grad(loss)(params), state, params, value_fn=loss)
    return optax.apply_updates(params, updates), state


def types(tree):
    return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), tree)


@each
def test_learns_in_a_chain_with_a_schedule_and_a_mask_and_resumes(name):
    inner = optax.sgd(optax.linear_schedule(0.2, 0.1, 100), momentum=0.1)
    mask = [{"w": True, "b": False}, True]
    tx = optax.chain(optax.zero_nans(), OPTIMIZERS[name](inner, mask=mask))
    advance = jax.jit(lambda params, state: step(tx, params, state), donate_argnums=(0, 1))
    params = first_params()
    params, state = advance(params, tx.init(params))
    saved = serialization.to_bytes((params, state))
    for _ in range(3):
        params, state = advance(params, state)
    assert loss(params) < 0.7 * loss(first_params())

    resumed = serialization.from_bytes((params, state), saved)
    for _ in range(3):
        resumed = advance(*jax.tree.map(jnp.array, resumed))
    jax.tree.map(np.testing.assert_array_equal, resumed, (params, state))

    alone = np.zeros(2, np.float32)
    alone_state = inner.init(alone)
    for _ in range(8 if name == "proximal" else 4):
        update, alone_state = inner.update(alone - 2, alone_state)
        alone = alone + update
    np.testing.assert_allclose(params[0]["b"], alone, rtol=1e-6)


@each
def test_keeps_shapes_and_dtypes_under_wrappers_scan_and_vmap(name):
    params = [np.float32(1), None, np.ones((2, 2), jnp.bfloat16)]

    def train(limit):
        inner = optax.chain(optax.clip(limit.astype(jnp.bfloat16)), optax.sgd(0.1))
        tx = optax.apply_if_finite(OPTIMIZERS[name](inner), 3)
        first = (params, tx.init(params))
        return jax.lax.scan(lambda carry, _: (step(tx, *carry), None), first, length=2)[0][0]

    trained = jax.eval_shape(jax.vmap(train), jnp.ones(5))
    assert types(trained) == jax.tree.map(lambda leaf: ((5, *leaf.shape), leaf.dtype), params)


@each
def test_steps_an_equinox_module(name):
    model = eqx.nn.Sequential([eqx.nn.Linear(1, 1, key=jax.random.key(i)) for i in range(2)])
    params = eqx.filter(model, eqx.is_array)
    tx = OPTIMIZERS[name](optax.sgd(0.1), mask=jax.tree.map(lambda _: True, params))
    trained, state = jax.eval_shape(lambda params: step(tx, params, tx.init(params)), params)
    assert jax.tree.structure(trained) == jax.tree.structure(params)
    check_layer_names(name, state)


@each
def test_trains_a_flax_module(name):
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(*(nnx.Linear(1, 1, rngs=rngs) for _ in range(2)))
    optimizer = nnx.Optimizer(model, OPTIMIZERS[name](optax.sgd(0.1)), wrt=nnx.Param)
    before = loss(model)
    with jax.disable_jit():  # Spares compiling the scans.
        optimizer.update(model, nnx.grad(loss)(model), value_fn=loss)
    assert loss(model) < 0.9 * before
    check_layer_names(name, optimizer.opt_state)


def check_layer_names(name, state):
    if name in WITHOUT_GAMMA:
        with pytest.raises(ValueError, match="holds no γ"):
            bd.optim.layer_gamma(state)
    else:
        expected = ["layers/1"] if name == "hard_reset_last" else ["layers/0", "layers/1"]
        assert list(bd.optim.layer_gamma(state)) == expected


@each
def test_works_inside_optax_masked(name):
    tx = optax.masked(OPTIMIZERS[name](optax.sgd(0.1)), [False, True])
    params = first_params()
    grads = jax.grad(loss)(params)
    updates, _ = tx.update(grads, tx.init(params), params, value_fn=loss)
    jax.tree.map(np.testing.assert_array_equal, updates[0], grads[0])
    assert (updates[1]["w"] > 0.1).all()


@each
def test_takes_the_gradient_by_optaxs_name(name):
    tx, params = OPTIMIZERS[name](optax.sgd(0.1)), first_params()
    rest = {"state": tx.init(params), "params": params, "value_fn": loss}
    by_name = jax.make_jaxpr(lambda grads: tx.update(updates=grads, **rest))(params)
    by_position = jax.make_jaxpr(lambda grads: tx.update(grads, **rest))(params)
    assert str(by_name) == str(by_position)


@each
@pytest.mark.parametrize("mask", [None, [True, True]])
def test_tree_map_params_reaches_the_copies_of_the_parameters_and_no_more(name, mask):
    tx, params = OPTIMIZERS[name](optax.adam(0.1), mask=mask), first_params()
    if name == "hard_reset_last":
        params = params[:1] if mask is None else [[], params[0]]
    state = jax.eval_shape(tx.init, params)
    marks = optax.tree_map_params(
        tx, lambda leaf, like: leaf.shape == like.shape, state, params, transform_non_params=str
    )
    copies = 2 if name in ("shrink_and_perturb", "fixed") else 3  # These keep no initial values.
    flags = [mark for mark in jax.tree.leaves(marks) if isinstance(mark, bool)]
    assert flags == [True] * copies * len(jax.tree.leaves(params))


@each
def test_accumulates_with_multi_steps_inside(name):
    tx, params = OPTIMIZERS[name](optax.MultiSteps(optax.sgd(0.1), 2)), first_params()
    state = tx.init(params)
    assert types(jax.eval_shape(lambda: step(tx, params, state))) == types((params, state))


def test_accumulating_outside_equals_taking_the_mean_gradient():
    tx, params = soft_reset(optax.sgd(0.1)), first_params()
    outside = optax.MultiSteps(tx, 2)
    state = outside.init(params)
    for size in (1.0, 3.0):
        updates, state = outside.update(optax.tree.full_like(params, size), state, params)
    expected, _ = tx.update(optax.tree.full_like(params, 2.0), tx.init(params), params)
    jax.tree.map(np.testing.assert_allclose, updates, expected)


@each
def test_needs_an_optimiser_and_the_parameters(name):
    with pytest.raises(TypeError, match="inner must be an Optax optimiser"):
        OPTIMIZERS[name](optax.sgd)
    tx, params = OPTIMIZERS[name](optax.sgd(0.1)), first_params()
    with pytest.raises(ValueError, match="needs the parameters"):
        tx.update(params, tx.init(params))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (soft_reset, {"drift": bd.drift.auto()}, "one rule"),
        (soft_reset, {"scale": 0.0}, "scale must be positive"),
        (soft_reset, {"scale": 1.5}, r"scale must be in \[0, 1\]"),
        (soft_reset, {"prior_scale": float("nan")}, "prior_scale must be positive"),
        (soft_reset, {"prior_scale": [1.0, 2.0]}, "single number"),
        (soft_reset, {"proximal_steps": 0}, "proximal_steps must be at least 1"),
        (soft_reset, {"proximal_penalty": 0.1}, "without proximal_steps"),
        (soft_reset, {"proximal_steps": 2, "proximal_penalty": -1}, "not negative"),
        (soft_reset, {"prior_mean": "prior"}, "prior_mean must be one of"),
        (soft_reset, {"raise_rate": "no"}, "raise_rate must be one of"),
        (soft_reset, {"key": 3}, "key must be one key"),
        (soft_reset, {"mask": "last"}, "one boolean for each leaf"),
        (l2_init, {"strength": -1.0}, "strength must be finite and not negative"),
        (shrink_and_perturb, {"shrink": 1.1, "noise": 0.0}, r"shrink must be in \[0, 1\]"),
        (shrink_and_perturb, {"shrink": 1.0, "noise": -1.0}, "noise must be finite"),
        (hard_reset, {"every": 0}, "every must be at least 1"),
        (hard_reset, {"every": 2.5}, "every must be an integer"),
        (hard_reset, {"layers": "first"}, "layers must be one of"),
    ],
)
def test_invalid_settings_are_refused_at_construction(make, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(optax.sgd(0.1), **options)
