"""The straight lines that best sketch a series, by an exact recursion over its segmentations."""

import numpy as np

_MOST_EDGES = 400
_FLAT = 0.7
"""What a line without a slope pays, as a share of the penalty."""


def rough(y: np.ndarray) -> list[int]:
    """The breaks that stand out in a plot.

    Neighbouring rows of a real series say much the same, so the penalty grows steeply with them.
    """
    return _breaks(y, penalty=13 * (np.sum(~np.isnan(y)) / 100) ** 0.7, tolerance=0.2, shortest=4)


def detailed(y: np.ndarray, shortest: int = 4) -> list[int]:
    """The breaks that independent noise would not explain."""
    return _breaks(y, penalty=2 * np.log(len(y)), tolerance=0.02, shortest=shortest)


def _breaks(y: np.ndarray, penalty: float, tolerance: float, shortest: int) -> list[int]:
    """The first row of each line but the first.

    Each line has its own noise, and costs `penalty` nats. One that misses by less than `tolerance`
    times the series' spread gains little by coming closer.
    """
    (rows,) = np.nonzero(~np.isnan(y))
    if len(rows) < 2 * shortest or not y[rows].std():
        return []
    edges = np.unique(np.linspace(0, len(rows), _MOST_EDGES + 1).astype(int))
    values, count = (y[rows] - y[rows].mean()) / y[rows].std(), (edges - edges[:, None]).clip(1)

    def total(terms: np.ndarray) -> np.ndarray:
        sums = np.append(0, terms.cumsum())[edges]
        return sums - sums[:, None]

    def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return total(a * b) - total(a) * total(b) / count

    time = rows / len(y)
    flat, sloped = (
        count / 2 * np.log((product(values, values) - explained).clip(0) / count + tolerance**2)
        for explained in (0, product(time, values) ** 2 / product(time, time).clip(1e-12))
    )
    costs = np.minimum(flat + _FLAT * penalty, sloped + penalty)
    return rows[edges[cheapest(np.where(count < shortest, np.inf, costs))]].tolist()


def cheapest(costs: np.ndarray) -> list[int]:
    """The inner edges of the cheapest way from the first edge to the last, given `costs[a, b]`."""
    totals, paths = np.zeros(len(costs)), [list[int]()]
    for edge in range(1, len(costs)):
        last = int(np.argmin(totals[:edge] + costs[:edge, edge]))
        totals[edge] = totals[last] + costs[last, edge]
        paths.append([*paths[last], last])
    return paths[-1][1:]
