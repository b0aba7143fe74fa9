"""Train many settings and seeds of one method side by side, one task at a time."""

import dataclasses
import functools
import statistics
import threading
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.plasticity import slow_regression
from benchmarks.plasticity.learners import Learner
from benchmarks.plasticity.methods import METHODS, Settings
from benchmarks.plasticity.protocols import NUM_CLASSES, Protocol, task_batches
from bnn_drift._util import take

GAMMA_BINS = 64
"""Each task's γ is averaged over at most this many stretches of steps."""

_TRACING = threading.RLock()
"""NumPyro keeps its handlers in one global stack, so threads must trace in turn."""


@dataclasses.dataclass(frozen=True)
class Training:
    """One method on one protocol. States and results have leading axes (seeds, settings)."""

    protocol: Protocol
    method: str
    image_shape: tuple[int, ...]

    @property
    def row_shape(self) -> tuple[int, ...]:
        if self.protocol.is_regression:
            return (slow_regression.INPUTS,)
        height, width, channels = self.image_shape
        height, width = (-(-side // self.protocol.stride) for side in (height, width))
        return (height, width, channels) if self.protocol.channels else (height * width * channels,)

    def learner(self, settings: Settings, key: jax.Array) -> Learner:
        settings = {**settings, "rate": self.protocol.rate_unit * settings["rate"]}
        return METHODS[self.method].build(self.protocol, self.row_shape, settings, key)

    @functools.partial(jax.jit, static_argnums=0)
    def init(self, settings: Settings, keys: jax.Array) -> Any:
        """The first state of each run, given a column for each setting and `seed_keys`."""

        def one(settings: Settings, keys: jax.Array) -> Any:
            return self.learner(settings, keys[0]).init(keys[1])

        with _TRACING:
            return jax.vmap(jax.vmap(one, (0, None)), (None, 0))(settings, keys)

    def train_task(
        self, state: Any, settings: Settings, keys: jax.Array, data: Any, index: int
    ) -> tuple[Any, dict[str, jax.Array]]:
        """The next state, and each run's score and 1 − γ."""
        # Compiled apart from the training, so that all methods share it.
        batches = jax.vmap(
            lambda key: task_batches(self.protocol, key, *data, index, settings.get("period"))
        )(keys[:, 2])
        return self._train_all(state, settings, keys[:, 0], *batches)

    @functools.partial(jax.jit, static_argnums=0)
    def _train_all(self, state: Any, settings: Settings, keys: Any, *batches: jax.Array) -> Any:
        x, rows, y, boundary = batches
        by_period = 0 if "period" in settings else None
        if by_period is None:
            y, boundary = y[:, 0], boundary[:, 0]
        over_settings = jax.vmap(self._train, (0, 0, None, None, None, by_period, by_period))
        over_seeds = jax.vmap(over_settings, (0, None, 0, 0, 0, 0, 0))
        with _TRACING:
            if jax.tree.leaves(state)[0].shape[:2] == (1, 1) and by_period is None:
                # On a CPU, `vmap` over one run takes up to twice as long as the run.
                alone = take(state, (0, 0)), *take((settings, keys, x, rows, y, boundary), 0)
                return take(self._train(*alone), (None, None))
            return over_seeds(state, settings, keys, x, rows, y, boundary)

    def _train(
        self, state: Any, settings: Settings, key: jax.Array, x: jax.Array, *batches: jax.Array
    ) -> tuple[Any, dict[str, jax.Array]]:
        learner = self.learner(settings, key)

        def step(state: Any, batch: Any) -> tuple[Any, Any]:
            rows, y, boundary = batch
            state, output, gamma = learner.step(state, x[rows], y, boundary)
            return state, (self.protocol.score(output, y), gamma)

        state, (score, gamma) = jax.lax.scan(step, state, batches)
        count = min(GAMMA_BINS, len(gamma))
        bins = np.arange(len(gamma)) * count // len(gamma)
        forget = jax.ops.segment_sum(1 - gamma, bins, count) / np.bincount(bins)[:, None]
        return state, {"score": score.mean(), "forget": forget}

    def cost(self, settings: Settings, steps: int = 32, repeats: int = 9) -> dict[str, float]:
        """The wall time and memory of one run's step, compiled, on random batches."""
        keys = jax.random.split(jax.random.key(0), 4)
        learner = self.learner(settings, keys[0])
        shape = (steps, self.protocol.batch_size)
        x = jax.random.uniform(keys[2], (*shape, *self.row_shape))
        batches = (x, jax.random.randint(keys[3], shape, 0, NUM_CLASSES), jnp.zeros(steps, bool))

        def step(state: Any, batch: Any) -> tuple[Any, jax.Array]:
            return learner.step(state, *batch)[:2]

        state = jax.jit(learner.init)(keys[1])
        train = jax.jit(lambda *inputs: jax.lax.scan(step, *inputs)).lower(state, batches).compile()
        seconds = []
        for _ in range(1 + repeats):
            start = time.perf_counter()
            jax.block_until_ready(train(state, batches))
            seconds.append(time.perf_counter() - start)
        memory: Any = train.memory_analysis()
        return {
            "milliseconds": 1e3 * statistics.median(seconds[1:]) / steps,
            "state_megabytes": sum(leaf.nbytes for leaf in jax.tree.leaves(state)) / 1e6,
            "working_megabytes": memory.temp_size_in_bytes / 1e6,
        }


def seed_keys(seeds: list[int]) -> jax.Array:
    """Shape (seeds, 3): for the method's noise, the initialisation and the stream."""
    return jnp.stack([jax.random.split(jax.random.key(seed), 3) for seed in seeds])
