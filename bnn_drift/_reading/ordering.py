"""A panel's rows in one order, however they were listed: by time, and then by series."""

import io
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from bnn_drift._reading.rows import Stored
from bnn_drift._reading.schema import TIME, Schema

_CELLS_AT_ONCE = 1 << 15


def by_time(rows: Stored) -> Iterator[np.ndarray]:
    size, file = max(_CELLS_AT_ONCE // rows.width, 1), rows.file
    starts = range(0, rows.count, size)
    times = np.concatenate([rows.load(first, first + size)[:, TIME].copy() for first in starts])
    order = np.argsort(times, kind="stable")
    flat = (
        np.frombuffer(file.getvalue()) if isinstance(file, io.BytesIO) else np.memmap(file, float)
    )
    for first in starts:
        yield np.array(flat.reshape(-1, rows.width)[order[first : first + size]])


def by_series(blocks: Iterable[np.ndarray], schema: Schema) -> Iterator[np.ndarray]:
    """Sort the rows of each time. Those of one series at one time stay in their order."""

    def in_order(parts: list[np.ndarray]) -> np.ndarray:
        rows = np.vstack(parts)
        return rows[np.lexsort([schema.series_of(rows), rows[:, TIME]])]

    held: list[np.ndarray] = []
    for block in blocks:
        cut = np.searchsorted(block[:, TIME], block[-1, TIME])
        if cut or (held and held[0][0, TIME] < block[0, TIME]):
            yield in_order([*held, block[:cut]])
            held = []
        held.append(block[cut:])
    yield in_order(held)


def renumbered(
    blocks: Iterable[np.ndarray], schema: Schema, settled: Mapping[str, int]
) -> Iterator[np.ndarray]:
    """Number the categories as they come in these rows, after those `settled` by earlier tables."""
    seen = {name: dict.fromkeys(range(n)) for name, n in settled.items() if name != schema.group}
    for block in blocks:
        for name, order in seen.items():
            codes, new = block[:, schema.position_of(name)], np.zeros(len(schema.categories[name]))
            old = codes[present := ~np.isnan(codes)].astype(int)
            order.update(dict.fromkeys(old.tolist()))
            new[list(order)] = np.arange(len(order))
            codes[present] = new[old]
        yield block
    for name, order in seen.items():
        schema.categories[name] = [schema.categories[name][code] for code in order]
