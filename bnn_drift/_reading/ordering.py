"""A panel's rows in one order, however they were listed: by time, and then by series."""

import io
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from bnn_drift._reading.rows import Rows
from bnn_drift._reading.schema import TIME, Schema

_CELLS_AT_ONCE = 1 << 17


def by_time(rows: Rows) -> Iterator[np.ndarray]:
    times = np.concatenate([block[:, TIME].copy() for block in rows.blocks()])
    order, file = np.argsort(times, kind="stable"), rows.file
    stored = (
        np.frombuffer(file.getvalue()) if isinstance(file, io.BytesIO) else np.memmap(file, float)
    )
    for part in np.array_split(order, 1 + min(len(stored) // _CELLS_AT_ONCE, rows.count - 1)):
        yield np.array(stored.reshape(rows.count, -1)[part])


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
