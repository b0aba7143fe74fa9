"""The default filter on a shop's sales in natural units, against Kalman's, told the drift."""

import argparse
import dataclasses
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

import bnn_drift as bd
from benchmarks._table import Table

ROWS, UNSCORED, NOISE, STEP = 1500, 300, 20.0, 0.15
NAMES = "level", "price_effect", "heat_effect"


@dataclasses.dataclass(frozen=True)
class Shop:
    """The temperature is given as `scale` · degrees + `shift`, and the priors are `width` wide."""

    scale: float = 1.0
    shift: float = 0.0
    width: float = 1.0

    def model(self, price: jax.Array, heat: jax.Array, sales: Any = None) -> None:
        a, b, c = (numpyro.sample(name, dist.Normal(0, 300 * self.width)) for name in NAMES)
        noise = numpyro.sample("noise", dist.HalfNormal(100 * self.width))
        numpyro.sample("sales", dist.Normal(a + b * price + c * heat, noise), obs=sales)

    def simulate(self, seed: int, rows: int = ROWS) -> tuple[dict[str, Any], Any, np.ndarray]:
        """Inputs, sales, and the true coefficients, of shape (rows, 3)."""
        random = np.random.default_rng(seed)
        price, degrees = random.normal(10, 1, rows), random.normal(15, 8, rows)
        effect = -20 + np.cumsum(random.normal(0, STEP, rows))
        sales = 500 + effect * price + 3 * degrees + random.normal(0, NOISE, rows)
        level, heat_effect = 500 - 3 * self.shift / self.scale, 3 / self.scale
        truth = np.stack(np.broadcast_arrays(level, effect, heat_effect), axis=1)
        return {"price": price, "heat": self.scale * degrees + self.shift}, sales, truth

    def filter(self) -> bd.Filter:
        return bd.Filter(bd.models.from_numpyro(self.model, *self.simulate(0)[:2], target="sales"))


SHOPS = {
    "As it is": Shop(),
    "Temperature times 1,000": Shop(scale=1000.0),
    "Priors ten times wider": Shop(width=10.0),
    "Those priors, and temperature plus 2,000": Shop(shift=2000.0, width=10.0),
    "Temperature plus 2,000": Shop(shift=2000.0),
}


def kalman(shop: Shop, x: dict[str, Any], y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log density and filtered means, from statsmodels."""
    from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

    model = KalmanFilter(1, 3, tolerance=0)
    model.bind(y)
    model["design"] = np.stack([np.ones_like(y), x["price"], x["heat"]])[None]
    model["obs_cov"], model["state_cov"] = [[NOISE**2]], np.diag([0, STEP**2, 0])
    model["transition"] = model["selection"] = np.eye(3)
    model.initialize_known(np.zeros(3), (300 * shop.width) ** 2 * np.eye(3))
    result = model.filter()
    return result.llf_obs, result.filtered_state.T


def measure(shop: Shop, seeds: list[int]) -> tuple[float, float, float]:
    """Regret, the worst coefficient's error over Kalman's, and how often 90% bands hold."""
    flt, regrets, ours, theirs, held = shop.filter(), [], [], [], []
    for seed in seeds:
        x, y, truth = shop.simulate(seed)
        _, history = flt.run(flt.init(jax.random.key(seed)), x, y, record=NAMES, max_records=ROWS)
        mean, scale = (
            np.stack([part[name] for name in NAMES], axis=1)
            for part in (history.path.mean, history.path.scale)
        )
        scores, means = kalman(shop, x, y)
        regrets.append(scores - np.asarray(history.log_predictive))
        ours.append((mean - truth) ** 2)
        theirs.append((means - truth) ** 2)
        held.append(abs(mean - truth) < 1.645 * scale)

    def average(runs: list[np.ndarray]) -> np.ndarray:
        return np.mean(np.array(runs)[:, UNSCORED:], axis=(0, 1))

    return average(regrets), np.sqrt(average(ours) / average(theirs)).max(), average(held).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 130))
    options = parser.parse_args()
    table = Table("Shop", "Measure", "Result")
    for name, shop in SHOPS.items():
        regret, error, held = map(float, measure(shop, options.seeds))
        table.row(name, "regret", regret, value=regret, high=0.02)
        table.row(name, "worst coefficient's error over Kalman's", error, value=error, high=1.5)
        table.row(name, "90% coverage of the coefficients", held, value=held, low=0.8)


if __name__ == "__main__":
    main()
