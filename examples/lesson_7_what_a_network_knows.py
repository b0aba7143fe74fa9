# %% [markdown]
# # Lesson 7. What a Bayesian network knows
#
# A Bayesian network should be sure where it has seen data, and unsure elsewhere. Whether it is
# depends on how we approximate its posterior. Nothing drifts in this lesson.
#
# **The point.** A mean-field posterior can fit the data well and still be far too sure of itself
# between and beyond them. A full covariance mends much of that, and neither describes the weights.

# %%
import jax
import matplotlib.pyplot as plt
import numpy as np
from numpyro.infer import MCMC, NUTS, Predictive

import bnn_drift as bd

NOISE = 0.1
key, rng = jax.random.key(0), np.random.default_rng(0)

# %% [markdown]
# ## Data with a gap
#
# Sixty points lie on a sine curve, in two clusters. We will ask about the curve in three places:
# at the data, in the gap between the clusters, and far outside them.

# %%
x = np.concatenate([rng.uniform(-1.7, -0.8, 30), rng.uniform(0.8, 1.7, 30)])[:, None]
y = np.sin(2.5 * x[:, 0]) + NOISE * rng.normal(size=len(x))

grid = np.linspace(-4, 4, 161)
places = {
    "at the data": abs(abs(grid) - 1.25) < 0.3,
    "in the gap": abs(grid) < 0.3,
    "far away": abs(grid) > 3,
}
model = bd.models.mlp(1, hidden=(16,), noise=NOISE)

# %% [markdown]
# ## Four posteriors
#
# `fit` takes all the rows in as one block, and revisits them until its Gaussian settles. We fit
# three Gaussians to the network's 49 weights.
#
# - The **mean-field** one treats the weights as independent, so its covariance is diagonal.
# - The **full** one keeps every correlation. Its predictions use the network's tangent at the mean
#   $\mu$. With the gradient $J(x)$ of the output, the curve's variance is
#   $J(x)^\top \Sigma\, J(x)$.
# - The **default** lies between them. It keeps the correlations among the weights of each unit,
#   which stays affordable in a large network.
#
# `forecast(..., noise=False)` then draws whole curves. For the first two we turn off the filter's
# correction of its own spread, so as to see each approximation as it is.


# %%
def fitted(covariance, x=x, y=y, model=model):
    inference = bd.inference.gauss_newton(covariance)
    flt = bd.Filter(model, bd.drift.fixed(1.0), inference, prior_mean="model", calibrate=False)
    return flt, flt.fit(flt.init(key), x, y, progress=False)


def draw_curves(flt, state):
    return np.asarray(flt.forecast(key, state, grid[:, None], 1000, noise=False))


fits = {"mean-field": fitted("diagonal"), "full covariance": fitted("full")}
fits["default"] = (flt := bd.Filter(model)), flt.fit(flt.init(key), x, y)
curves = {name: draw_curves(*fit) for name, fit in fits.items()}

# %% [markdown]
# The last posterior comes from the No-U-Turn Sampler (NUTS), which assumes no shape and is our
# reference. A built-in network is also a NumPyro model, so NUTS takes it as it is. Its prior is
# the model's own, whereas `fit` chooses the prior's width from the data, so the two need not agree
# in every detail.

# %%
mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=1000, progress_bar=False)
mcmc.run(key, x, y)
weights = mcmc.get_samples()
hidden = np.tanh(grid[:, None] * weights["layer0/w"] + weights["layer0/b"][:, None])
curves["NUTS"] = np.asarray(hidden @ weights["layer1/w"])[..., 0] + np.asarray(weights["layer1/b"])

# These are the model's own curves: its targets scatter around them by the noise alone.
targets = Predictive(model, weights)(key, grid[:, None])["y"]
np.testing.assert_allclose(np.std(targets - curves["NUTS"]), NOISE, rtol=0.05)

figure, axes = plt.subplots(1, 4, figsize=(10, 3.4), sharey=True, layout="constrained")
for ax, (name, draws) in zip(axes, curves.items(), strict=True):
    ax.fill_between(grid, *np.quantile(draws, [0.05, 0.95], axis=0), alpha=0.3)
    ax.plot(grid, draws[::200].T, color="C0", linewidth=0.6)
    ax.plot(grid, np.sin(2.5 * grid), "k--", linewidth=0.8)
    ax.plot(x, y, "k.", markersize=3)
    ax.set(title=name, xlabel="x", ylim=(-3.5, 3.5))
axes[0].set_ylabel("90% band, and five draws")
figure.savefig("lesson-7-bands.png", dpi=90)


# %%
def spreads(draws):
    """The curve's standard deviation in each place."""
    return {place: draws[:, where].std(0).mean() for place, where in places.items()}


print(f"{'Standard deviation':<18}", *(f"{place:>12}" for place in places))
for name, draws in curves.items():
    print(f"{name:<18}", *(f"{value:12.2f}" for value in spreads(draws).values()))

mean_field, full, default, nuts = map(spreads, curves.values())
for draws in curves.values():
    assert abs(draws.mean(0) - np.sin(2.5 * grid))[places["at the data"]].max() < 1.5 * NOISE
for place in ("in the gap", "far away"):
    assert min(nuts[place], full[place]) > 10 * nuts["at the data"]
    assert mean_field[place] < 0.6 * nuts[place]
    assert 0.5 < full[place] / nuts[place] < 2.5
    assert 0.5 < default[place] / nuts[place] < 2.5
assert min(mean_field["at the data"], default["at the data"]) > 2 * nuts["at the data"]

# %% [markdown]
# All four fit the data. They differ in what they admit to not knowing.
#
# - **NUTS** is over ten times less sure in the gap and far away than at the data.
# - The **full covariance** has the same pattern, and its width is right to within about a factor
#   of two.
# - **Mean-field** is too sure away from the data, and *too unsure* at the data. The data pin down
#   combinations of weights, in which one weight's error cancels another's. Independent weights
#   cannot cancel, so each must stay small in variance, and their errors still add up at the data.
# - The **default** lets errors cancel within a unit, but not between units. Its band has about the
#   right width away from the data, and is too wide at the data.
#
# ## Ask before you trust
#
# On a real problem there is no NUTS to compare with. `bd.diagnose` draws from the Gaussian, and
# weighs each draw by how probable the model itself finds it. If the Gaussian were the posterior,
# all the weights would be equal. Pareto $\hat k$ measures how uneven they are.

# %%
reports = {name: bd.diagnose(*fit, x, y, key=key) for name, fit in fits.items()}
print(reports["full covariance"])
assert not any(report.trusted for report in reports.values())

# %% [markdown]
# It trusts none, and it is right. Swapping two hidden units, or flipping the signs around one,
# gives the same curve, so the true posterior has $16! \cdot 2^{16}$ copies of each mode, joined by
# curved ridges. A Gaussian can give useful *predictions* from one of them, but its *weights* mean
# little. For a straight line, where the posterior is Gaussian, the same check passes.

# %%
line = fitted("full", model=bd.models.linear(1, noise=NOISE))
report = bd.diagnose(*line, x, y, key=key)
print(report)
assert report.trusted

# %% [markdown]
# The line is a poor model of these data. The check says that its posterior was computed rightly,
# and says nothing about whether the model suits the data.
#
# ## Exercises
#
# 1. Add five points at $x = 0$, and fit the full covariance again. What happens to the band in the
#    gap, and to the band far away?
# 2. The band stops growing far from the data. Why? Predict what `activation="relu"` does, and try.
# 3. Draw weights with `flt.sample` from the full covariance, and run the network itself on them,
#    not its tangent. How well do those curves fit the data?
# 4. Try `"last_layer"`, which keeps correlations in the last layer only. Which of the two is it
#    nearer to?
#
# ## Further reading
#
# - Foong and others (2019), ['In-Between' Uncertainty in Bayesian Neural
#   Networks](https://arxiv.org/abs/1906.11537), studies the gap, and why mean-field misses it.
# - Yao and others (2018), [Yes, but Did It Work?](https://arxiv.org/abs/1802.02538), introduces
#   Pareto $\hat k$ as a check of variational inference.
