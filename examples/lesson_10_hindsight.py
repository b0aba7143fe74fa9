# %% [markdown]
# # Lesson 10. Hindsight on a real series
#
# A filter answers "what is true now?". An analyst with the whole series in hand asks other things:
# what was true *then*, which parts of the model moved, and whether they moved in jumps.
#
# **The point.** The drift model answers these too. Smoothing uses later rows to correct earlier
# beliefs, learned rates say what moves, and a search for changes says when it jumped.

# %%
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from statsmodels.datasets import macrodata

import bnn_drift as bd

key = jax.random.key(0)

# %% [markdown]
# ## The data
#
# The *real* interest rate is the rate on three-month Treasury bills, less inflation. We have it for
# each quarter from 1959 to 2009 in the United States, from the Federal Reserve Bank of St. Louis
# and the Bureau of Labor Statistics. Our model is a level, plus a slope times the unemployment
# above 6%, plus noise.

# %%
macro = macrodata.load_pandas().data
macro.index = pd.date_range("1959-01-01", periods=len(macro), freq="QS")
macro = macro.iloc[1:]  # the first quarter has no inflation figure
dates, x, y = macro.index, macro["unemp"].to_numpy() - 6, macro["realint"].to_numpy()


def real_rate(x, y=None):
    level = numpyro.sample("level", dist.Normal(1.5, 3.0))
    slope = numpyro.sample("slope", dist.Normal(0.0, 1.0))
    noise = numpyro.sample("noise", dist.LogNormal(np.log(2.0), 0.5))
    numpyro.sample("rate", dist.Normal(level + slope * x, noise), obs=y)


model = bd.models.from_numpyro(real_rate, x, y, static=["noise"])


def smoothed(rule, y=y):
    flt = bd.Filter(model, rule, bd.inference.gauss_newton("full"))
    return flt, *flt.run(flt.init(key), x, y, record=["level", "slope"], smooth=True)


# %% [markdown]
# ## Smoothing
#
# The filter gives $p(\theta_t \mid y_{1:t})$, and the smoother gives $p(\theta_t \mid y_{1:T})$.
# Later rows speak about $\theta_t$ only through $\theta_{t+1}$, so one pass backwards is enough.
# Say that the filter had $N(\mu_t, \sigma_t^2)$, and predicted $N(\tilde\mu, \tilde\sigma^2)$ for
# the next step. If hindsight puts that next step at $N(m_{t+1}, v_{t+1})$, then
#
# $$G = \frac{\gamma\,\sigma_t^2}{\tilde\sigma^2}, \qquad
# m_t = \mu_t + G\,(m_{t+1} - \tilde\mu), \qquad
# v_t = \sigma_t^2 + G^2\,(v_{t+1} - \tilde\sigma^2).$$
#
# This is the Rauch-Tung-Striebel smoother. A share $G$ of tomorrow's surprise is passed back to
# today. Here it is with one fixed $\gamma$ for both the level and the slope.

# %%
_, _, common = smoothed(bd.drift.fixed(0.98))
path = common.path

figure, ax = plt.subplots(figsize=(10, 3.8), layout="constrained")
ax.plot(dates, y, ".", color="grey", markersize=3)
bd.plots.path(common, "level", time=dates, ax=ax)
figure.savefig("lesson-10-smoothed.png", dpi=90)

np.testing.assert_allclose(path.mean["level"][-1], path.filtered.mean["level"][-1], atol=1e-3)
assert np.all(path.scale["level"] <= path.filtered.scale["level"] + 1e-3)
rise = (dates >= "1980") & (dates < "1982")
assert np.all(path.mean["level"][rise] > path.filtered.mean["level"][rise])

# %% [markdown]
# The two agree at the last quarter, where there is no future to learn from. Before it the smoothed
# band is narrower. The filter trails the rise of 1980 and 1981, and the smoother does not.
#
# ## What moves?
#
# One $\gamma$ forces the slope to wander as fast as the level. `bd.drift.adaptive` learns a rate
# $\delta = -\log\gamma$ for each, by following the gradient of the prequential score.

# %%
flt, state, learned = smoothed(bd.drift.adaptive())

figure, axes = plt.subplots(3, figsize=(10, 7), sharex=True, layout="constrained")
bd.plots.path(learned, "level", time=dates, ax=axes[0])
bd.plots.path(learned, "slope", time=dates, ax=axes[1])
axes[1].plot(dates, path.mean["slope"], "k:", label="with one γ")
axes[1].legend(ncols=3)
bd.plots.rates(learned, time=dates, ax=axes[2])
for ax in axes:
    ax.label_outer()
figure.savefig("lesson-10-rates.png", dpi=90)

rates = pd.DataFrame({site: learned.rates[site] for site in ("level", "slope")}, index=dates)
comparison = bd.compare({"one γ": common, "learned rates": learned})
print(comparison)

assert rates.loc["1965":"1969"].max(axis=None) < 1e-3
assert (rates["level"] > 10 * rates["slope"]).loc["1974":"1979"].all()
assert rates.loc["1983":"1990"].min(axis=None) > 0.01
assert np.ptp(learned.path.mean["slope"]) < 0.7 * np.ptp(path.mean["slope"])
calm = dates.year == 1965
assert np.all(learned.path.scale["level"][calm] > learned.path.filtered.scale["level"][calm])
assert -comparison["difference"].min() < comparison["standard_error"].max()

# %% [markdown]
# In the calm 1960s both rates fall to almost nothing. In the later 1970s the level moves over ten
# times faster than the slope, and after the upheaval of 1980 both rates are high. The smoothed
# slope wanders much less than it did with one $\gamma$. Yet the two filters predict equally well:
# their difference is within its standard error. Two hundred noisy rows can be told as more than one
# story, so read a path together with its band.
#
# The smoothed band of the 1960s is wider than the filtered one. A learned rate trails the truth, so
# the smoother averages each rate with the later ones, which here are much higher.
#
# ## Did it jump?
#
# The Ornstein-Uhlenbeck kernel moves a little at every step, so it smears a jump over several
# quarters. `bd.changes` asks directly where a series splits into segments, and lists each change
# that is more likely than not, with the size of each coefficient's move.

# %%
found = bd.changes(macro["realint"], macro["unemp"] - 6)
print(found[["time", "probability", "moved", "level", "level_sd"]])

figure, ax = plt.subplots(figsize=(10, 3.8), layout="constrained")
ax.plot(dates, y, ".", color="grey", markersize=3)
bd.plots.path(learned, "level", time=dates, changes=found, ax=ax)
figure.savefig("lesson-10-changes.png", dpi=90)

fall, jump, *later = found.itertuples()
assert fall.time.year in (1972, 1973)
assert jump.time.year == 1980
assert fall.level < -2 < 4 < jump.level
assert fall.moved == jump.moved == "level"
assert later[-1].moved == "noise"

# %% [markdown]
# The level fell by about three points around the start of 1973, and rose by over five at the end of
# 1980. The slope did neither. Garcia and Perron found the same two breaks, in 1973 and 1980, with
# another model and data up to 1986. The last change is of another kind: the rate became far noisier
# before the financial crisis.
#
# ## A question about two dates
#
# Bands describe each date alone. To compare two dates we need joint draws of the whole path, which
# the export to ArviZ holds.

# %%
paths = bd.to_arviz(flt, state, key=key, history=learned, coords={"step": dates}).smoothed
level = paths["level"]
lower = (level.sel(step="1975-01-01") < level.sel(step="1965-01-01")).mean().item()
print(f"The level was lower in 1975 than in 1965 with probability {lower:.3f}")
assert lower > 0.95

# %% [markdown]
# ## Exercises
#
# 1. Drop the slope, and fix the noise at 2. Write the filter and the backward pass above in NumPy,
#    and check them against the library.
# 2. Hide the years 1979 to 1982 by setting their targets to NaN. Sketch the filtered and the
#    smoothed level across the gap, and then compute them.
# 3. Shuffle the quarters, and run `bd.changes` again. What should it find?
# 4. For the level in one quarter and the next, compare the spread of the difference under joint
#    draws with what independent draws from the two bands would give. Why do they differ?
#
# ## Further reading
#
# - Labbe, [Kalman and Bayesian Filters in
#   Python](https://github.com/rlabbe/Kalman-and-Bayesian-Filters-in-Python), chapter 13, is a
#   gentle account of smoothing.
# - Garcia and Perron (1996), [An Analysis of the Real Interest Rate Under Regime
#   Shifts](https://doi.org/10.2307/2109851), studies this series.
