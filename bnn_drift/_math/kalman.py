"""The update for a linear-Gaussian model, which is the Kalman filter's.

The prediction is θ ~ N(μ̃, Σ̃). A move d = θ − μ̃ shifts the model's n outputs by J d, and the
batch is the observation r = W J d + N(0, I). For y = Jθ + N(0, s²), W is 1/s and r is (y − Jμ̃)/s.
With Z = W J and a temperature λ, the minimiser of eq. 11 is

    d = (λΣ̃⁻¹ + ZᵀZ)⁻¹ Zᵀ r          Σ⁻¹ = Σ̃⁻¹ + ZᵀZ / λ

The whole update is four calls, and Gauss-Newton makes them for any model's tangent:

    space = smaller_space(prediction, J, λ)
    c, *_ = space.solve(W, r)
    d = space.step(c)
    Σ = shrink_covariance(...) or shrink_root(...), or shrink_variance(...) for a mean-field belief
"""

from typing import TypeAlias

import jax
import jax.numpy as jnp

from bnn_drift._math.gaussian import Gaussian
from bnn_drift._math.linalg import (
    cholesky,
    diagonal_matrix,
    gram_factor,
    inner,
    log_determinant,
    matmul,
    matvec,
    rounding,
    solve_lower,
)
from bnn_drift._util import PyTree, pytree

SMALLEST_VARIANCE = 1e-30


def whiten_rows(whiten: jax.Array, matrix: jax.Array) -> jax.Array:
    """W times an (n, m) matrix. W has a (K, K) block for each row of the batch."""
    return matmul(whiten, matrix.reshape(*whiten.shape[:2], -1)).reshape(matrix.shape)


def _solve(factor: jax.Array, right: jax.Array) -> jax.Array:
    return solve_lower(factor, solve_lower(factor, right), transpose=True)


def _by_row(half: jax.Array, rows: int) -> jax.Array:
    """The diagonal blocks of ``half @ half.T``, one for each row of the batch."""
    half = half.reshape(rows, -1, half.shape[1])
    return inner(half, half)


@pytree
class OutputSpace:
    """For fewer outputs than parameters: d = Σ̃Jᵀc / λ, with c = Wᵀ(I + W S Wᵀ)⁻¹ r."""

    covariance: jax.Array
    """S = J Σ̃ Jᵀ / λ, shape (n, n)."""
    jacobian: jax.Array | None = None
    cross: jax.Array | None = None
    """J Σ̃ / λ, shape (n, P). Like J, it is needed only for the way back to the parameters."""

    def solve(self, whiten: jax.Array, target: jax.Array) -> tuple[jax.Array, ...]:
        """c, each row's posterior covariance of outputs, and the evidence's log determinant."""
        seen = whiten_rows(whiten, self.covariance)
        factor = cholesky(jnp.eye(len(seen)) + whiten_rows(whiten, seen.T))
        c = matvec(whiten.mT, _solve(factor, target.ravel()).reshape(target.shape)).ravel()
        explained = _by_row(solve_lower(factor, seen).T, len(whiten))
        return c, self.spread(len(whiten)) - explained, log_determinant(factor)

    def step(self, c: jax.Array) -> jax.Array:
        assert self.cross is not None
        return matvec(self.cross.T, c)

    def pull(self, c: jax.Array) -> jax.Array:
        """λΣ̃⁻¹d."""
        assert self.jacobian is not None
        return matvec(self.jacobian.T, c)

    def shift(self, c: jax.Array) -> jax.Array:
        """J d."""
        return matvec(self.covariance, c)

    def dual(self, c: jax.Array) -> jax.Array:
        """The vector whose product with `c` is λ dᵀΣ̃⁻¹d."""
        return self.shift(c)

    def spread(self, rows: int) -> jax.Array:
        """Each row's covariance of outputs under the prediction, shape (rows, K, K)."""
        size = len(self.covariance) // rows
        blocks = self.covariance.reshape(rows, size, rows, size)
        return blocks[:, :, 0] if rows == 1 else jnp.einsum("rkrl->rkl", blocks)

    def origin(self) -> jax.Array:
        return jnp.zeros(len(self.covariance))


@pytree
class ParameterSpace:
    """For many outputs: d = L c, with L Lᵀ = Σ̃ / λ and c = (I + (Z L)ᵀ Z L)⁻¹ (Z L)ᵀ r."""

    root: jax.Array
    design: jax.Array
    """J L, shape (n, P)."""

    def solve(
        self, whiten: jax.Array, target: jax.Array, centre: jax.Array | float = 0.0
    ) -> tuple[jax.Array, ...]:
        """As in `OutputSpace`. The prediction's mean may be at some other c, the `centre`."""
        rows = whiten_rows(whiten, self.design)
        factor = gram_factor(rows)
        c = _solve(factor, target.ravel() @ rows + centre)
        # Once more on what is left, since the normal equations square the condition number.
        c += _solve(factor, (target.ravel() - rows @ c) @ rows + centre - c)
        spread = _by_row(solve_lower(factor, self.design.T).T, len(whiten))
        return c, spread, log_determinant(factor)

    def step(self, c: jax.Array) -> jax.Array:
        return self.root @ c

    def pull(self, c: jax.Array) -> jax.Array:
        return solve_lower(self.root, c, transpose=True)

    def shift(self, c: jax.Array) -> jax.Array:
        return self.design @ c

    def dual(self, c: jax.Array) -> jax.Array:
        return c

    def spread(self, rows: int) -> jax.Array:
        return _by_row(self.design, rows)

    def origin(self) -> jax.Array:
        return jnp.zeros(self.design.shape[1])


Space: TypeAlias = OutputSpace | ParameterSpace


def smaller_space(prediction: Gaussian, jacobian: jax.Array, lam: jax.Array | float) -> Space:
    """Where the mean's equation is cheaper to solve. Both give the same d."""
    if jacobian.shape[0] < jacobian.shape[1]:
        cross = prediction.multiply(jacobian) / lam
        return OutputSpace(covariance=inner(cross, jacobian), jacobian=jacobian, cross=cross)
    root = prediction.root() / jnp.sqrt(lam)
    return ParameterSpace(root=root, design=jacobian @ root)


def shrink_variance(variance: jax.Array, curvature: jax.Array) -> jax.Array:
    """Mean-field: 1/v = 1/σ̃² + the diagonal of ZᵀZ / λ."""
    return jnp.maximum(variance / (1 + variance * curvature), SMALLEST_VARIANCE)


def shrink_covariance(
    prediction: Gaussian, rows: jax.Array, cross: jax.Array | None = None
) -> jax.Array:
    """Full: (Σ̃⁻¹ + rowsᵀ rows)⁻¹, for rows = Z / √λ of shape (n, P). `cross` is rows Σ̃."""
    count, size = rows.shape
    if count >= size:
        root = prediction.root()
        half = solve_lower(gram_factor(rows @ root), root.T)
        return half.T @ half
    cross = prediction.multiply(rows) if cross is None else cross
    gain = solve_lower(cholesky(jnp.eye(count) + cross @ rows.T), cross)
    # Giving back what the subtraction may get wrong keeps the matrix positive definite.
    slack = rounding(size) * jnp.sum(gain * gain, axis=0)
    return prediction.matrix() - matmul(gain.T, gain) + diagonal_matrix(slack)


def shrink_root(prediction: Gaussian, rows: jax.Array) -> jax.Array:
    """The lower triangular factor of the same matrix, which is never formed."""
    root = prediction.root()
    if len(rows) < len(root):
        return jax.lax.scan(lambda own, row: (_shrink_by_row(own, row), None), root.T, rows)[0].T
    # With the parameters in reverse, the product of the two factors is triangular again.
    return solve_lower(gram_factor((rows @ root)[:, ::-1]), root.T[::-1])[::-1].T


def _shrink_by_row(columns: jax.Array, row: jax.Array) -> jax.Array:
    """Carlson's update of a factor's columns, from the last to the first, in P² operations."""

    def rotate(carry: PyTree, given: PyTree) -> PyTree:
        (length, gain), (column, slope) = carry, given
        longer = jnp.hypot(length, slope)
        cosine, sine = length / longer, slope / longer
        # 1 − cosine, in a form that a millionth row's slight turn does not round away.
        lost = sine**2 / (1 + cosine) * column + sine * gain
        shrunk = jnp.where(cosine > 0.5, column - lost, cosine * column - sine * gain)
        return (longer, cosine * gain + sine * column), shrunk

    start = jnp.ones(()), jnp.zeros_like(row)
    return jax.lax.scan(rotate, start, (columns, jnp.sum(columns * row, axis=1)), reverse=True)[1]
