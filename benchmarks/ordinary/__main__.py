"""Train with and without Soft Reset's default, and compare the held-out losses."""

import argparse
import itertools
from collections.abc import Sequence

import numpy as np

from benchmarks.ordinary.problems import PROBLEMS
from benchmarks.ordinary.runs import CONDITIONS, OPTIMIZERS, final_loss

LIMIT = 1.05


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ordinary", description=__doc__)
    add = parser.add_argument
    add("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    add("--optimizers", nargs="+", choices=OPTIMIZERS, default=list(OPTIMIZERS))
    add("--conditions", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    add("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args(argv)
    print("The mean loss with soft_reset over that without, which is in brackets.\n")
    print(f"| Problem | Optimiser | {' | '.join(args.conditions)} |")
    print("|---" * (2 + len(args.conditions)) + "|")
    ratios = []
    for problem, optimizer in itertools.product(args.problems, args.optimizers):
        cells = []
        for condition in map(CONDITIONS.get, args.conditions):
            alone, wrapped = (
                np.mean([final_loss(problem, optimizer, condition, wrap, s) for s in args.seeds])
                for wrap in (False, True)
            )
            ratios.append(wrapped / alone)
            cells.append(f"{ratios[-1]:.2f} ({alone:.3g})")
        print(f"| {problem} | {optimizer} | {' | '.join(cells)} |", flush=True)
    passed = np.less_equal(ratios, LIMIT)
    print(f"\n{passed.sum()} of {len(ratios)} are at most {LIMIT}. The worst is {max(ratios):.3f}.")


if __name__ == "__main__":
    main()
