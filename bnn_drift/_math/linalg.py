"""Cholesky factors and triangular solves that stay cheap for very small matrices.

Up to `_WRITTEN_OUT` rows, written-out arithmetic fuses with its neighbours, where a LAPACK call
cannot. Up to `LOOPED`, a loop still lets a whole step be one kernel. ``benchmarks.handwritten``
measures the gain. Larger matrices go to the library.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._math import lapack

_WRITTEN_OUT, LOOPED = 3, 16
LARGEST_QR = 48


def rounding(size: int) -> float:
    """A bound on the relative rounding error in a product of this inner size."""
    return 4 * math.sqrt(size) * float(jnp.finfo(jnp.result_type(float)).eps)


def cholesky(matrix: jax.Array, by_hand: int = _WRITTEN_OUT) -> jax.Array:
    """The lower factor of an (n, n) matrix that is positive semi-definite up to rounding.

    Up to `by_hand` rows there is no library call, which a single kernel could not hold.
    """
    size = len(matrix)
    # Relative to each diagonal entry, so that the units of a variable do not matter.
    matrix = matrix + jnp.eye(size) * (rounding(size) * matrix + 1e-30)
    if size > by_hand:
        return lapack.cholesky(matrix)
    index, floor = jnp.arange(size), rounding(size) * matrix

    def eliminate(j: Any, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        rest, factor = carry
        pivot = jnp.sqrt(jnp.maximum(rest[j, j], floor[j, j]))
        column = jnp.where(index > j, rest[:, j] / pivot, jnp.where(index == j, pivot, 0))
        return rest - column[:, None] * column, jnp.where(index == j, column[:, None], factor)

    carry = matrix, jnp.zeros_like(matrix)
    if size > _WRITTEN_OUT:
        return jax.lax.fori_loop(0, size, eliminate, carry)[1]
    for j in range(size):
        carry = eliminate(j, carry)
    return carry[1]


def gram_factor(rows: jax.Array) -> jax.Array:
    """The lower factor of I + rowsᵀ rows. A small one comes from QR, which does not square."""
    size = rows.shape[1]
    if size > LARGEST_QR:
        return cholesky(jnp.eye(size) + rows.T @ rows)
    return lower_factor(jnp.concatenate([rows, jnp.eye(size)]))


def lower_factor(rows: jax.Array) -> jax.Array:
    """The Cholesky factor of rowsᵀ rows, for at least as many rows as columns."""
    size = rows.shape[1]
    if size > LOOPED:
        lower = lapack.qr_triangle(rows).T
        return lower * jnp.where(jnp.diagonal(lower) < 0, -1, 1)

    def project_out(rest: jax.Array, j: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Modified Gram-Schmidt, whose triangle is as accurate as Householder's."""
        column = rest[:, j] / jnp.maximum(jnp.max(abs(rest[:, j])), 1e-30)
        unit = column * jax.lax.rsqrt(jnp.maximum(jnp.sum(column**2), 1))
        along = jnp.where(jnp.arange(size) >= j, unit @ rest, 0)
        return rest - unit[:, None] * along, along

    return jax.lax.scan(project_out, rows, jnp.arange(size))[1].T


def solve_lower(factor: jax.Array, right: jax.Array, transpose: bool = False) -> jax.Array:
    """Solve L x = b, or Lᵀ x = b, for b of shape (n,) or (n, m)."""
    size = len(factor)
    if size > LOOPED:
        return lapack.solve_lower(factor, right, transpose)
    matrix = factor.T if transpose else factor
    if size > _WRITTEN_OUT:

        def substitute(rest: jax.Array, i: jax.Array) -> tuple[jax.Array, jax.Array]:
            known = rest[i] / matrix[i, i]
            return rest - jnp.multiply.outer(matrix[:, i], known), known

        return jax.lax.scan(substitute, right, jnp.arange(size), reverse=transpose)[1]
    solved: dict[int, jax.Array] = {}
    for i in reversed(range(size)) if transpose else range(size):
        rest = right[i]
        for j, known in solved.items():
            rest = rest - matrix[i, j] * known
        solved[i] = rest / matrix[i, i]
    return jnp.stack([solved[i] for i in range(size)])


def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    """``left @ right`` for stacks of matrices, fused when the inner size is tiny."""
    if left.shape[-1] > _WRITTEN_OUT:
        return left @ right
    product = left[..., :, :1] * right[..., :1, :]
    for k in range(1, left.shape[-1]):
        product = product + left[..., :, k : k + 1] * right[..., k : k + 1, :]
    return product


def matvec(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """``matrix @ vector`` for stacks of both."""
    return matmul(matrix, vector[..., None])[..., 0]


def log_determinant(factor: jax.Array) -> jax.Array:
    """log det(L Lᵀ)."""
    return 2 * jnp.sum(jnp.log(jnp.diagonal(factor)))


def inner(left: jax.Array, right: jax.Array) -> jax.Array:
    """``left @ right.mT`` for stacks of wide matrices, fused when they have very few rows."""
    if left.shape[-2] > _WRITTEN_OUT:
        return left @ right.mT
    return jnp.sum(left[..., :, None, :] * right[..., None, :, :], axis=-1)


def fold(combine: Callable[..., jax.Array], array: jax.Array, axis: int) -> jax.Array:
    """Reduce a short axis slice by slice, which fuses, and on a CPU beats XLA's reduction."""
    return functools.reduce(combine, jnp.unstack(array, axis=axis))


def diagonal_matrix(vector: jax.Array) -> jax.Array:
    """`jnp.diag`, in a form that fuses with its neighbours."""
    index = jnp.arange(len(vector))
    return jnp.where(index[:, None] == index, vector, 0)
