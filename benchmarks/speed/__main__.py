"""Time the library beside its peers. Use a quiet machine."""

import argparse
from pathlib import Path

from benchmarks._table import Table
from benchmarks.speed.cliffs import cliffs
from benchmarks.speed.floors import floors
from benchmarks.speed.growth import scale
from benchmarks.speed.rows import mean_field, river, wrapper
from benchmarks.speed.sizes import sizes
from benchmarks.speed.throughput import streams, throughput
from benchmarks.speed.training import elbo, gauss_newton, soft_reset
from benchmarks.speed.waiting import waiting

PARTS = (
    *(river, mean_field, wrapper, floors, sizes, cliffs, waiting),
    *(elbo, gauss_newton, soft_reset, throughput, streams, scale),
)


def main() -> None:
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout, for the first result")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    table = Table("Work", "Peer", "Peer (compilation)", "bnn_drift (compilation)", "Result")
    for name in options.only:
        parts[name](table, options)


if __name__ == "__main__":
    main()
