"""Soft Reset against its equations, on the loss ½‖θ − c‖², where each has a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bnn_drift as bd
from bnn_drift.optim import layer_gamma, soft_reset
from tests.reference import assert_trees_close

RATE, S = 0.1, 0.5
FIRST = np.float32([[1.0, -1.0], [0.5, 0.0]])
NOW = np.float32([[3.0, -2.0], [1.0, 1.0]])
CENTRE = np.float32([[0.0, 1.0], [2.0, 3.0]])
"""Layer "a" has overshot, so its start fits better. Layer "b" is on its way."""


def tree(rows):
    return {"a": {"w": jnp.asarray(rows[0])}, "b": {"w": jnp.asarray(rows[1])}}


def array(params):
    return np.stack([params["a"]["w"], params["b"]["w"]])


def loss(params, centre=CENTRE):
    return sum(jnp.sum((params[k]["w"] - c) ** 2) for k, c in zip("ab", centre, strict=True)) / 2


def one_step(tx, grads=NOW - CENTRE, **keywords):
    """The new parameters and each layer's γ, shape (2, 1)."""
    updates, state = tx.update(tree(grads), tx.init(tree(FIRST)), tree(NOW), **keywords)
    return NOW + array(updates), np.array([[gamma] for gamma in layer_gamma(state).values()])


def drifted(gamma, prior_mean=FIRST):
    return gamma * NOW + (1 - gamma) * prior_mean


def raised(gamma):
    return gamma**2 + (1 - gamma**2) / S**2


@pytest.mark.parametrize("raise_rate", [True, False])
@pytest.mark.parametrize("prior_mean", ["init", "zero"])
def test_perfect_reset_is_equations_16_and_17(prior_mean, raise_rate):
    tx = soft_reset(
        optax.sgd(RATE), proximal_steps=1, scale=S, prior_mean=prior_mean, raise_rate=raise_rate
    )
    new, gamma = one_step(tx, gamma=0.25, value_fn=loss)
    start = drifted(0.25, FIRST if prior_mean == "init" else 0)
    assert_allclose(
        new, start - RATE * (raised(0.25) if raise_rate else 1) * (start - CENTRE), 1e-5
    )
    assert_allclose(gamma, 0.25)


def test_the_raised_rate_survives_adam():
    new, _ = one_step(soft_reset(optax.adam(RATE), scale=S), gamma=0.25)
    assert_allclose(new, drifted(0.25) - RATE * raised(0.25) * np.sign(NOW - CENTRE), rtol=1e-4)


def test_proximal_steps_reach_the_minimum_of_equation_18():
    tx = soft_reset(optax.sgd(RATE), proximal_steps=60, proximal_penalty=2.0, scale=S)
    new, _ = one_step(tx, gamma=0.25, value_fn=loss)
    weight = 2.0 / raised(0.25)
    assert_allclose(new, (CENTRE + weight * drifted(0.25)) / (1 + weight), rtol=1e-5)


def test_one_pass_is_equation_10_and_reuses_the_gradient():
    rule, slope = bd.drift.linearized(20.0), NOW - CENTRE
    new, gamma = one_step(soft_reset(optax.sgd(RATE), drift=rule, prior_scale=0.5, scale=S))
    room = (1 - S**2) * 0.5**2 * np.mean(FIRST**2, 1, keepdims=True)
    above = np.sum(slope * (FIRST - NOW), 1, keepdims=True) + 20
    expected = np.clip(above / (np.sum(slope**2 * room, 1, keepdims=True) + 20), 0, 1)
    assert 0 < expected[0] < expected[1] == 1
    assert_allclose(gamma, expected, rtol=1e-6)
    assert_allclose(new, drifted(gamma) - RATE * raised(gamma) * slope, rtol=1e-5)


@pytest.mark.parametrize("per", ["layer", "parameter"])
def test_sampled_gamma_ascends_and_steps_from_the_drifted_point(per):
    rule = bd.drift.gradient(0.01, num_steps=2, per=per)
    tx = soft_reset(optax.sgd(RATE), drift=rule, prior_scale=1e-6, scale=S)
    new, gamma = one_step(tx, grads=np.nan * NOW, value_fn=loss)
    expected = np.ones((2, 2))
    for _ in range(2):
        slope = (drifted(expected) - CENTRE) * (NOW - FIRST)
        slope = slope.sum(1, keepdims=True) if per == "layer" else slope
        expected = np.clip(expected - 0.01 * slope, 0, 1)
    start = drifted(expected)
    assert_allclose(gamma, expected.mean(1, keepdims=True), rtol=1e-5)
    assert_allclose(new, start - RATE * raised(expected) * (start - CENTRE), rtol=1e-5)


def test_rules_see_scales_from_each_leaf_with_a_fallback_for_zeros():
    seen = []
    rule = bd.drift.custom(lambda context, carry: (seen.append(context) or 1.0, carry))
    zeros = jnp.zeros(2)
    params = [{"w": zeros + 3, "b": zeros}, {"w": zeros + 4}, {"w": zeros}]
    tx = soft_reset(optax.sgd(RATE), drift=rule, prior_scale=0.1, scale=S)
    tx.update(params, tx.init(params), params)
    expected = 0.1 * np.array([3, 3, 4, np.sqrt((9 + 16) / 2)])
    assert_allclose(np.array(jax.tree.leaves(seen[0].prior_scale))[:, 0], expected, rtol=1e-6)
    assert_allclose(np.array(jax.tree.leaves(seen[0].scale))[:, 0], S * expected, rtol=1e-6)


def test_noise_follows_the_key_and_moves_on():
    def gammas(seed):
        rule = bd.drift.gradient(0.01)
        tx = soft_reset(optax.sgd(RATE), drift=rule, prior_scale=0.3, key=jax.random.key(seed))
        state = tx.init(tree(FIRST))
        for _ in range(2):
            _, state = tx.update(tree(NOW), state, tree(NOW), value_fn=loss)
            yield float(layer_gamma(state)["a"])

    assert list(gammas(0)) == list(gammas(0))
    assert len({*gammas(0), *gammas(1)}) == 4


@pytest.mark.parametrize("gamma", [{"a": 0.5, "b": 0.0}, {"a": {"w": 0.5}, "b": {"w": 0.0}}])
def test_drift_alone_by_layer(gamma):
    new, _ = one_step(soft_reset(optax.set_to_zero()), gamma=gamma)
    assert_allclose(new, drifted(np.array([[0.5], [0.0]])))


def test_gamma_of_one_is_the_inner_update_and_nothing_more():
    inner = optax.adam(RATE)
    tx, params = soft_reset(inner, drift=bd.drift.gradient()), tree(NOW)
    state = tx.init(tree(FIRST))
    own = jax.jit(lambda g, state: tx.update(g, state, params, gamma=1.0)[0]).lower(params, state)
    plain = jax.jit(lambda g, state: inner.update(g, state)[0]).lower(params, state.inner_state)
    assert own.compile().cost_analysis()["flops"] == plain.compile().cost_analysis()["flops"]
    assert_array_equal(one_step(tx, gamma=1.0)[0], one_step(tx, gamma=jnp.ones(()))[0])


def test_value_fn_gets_the_keywords_that_it_names():
    tx = soft_reset(optax.sgd(1.0), proximal_steps=1)
    new, _ = one_step(tx, gamma=1.0, value_fn=loss, centre=2 * CENTRE, unrelated=3)
    assert_allclose(new, 2 * CENTRE)


@pytest.mark.parametrize("rule", [None, bd.drift.linearized(100.0, start="previous")])
def test_a_batch_that_the_inner_optimiser_skips_leaves_no_trace(rule):
    tx = soft_reset(optax.chain(optax.zero_nans(), optax.sgd(RATE)), drift=rule)
    updates, state = tx.update(tree(np.nan * NOW), tx.init(tree(FIRST)), tree(NOW))
    assert_array_equal(array(updates), 0)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.carry))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "value_fn=lambda"),
        ({"value_fn": lambda params: params["a"]["w"]}, "must return one number"),
        ({"value_fn": lambda params: (loss(params), None)}, "must return one number"),
        ({"gamma": 1.5}, r"gamma must be in \[0, 1\]"),
        ({"gamma": {"a": 0.5}}, "the layers are"),
        ({"gamma": np.ones(2)}, "one number or a tree"),
    ],
)
def test_bad_keywords_are_named(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        one_step(soft_reset(optax.sgd(RATE), drift=bd.drift.gradient()), **keywords)


def test_a_loss_that_optax_masked_breaks_points_to_the_mask_option():
    inner = soft_reset(optax.sgd(RATE), drift=bd.drift.gradient())
    with pytest.raises(TypeError, match=r"soft_reset\(\.\.\., mask=\)"):
        one_step(optax.masked(inner, {"a": True, "b": False}), value_fn=loss)


@pytest.mark.parametrize(
    ("rule", "in_optimizer", "in_filter"),
    [(bd.drift.gradient, 0.03, 1e-3), (bd.drift.linearized, 30.0, 1e4)],
)
def test_a_rules_default_depends_on_where_it_runs(rule, in_optimizer, in_filter):
    default, given = (
        one_step(soft_reset(optax.sgd(RATE), drift=drift), value_fn=loss)[1]
        for drift in (rule(), rule(in_optimizer))
    )
    assert default.min() < 1
    assert_array_equal(default, given)
    model = bd.models.linear(1)
    assert_trees_close(bd.Filter(model, rule()), bd.Filter(model, rule(in_filter)), 0)
