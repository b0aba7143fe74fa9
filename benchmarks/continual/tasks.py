"""Sequences of tasks. A task is (x, y, x_test, y_test), with flat images."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

Task = tuple[np.ndarray, ...]
TEST_ROWS = 2000


@dataclasses.dataclass(frozen=True)
class Images:
    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray

    @classmethod
    def load(cls, loader: Callable[..., tuple], path: Path, side: int) -> "Images":
        """Averaged down to `side` pixels a side, with evenly spaced test rows."""

        def flat(images: np.ndarray) -> np.ndarray:
            block = images.shape[1] // side
            blocks = np.reshape(images, (len(images), side, block, side, block, -1))
            return blocks.mean((2, 4), dtype=np.float32).reshape(len(images), -1)

        (x, y), (x_test, y_test) = (map(np.asarray, loader(path, own)) for own in ("train", "test"))
        every = max(1, len(y_test) // TEST_ROWS)
        return cls(flat(x), y, flat(x_test[::every]), y_test[::every])


def permuted(images: Images, seed: int, rows: int, count: int = 5) -> list[Task]:
    """Each task has other images, with their pixels in an order of its own."""
    random = np.random.default_rng(seed)
    chosen = np.resize(random.permutation(len(images.y)), (count, rows))
    orders = [random.permutation(images.x.shape[1]) for _ in chosen]
    return [
        (images.x[own][:, order], images.y[own], images.x_test[:, order], images.y_test)
        for own, order in zip(chosen, orders, strict=True)
    ]


def split(images: Images, seed: int, rows: int) -> list[Task]:
    """Five pairs of classes, each under its own two labels."""
    order, tasks = np.random.default_rng(seed).permutation(len(images.y)), []
    for pair in range(5):
        own, test = np.resize(order[images.y[order] // 2 == pair], rows), images.y_test // 2 == pair
        tasks.append((images.x[own], images.y[own], images.x_test[test], images.y_test[test]))
    return tasks


def split_with_shared_labels(images: Images, seed: int, rows: int) -> list[Task]:
    """The same pairs, each labelled 0 and 1."""
    return [(x, y % 2, x_test, y_test % 2) for x, y, x_test, y_test in split(images, seed, rows)]
