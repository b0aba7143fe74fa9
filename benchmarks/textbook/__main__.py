"""Compare textbook models with NUTS. No drift, a full covariance, and `run` takes single rows."""

import argparse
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


def measure(case: Case, seed: int, draws: int) -> list[tuple[float, float, bool]] | None:
    """`errors` and whether `diagnose` trusts it, for `run` and then `fit`. None if refused."""
    (x, y), keys = case.simulate(seed), jax.random.split(jax.random.key(seed), 4)
    try:
        model = bd.models.from_numpyro(case.model, x, y)
    except ValueError:
        return None
    flt = bd.Filter(model, bd.drift.fixed(1.0), bd.inference.gauss_newton("full"))
    start, exact = flt.init(keys[0]), exact_draws(case, x, y, keys[1], draws)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*see history")
        states = flt.run(start, x, y)[0], flt.fit(start, x, y)
    return [
        (
            *errors(jax.device_get(flt.sample(keys[2], state, 4 * draws)), exact),
            bd.diagnose(flt, state, x, y, key=keys[3]).trusted,
        )
        for state in states
    ]


def misjudged(shift: float, ratio: float, trusted: bool) -> bool:
    return (shift > 1 or ratio > 2) if trusted else (shift <= 0.2 and ratio <= 1.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=6000)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="MODEL")
    options = parser.parse_args()
    table = Table("Model", "`run`", "`diagnose`", "`fit`", "`diagnose`", "Misjudged")
    for name in options.only:
        if (found := measure(CASES[name], options.seed, options.draws)) is None:
            table.note(name, "refused by name", "", "", "", "")
            continue
        cells = [
            cell
            for shift, ratio, trusted in found
            for cell in (f"{shift:.2f} sd, {ratio:.2f}×", "trusted" if trusted else "doubted")
        ]
        wrong = sum(misjudged(*each) for each in found)
        table.row(name, *cells, wrong, value=wrong, high=0)


if __name__ == "__main__":
    main()
