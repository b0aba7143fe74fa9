"""What is trained on what: the streams and networks, at each size."""

import dataclasses
import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax

import bnn_drift as bd
from benchmarks.plasticity import slow_regression

NUM_CLASSES = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol:
    stream: Literal["random_labels", "permuted_pixels", "unchanging", "regression"] = (
        "random_labels"
    )
    images: int
    """In each task. The regression makes up as many rows of its own."""
    tasks: int
    epochs: int
    batch_size: int
    hidden: tuple[int, ...]
    channels: tuple[int, ...] = ()
    """The convolutions before the dense layers; none for an MLP."""
    stride: int = 1
    """Keep one pixel in this many, down and across."""

    @property
    def steps_per_task(self) -> int:
        return self.images * self.epochs // self.batch_size

    @property
    def is_regression(self) -> bool:
        return self.stream == "regression"

    @property
    def outputs(self) -> int:
        return 1 if self.is_regression else NUM_CLASSES

    @property
    def rate_unit(self) -> float:
        """What a rate of 1 in a grid stands for. A single row needs short steps."""
        return 0.1 if self.batch_size == 1 else 1.0

    def loss(self, output: jax.Array, y: jax.Array) -> jax.Array:
        if self.is_regression:
            return jnp.mean((output[:, 0] - y) ** 2)
        return optax.softmax_cross_entropy_with_integer_labels(output, y).mean()

    def score(self, output: jax.Array, y: jax.Array) -> jax.Array:
        """The accuracy, or minus the squared error."""
        return -self.loss(output, y) if self.is_regression else jnp.mean(output.argmax(1) == y)

    def describe(self) -> str:
        network = "-".join(map(str, (*self.hidden, self.outputs)))
        if self.channels:
            network = "-".join([*(f"conv{width}" for width in self.channels), network])
        thinned = f" (one pixel in {self.stride} each way)" if self.stride > 1 else ""
        return (
            f"{self.images:,} {'rows' if self.is_regression else 'images'}{thinned}, "
            f"{self.tasks} tasks of {self.epochs} epoch(s), "
            f"batch {self.batch_size}, layers {network}"
        )


def _size(
    mlp: Protocol, *, short: int, real: Any, cnn: Any, long: Any, slow: Any
) -> dict[str, Protocol]:
    """The claims are checked on all of `mlp`'s tasks. Wide sweeps stop after `short` tasks."""
    permuted = dataclasses.replace(mlp, stream="permuted_pixels", epochs=1, **long)
    return {
        "target": mlp,
        "random_labels": dataclasses.replace(mlp, tasks=short),
        "permuted_pixels": dataclasses.replace(mlp, stream="permuted_pixels", **real),
        "unchanging": dataclasses.replace(mlp, stream="unchanging", **real),
        "random_labels_cnn": dataclasses.replace(mlp, tasks=short, **cnn),
        "long_permuted": permuted,
        "single_rows": dataclasses.replace(permuted, tasks=short, batch_size=1),
        "slow_regression": Protocol(
            stream="regression", epochs=1, batch_size=1, hidden=(5,), **slow
        ),
    }


SIZES = {
    # Only shows that the commands work.
    "smoke": _size(
        Protocol(images=32, tasks=2, epochs=4, batch_size=8, hidden=(), stride=4),
        short=2,
        real={},
        cnn={"channels": (2,)},
        long={},
        slow={"images": 8, "tasks": 2},
    ),
    "quick": _size(
        Protocol(images=1024, tasks=20, epochs=40, batch_size=32, hidden=(64,) * 3),
        short=10,
        real={"images": 5000, "epochs": 1},
        cnn=dict(images=128, epochs=70, batch_size=16, channels=(8,), hidden=(32,), stride=2),
        long=dict(images=5000, tasks=200, batch_size=16, hidden=(32,) * 3, stride=2),
        slow={"images": 10_000, "tasks": 100},
    ),
    "paper": _size(
        Protocol(images=10_000, tasks=50, epochs=70, batch_size=128, hidden=(256,) * 4),
        short=50,
        real={"epochs": 1, "batch_size": 16},
        cnn={"channels": (16, 32), "hidden": (256,)},
        long={"tasks": 800, "batch_size": 16},
        slow={"images": 10_000, "tasks": 300},
    ),
}


@functools.partial(jax.jit, static_argnames="protocol")
def task_batches(
    protocol: Protocol,
    key: jax.Array,
    images: jax.Array,
    labels: jax.Array,
    index: jax.Array,
    periods: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """One task's inputs; and for each of its steps the rows, their labels and a boundary flag.

    Given `periods`, random labels are redrawn every so many steps, not with each task. Labels
    and flags have a leading axis for the periods, of length 1 without them.
    """
    if protocol.is_regression:
        x, y = slow_regression.task(key, index, protocol.tasks, protocol.images)
        rows = jnp.arange(protocol.images)[:, None]
        return x, rows, y[rows][None], ((index > 0) & (rows[:, 0] == 0))[None]
    subset_key, stream_key = jax.random.split(key)
    subset = jax.random.permutation(subset_key, len(images))[: protocol.images]
    x = images[subset, :: protocol.stride, :: protocol.stride]
    x = x if protocol.channels else x.reshape(len(x), -1)
    length = protocol.steps_per_task
    steps = index * length + jnp.arange(length)
    sizes = {"epochs": protocol.epochs, "batch_size": protocol.batch_size}

    if protocol.stream == "random_labels":
        # Enough tasks for a change at every step. Each is only made when it is asked for.
        tasks = bd.streams.random_labels(stream_key, x, num_tasks=protocol.tasks * length, **sizes)
    else:
        y = labels[subset]
        tasks = bd.streams.permuted_pixels(stream_key, x, y, num_tasks=protocol.tasks, **sizes)
    task = tasks[index]
    if periods is None:
        changes = protocol.stream != "unchanging"
        boundary = changes & (steps > 0) & (steps % length == 0)
        return task.x if changes else x, task.batches, task.y[task.batches][None], boundary[None]
    number, within = jnp.divmod(steps, periods.astype(int)[:, None])
    labels_at = jax.vmap(lambda own, rows: tasks[own].y[rows])
    y = jax.vmap(labels_at, (0, None))(number, task.batches)
    return task.x, task.batches, y, (steps > 0) & (within == 0)
