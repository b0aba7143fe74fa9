"""A covariance for each layer, against dense algebra and through a filter."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import bnn_drift as bd
from bnn_drift._filter import spec_of
from bnn_drift._math import Backward, Form, Full, Layerwise, Prior, Smoothed, Wiring, flatten
from bnn_drift.inference._gauss_newton import products
from tests.reference import KEY, assert_trees_close, kalman_filter, linear_model, stream

RANDOM = np.random.default_rng(0)
LAYER = bd.inference.gauss_newton("layer")
WIRING = Wiring("c", "a", fan_in=3, units=2, units_first=True)


def sites(values):
    a, b, c = np.split(np.float32(values), [2, 3])
    return {"a": a, "b": b, "c": c.reshape(2, 3)}


def spread_out(column, outside):
    """Σ over (a, b, c), in which unit u has the weights c[u] and the bias a[u]."""
    matrix = np.zeros((9, 9), np.float32)
    for unit in ([3, 4, 5, 0], [6, 7, 8, 1]):
        matrix[np.ix_(unit, unit)] = column
    matrix[2, 2] = outside
    return matrix


def beliefs():
    mean, root = sites(RANDOM.normal(size=9)), RANDOM.normal(size=(4, 9))
    column, variance = np.float32(root @ root.T / 9), {"b": np.float32([0.7])}
    layered = Layerwise(mean=mean, variance=variance, covariance={"c": column}, wirings=(WIRING,))
    return layered, Full(mean=mean, covariance=spread_out(column, 0.7))


def test_rows_add_their_information_averaged_over_the_units():
    (belief, full), rows = beliefs(), np.float32(RANDOM.normal(size=(3, 9)))
    first, second = rows[:, [3, 4, 5, 0]], rows[:, [6, 7, 8, 1]]
    added = spread_out((first.T @ first + second.T @ second) / 2, rows[:, 2] @ rows[:, 2])
    found = jax.jit(lambda own: own.absorb(rows).multiply(jnp.eye(9)))(belief)
    np.testing.assert_allclose(
        found, np.linalg.inv(np.linalg.inv(full.covariance) + added), atol=1e-4
    )


def test_drift_draws_and_a_step_back_are_those_of_the_full_matrix():
    prior = Prior(mean=sites(RANDOM.normal(size=9)), variance={"a": 2.0, "b": 1.0, "c": 0.5})
    forget = {"a": 0.3, "b": 0.0, "c": np.float32([0.01, 1.0, 0.5])}

    @jax.jit
    def answers(filtered, later):
        drifted, unit = filtered.drift(prior, forget), sites(np.ones(9))
        root = jax.jacfwd(lambda e: flatten(drifted.sampler().deviation(e), unit))(unit)
        root = jnp.concatenate([own.reshape(9, -1) for own in jax.tree.leaves(root)], axis=1)
        back = Smoothed.at_the_end(later, KEY, 2).earlier(Backward(filtered, prior, forget), KEY)
        return drifted.mean, root @ root.T, back.belief.mean, back.belief.matrix()

    assert_trees_close(*map(answers, beliefs(), beliefs()), 1e-3)


def test_it_moves_to_a_full_matrix_and_back():
    layered, full = beliefs()
    assert_trees_close(jax.jit(Form("full").of)(layered), full)
    assert_trees_close(jax.jit(Form("layer", wirings=(WIRING,)).of)(full), layered)


def test_one_unit_is_a_kalman_filter():
    filters = bd.Filter(linear_model(), bd.drift.fixed(0.99), LAYER), kalman_filter(0.99)
    assert_trees_close(*(f.run(f.init(KEY), *stream(20))[1].log_predictive for f in filters), 1e-4)


class Flax(nnx.Module):
    def __init__(self):
        self.conv = nnx.Conv(2, 3, (2, 2), padding="VALID", rngs=nnx.Rngs(0))
        self.head = nnx.Linear(12, 3, rngs=nnx.Rngs(1))

    def __call__(self, x):
        return self.head(jnp.tanh(self.conv(x)).reshape(len(x), -1))


def equinox():
    layers = eqx.nn.Conv2d(2, 3, 2, key=KEY), eqx.nn.Lambda(lambda h: jnp.tanh(h).ravel())
    return eqx.nn.Sequential([*layers, eqx.nn.Linear(12, 3, key=KEY)])


@pytest.mark.parametrize(("make", "shape"), [(Flax, (3, 3, 2)), (equinox, (2, 3, 3))])
def test_the_layers_factors_give_what_the_whole_jacobian_does(make, shape):
    x, whiten = (np.float32(RANDOM.normal(size=own)) for own in ((4, *shape), (4, 3, 3)))
    flt = bd.Filter(bd.models.from_module(make(), x, likelihood="categorical"))
    model, form = spec_of(flt).model, spec_of(flt).inference.form
    assert len(form.wirings) == 2

    @jax.jit
    def both(mean, noise):
        belief = form.independent(mean, dict.fromkeys(mean, 1.0)).absorb(noise)
        own = products(model, belief, model.linearize(mean, x).on(model, x), x)
        absorbed = own.absorb(whiten, np.ones(4, bool), dict.fromkeys(mean, 2.0), KEY)
        found = own.covariance(KEY), flatten(own.step(whiten[:, 0]), mean), absorbed.matrix()
        slopes = model.jacobian(mean, x).matrix.reshape(4, 3, -1)
        cross, rows = slopes @ belief.matrix(), (whiten @ slopes).reshape(12, -1) / 2**0.5
        step = jnp.einsum("rk,rkp->p", whiten[:, 0], cross)
        return found, (cross @ slopes.mT, step, belief.absorb(rows).matrix())

    noise = np.float32(RANDOM.normal(size=(3, model.size)))
    assert_trees_close(*both(model.draw_start(KEY), noise), 1e-3)


def test_a_model_without_a_layer_or_with_a_vast_one_is_refused_by_name():
    with pytest.raises(ValueError, match="at most 128 outputs"):
        bd.Filter(bd.models.mlp(2, 200, likelihood="categorical"), inference=LAYER)
    wide = bd.models.linear(1_000_000)
    with pytest.raises(ValueError, match="the widest with 1,000,001 inputs"):
        bd.Filter(wide, bd.drift.fixed(1.0), LAYER)


def test_the_default_is_diagonal_where_a_layer_has_far_more_inputs_than_units():
    narrow, wide = (bd.Filter(bd.models.mlp(784, hidden=(units,))) for units in (4, 64))
    assert [spec_of(own).inference.form.kind for own in (narrow, wide)] == ["diagonal", "layer"]
