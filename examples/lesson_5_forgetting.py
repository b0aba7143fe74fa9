# %% [markdown]
# # Lesson 5. Forgetting against stiffness
#
# A network that keeps learning can fail in two ways. It can lose what is still true, which is
# *forgetting*, or cling to what no longer is, which is *stiffness*.
#
# **The point.** For a mean-field posterior these are the two ends of one dial, $\gamma$. The
# default filter needs no dial, since it loosens its weights without pulling them back to the prior.

# %%
import jax
import matplotlib.pyplot as plt
import numpy as np
import optax

import bnn_drift as bd

SEEDS = 6
NOISE, BATCH, ROWS = 0.2, 20, 600

# %% [markdown]
# ## Three tasks
#
# The network learns a curve from three tasks in turn, and is not told where one ends.
#
# 1. Inputs on the left, with $y = \sin 2x$.
# 2. Inputs on the right, from the same curve. Only the *inputs* have moved, so all that was learned
#    is still true.
# 3. Inputs on the right again, but now $y = -\sin 2x$ there. The *world* has changed, and task 2 is
#    out of date.
#
# In the end we want the left from task 1, and the right from task 3.

# %%
TASKS = [(-2, 0, 1), (0, 2, 1), (0, 2, -1)]  # from, to, sign
grid = np.linspace(-2, 2, 100)
left = grid < 0
curves = [np.sin(2 * grid), np.sin(2 * grid), np.where(left, 1, -1) * np.sin(2 * grid)]


def make_tasks(seed):
    rng = np.random.default_rng(seed)
    for low, high, sign in TASKS:
        x = rng.uniform(low, high, size=(ROWS, 1))
        yield x, sign * np.sin(2 * x[:, 0]) + NOISE * rng.normal(size=ROWS)


# %% [markdown]
# ## Sequential Bayes is γ = 1
#
# This is lesson 1 for networks. We fit a mean-field Gaussian to each batch, with the last one as
# its prior:
#
# $$q_t = \operatorname{argmin}_q\; \mathbb E_q[-\log p(y_t \mid x_t, \theta)]
# + \mathrm{KL}(q \,\|\, q_{t-1}).$$
#
# That is the objective of lesson 4 at temperature 1, with no predict step. The KL charges
# $(m_i - \mu_i)^2 / 2\sigma_i^2$ for moving weight $i$, so the weights that mattered to earlier
# data, whose $\sigma_i$ is small, are held in place. Drift raises every $\sigma_i$, and frees them.
#
# We run it beside the same learner with a little drift, and with a lot.

# %%
model = bd.models.mlp(1, hidden=(16,), noise=NOISE)
inference = bd.inference.elbo()


def learn(flt, seed, batch_size=BATCH):
    """The network's curve after each task, shape (tasks, grid)."""
    state, fits = flt.init(jax.random.key(seed)), []
    for x, y in make_tasks(seed):
        state, _ = flt.run(state, x, y, batch_size=batch_size)
        fits.append(flt.moments(state, grid[:, None], dt=0.0).mean)
    return fits


gammas = [1.0, 0.99999, 0.9999, 0.999, 0.99, 0.9]
filters = {gamma: bd.Filter(model, bd.drift.fixed(gamma), inference) for gamma in gammas}
fits = {gamma: np.array([learn(filters[gamma], seed) for seed in range(SEEDS)]) for gamma in gammas}

figure, axes = plt.subplots(3, 3, figsize=(10, 6.5), sharex=True, sharey=True, layout="constrained")
for row, gamma in zip(axes, (1.0, 0.999, 0.9), strict=True):
    for task, ax in enumerate(row):
        ax.axvspan(*TASKS[task][:2], color="0.92")
        ax.plot(grid, fits[gamma][:, task].T, color="C0", linewidth=1, alpha=0.7)
        ax.plot(grid, curves[task], "k--")
        axes[0, task].set_title(f"After task {task + 1}")
    row[0].set(ylabel=f"γ = {gamma:g}", xlim=(-2, 2), ylim=(-2, 2))
figure.supxlabel("x (grey: the task's inputs; dashed: the truth; one line for each seed)")
figure.savefig("lesson-5-curves.png", dpi=90)


def error(gamma, task, side):
    """Each seed's root mean square error on one side, after a task (counted from 0)."""
    return np.sqrt(np.mean((fits[gamma][:, task] - curves[task])[:, side] ** 2, axis=-1))


assert max(error(1.0, 1, left).mean(), error(1.0, 1, ~left).mean()) < 0.15
assert 0.15 < error(1.0, 2, ~left).mean() < 0.35  # a compromise would be 0.74 out
assert error(1.0, 2, left).mean() > 2 * error(1.0, 1, left).mean()
assert error(0.999, 2, ~left).mean() < 0.5 * error(1.0, 2, ~left).mean()
assert error(0.999, 1, left).mean() > 1.5 * error(1.0, 1, left).mean()
assert error(0.9, 1, left).mean() > 0.5

# %% [markdown]
# - With **no drift** the network learns task 2 and keeps task 1. Task 3 contradicts what it
#   is sure of. Exact Bayes would average tasks 2 and 3 into a flat line, but this approximation
#   mostly follows task 3. It does so less closely than with drift, and drags the left out of shape
#   as it goes.
# - With **a little drift** the network follows task 3 closely. The left starts to fade already
#   during task 2.
# - With **a lot**, it knows only the recent rows, and task 1 is gone by the end of task 2.
#
# ## The trade
#
# Now turn the dial. The error on the left after task 2 measures forgetting, as nothing has
# contradicted task 1. The error on the right after task 3 measures stiffness.

# %%
measures = {
    "forgetting: left, after task 2": (1, left),
    "stiffness: right, after task 3": (2, ~left),
}
names = [f"{gamma:g}" for gamma in gammas]
print(f"{'Mean error at γ =':<37}", *(f"{name:>7}" for name in names))

figure, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
for label, (task, side) in measures.items():
    errors = np.array([error(gamma, task, side) for gamma in gammas])  # (gammas, seeds)
    (line,) = ax.plot(names, errors.mean(1), "o-", label=label)
    ax.plot(names, errors, ".", color=line.get_color(), alpha=0.4)
    print(f"{label:<37}", *(f"{value:7.2f}" for value in errors.mean(1)))
ax.set(xlabel="γ", ylabel="root mean square error", ylim=(0, None))
ax.legend()
figure.savefig("lesson-5-trade.png", dpi=90)

forgetting, stiffness = (
    np.array([error(gamma, *where).mean() for gamma in gammas]) for where in measures.values()
)
assert np.all(np.diff(forgetting) > -0.02)
assert stiffness[-1] > 1.5 * stiffness.min()
assert stiffness[0] - stiffness[2] > 0.7 * (stiffness[0] - stiffness.min())
assert forgetting[2] - forgetting[0] < 0.2 * (forgetting[-1] - forgetting[0])

# %% [markdown]
# Forgetting rises as $\gamma$ falls. Stiffness falls too, up to a point: at $\gamma = 0.9$ the
# network keeps too few rows to fit even the current task closely. The trade is not even, either.
# The first little drift, $\gamma = 0.9999$, removes most of the stiffness for little forgetting.
#
# The kernel forgets with time, and cannot know which of the old facts are still true.
#
# ## Two learners with no dial
#
# *Variational continual learning* (VCL) is the same objective at $\gamma = 1$, but it is told the
# tasks, and takes one step for each, with all of its rows. It predicts by averaging over draws.
#
# The *default filter* keeps the correlations between each layer's inputs. Its drift adds variance
# as the kernel does, but about weights that never drift, so an answer changes only when rows push
# it. It tries several rates side by side.

# %%
per_task = bd.inference.elbo(num_steps=2000, num_samples=2, optimizer=optax.adam(0.01))
others = {
    "VCL": (bd.Filter(model, bd.drift.fixed(1.0), per_task), ROWS),
    "default": (bd.Filter(model), BATCH),
}
for name, (flt, batch_size) in others.items():
    fits[name] = np.array([learn(flt, seed, batch_size) for seed in range(SEEDS)])
    found = {label: error(name, *where).mean() for label, where in measures.items()}
    print(f"{name:<8}", *(f"{label} {value:.2f};" for label, value in found.items()))

assert error("VCL", 2, ~left).mean() > stiffness.max()
assert error("default", 1, left).mean() < forgetting[2]
assert error("default", 2, ~left).mean() < stiffness.min()

# %% [markdown]
# VCL solves each task's objective to the end, so it comes nearer to exact Bayes, and is the
# stiffest of all. The default follows task 3 more closely than any setting of the dial, and forgets
# less in task 2 than the dial's best compromise does.
#
# ## Exercises
#
# 1. With $\gamma = 1$ and exact inference, what is the curve on the right after task 3? What if
#    task 3 were nine times as long as task 2?
# 2. Remove task 3, so that the world never changes. Which $\gamma$ is best now?
# 3. Plot the default filter's $\gamma$ with `bd.plots.gamma`. Its members are judged only on the
#    rows that arrive. Has it any reason to protect the left during task 3?
# 4. A mean-field belief protects weights one by one, but a curve depends on combinations of them.
#    Try `bd.inference.gauss_newton("full")`. It sums up old rows by tangents taken where the
#    weights used to be: how does that show after task 3?
# 5. Mix one row from task 1 into every later batch. How much of the trade is left?
#
# ## Further reading
#
# - Nguyen and others (2018), [Variational Continual Learning](https://arxiv.org/abs/1710.10628),
#   introduces VCL.
# - Kessler and others (2023), [On Sequential Bayesian Inference for Continual
#   Learning](https://arxiv.org/abs/2301.01828), asks why carrying a network's posterior forward can
#   still forget.
