"""Time each hand-written sampler and factorisation against the library call that it replaces."""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks._table import Table
from benchmarks.speed.timing import race
from bnn_drift._math import linalg, quick_normal
from bnn_drift._util import normal_like

Piece = Callable[[jax.Array], Any]
MEMBERS = 8


def _solves(cholesky: Callable[..., jax.Array], solve: Callable[..., jax.Array]) -> Piece:
    def piece(key: jax.Array) -> jax.Array:
        shift = jax.random.key_data(key)[0] % 7 + jnp.arange(1.0, 1 + MEMBERS)
        return jax.vmap(lambda s: solve(cholesky(1 + s * jnp.eye(2)), jnp.ones(2)))(shift)

    return piece


def pairs() -> dict[str, tuple[Piece, Piece]]:
    """For each piece of work: the library's way, and ours."""
    network = [np.zeros(shape, np.float32) for shape in ((8, 16), (16,), (16, 1), (1,), ())]
    lapack = _solves(
        jnp.linalg.cholesky, lambda a, b: jax.scipy.linalg.solve_triangular(a, b, lower=True)
    )
    return {
        "Eight 2×2 Cholesky factors and solves": (
            lapack,
            _solves(linalg.cholesky, linalg.solve_lower),
        ),
        "1,600 normals for the ELBO": (
            lambda key: jax.random.normal(key, (16, 100)),
            lambda key: quick_normal(key, 0, (16, 100)),
        ),
        "Normals shaped like a small network": (
            lambda key: optax.tree.random_like(key, network),
            lambda key: normal_like(key, network),
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    keys = jax.random.split(jax.random.key(0), steps := parser.parse_args().steps)

    def looped(piece: Piece) -> Callable[[], Any]:
        run = jax.jit(lambda keys: jax.lax.map(piece, keys))
        return lambda: run(keys)

    table = Table("Work, in a compiled loop", "Library call", "Hand-written", "Result")
    for name, ways in pairs().items():
        theirs, ours = race(*map(looped, ways), repeats=7)
        ratio = theirs.median / ours.median
        cells = [f"{1e6 * timing.median / steps:.1f} µs" for timing in (theirs, ours)]
        table.row(name, *cells, f"{ratio:.1f}× faster", value=ratio, low=1.2)


if __name__ == "__main__":
    main()
