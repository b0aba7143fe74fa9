"""Stacks of factorisations equal NumPy's, and large ones never reach the CPU library whole."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bnn_drift as bd
from bnn_drift._math import lapack

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="about the CPU library")
RNG = np.random.default_rng(0)


def definite(*lead, size):
    rows = RNG.normal(size=(*lead, 2 * size, size)).astype(np.float32)
    return rows.mT @ rows


def stacked_calls(function, *args):
    """The result's shape in each call of the CPU library that has several matrices."""
    text = jax.jit(function).lower(*args).compile().as_text()
    found = re.findall(r'= \(?f32\[([\d,]+)\].*custom_call_target="lapack', text)
    shapes = [tuple(map(int, shape.split(","))) for shape in found]
    assert shapes
    return [shape for shape in shapes if np.prod(shape[:-2]) > 1]


@pytest.mark.parametrize("size", [4, 30])
def test_nested_stacks_equal_numpys(size):
    def factorise(matrix):
        return lapack.cholesky(matrix), lapack.eigh(matrix)[0], abs(lapack.qr_triangle(matrix))

    matrices, twice = definite(2, 3, size=size), jax.vmap(jax.vmap(factorise))
    expected = np.linalg.cholesky(matrices), np.linalg.eigvalsh(matrices)
    expected += (abs(np.linalg.qr(matrices, mode="r")),)
    for own, numpys in zip(jax.jit(twice)(matrices), expected, strict=True):
        np.testing.assert_allclose(own, numpys, rtol=1e-3, atol=1e-3)
    assert len(stacked_calls(twice, matrices)) == (3 if size == 4 else 0)


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_solves_with_either_side_stacked_and_their_gradients(axes):
    factors = np.linalg.cholesky(definite(3, size=40))
    rights = RNG.normal(size=(3, 40, 40)).astype(np.float32)
    factor, right = (a if at == 0 else a[0] for a, at in zip((factors, rights), axes, strict=True))
    solve = jax.vmap(lambda *pair: lapack.solve_lower(*pair, transpose=True), axes)
    expected = np.linalg.solve(factor.mT, right)
    np.testing.assert_allclose(jax.jit(solve)(factor, right), expected, atol=1e-4)
    assert not stacked_calls(solve, factor, right)
    slope = jax.jit(jax.grad(lambda scale: solve(factor, scale * right).sum()))(1.0)
    assert slope == pytest.approx(expected.sum(), abs=1e-2)


def test_a_full_covariance_network_cannot_deadlock_two_cores():
    flt = bd.Filter(bd.models.mlp(8, hidden=(8,)), inference=bd.inference.gauss_newton("full"))
    state = jax.eval_shape(flt.init, jax.random.key(0))
    x, y = np.ones((64, 8), np.float32), np.ones(64, np.float32)
    assert all(np.prod(own) * own[-2] < 100_000 for own in stacked_calls(flt.step, state, x, y))


def most_work(function, *args):
    """Of any call of the CPU library on several matrices, found without compiling."""
    text = jax.jit(function).lower(*args).as_text()
    found = re.findall(
        r"custom_call @lapack.* : \(tensor<(\S+)xf32>.* -> \(?tensor<(\S+)xf32>", text
    )
    shapes = [[tuple(map(int, shape.split("x"))) for shape in pair] for pair in found]
    assert shapes
    return max(np.prod(result) * given[-1] * (np.prod(given[:-2]) > 1) for given, result in shapes)


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (lambda a: jnp.linalg.slogdet(a)[1], np.linalg.inv),  # it has a custom derivative
        (lambda a: jnp.trace(jnp.linalg.inv(a)), lambda a: -np.linalg.inv(a @ a)),
        (lambda a: jnp.linalg.svd(a, compute_uv=False).sum(), lambda a: 0 * a + np.eye(5)),
        (
            lambda a: jax.lax.fori_loop(0, 2, lambda _, b: b + jnp.linalg.eigvalsh(a).sum(), 0.0),
            lambda a: 0 * a + 2 * np.eye(5),
        ),
    ],
)
def test_anyones_linear_algebra_is_guarded_with_its_derivatives(function, slope):
    matrices = definite(1000, size=5) + np.eye(5, dtype=np.float32)
    slopes = jax.vmap(jax.grad(lapack.guarded(function)))
    np.testing.assert_allclose(jax.jit(slopes)(matrices), slope(matrices), atol=1e-4)
    assert most_work(slopes, matrices) < 100_000 < most_work(jax.vmap(function), matrices)


def test_a_models_own_linear_algebra_and_its_likelihoods_cannot_deadlock():
    def program(x, y=None):
        scale = numpyro.sample("scale", dist.LogNormal())
        covariance = np.eye(4) + scale * x[:, :, None] * x[:, None, :]
        centre = numpyro.deterministic("centre", jnp.linalg.solve(covariance, x[..., None])[..., 0])
        numpyro.sample("y", dist.MultivariateNormal(centre, covariance), obs=y)

    x = RNG.normal(size=(2048, 4)).astype(np.float32)
    model = bd.models.from_numpyro(program, x[:3], x[:3])
    flt = bd.Filter(model, bd.drift.fixed(0.99))
    state = jax.eval_shape(flt.init, jax.random.key(0))
    assert most_work(flt.step, state, x, x) < 100_000
    assert most_work(model.constrain, model.prior_loc(), x) < 100_000
