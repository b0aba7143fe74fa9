"""Adam, Adam with replay, EWC and VCL, each in one pass over the batches that the filter gets.

EWC and VCL are told where a task ends. Each returns the mean prequential log density, and a
function from inputs to class probabilities.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.continual.tasks import Task

BATCH, MEMORY, REPLAYED, _DRAWS = 16, 200, 32, 16
Result = tuple[float, Callable[[np.ndarray], np.ndarray]]


def _start(seed: int, tasks: list[Task], hidden: tuple[int, ...]) -> list[Any]:
    sizes = tasks[0][0].shape[1], *hidden, 1 + max(int(task[1].max()) for task in tasks)
    random = np.random.default_rng(seed)
    return [
        (np.float32(random.normal(0, (2 / n) ** 0.5, (n, m))), np.zeros(m, np.float32))
        for n, m in itertools.pairwise(sizes)
    ]


def _logits(layers: list[Any], x: jax.Array) -> jax.Array:
    for weights, bias in layers[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    return x @ layers[-1][0] + layers[-1][1]


def _losses(layers: list[Any], x: jax.Array, y: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(_logits(layers, x), y)


@functools.partial(jax.jit, static_argnums=0)
def _descend(objective: Any, rate: float, start: Any, held: Any, batches: Any) -> tuple[Any, Any]:
    """Adam on ``objective(parameters, held, *batch) -> (loss, log density)``."""
    optimizer = optax.adam(rate)

    def step(now: Any, batch: Any) -> tuple[Any, jax.Array]:
        slope, score = jax.grad(objective, has_aux=True)(now[0], held, *batch)
        change, state = optimizer.update(slope, now[1])
        return (optax.apply_updates(now[0], change), state), score

    (found, _), scores = jax.lax.scan(step, (start, optimizer.init(start)), batches)
    return found, scores.mean()


def _batches(*columns: np.ndarray) -> list[np.ndarray]:
    return [own.reshape(-1, BATCH, *own.shape[1:]) for own in columns]


def _result(layers: list[Any], scores: Any) -> Result:
    return float(np.mean(scores)), lambda x: np.asarray(jax.nn.softmax(_logits(layers, x)))


def _plain(layers: list[Any], stream: Any, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    losses = _losses(layers, stream[0][rows], stream[1][rows])
    return losses.mean(), -losses[:BATCH].mean()


def adam(tasks: list[Task], seed: int, hidden: Any, rate: float, replay: bool = False) -> Result:
    """With `replay`, each batch also has 32 rows from a reservoir of 200."""
    x, y = (np.concatenate([task[part] for task in tasks]) for part in (0, 1))
    (rows,) = _batches(np.arange(len(y)))
    if replay:
        random, kept, extra = np.random.default_rng(seed), [], []
        for batch in rows:
            extra.append(random.choice(kept or batch, REPLAYED))
            for row in batch:
                if (place := row if row < MEMORY else random.integers(row + 1)) < MEMORY:
                    kept[place : place + 1] = [row]
        rows = np.hstack([rows, extra])
    return _result(*_descend(_plain, rate, _start(seed, tasks, hidden), (x, y), (rows,)))


def _elastic(layers: list[Any], held: Any, x: jax.Array, y: jax.Array) -> tuple[jax.Array, ...]:
    springs = jax.tree.map(lambda new, old, stiff: stiff * (new - old) ** 2, layers, *held)
    loss = _losses(layers, x, y).mean()
    return loss + optax.tree.sum(springs) / 2, -loss


@jax.jit
def _fisher(layers: list[Any], key: jax.Array, x: jax.Array) -> list[Any]:
    labels = jax.random.categorical(key, _logits(layers, x))
    slopes = jax.vmap(jax.grad(_losses), (None, 0, 0))(layers, x, labels)
    return jax.tree.map(lambda slope: jnp.mean(slope**2, axis=0), slopes)


def ewc(tasks: list[Task], seed: int, hidden: Any, rate: float, strength: float) -> Result:
    layers, scores = _start(seed, tasks, hidden), []
    stiffness = optax.tree.zeros_like(layers)
    for x, y, *_ in tasks:
        layers, score = _descend(_elastic, rate, layers, (layers, stiffness), _batches(x, y))
        fisher = _fisher(layers, jax.random.key(seed), x[:512])
        stiffness = optax.tree.add_scale(stiffness, strength, fisher)
        scores.append(score)
    return _result(layers, scores)


def _sampled_logits(posterior: Any, key: jax.Array, x: jax.Array) -> jax.Array:
    """Shape (draws, rows, classes). Each row draws its own sums in each layer."""
    x = jnp.broadcast_to(x, (_DRAWS, *x.shape))
    for index, ((w, b), (log_w, log_b)) in enumerate(zip(*posterior, strict=True)):
        x = jax.nn.relu(x) if index else x[:1]
        spread = jnp.sqrt(x**2 @ jnp.exp(2 * log_w) + jnp.exp(2 * log_b))
        noise = jax.random.normal(jax.random.fold_in(key, index), (_DRAWS, *spread.shape[1:]))
        x = x @ w + b + spread * noise
    return x


def _elbo(posterior: Any, held: Any, x: jax.Array, y: jax.Array, key: Any) -> tuple[Any, Any]:
    def divergence(mean: Any, log_scale: Any, old: Any, log_old: Any) -> jax.Array:
        ratio = (jnp.exp(2 * log_scale) + (mean - old) ** 2) / jnp.exp(2 * log_old)
        return log_old - log_scale + ratio / 2

    prior, rows = held
    fits = jax.nn.log_softmax(_sampled_logits(posterior, key, x))[:, jnp.arange(len(y)), y]
    loss = optax.tree.sum(jax.tree.map(divergence, *posterior, *prior)) / rows - fits.mean()
    return loss, jnp.mean(jax.nn.logsumexp(fits, axis=0)) - np.log(_DRAWS)


def vcl(tasks: list[Task], seed: int, hidden: Any, rate: float, scale: float) -> Result:
    """The first prior is N(0, 1), and the first posterior starts with this `scale`."""
    means, key, scores = _start(seed, tasks, hidden), jax.random.key(seed), []
    posterior = means, optax.tree.full_like(means, np.log(scale))
    prior = optax.tree.zeros_like(posterior)
    for number, (x, y, *_) in enumerate(tasks):
        keys = jax.random.split(jax.random.fold_in(key, number), len(y) // BATCH)
        posterior, score = _descend(
            _elbo, rate, posterior, (prior, len(y)), (*_batches(x, y), keys)
        )
        prior = posterior
        scores.append(score)

    def predict(x: np.ndarray) -> np.ndarray:
        return np.asarray(jax.nn.softmax(jax.jit(_sampled_logits)(posterior, key, x)).mean(0))

    return float(np.mean(scores)), predict


_RATES = (3e-4, 1e-3, 3e-3)
GRIDS: dict[str, list[Callable[..., Result]]] = {
    "Adam": [functools.partial(adam, rate=rate) for rate in _RATES],
    "Adam with replay": [functools.partial(adam, rate=rate, replay=True) for rate in _RATES],
    "EWC": [
        functools.partial(ewc, rate=rate, strength=strength)
        for rate, strength in itertools.product(_RATES[1:], (1.0, 10.0, 100.0))
    ],
    "VCL": [
        functools.partial(vcl, rate=rate, scale=scale)
        for rate, scale in itertools.product((3e-3, 1e-2), (0.02, 0.05, 0.1))
    ],
}
