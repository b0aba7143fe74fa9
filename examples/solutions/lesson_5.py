# %% [markdown]
# # Solutions to lesson 5

# %%
import jax
import numpy as np

import bnn_drift as bd
from examples import lesson_5_forgetting as lesson
from examples.lesson_5_forgetting import BATCH, curves, error, gammas, grid, left, make_tasks, model

key = jax.random.key(0)

# %% [markdown]
# ## 1. What exact Bayes would do
#
# Without drift the order of the rows does not matter. Each input on the right has had the targets
# $\sin 2x$ and $-\sin 2x$ equally often, so the posterior mean is their average, zero. With nine
# times as much of task 3 it is $-0.8\sin 2x$. A linear model on the feature $\sin 2x$ is filtered
# exactly, so it shows this.

# %%
exact = bd.Filter(bd.models.linear(1, noise=lesson.NOISE, bias=False), bd.drift.fixed(1.0))
_, second, third = make_tasks(0)
for repeats, expected in ((1, 0.0), (9, -0.8)):
    x, y = map(np.concatenate, zip(second, *[third] * repeats, strict=True))
    state, _ = exact.run(exact.init(key), np.sin(2 * x), y, batch_size=BATCH)
    np.testing.assert_allclose(exact.posterior(state).mean["w"], expected, atol=0.05)

# %% [markdown]
# ## 2. A world that never changes
#
# The lesson already has the curves after task 2. Over both sides, no drift or next to none is best.

# %%
everywhere = np.ones(len(grid), bool)
errors = {gamma: error(gamma, 1, everywhere).mean().round(3) for gamma in gammas}
print(errors)
assert min(errors, key=errors.get) >= 0.99999

# %% [markdown]
# ## 3. Learned drift
#
# No: rows from the left never come again, so keeping the left earns the rule nothing. It
# loosens all weights when task 3 begins, and the left moves with the right.


# %%
def learn(drift, inference, replay=False, seed=0):
    """The errors on the left and on the right after task 3, and the run's history."""
    x, y = map(np.concatenate, zip(*make_tasks(seed), strict=True))
    if replay:
        later = np.arange(lesson.ROWS, len(x), BATCH)
        x[later], y[later] = x[: len(later)], y[: len(later)]
    flt = bd.Filter(model, drift, inference)
    state, history = flt.run(flt.init(jax.random.key(seed)), x, y, batch_size=BATCH)
    _, seen = flt.run(state, grid[:, None], grid * np.nan, batch_size=BATCH, dt=0.0)
    miss = seen.prediction - curves[2]
    return np.sqrt([np.mean(miss[left] ** 2), np.mean(miss[~left] ** 2)]), history


errors, history = learn(bd.drift.auto(), bd.inference.gauss_newton())
bd.plots.gamma(history).figure.savefig("solution-5-gamma.png", dpi=90)
print("Learned drift, left and right:", errors.round(2))
assert history.gamma[60:63].min() < 0.95
assert errors[0] > 0.3 > errors[1]

# %% [markdown]
# ## 4. A full covariance
#
# It follows task 3 on the right, where exact Bayes would average two tasks. The weights have moved
# so far that the old tangents no longer describe the old rows, and the filter warns that some
# updates did not settle. For the same reason the left still suffers, by an amount
# that differs tenfold between seeds.


# %%
def mean_errors(*settings, **options):
    return np.mean([learn(*settings, **options, seed=seed)[0] for seed in range(6)], axis=0)


errors = mean_errors(bd.drift.fixed(1.0), bd.inference.gauss_newton("full"))
print("Full covariance, left and right:", errors.round(2))
assert errors[1] < 0.1 < errors[0]

# %% [markdown]
# ## 5. A little replay
#
# Replay lowers the error on the left at every $\gamma$, and costs nothing on the right. A strong
# drift still forgets faster than one row in a batch can remind it.

# %%
for gamma in (1.0, 0.999, 0.9):
    without, with_replay = (
        mean_errors(bd.drift.fixed(gamma), lesson.inference, replay=on) for on in (False, True)
    )
    print(f"γ = {gamma}, left and right: {without.round(2)}, with replay {with_replay.round(2)}")
    assert with_replay[0] < 0.8 * without[0]
    assert with_replay[1] < without[1] + 0.03
assert with_replay[0] > 0.3
