"""Printing figures beside their targets."""

import math
import os
import platform
from importlib.metadata import version

import jax


def describe_machine() -> str:
    device = jax.devices()[0]
    name = f"{os.cpu_count()} CPU cores" if device.platform == "cpu" else device.device_kind
    libraries = ", ".join(f"{package} {version(package)}" for package in ("jax", "numpyro"))
    return f"{name}; Python {platform.python_version()}, {libraries}"


class Table:
    """A Markdown table, printed row by row, whose last column says whether a target was met.

    A miss is a result like any other: a command's exit status says only whether it ran.
    """

    def __init__(self, *columns: str) -> None:
        print(f"Device: {describe_machine()}\n")
        self._print(*columns, "Target", "Met")
        self._print(*["---"] * (len(columns) + 2))

    def _print(self, *cells: object) -> None:
        text = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
        print(f"| {' | '.join(text)} |", flush=True)

    def row(
        self, *cells: object, value: float, low: float = -math.inf, high: float = math.inf
    ) -> None:
        """Print a row whose `value` should lie between `low` and `high`."""
        met = low <= value <= high
        target = f"{low:g} to {high:g}"
        if math.isinf(low) or math.isinf(high):
            target = f"≤ {high:g}" if math.isinf(low) else f"≥ {low:g}"
        self._print(*cells, target, "yes" if met else "NO")

    def note(self, *cells: object) -> None:
        """Print a row that has no target."""
        self._print(*cells, "", "")
