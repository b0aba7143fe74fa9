"""The cost of a row in a batch over that of a row alone, across a grid of filters."""

import argparse
import functools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bnn_drift as bd
from benchmarks._table import Table
from benchmarks.speed.timing import race

FEATURES, HIDDEN = 8, 16
LIKELIHOODS = "gaussian", "student_t", "bernoulli", "categorical", "poisson", "negative_binomial"
BATCHES = 16, 64, 256


class Cell(NamedTuple):
    likelihood: str = "gaussian"
    classes: int = 2
    covariance: str = "diagonal"
    kind: str = "mlp"

    def __str__(self) -> str:
        classes = f" of {self.classes}" if self.likelihood == "categorical" else ""
        return f"{self.kind}, {self.likelihood}{classes}, {self.covariance}"

    @property
    def outputs(self) -> int:
        return self.classes if self.likelihood == "categorical" else 1

    def rows(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(0)
        x = random.standard_normal((count, FEATURES), np.float32)
        signal = np.tanh(x @ random.normal(size=(FEATURES, self.outputs)) / 2)
        if self.likelihood == "categorical":
            return x, np.argmax(3 * signal + random.gumbel(size=signal.shape), axis=1)
        noisy = signal[:, 0] + 0.3 * random.normal(size=count)
        if self.likelihood in ("poisson", "negative_binomial"):
            return x, random.poisson(np.exp(1 + noisy))
        return x, noisy > 0 if self.likelihood == "bernoulli" else noisy

    def filter(self) -> bd.Filter:
        covariance: Any = self.covariance
        if covariance == "default":
            return bd.Filter(self._model())
        rules = [own.plain() for own in bd.drift.auto()]
        return bd.Filter(self._model(), rules, bd.inference.gauss_newton(covariance))

    def _model(self) -> Any:
        likelihood: Any = self.likelihood
        if self.kind == "NumPyro":
            return bd.models.from_numpyro(_network, *self.rows(4))
        if self.kind == "Flax":
            from flax import nnx

            layer = functools.partial(nnx.Linear, rngs=nnx.Rngs(0))
            net = nnx.Sequential(layer(FEATURES, HIDDEN), jnp.tanh, layer(HIDDEN, self.outputs))
            return bd.models.from_module(net, self.rows(4)[0], likelihood=likelihood)
        return getattr(bd.models, self.kind)(FEATURES, self.outputs, likelihood=likelihood)


def _network(x: jax.Array, y: Any = None) -> None:
    def weights(name: str, fan_in: int, *shape: int) -> jax.Array:
        return numpyro.sample(name, dist.Normal(0, fan_in**-0.5).expand(shape).to_event())

    h = jnp.tanh(x @ weights("w", FEATURES, FEATURES, HIDDEN) + weights("b", FEATURES, HIDDEN))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    numpyro.sample("y", dist.Normal(h @ weights("v", HIDDEN, HIDDEN), noise), obs=y)


def grid() -> Iterator[Cell]:
    """The default regression, and each axis varied from it in turn."""
    yield from (Cell(likelihood) for likelihood in LIKELIHOODS)
    yield from (Cell("categorical", classes) for classes in (10, 40))
    yield from (Cell(kind=kind) for kind in ("NumPyro", "Flax", "linear"))
    yield from (Cell(covariance=own) for own in ("layer", "last_layer", "low_rank", "full"))


def seconds_a_row(cell: Cell, batch_sizes: tuple[int, ...], rows: int, repeats: int) -> list[float]:
    flt, (x, y) = cell.filter(), cell.rows(rows)
    start = flt.init(jax.random.key(0))
    runs = (functools.partial(flt.run, start, x, y, batch_size=size) for size in batch_sizes)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return [timing.median / rows for timing in race(*runs, repeats=repeats)]


def cliffs(table: Table, options: argparse.Namespace) -> None:
    singly = {}
    for cell in grid():
        alone, *together = seconds_a_row(cell, (1, *BATCHES), 1024, min(options.repeats, 3))
        times = " / ".join(f"{1e6 * own:,.0f}" for own in together)
        cells = f"{cell}; batches {BATCHES}", "a row alone", f"{1e6 * alone:,.0f} µs", f"{times} µs"
        singly[cell], worst = alone, max(together) / alone
        table.row(*cells, f"{worst:.1f}× the time", value=worst, high=1.2)
    for cell in (Cell(own) for own in LIKELIHOODS if own != "bernoulli"):
        ratio = singly[cell] / singly[Cell("bernoulli")]
        table.row(str(cell), "Bernoulli", "", "", f"{ratio:.1f}× the time", value=ratio, high=2)
