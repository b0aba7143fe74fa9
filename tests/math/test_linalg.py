import jax
import numpy as np
import pytest

from bnn_drift._math import linalg


@pytest.mark.parametrize("size", [2, 4, 12, 13])
def test_the_cholesky_factor_is_numpys_in_any_units(size):
    half = np.random.default_rng(size).normal(size=(size, 2 * size))
    units = np.logspace(-3, 3, size)[:, None]
    factor = jax.jit(linalg.cholesky, static_argnums=1)(
        np.float32(units * half @ half.T * units.T), 12
    )
    np.testing.assert_allclose(factor / units, np.linalg.cholesky(half @ half.T), atol=1e-4)


def test_a_singular_matrix_has_a_factor():
    half = np.random.default_rng(0).normal(size=(6, 2))
    factor = np.asarray(linalg.cholesky(np.float32(half @ half.T), by_hand=12))
    np.testing.assert_allclose(factor @ factor.T, half @ half.T, atol=1e-4)


@pytest.mark.parametrize("size", [2, 9, 20], ids=["written out", "looped", "library"])
def test_factors_and_solves_hold_a_correlation_that_the_matrix_cannot(size):
    random = np.random.default_rng(size)
    rows = random.normal(size=(2 * size, size)) + 3000 * random.normal(size=(2 * size, 1))
    rows, right = np.float32(rows), np.float32(random.normal(size=(size, 2)))
    exact = np.linalg.cholesky(np.float64(rows).T @ rows)
    np.testing.assert_allclose(jax.jit(linalg.lower_factor)(rows), exact, rtol=1e-5, atol=0.01)
    for transpose, matrix in enumerate([exact, exact.T]):
        found = jax.jit(linalg.solve_lower, static_argnums=2)(np.float32(exact), right, transpose)
        np.testing.assert_allclose(found, np.linalg.solve(matrix, right), rtol=1e-3, atol=1e-4)
