"""A block as one large batch, in the form that each of a step's two solvers takes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._math import (
    Diagonal,
    Form,
    Gaussian,
    LastLayer,
    Layerwise,
    flatten,
    kalman,
    lapack,
    linalg,
    matvec,
    unflatten,
)
from bnn_drift._util import Sites, take
from bnn_drift.inference import _mode
from bnn_drift.inference._batch import Batch
from bnn_drift.inference._block.block import Block
from bnn_drift.inference._gauss_newton import Exact, Iterative, conjugate_gradients
from bnn_drift.models import Model, Tangent

_CG_STEPS, _TOLERANCE, _PROBES = 25, 1e-3, 2


@dataclasses.dataclass
class System:
    """The Gauss-Newton equations at `mean`. Vectors over the parameters are flat."""

    model: Model
    block: Block
    prior: Gaussian
    mean: Sites
    spread: jax.Array

    def step(self, away: jax.Array, lam: jax.Array) -> jax.Array:
        """The d in (λΣ̃⁻¹ + ZᵀZ) d = Zᵀr − Σ̃⁻¹ away, with `mean` so far `away` from the prior's."""
        raise NotImplementedError

    def uncertainty(self) -> tuple[jax.Array, jax.Array]:
        """How far the data determine each parameter, from 0 to 1, and the outputs' covariances."""
        raise NotImplementedError

    def _expand(self, batch: Batch, eta: jax.Array, unlearned: Sites, spread: jax.Array) -> Any:
        return _mode.expand(self.model.likelihood, batch, eta, unlearned, spread)

    def _solver(self) -> Exact | Iterative:
        return Exact(self.model)

    def posterior(self) -> Gaussian:
        """The prior at the new mean, with the block's curvature added."""
        solver, ones = self._solver(), dict.fromkeys(self.mean, 1.0)

        def absorb(belief: Gaussian, each: tuple[Any, ...]) -> tuple[Gaussian, None]:
            batch, spread, key = each
            outputs = self.model.outputs(self.mean, batch.x)
            given = *outputs, batch.y, spread, self._expand(batch, *outputs, spread)[0], None
            whiten = batch.keep(jax.vmap(self.model.likelihood.information)(*given))
            tangent = solver.linearize(self.mean, batch.x)
            return solver.absorb(belief, tangent, whiten, batch, ones, key), None

        keys = jax.random.split(jax.random.key(1), self.block.shape[0])
        start = dataclasses.replace(self.prior, mean=self.mean)
        return jax.lax.scan(absorb, start, (self.block.batches, self.spread, keys))[0]


@dataclasses.dataclass
class WrittenOut(System):
    def __post_init__(self) -> None:
        def observation(batch: Batch, spread: jax.Array) -> jax.Array:
            """[Z r]."""
            at = self.model.jacobian(self.mean, batch.x)
            whiten, residual = self._expand(batch, at.eta, at.unlearned, spread)
            return jnp.column_stack([kalman.whiten_rows(whiten, at.matrix), residual.ravel()])

        def merge(earlier: jax.Array, each: tuple[Batch, jax.Array]) -> tuple[jax.Array, None]:
            # A triangle says all that the rows say, in a bounded memory.
            return lapack.qr_triangle(jnp.concatenate([earlier, observation(*each)])), None

        batches = self.block.batches, self.spread
        if self.block.shape[0] == 1:
            rows = observation(*take(batches, 0))
        else:
            rows = jax.lax.scan(merge, jnp.zeros((self.model.size + 1,) * 2), batches)[0]
        self._rows, self._target, root = rows[:, :-1], rows[:, -1:], self.prior.root()
        self._space = kalman.ParameterSpace(root=root, design=self._rows @ root)

    def step(self, away: jax.Array, lam: jax.Array) -> jax.Array:
        whiten = jnp.full((len(self._rows), 1, 1), lam**-0.5)
        centre = -linalg.solve_lower(self._space.root, away) / lam
        return self._space.step(self._space.solve(whiten, self._target / lam**0.5, centre)[0])

    def uncertainty(self) -> tuple[jax.Array, jax.Array]:
        root = Form("square_root").of(self.prior).absorb(self._rows).root()

        def spread(batch: Batch) -> jax.Array:
            moves = self.model.jacobian(self.mean, batch.x).matrix @ root
            moves = moves.reshape(batch.rows, -1, self.model.size)
            return linalg.inner(moves, moves)

        return 1 - jnp.sum(self.prior.solve(root.T) * root.T, axis=0), self.block.map(spread)


@dataclasses.dataclass
class MatrixFree(System):
    def __post_init__(self) -> None:
        def expand(batch: Batch, spread: jax.Array) -> tuple[jax.Array, jax.Array]:
            return self._expand(batch, *self.model.outputs(self.mean, batch.x), spread)

        self._whiten, self._residual = self.block.map(expand, self.spread)

    def _solver(self) -> Exact | Iterative:
        if isinstance(self.prior, Diagonal | LastLayer | Layerwise):
            return Iterative(self.model, factored=isinstance(self.prior, Layerwise))
        return Exact(self.model)

    def _tangent(self, batch: Batch) -> Tangent:
        return self.model.linearize(self.mean, batch.x).on(self.model, batch.x)

    def _pull(self, weights: jax.Array) -> jax.Array:
        return self.block.total(lambda b, w: flatten(self._tangent(b).pull(w), self.mean), weights)

    def _push(self, vector: jax.Array) -> jax.Array:
        return self.block.map(lambda b: self._tangent(b).push(unflatten(vector, self.mean)))

    def _solve(self, residual: jax.Array, held: jax.Array, lam: Any) -> jax.Array:
        """The d in (λΣ̃⁻¹ + ZᵀZ) d = Zᵀr − `held`, which enters as an output with no curvature."""
        shape, size = residual.shape, residual.shape[-1]

        def step_for(c: jax.Array) -> jax.Array:
            pull = self._pull(c[:-1].reshape(shape)) + c[-1, 0] * held
            return self.prior.multiply(pull[None])[0] / lam

        def with_one_more(outputs: jax.Array, last: Any) -> jax.Array:
            return jnp.vstack([outputs.reshape(-1, size), last * jnp.eye(1, size)])

        def shift_for(c: jax.Array) -> jax.Array:
            step = step_for(c)
            return with_one_more(self._push(step), held @ step)

        whiten = jnp.pad(self._whiten.reshape(-1, size, size), [(0, 1), (0, 0), (0, 0)])
        slope = with_one_more(matvec(self._whiten.mT, residual), -1)
        return step_for(conjugate_gradients(shift_for, whiten, slope, _CG_STEPS, _TOLERANCE)[1])

    def step(self, away: jax.Array, lam: jax.Array) -> jax.Array:
        return self._solve(self._residual, self.prior.solve(away[None])[0], lam)

    def uncertainty(self) -> tuple[jax.Array, jax.Array]:
        """From how the mode answers to random errors in the targets."""

        def probe(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            errors = jax.random.normal(key, self._residual.shape)
            answer = self._solve(errors, jnp.zeros(self.model.size), 1.0)
            pulled, moves = self._pull(matvec(self._whiten.mT, errors)), self._push(answer)
            return pulled * answer, moves[..., :, None] * moves[..., None, :]

        determined, spread = jax.lax.map(probe, jax.random.split(jax.random.key(0), _PROBES))
        return determined.mean(0), spread.mean(0)
