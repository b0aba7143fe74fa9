"""Compare textbook models with NUTS. The filter is the default one, and `run` takes single rows."""

import argparse
import dataclasses
import warnings
from typing import Any

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS, init_to_median

import bnn_drift as bd
from benchmarks._table import Table
from benchmarks.textbook.models import CASES, Case


def exact_draws(case: Case, x: Any, y: Any, key: jax.Array, draws: int) -> dict[str, np.ndarray]:
    kernel = NUTS(
        case.model, target_accept_prob=0.9, max_tree_depth=8, init_strategy=init_to_median
    )
    mcmc = MCMC(kernel, num_warmup=1000, num_samples=draws, progress_bar=False)
    mcmc.run(key, **x, **(y if isinstance(y, dict) else {"y": y}))
    return jax.device_get(mcmc.get_samples())


def errors(found: dict[str, Any], exact: dict[str, np.ndarray]) -> tuple[float, float]:
    """Over all parameters, the worst error of a mean, in NUTS sd, and the worst ratio of sds."""
    ours, theirs = (
        np.hstack([np.reshape(own[name], (len(own[name]), -1)) for name in exact]).astype(float)
        for own in (found, exact)
    )
    varies = theirs.std(0) > 1e-5  # unlike a correlation matrix's corners
    ours, theirs = ours[:, varies], theirs[:, varies]
    shift = np.abs(ours.mean(0) - theirs.mean(0)) / theirs.std(0)
    return shift.max(), np.exp(np.abs(np.log(ours.std(0) / theirs.std(0))).max())


@dataclasses.dataclass(frozen=True)
class Verdict:
    shift: float
    ratio: float
    warned: bool
    trusted: bool

    @property
    def near(self) -> bool:
        return self.shift <= 0.5 and self.ratio <= 1.5

    @property
    def misjudged(self) -> bool:
        """By `diagnose`."""
        if self.trusted:
            return self.shift > 1 or self.ratio > 2
        return self.shift <= 0.2 and self.ratio <= 1.1

    def cells(self) -> list[str]:
        errors = f"{self.shift:.2f} sd, {self.ratio:.2f}×" + ", warned" * self.warned
        return [errors, "trusted" if self.trusted else "doubted"]


def measure(case: Case, seed: int, draws: int) -> list[Verdict] | None:
    """For `run` and then `fit`. None if the model is refused."""
    (x, y), keys = case.simulate(seed), jax.random.split(jax.random.key(seed), 4)
    try:
        flt = bd.Filter(bd.models.from_numpyro(case.model, x, y))
    except ValueError:
        return None
    start, exact, found = flt.init(keys[0]), exact_draws(case, x, y, keys[1], draws), []
    for learn in (lambda: flt.run(start, x, y)[0], lambda: flt.fit(start, x, y)):
        with warnings.catch_warnings(record=True, action="always") as said:
            state = learn()
        shift, ratio = errors(jax.device_get(flt.sample(keys[2], state, 4 * draws)), exact)
        warned = any("bd.diagnose" in str(warning.message) for warning in said)
        trusted = bd.diagnose(flt, state, x, y, key=keys[3]).trusted
        found.append(Verdict(shift, ratio, warned, trusted))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=6000)
    parser.add_argument("--rows", type=int, help="in place of each model's own number")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="MODEL")
    options = parser.parse_args()
    table, runs = Table("Model", "`run`", "`diagnose`", "`fit`", "`diagnose`", "Misjudged"), []
    for name in options.only:
        case = dataclasses.replace(CASES[name], rows=options.rows or CASES[name].rows)
        if (found := measure(case, options.seed, options.draws)) is None:
            table.note(name, "refused by name", "", "", "", "")
            continue
        wrong = sum(own.misjudged for own in found)
        table.row(name, *found[0].cells(), *found[1].cells(), wrong, value=wrong, high=0)
        runs.append(found[0])
        jax.clear_caches()  # or the process runs out of memory maps
    far = [own for own in runs if not own.near]
    silent = sum(not own.warned for own in far)
    table.row("Beyond 0.5 sd or 1.5×", len(far), "", "", "", "", value=len(far), high=3)
    table.row("Of those, with no warning", silent, "", "", "", "", value=silent, high=0)


if __name__ == "__main__":
    main()
