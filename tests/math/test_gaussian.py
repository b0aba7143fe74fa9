"""Each covariance structure against dense float64 algebra, on seeded random problems."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bnn_drift as bd
from bnn_drift._math import Backward, Diagonal, Full, LowRank, Prior, Shear, Smoothed, collapse
from bnn_drift._math.square_root import SquareRoot
from tests.reference import assert_trees_close

SIZE = 5


@jax.jit
def absorb_then_drift(belief, rows, prior, forget):
    belief = belief.absorb(rows).drift(prior, {"w": forget}).settled()
    root = jax.vmap(lambda e: belief.sampler().deviation({"w": e})["w"])(jnp.eye(SIZE))
    return belief.mean["w"], belief.multiply(jnp.eye(SIZE)), belief.marginal_variance()["w"], root


def make(kind, mean, variance):
    mean = {"w": mean}
    if kind == "diagonal":
        return Diagonal(mean=mean, variance={"w": variance})
    if kind == "full":
        return Full(mean=mean, covariance=np.diag(variance))
    if kind == "root":
        return SquareRoot(mean=mean, factor=np.diag(np.sqrt(variance)))
    return LowRank(mean=mean, base=variance, factor=np.zeros((SIZE, SIZE)))


@pytest.mark.parametrize(
    ("kind", "count"),
    [("diagonal", 2), ("full", 2), ("full", 8), ("root", 2), ("root", 8), ("low_rank", 8)],
)
@settings(max_examples=25)
@given(seed=st.integers(0, 10**6), most=st.sampled_from([0.0, 1e-4, 0.3, 1.0]))
def test_update_then_predict_matches_dense_algebra(kind, count, seed, most):
    random = np.random.default_rng(seed)
    mean, prior_mean = random.normal(size=(2, SIZE))
    variance, prior_variance = np.exp(random.normal(size=(2, SIZE)))
    rows, gamma = random.normal(size=(count, SIZE)), 1 - most * random.random(SIZE)
    information = rows.T @ rows
    if kind == "diagonal":
        information = np.diag(np.diag(information))
    expected = np.linalg.inv(np.diag(1 / variance) + information)
    expected = np.outer(gamma, gamma) * expected + np.diag((1 - gamma**2) * prior_variance)

    prior = Prior(mean={"w": prior_mean}, variance={"w": prior_variance})
    moved, covariance, marginal, root = absorb_then_drift(
        make(kind, mean, variance), rows, prior, 1 - gamma
    )
    np.testing.assert_allclose(moved, gamma * mean + (1 - gamma) * prior_mean, atol=1e-5)
    np.testing.assert_allclose(covariance, expected, atol=3e-4)
    np.testing.assert_allclose(marginal, np.diag(expected), atol=3e-4)
    np.testing.assert_allclose(np.transpose(root) @ np.asarray(root), expected, atol=3e-4)


def test_a_sheared_kernel_and_its_smoother_are_the_dense_ones():
    random = np.random.default_rng(0)
    mean, later_mean, prior_mean, centre = random.normal(size=(4, SIZE))
    roots = np.tril(random.normal(0, 0.2, (2, SIZE, SIZE))) + np.eye(SIZE)
    forget, variance = random.uniform(0, 0.5, SIZE), random.uniform(1, 2, SIZE)
    shear = Shear(onto=np.eye(1, SIZE), centre=(centre * (np.arange(SIZE) > 0))[None])
    prior = Prior(mean={"w": prior_mean}, variance={"w": variance}, shear=shear)

    @jax.jit
    def both_ways(now, later):
        back = Backward(now, prior, {"w": forget})
        smoothed = Smoothed.at_the_end(later, jax.random.key(0), 1).earlier(back, jax.random.key(0))
        beliefs = now.drift(prior, {"w": forget}), smoothed.belief
        return [(own.mean["w"], own.matrix()) for own in beliefs]

    into = np.eye(SIZE) + shear.onto.T @ shear.centre
    out, (covariance, later) = np.linalg.inv(into), roots @ roots.transpose(0, 2, 1)
    keep = out * (1 - forget) @ into
    noise = out * ((1 - (1 - forget) ** 2) * (into**2 @ variance)) @ out.T
    ahead = prior_mean + keep @ (mean - prior_mean), keep @ covariance @ keep.T + noise
    gain = covariance @ keep.T @ np.linalg.inv(ahead[1])
    behind = mean + gain @ (later_mean - ahead[0]), covariance + gain @ (later - ahead[1]) @ gain.T
    beliefs = map(lambda m, root: SquareRoot(mean={"w": m}, factor=root), (mean, later_mean), roots)
    assert_trees_close(both_ways(*beliefs), [ahead, behind], 1e-4)


@pytest.mark.parametrize("kind", ["diagonal", "full", "root", "low_rank"])
def test_a_mixture_collapses_to_its_moments(kind):
    random, weights = np.random.default_rng(0), np.array([0.2, 0.5, 0.3])
    means, variances = random.normal(size=(3, SIZE)), random.uniform(1, 2, (3, SIZE))
    stack = jax.tree.map(lambda *own: np.stack(own), *map(make, [kind] * 3, means, variances))
    found = jax.jit(collapse)(stack, weights)
    exact = np.cov(means.T, aweights=weights, bias=True) + np.diag(weights @ variances)
    np.testing.assert_allclose(found.mean["w"], weights @ means, atol=1e-5)
    held = exact if kind in ("full", "root") else np.diag(np.diag(exact))
    np.testing.assert_allclose(found.matrix(), held, atol=1e-4)


def test_truncating_the_rank_keeps_the_diagonal_of_the_precision():
    rows = np.random.default_rng(0).normal(size=(4, SIZE))
    belief = LowRank(mean={"w": np.zeros(SIZE)}, base=np.ones(SIZE), factor=np.zeros((1, SIZE)))
    covariance = jax.jit(lambda b: b.absorb(rows).multiply(jnp.eye(SIZE)))(belief)
    np.testing.assert_allclose(np.diag(np.linalg.inv(covariance)), 1 + (rows**2).sum(0), rtol=1e-3)


def test_jit_tells_apart_pytrees_with_as_many_leaves():
    assert jax.tree.structure(bd.drift.fixed(0.5)) != jax.tree.structure(bd.drift.changepoint(0.5))
