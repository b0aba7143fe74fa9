"""The models: NumPyro functions of named inputs and targets, with true values to simulate."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers, plate, sample

import bnn_drift as bd

GROUPS, W = 20, np.array([0.8, -0.5, 0.3], np.float32)


@dataclasses.dataclass(frozen=True)
class Case:
    model: Callable[..., None]
    truth: dict[str, Any]
    rows: int = 400
    targets: tuple[str, ...] = ("y",)
    columns: int = 3

    def simulate(self, seed: int) -> tuple[dict[str, Any], Any]:
        """Inputs and targets. Sites without a true value are drawn from their priors."""
        random = np.random.default_rng(seed)
        shared = random.normal(size=(self.rows, 1))
        offered = {
            "x": np.float32(0.7 * (random.normal(size=(self.rows, self.columns)) + shared)),
            "group": random.permutation(self.rows) % GROUPS,
            "item": random.integers(0, 10, self.rows),
            "cut": np.zeros(self.rows, bool),
        }
        x = {
            name: offered[name]
            for name in inspect.signature(self.model).parameters
            if name in offered
        }

        @jax.jit
        def draw(x: dict[str, Any]) -> dict[str, Any]:
            truth = jax.tree.map(jnp.asarray, self.truth)
            generator = handlers.seed(handlers.substitute(self.model, truth), seed)
            trace = handlers.trace(generator).get_trace(**x)
            return {name: trace[name]["value"] for name in self.targets}

        y = jax.device_get(draw(x))
        if "cut" in x:
            limit = np.quantile(y["y"], 0.6).astype(np.float32)
            x["cut"], y["y"] = y["y"] > limit, np.minimum(y["y"], limit)
        return x, y if len(y) > 1 else y["y"]


def _vector(name: str, prior: dist.Distribution, *shape: int) -> jax.Array:
    return sample(name, prior.expand(shape).to_event(len(shape)))


def _line(x: jax.Array) -> jax.Array:
    return sample("b", dist.Normal(0, 2.5)) + x @ _vector("w", dist.Normal(), x.shape[1])


def _scale(name: str = "noise") -> jax.Array:
    return sample(name, dist.HalfNormal(1.0))


def _shape() -> jax.Array:
    return sample("shape", dist.Gamma(2.0, 0.2))


def _regression(likelihood: Callable[[jax.Array], dist.Distribution], **truth: Any) -> Case:
    def model(x: jax.Array, y: Any = None) -> None:
        sample("y", likelihood(_line(x)), obs=y)

    return Case(model, {"w": W, "b": 0.5} | truth)


def _censored(base: Callable[[jax.Array], dist.Distribution], **truth: Any) -> Case:
    def model(x: jax.Array, cut: jax.Array, y: Any = None) -> None:
        sample("y", dist.RightCensoredDistribution(base(_line(x)), cut), obs=y)

    return Case(model, {"w": W, "b": 0.5} | truth)


def _effects(name: str, spread: jax.Array, count: int = GROUPS) -> jax.Array:
    with plate(f"{name}s", count):
        return sample(name, dist.Normal(0, spread))


def ordinal(x: jax.Array, y: Any = None) -> None:
    ordered = dist.transforms.OrderedTransform()
    cuts = sample("cuts", dist.TransformedDistribution(dist.Normal().expand([3]), ordered))
    sample("y", dist.OrderedLogistic(x @ _vector("w", dist.Normal(), 3), cuts), obs=y)


def softmax(x: jax.Array, y: Any = None) -> None:
    logits = jnp.pad(x @ _vector("w", dist.Normal(), 3, 2), ((0, 0), (0, 1)))
    sample("y", dist.Categorical(logits=logits), obs=y)


def growth(x: jax.Array, y: Any = None) -> None:
    top, half = sample("top", dist.LogNormal(1, 1)), sample("half", dist.LogNormal(0, 1))
    dose = jnp.exp(x[:, 0])
    sample("y", dist.Normal(top * dose / (half + dose), _scale()), obs=y)


def mixture(x: jax.Array, y: Any = None) -> None:
    means = sample("means", dist.Normal(jnp.array([-2.0, 2.0]), 1.0).to_event(1))
    weights = dist.Categorical(sample("weights", dist.Dirichlet(jnp.full(2, 2.0))))
    sample("y", dist.Mixture(weights, dist.Normal(means, _scale())).expand([len(x)]), obs=y)


def correlated(x: jax.Array, y: Any = None) -> None:
    root = _vector("scales", dist.HalfNormal(1.0), 2)[:, None] * sample(
        "L", dist.LKJCholesky(2, 2.0)
    )
    sample(
        "y", dist.MultivariateNormal(x @ _vector("w", dist.Normal(), 3, 2), scale_tril=root), obs=y
    )


def two_sites(x: jax.Array, sales: Any = None, returned: Any = None) -> None:
    line = _line(x)
    sample("sales", dist.Poisson(jnp.exp(line)), obs=sales)
    sample("returned", dist.Bernoulli(logits=sample("link", dist.Normal()) * line), obs=returned)


def intercepts(x: jax.Array, group: jax.Array, y: Any = None) -> None:
    spread = sample("spread", dist.FoldedDistribution(dist.StudentT(3.0, 0.0, 1.0)))
    sample("y", dist.Normal(_line(x) + _effects("effect", spread)[group], _scale()), obs=y)


def slopes(x: jax.Array, group: jax.Array, y: Any = None) -> None:
    level, slope = (_effects(name, _scale(f"{name}_spread"))[group] for name in ("level", "slope"))
    sample("y", dist.Normal(_line(x) + level + slope * x[:, 0], _scale()), obs=y)


def slopes_lkj(x: jax.Array, group: jax.Array, y: Any = None) -> None:
    root = _vector("spread", dist.HalfNormal(1.0), 2)[:, None] * sample(
        "L", dist.LKJCholesky(2, 2.0)
    )
    with plate("groups", GROUPS):
        effect = sample("effect", dist.MultivariateNormal(jnp.zeros(2), scale_tril=root))[group]
    sample("y", dist.Normal(_line(x) + effect[:, 0] + effect[:, 1] * x[:, 0], _scale()), obs=y)


def items(group: jax.Array, item: jax.Array, y: Any = None) -> None:
    ability = _effects("ability", _scale("spread"))
    logits = ability[group] - _vector("difficulty", dist.Normal(), 10)[item]
    sample("y", dist.Bernoulli(logits=logits), obs=y)


def schools(group: jax.Array, y: Any = None) -> None:
    centre, spread = sample("centre", dist.Normal(0, 5)), sample("spread", dist.HalfCauchy(5.0))
    sample("y", dist.Normal(centre + _effects("effect", spread, 8)[group], 12.0), obs=y)


def horseshoe(x: jax.Array, y: Any = None) -> None:
    local = _vector("local", dist.HalfCauchy(1.0), x.shape[1])
    w = sample("w", dist.Normal(0, sample("overall", dist.HalfCauchy(0.1)) * local).to_event(1))
    sample("y", dist.Normal(x @ w, _scale()), obs=y)


def network(x: jax.Array, y: Any = None) -> None:
    bd.models.mlp(1, hidden=(4,))(x, y)


def endpoint(x: jax.Array, y: Any = None) -> None:
    sample("y", dist.Uniform(0, sample("end", dist.LogNormal())).expand([len(x)]), obs=y)


def per_row(x: jax.Array, y: Any = None) -> None:
    sample("y", dist.Poisson(jnp.exp(_line(x) + _effects("extra", _scale(), len(x)))), obs=y)


def _share(name: str) -> jax.Array:
    return sample(name, dist.Beta(2.0, 2.0))


_HIERARCHY = {"w": W, "b": 0.5, "noise": 1.0}
_CORRELATED = np.array([[1.0, 0.0], [0.5, 0.75**0.5]], np.float32)
CASES = {
    "Linear, unknown noise": _regression(lambda m: dist.Normal(m, _scale()), noise=0.5),
    "Robust, Student-t with unknown ν": _regression(
        lambda m: dist.StudentT(_shape(), m, _scale()), noise=0.5, shape=4.0
    ),
    "Median, Laplace": _regression(lambda m: dist.Laplace(m, _scale()), noise=0.5),
    "Logistic": _regression(lambda m: dist.Bernoulli(logits=m)),
    "Logistic, rare events": _regression(lambda m: dist.Bernoulli(logits=m), b=-4.0),
    "Binomial": _regression(lambda m: dist.Binomial(20, logits=m)),
    "Ordinal": Case(ordinal, {"w": W, "cuts": np.float32([-1, 0, 1.5])}),
    "Softmax": Case(softmax, {}),
    "Poisson": _regression(lambda m: dist.Poisson(jnp.exp(m))),
    "Negative binomial": _regression(
        lambda m: dist.NegativeBinomial2(jnp.exp(m), _shape()), b=2.0, shape=3.0
    ),
    "Zero-inflated Poisson": _regression(
        lambda m: dist.ZeroInflatedPoisson(_share("gate"), jnp.exp(m)), b=1.0, gate=0.3
    ),
    "Zero-inflated negative binomial": _regression(
        lambda m: dist.ZeroInflatedNegativeBinomial2(jnp.exp(m), _shape(), gate=_share("gate")),
        b=2.0,
        gate=0.3,
        shape=3.0,
    ),
    "Gamma": _regression(lambda m: dist.Gamma(k := _shape(), k / jnp.exp(m)), shape=5.0),
    "Beta": _regression(lambda m: dist.BetaProportion(jax.nn.sigmoid(m), _shape()), shape=15.0),
    "Tobit": _censored(lambda m: dist.Normal(m, _scale()), noise=1.0),
    "Weibull survival": _censored(lambda m: dist.Weibull(jnp.exp(m), _shape()), shape=2.0),
    "Saturation curve": Case(growth, {"top": 3.0, "half": 1.0, "noise": 0.3}),
    "Mixture of two normals, Dirichlet": Case(
        mixture, {"means": np.float32([-1.5, 2]), "noise": 1.0}
    ),
    "Two outcomes, LKJ": Case(correlated, {"scales": np.float32([0.5, 1]), "L": _CORRELATED}),
    "Two observed sites": Case(two_sites, {"w": W, "b": 0.5}, targets=("sales", "returned")),
    "Varying intercepts, half-t": Case(intercepts, _HIERARCHY | {"spread": 0.5}),
    "Varying intercepts and slopes": Case(
        slopes, _HIERARCHY | {"level_spread": 0.7, "slope_spread": 0.35}
    ),
    "The same, with LKJ": Case(
        slopes_lkj, _HIERARCHY | {"spread": np.float32([0.7, 0.35]), "L": _CORRELATED}
    ),
    "The same, with little noise": Case(
        slopes_lkj, _HIERARCHY | {"spread": np.float32([0.7, 0.35]), "L": _CORRELATED, "noise": 0.2}
    ),
    "Item response": Case(items, {"spread": 1.0}),
    "Eight groups, one row each": Case(schools, {"centre": 5.0, "spread": 4.0}, rows=8),
    "Horseshoe": Case(horseshoe, {"w": np.pad(W, (0, 7)), "noise": 1.0}, rows=100, columns=10),
    "Network of four units": Case(network, {"noise": 0.2}, rows=100, columns=1),
    "Uniform with an unknown end": Case(endpoint, {}),
    "A latent for each row": Case(per_row, {"w": W, "b": 0.5}),
}
