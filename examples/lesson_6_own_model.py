# %% [markdown]
# # Lesson 6. Your own NumPyro model, from warm start to ArviZ
#
# Three shops sell one product. We have four weeks of sales, and more arrive each day. At some
# point, with no warning, customers become much more sensitive to the price.
#
# **The point.** The model that you wrote for NUTS is all that the filter needs. Fit it once, hand
# the draws over, and keep the posterior current from then on.

# %%
import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import bnn_drift as bd

DRAWS = 1000
SHOPS = ["harbour", "market", "station"]
PAST, CHANGE, TODAY, END = 28, 150, 300, 314  # days
key = jax.random.key(0)

rng = np.random.default_rng(0)
day = np.arange(END).repeat(len(SHOPS))  # one row for each shop and day
shop = np.tile(np.arange(len(SHOPS)), END)
log_price = rng.normal(0, 0.3, size=len(day))  # relative to the usual price
true_elasticity = np.where(day < CHANGE, -0.8, -2.2)
usual = np.array([3.0, 3.4, 3.8])[shop]
log_sales = usual + true_elasticity * log_price + rng.normal(0, 0.25, size=len(day))


def days(first, last):
    """The inputs and targets from one day up to another."""
    rows = (first <= day) & (day < last)
    return {"shop": shop[rows], "log_price": log_price[rows]}, log_sales[rows]


# %% [markdown]
# ## The model
#
# Each shop has its own level, and all share one elasticity: the per cent by which sales change when
# the price rises by one per cent. The model has no time in it. It describes one day, and the filter
# supplies the drift between days.


# %%
def demand(shop, log_price, log_sales=None):
    with numpyro.plate("shops", len(SHOPS)):
        level = numpyro.sample("level", dist.Normal(3.5, 0.5))
    elasticity = numpyro.sample("elasticity", dist.Normal(-1.0, 1.0))
    noise = numpyro.sample("noise", dist.HalfNormal(0.5))
    mean = level[shop] + elasticity * log_price
    with numpyro.plate("rows", len(shop)):
        numpyro.sample("log_sales", dist.Normal(mean, noise), obs=log_sales)


x_past, y_past = days(0, PAST)
model = bd.models.from_numpyro(demand, x_past, y_past, target="log_sales", static=["noise"])
print(model)

# %% [markdown]
# The rows given to `from_numpyro` only fix shapes. Three things are worth knowing:
#
# - **Priors matter for ever.** Drift returns to the prior, and moves in steps of
#   $\sqrt{1-\gamma^2}\,\sigma_0$. At a fixed γ, a vague prior therefore says that the parameter
#   moves fast. The default drift allows for that, and measures its rates in the data's units.
# - **Priors need not be Gaussian.** For the half-normal, with distribution function $G$, the filter
#   tracks $z \sim N(0, 1)$ and sets $\theta = G^{-1}(\Phi(z))$. The kernel keeps $z$ standard
#   normal, so it keeps that prior stationary.
# - **Static sites** are learned, but never drift.
#
# ## Warm start
#
# NUTS fits the four weeks, and `init` matches a Gaussian to its draws. That moves the belief, but
# not the prior that drift returns to. The filter then starts at day 28: running over the same rows
# again would count them twice.

# %%
mcmc = MCMC(NUTS(demand), num_warmup=300, num_samples=DRAWS, progress_bar=False)
mcmc.run(key, **x_past, log_sales=y_past)

deltas = [0.0, 1e-4, 1e-3, 1e-2]
rules = [bd.drift.fixed(delta=delta) for delta in deltas]  # a small mixture, as in lesson 3
flt = bd.Filter(model, rules, bd.inference.gauss_newton("full"))
warm = flt.init(key, samples=mcmc.get_samples())

x, y = days(PAST, TODAY)
options = {"batch_size": len(SHOPS), "num_samples": 200, "record": ["elasticity"]}  # a day a step
state, history = flt.run(warm, x, y, **options)
_, cold = flt.run(flt.init(key), x, y, **options)
print(f"90% intervals, one day ahead, held {bd.coverage(history, y):.2f} of the sales")

when = day[(day >= PAST) & (day < TODAY)]
figure, axes = plt.subplots(2, 2, figsize=(10, 6.5), layout="constrained")
bd.plots.path(history, "elasticity", time=when, ax=axes[0, 0])
axes[0, 0].plot(when, true_elasticity[np.isin(day, when)], "k--")
axes[0, 1].stackplot(np.unique(when), history.weights.T, labels=[f"δ = {d:g}" for d in deltas])
axes[0, 1].set(ylabel="weight in the mixture", xlim=(PAST, TODAY - 1), ylim=(0, 1))
axes[0, 1].legend(loc="upper right")
bd.plots.log_score(history, cold, time=when, ax=axes[1, 0]).set_title("Warm start against cold")
bd.plots.calibration(history, y, ax=axes[1, 1])
for ax in axes.flat[:3]:
    ax.set_xlabel("day")
figure.savefig("lesson-6-run.png", dpi=90)

assert abs(flt.posterior(state).mean["elasticity"] + 2.2) < 0.4
fastest = history.weights[:, -1]
assert fastest[CHANGE - PAST :][:40].max() > 0.5 > max(fastest[CHANGE - PAST - 1], fastest[-1])
assert abs(bd.coverage(history, y) - 0.9) < 0.03
gain = np.cumsum(history.log_predictive - cold.log_predictive)
assert 5 < gain[-1] < 15
assert gain[28 * len(SHOPS)] > 0.5 * gain[-1]

# %% [markdown]
# The elasticity follows the change. The mixture shows how: weight moves to the fastest rate when
# the change comes, and back to slower ones afterwards. The intervals are calibrated over the run.
# The warm start earns about ten nats, most of them in the first weeks, and the cold filter then
# catches up.
#
# ## Forecast
#
# To look two weeks ahead at planned prices, give each row's gap from the one before. The
# parameters then go on drifting within each draw.

# %%
x_next, y_next = days(TODAY, END)
harbour = x_next["shop"] == 0
plan = {name: column[harbour] for name, column in x_next.items()}
draws = np.exp(flt.forecast(key, state, plan, dt=np.ones(END - TODAY)))  # (1000, 14)
sold = np.exp(y_next[harbour])

low, high = np.quantile(np.sum(draws, axis=1), [0.05, 0.95])
print(f"Harbour, 14 days: {low:.0f} to {high:.0f} forecast, {sold.sum():.0f} sold")

figure, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
bd.plots.predictions(draws, sold, time=np.arange(TODAY, END), ax=ax)
ax.set(xlabel="day", ylabel="sales at the harbour", xticks=range(TODAY, END, 2))
figure.savefig("lesson-6-forecast.png", dpi=90)

# %% [markdown]
# ## ArviZ
#
# `bd.to_arviz` exports a state with its history. The posterior is about *today*, so check it
# against recent rows only. Its draws are independent ones from a fitted Gaussian: R-hat and
# effective sample sizes would say nothing, and `kind="stats"` leaves them out.

# %%
x_recent, y_recent = days(TODAY - 28, TODAY)
labels = {"dims": {"level": ["store"]}, "coords": {"store": SHOPS}}
today = bd.to_arviz(flt, state, key=key, x=x_recent, y=y_recent, history=history, **labels)
today.to_netcdf("lesson-6.nc")
print(az.summary(today, kind="stats"))

stages = {f"day {PAST}": bd.to_arviz(flt, warm, key=key, **labels), f"day {TODAY}": today}
sites = ["level", "elasticity"]
if az.__version__.startswith("0."):
    az.plot_forest(list(stages.values()), model_names=list(stages), var_names=sites)
else:  # ArviZ 1.x
    az.plot_forest(stages, var_names=sites).add_legend("model")
plt.savefig("lesson-6-forest.png", dpi=90, bbox_inches="tight")

then, now = flt.posterior(warm), flt.posterior(state)
assert abs(now.mean["level"] - then.mean["level"]).max() < 0.2
assert then.mean["elasticity"] - now.mean["elasticity"] > 1
assert now.scale["elasticity"] > 1.5 * then.scale["elasticity"] / np.sqrt(10)

# %% [markdown]
# The levels are about where they were, and the elasticity is far from it. Today's intervals do not
# reflect ten times the data: under drift, only the recent past counts.
#
# ## Exercises
#
# 1. Add `"level"` to `static`. Does the log density improve? Use `bd.compare`, and mind its
#    standard error.
# 2. Add `bd.drift.changepoint(1 / 365)` to the rules. Does the elasticity settle any sooner?
# 3. Give the levels a shared mean and spread, with priors of their own. Or round the sales to
#    counts, and use `dist.NegativeBinomial2`.
# 4. Write `log_price - log_price.mean()` in the model, and read the error. Why is that model
#    harmless under NUTS, and wrong for a filter?
# 5. Stop at day 200, write the state with `bd.save`, read it with `bd.load`, and go on. Compare the
#    scores with those of one long run.
#
# ## Further reading
#
# - [NumPyro's README](https://github.com/pyro-ppl/numpyro) fits a hierarchical model with NUTS, and
#   shows why it is written in a non-centred form.
# - Yao and others (2018), [Yes, but Did It Work?](https://arxiv.org/abs/1802.02538), is about
#   checking a Gaussian approximation such as this filter's.
