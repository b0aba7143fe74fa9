"""Image networks against Adam: accuracy, calibration, speed and memory."""

import argparse
from pathlib import Path

from benchmarks._table import Table
from benchmarks.networks import cost, learning

PARTS = {
    part.__name__: part
    for part in (learning.scratch, learning.pretrained, learning.last_layer, cost.twin, cost.memory)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", type=Path, help="holds Fashion-MNIST's four IDX files")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--networks", nargs="+", choices=learning.NETWORKS, default=learning.NETWORKS
    )
    parser.add_argument("--rows", type=int, default=4800, help="a multiple of 96, up to 4,800")
    parser.add_argument("--seeds", type=int, default=3, help="how many, counted from 0")
    parser.add_argument("--figure", type=Path, help="where to save the reliability diagrams")
    options = parser.parse_args()
    table = Table("Stream", "Network", "Measure", "Peer", "Result")
    for name in options.parts:
        PARTS[name](table, options)


if __name__ == "__main__":
    main()
