"""The default rule, on a linear regression whose weights flip once."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import serialization

import bnn_drift as bd

STEPS, FLIP = 1500, 1000


@jax.jit
def train(loss_unit=1.0, weight_unit=1.0, wild=0.0):
    """γ at each step. `wild` is added to one early batch's gradient, which is then clipped."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(STEPS, 16, 4)).astype(np.float32)
    y = x.sum(-1) * np.where(np.arange(STEPS) < FLIP, 1, -1)[:, None] + rng.normal(size=(STEPS, 16))
    clip = optax.clip(10 * loss_unit / weight_unit)
    tx = bd.optim.soft_reset(optax.chain(clip, optax.sgd(0.02 * weight_unit**2 / loss_unit)))

    def step(carry, batch):
        (w, state), (x, y, extra) = carry, batch
        grads = jax.grad(lambda w: loss_unit * jnp.mean((x @ w / weight_unit - y) ** 2))(w)
        updates, state = tx.update(grads + extra, state, w)
        return (w + updates, state), bd.optim.layer_gamma(state)["params"]

    first = jnp.zeros(4)
    extra = jnp.where(jnp.arange(STEPS) == 200, wild, 0.0)
    return jax.lax.scan(step, (first, tx.init(first)), (x, y, extra))[1]


def test_it_forgets_at_the_change_and_hardly_before():
    forget = 1 - np.asarray(train(1.0, 1.0, 0.0))
    assert np.prod(1 - forget[FLIP : FLIP + 20]) < 0.6
    assert forget[:FLIP].mean() < 1e-3


@pytest.mark.parametrize("units", [(1e-6, 1.0), (1e6, 1.0), (1.0, 1e-3), (1e3, 1e3)])
def test_it_does_not_depend_on_the_units_of_loss_or_weights(units):
    np.testing.assert_allclose(train(*units, 0.0), train(1.0, 1.0, 0.0), atol=1e-5)


@pytest.mark.parametrize("wild", [1e8, -1e8, 1e30, np.inf])
def test_one_wild_gradient_neither_wipes_the_weights_nor_blinds_it(wild):
    gamma = np.asarray(train(1.0, 1.0, wild))
    assert np.prod(gamma[200:FLIP]) > 0.2
    assert np.prod(gamma[FLIP : FLIP + 20]) < 0.7


def test_it_leaves_a_converged_fit_alone():
    # Momentum swings slowly about the optimum, which looks like a trend at any scale.
    tx = bd.optim.soft_reset(optax.sgd(0.001, momentum=0.99))

    def step(carry, _):
        w, state = carry
        updates, state = tx.update(w - 3.0, state, w)
        return (w + updates, state), jnp.abs(w - 3.0).max()

    first = jnp.zeros(4)
    _, error = jax.lax.scan(step, (first, tx.init(first)), length=50_000)
    assert np.max(np.asarray(error)[5000:]) < 1e-4


def fit_line(tx, wrong):
    """The weights at each of 1,000 steps towards 3, of which those in `wrong` aim at 0."""
    noise = np.random.default_rng(0).normal(0, 0.3, (1000, 4))
    targets = np.where(np.isin(np.arange(1000), wrong), 0.0, 3.0)[:, None] + noise

    def step(carry, target):
        w, state = carry
        updates, state = tx.update(w - target, state, w)
        return (w + updates, state), (w, bd.optim.layer_gamma(state)["params"])

    return jax.lax.scan(step, (jnp.zeros(4), tx.init(jnp.zeros(4))), targets)[1]


def test_a_burst_takes_little_once_the_rate_has_decayed():
    tx = bd.optim.soft_reset(optax.sgd(optax.piecewise_constant_schedule(0.05, {500: 1e-3})))
    w, _ = fit_line(tx, range(900, 920))
    assert np.abs(w[-1] - w[899]).max() < 0.01


def test_what_a_burst_took_is_given_back_faster_than_it_is_learned():
    tx = bd.optim.soft_reset(optax.sgd(optax.piecewise_constant_schedule(0.05, {500: 0.1})))
    w, gamma = fit_line(tx, range(900, 920))
    missing = 3 - w.mean(1)
    assert missing[920] > 0.5
    assert missing[999] < 0.8 * missing[940] * (1 - 0.005) ** 59
    assert gamma.max() <= 1


@pytest.mark.parametrize("wrap", [bd.optim.soft_reset, bd.optim.revive])
@pytest.mark.parametrize("units_first", [False, True], ids=["Flax", "Equinox"])
def test_a_silent_unit_returns_and_an_unused_head_stays(units_first, wrap):
    def network(weights, bias, head):
        layer = {"w": weights.T if units_first else weights, "b": bias}
        return {"body": layer, "head": jax.tree.map(lambda leaf: head + 0 * leaf, layer)}

    ones, alive = jnp.ones((2, 3)), jnp.array([1.0, 0.0, 1.0])
    tx = wrap(optax.sgd(0.01))
    state = tx.init(network(ones, ones[0], 1.0))
    # Rows whose slopes partly cancel in the last unit's bias, as one row's cannot.
    grads = network(-ones * alive, -jnp.array([1.0, 0.0, 0.2]), 0.0)
    updates, _ = tx.update(grads, state, network(3 * ones, 3 * ones[0], 3.0))
    weights = updates["body"]["w"].T if units_first else updates["body"]["w"]
    for moved, last in zip((*weights, updates["body"]["b"]), (0.01, 0.01, 0.002), strict=True):
        np.testing.assert_allclose(moved[::2], [0.01, last], atol=1e-6)
        assert moved[1] < -0.005
    assert not any(leaf.any() for leaf in updates["head"].values())


def test_a_unit_that_is_silent_on_a_single_row_is_hardly_moved():
    row, slopes = jnp.array([0.5, 2.0]), jnp.array([-1.0, 0.0, -0.2])
    initial = {"body": {"w": jnp.ones((2, 3)), "b": jnp.ones(3)}}
    grads = {"body": {"w": jnp.outer(row, slopes), "b": slopes}}
    tx = bd.optim.soft_reset(optax.sgd(0.01))
    updates, _ = tx.update(grads, tx.init(initial), optax.tree.scale(3.0, initial))
    assert np.all((updates["body"]["w"][:, 1] > -0.0005) & (updates["body"]["w"][:, 1] < 0))
    assert 0 < updates["body"]["b"][1] < 0.001


def test_a_dead_unit_fires_again_under_single_rows():
    x = jax.random.uniform(jax.random.key(0), (4000, 2))
    first = {"body": {"w": jnp.ones((2, 3)), "b": jnp.zeros(3)}}
    params = {"body": {"w": jnp.ones((2, 3)), "b": jnp.array([0.0, -3.0, 0.0])}}

    def activity(params, x):
        return jax.nn.relu(x @ params["body"]["w"] + params["body"]["b"])

    def trained(tx):
        def step(carry, row):
            grads = jax.grad(lambda p: (activity(p, row).sum() - 2 - jnp.sin(40 * row[0])) ** 2)
            updates, state = tx.update(grads(carry[0]), carry[1], carry[0])
            return (optax.apply_updates(carry[0], updates), state), None

        return jax.lax.scan(step, (params, tx.init(first)), x)[0][0]

    assert not activity(trained(optax.sgd(0.02)), x)[:, 1].any()
    assert np.mean(activity(trained(bd.optim.revive(optax.sgd(0.02))), x)[:, 1] > 0) > 0.1


def test_a_state_of_the_first_release_restores_and_goes_on():
    tx = bd.optim.soft_reset(optax.adam(0.1))
    params = {"dense": {"w": jnp.ones((2, 3)), "b": jnp.zeros(3)}}
    stored = (Path(__file__).parents[1] / "data" / "version-1-optimizer.msgpack").read_bytes()
    params, state, expected = serialization.from_bytes((params, tx.init(params), params), stored)
    updates, _ = tx.update(jax.tree.map(lambda leaf: leaf - 5, params), state, params)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), updates, expected)


def test_resets_in_quick_succession_are_bounded():
    tx = bd.optim.soft_reset(optax.sgd(0.01))

    def step(state, slope):  # the layer stays far from its start, and the data pull it back
        _, state = tx.update(slope * jnp.ones(4), state, jnp.ones(4))
        return state, bd.optim.layer_gamma(state)["params"]

    slopes = jnp.where(jnp.arange(1100) < 1000, (-1.0) ** jnp.arange(1100), 20.0)
    gamma = jax.lax.scan(step, tx.init(jnp.zeros(4)), slopes)[1]
    assert np.exp(-1.5) < np.prod(gamma[1000:]) < 0.5
