# %% [markdown]
# # Solutions to lesson 3

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bnn_drift as bd
from examples import lesson_3_learning_gamma as lesson
from examples.lesson_3_learning_gamma import by_phase, run, stream, table, tuned

# %% [markdown]
# ## 1. The parabola
#
# Write $a = g\cdot(\mu_0 - \mu)$ and $b = \sum_i g_i^2(\sigma_0^2 - \sigma_i^2)$. Up to a constant,
# eq. 9 is $a\gamma - \tfrac12 b\gamma^2 - \tfrac12\rho(\gamma - 1)^2$. Its slope is
# $a + \rho - (b + \rho)\gamma$, which is zero at eq. 10. The turning point is a minimum if
# $b + \rho < 0$, which needs a belief that is wider than the prior. The best $\gamma$ is then
# whichever of 0 and 1 scores higher.

# %%
gammas = np.linspace(0, 1, 1001)


def best_on_grid(a, b, rho):
    return gammas[np.argmax(a * gammas - b * gammas**2 / 2 - rho * (gammas - 1) ** 2 / 2)]


np.testing.assert_allclose(best_on_grid(-2, 3, 10), (-2 + 10) / (3 + 10), atol=1e-3)
assert (best_on_grid(-20, -15, 10), best_on_grid(-11, -15, 10)) == (0, 1)

# %% [markdown]
# ## 2. Smaller batches
#
# Each step is now a quarter as long, which we tell the filter with `dt`. Every rule gains after the
# jump, since it learns sooner. The sampled rule suffers most in the calm phase: two rows make its
# gradient noisier, and noise can only push $\gamma$ below 1.

# %%
small = {}
for name, rule in {**tuned, "mixture": bd.drift.auto()}.items():
    flt = bd.Filter(lesson.model, rule)
    history = flt.run(flt.init(jax.random.key(0)), *stream, batch_size=2, dt=0.25)[1]
    small[name] = by_phase(history)
gain = (pd.DataFrame(small).T - table).dropna()
print("Gain from batches of 2", gain.round(3), sep="\n")
assert (gain.iloc[:, 1] > 0).all()
assert gain.iloc[:, 0].idxmin() == "sampled"

# %% [markdown]
# ## 3. Another start
#
# The score uses the start, so a start below 1 lets the intervals allow for change. For our own
# rule, 0.99 softens the jump at a small price in the calm phase. Starting from the previous
# $\gamma$ goes badly for the linearised rule: its penalty now holds $\gamma$ near its last value,
# and little pulls it back to 1.

# %%
remembering = {
    "linearised": bd.drift.linearized(tuned["linearised"].penalty, start="previous"),
    "own": bd.drift.custom(lesson.best_lately, carry=jnp.zeros(5), start=0.99),
}
gain = pd.DataFrame({name: by_phase(run(rule, stream)) for name, rule in remembering.items()}).T
gain = (gain - table).dropna()
print("Gain from the other start", gain.round(3), sep="\n")
assert gain.loc["own"].iloc[0] < 0 < gain.loc["own"].iloc[1]
assert gain.loc["linearised"].iloc[0] < -0.2

# %% [markdown]
# ## 4. Who leads the mixture?
#
# The lead changes hands as the stream changes. Our rule seldom leads, because the mixture already
# has a member for nearly each thing that it can do.

# %%
own = bd.drift.custom(lesson.best_lately, carry=jnp.zeros(5))
wider = run([*bd.drift.auto(), own], stream)
figure, axes = plt.subplots(2, sharex=True, layout="constrained")
for ax, history in zip(axes, (lesson.runs["mixture"], wider), strict=True):
    ax.stackplot(np.arange(lesson.STEPS), history.weights.T)
    ax.set(ylabel="weight of each rule")
figure.savefig("solution-3-weights.png", dpi=90)
assert len(set(lesson.runs["mixture"].weights.argmax(1).tolist())) > 2
is_ours = wider.weights.argmax(1) == wider.weights.shape[1] - 1
print("Share of the steps that our rule leads:", leads := np.mean(is_ours))
assert leads < 0.2

# %% [markdown]
# ## 5. One weight jumps
#
# Each form gets its own best ρ on a practice stream. A $\gamma$ for each parameter does better just
# after the jump, as it can keep the two weights that stayed. Over the whole stream it gains little.


# %%
def one_jump(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(lesson.STEPS * lesson.BATCH, 3))
    weights = np.tile([1.0, -1.0, 0.5], (len(x), 1))
    weights[800:, 0] = -1
    return x, (x * weights).sum(1) + lesson.NOISE * rng.normal(size=len(x))


scores = {}
for per in ("global", "parameter"):
    rules = [bd.drift.linearized(rho, per=per) for rho in np.logspace(1, 6, 11)]
    best = max(rules, key=lambda rule: run(rule, one_jump(0)).log_predictive.mean())
    scores[per] = by_phase(run(best, one_jump(1)))
print(pd.DataFrame(scores).T.round(3))
gain = pd.Series(scores["parameter"]) - pd.Series(scores["global"])
assert gain.iloc[1] > 0.1
assert abs(gain.iloc[-1]) < 0.03
