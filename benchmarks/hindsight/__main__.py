"""Smoothing, learned rates and abrupt changes, each beside its peer."""

import argparse
from pathlib import Path

from benchmarks._table import Table
from benchmarks.hindsight import changes, cost, paths

WITH_AIMS = paths.exact, paths.rates, paths.bands, changes.marked, changes.simulated
OTHERS = paths.rules, paths.network, changes.alarms, changes.long, cost.times, cost.real
PARTS = {part.__name__: part for part in WITH_AIMS + OTHERS}
NEED_DATA = "marked", "real"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds changes/series.json and the CSV files")
    default = [part.__name__ for part in WITH_AIMS]
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=default)
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--long-rows", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, default=10, help="how many, counted from 0")
    options = parser.parse_args()
    if options.data is None and (lacking := [own for own in options.parts if own in NEED_DATA]):
        parser.error(f"give --data, or choose --parts without {' and '.join(lacking)}")
    table = Table("Stream", "Method", "Measure", "Peer", "Result")
    for name in options.parts:
        PARTS[name](table, options)


if __name__ == "__main__":
    main()
