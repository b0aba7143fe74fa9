# %% [markdown]
# # Lesson 3. Learning γ
#
# Nobody tells us how fast the world changes, and the speed itself changes. Equation numbers here
# are those of Galashov et al. (2024), *Non-Stationary Learning of Neural Networks with Automatic
# Soft Parameter Reset*.
#
# **The point.** Every rule for $\gamma$ asks one question: how much forgetting would have
# predicted the new batch best? They differ in how they answer it, and in how much tuning they need.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import multivariate_normal

import bnn_drift as bd

NOISE, BATCH, STEPS = 0.5, 8, 300

# %% [markdown]
# ## The evidence for γ
#
# Each $\gamma$ turns yesterday's posterior into a prediction
# $N(\tilde\mu(\gamma), \tilde\sigma^2(\gamma))$, and so gives the new batch a probability:
#
# $$p(y \mid \gamma) = \int p(y \mid x, \theta)\,
# N\big(\theta;\, \tilde\mu(\gamma), \tilde\sigma^2(\gamma)\big)\, d\theta.$$
#
# A $\gamma$ near 1 bets everything on a narrow range of batches, and a small one spreads the bet.
# For the level of lesson 1 the integral is a Gaussian density. Say that we believe
# $\theta = 1 \pm 0.05$, and eight rows arrive.

# %%
gammas, best = np.linspace(0, 1, 401), []
figure, axes = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
for ax, average in zip(axes, (1.0, 0.6, -1.0), strict=True):
    batch = average + NOISE * np.resize([-1, 1], BATCH)
    evidence = [
        multivariate_normal.logpdf(
            batch, np.full(BATCH, g), g**2 * 0.05**2 + 1 - g**2 + NOISE**2 * np.eye(BATCH)
        )
        for g in gammas
    ]
    best.append(gammas[np.argmax(evidence)])
    ax.plot(gammas, evidence)
    ax.plot(best[-1], max(evidence), "o")
    ax.set(title=f"The rows average {average:g}", xlabel="γ")
axes[0].set_ylabel("log p(y | γ)")
figure.savefig("lesson-3-evidence.png", dpi=90)

assert best[0] == 1 > best[1] > 0.8
assert best[2] == 0

# %% [markdown]
# A batch that fits asks for $\gamma = 1$, a mild surprise for a little less, and a shock for a
# reset. For a network the integral has no closed form, and each rule gets round that in its own
# way.
#
# **Sampled (eq. 7).** Estimate the integral from $K$ draws, written so that $\gamma$ can be
# differentiated, and take a gradient step of size $\eta$ from $\gamma = 1$:
#
# $$\log p(y \mid \gamma) \approx \log \frac1K \sum_k
# p\big(y \mid x,\, \tilde\mu(\gamma) + \tilde\sigma(\gamma)\,\varepsilon_k\big).$$
#
# **Linearised (eq. 9, 10).** With $g$ the gradient of the loss $-\log p$ at $\mu$, replace the
# likelihood by a constant times $e^{-g\cdot\theta}$. The mean of that under a Gaussian is known,
# and its logarithm gives the first two terms below. A tangent is only good nearby, so a penalty
# $\rho$ holds $\gamma$ near 1:
#
# $$-g\cdot\tilde\mu(\gamma) + \tfrac12 \sum_i g_i^2\,\tilde\sigma_i^2(\gamma)
# - \tfrac12\rho\,(\gamma - 1)^2.$$
#
# As $\tilde\mu$ is linear in $\gamma$ and $\tilde\sigma^2$ is quadratic, this is a parabola. Set
# its slope to zero, and clip the result to $[0, 1]$:
#
# $$\gamma = \frac{g\cdot(\mu_0 - \mu) + \rho}{\sum_i g_i^2\,(\sigma_0^2 - \sigma_i^2) + \rho}.$$
#
# So $\gamma$ falls when the way back to the prior is downhill, or when the gradient is large for
# parameters that we were sure of.
#
# **Change point.** Look only at the two ends of the curve. If a reset has the prior probability
# $h$, let $\gamma$ be the posterior probability that there was none:
#
# $$\gamma = \frac{(1-h)\,p(y \mid \gamma{=}1)}{(1-h)\,p(y \mid \gamma{=}1)
# + h\,p(y \mid \gamma{=}0)}.$$
#
# This is a heuristic. The exact belief is a mixture of two Gaussians, one that was reset and one
# that was not, and it gains a component with every batch. Using the probability as $\gamma$ keeps
# one Gaussian. That is nearly exact when the probability is close to 0 or 1, and not in between.
#
# **Mixture.** Do not choose. Run several filters, each with its own rule, and multiply each one's
# weight by the probability that it gave the batch. Unlike the others, this adds up evidence over
# many batches. `bd.drift.auto()`, the default, has six rates and two change-point rules. For a
# regression it also tries each rate on each weight alone.
#
# ## A stream with calm, a jump and gradual change
#
# Each step is a batch of eight rows. Three weights stand still, jump at step 100 (row 800), stand
# still again, and wander from step 200 (row 1,600).


# %%
def make_stream(seed):
    rng = np.random.default_rng(seed)
    weights = np.tile([1.0, -1.0, 0.5], (STEPS, 1))
    weights[100:] *= -1
    for t in range(200, STEPS):
        weights[t] = 0.99 * weights[t - 1] + np.sqrt(1 - 0.99**2) * rng.normal(size=3)
    x = rng.normal(size=(STEPS * BATCH, 3))
    return x, (x * weights.repeat(BATCH, 0)).sum(1) + NOISE * rng.normal(size=len(x))


model = bd.models.linear(3, noise=NOISE, bias=False)


def run(rule, stream, seed=0):
    flt = bd.Filter(model, rule)
    return flt.run(flt.init(jax.random.key(seed)), *stream, batch_size=BATCH)[1]


# %% [markdown]
# Each single rule has one setting. We choose it on a practice stream, and judge on another. Scores
# are computed *before* a rule sees the batch, since the evidence that $\gamma$ was just fitted to
# would flatter it.

# %%
practice, stream = make_stream(0), make_stream(1)
families = {
    "fixed": ("δ = −log γ", lambda delta: bd.drift.fixed(delta=delta), np.logspace(-5, 0, 11)),
    "sampled": ("η", bd.drift.gradient, np.logspace(-5, 0, 11)),
    "linearised": ("ρ", bd.drift.linearized, np.logspace(1, 6, 11)),
    "change point": ("h", bd.drift.changepoint, np.logspace(-5.5, -0.5, 11)),
}
untuned = run(bd.drift.auto(), practice).log_predictive.mean()

tuned, runs = {}, {}
figure, axes = plt.subplots(1, 4, figsize=(10, 3), sharey=True, layout="constrained")
for ax, (name, (label, make_rule, values)) in zip(axes, families.items(), strict=True):
    scores = [run(make_rule(value), practice).log_predictive.mean() for value in values]
    assert max(scores) < untuned
    tuned[name] = make_rule(values[np.argmax(scores)])
    runs[name] = run(tuned[name], stream)
    ax.semilogx(values, scores, "o-")
    ax.axhline(untuned, color="black", linestyle="--", label="mixture, untuned")
    ax.set(title=name, xlabel=label, ylim=(untuned - 0.6, untuned + 0.1))
axes[0].set_ylabel("mean log density")
axes[1].legend(loc="lower right")
figure.savefig("lesson-3-settings.png", dpi=90)

runs["mixture"] = run(bd.drift.auto(), stream)

# %% [markdown]
# Each rule has a best setting, which we could not have guessed. On this stream the mixture beats
# them all with nothing set, at the price of running some twenty filters.
#
# ## Your own rule
#
# A rule is a JAX function `choose(context, carry) -> (gamma, carry)`. The context offers the
# curve of the first figure, as `log_predictive(gamma)`, and the carry is the rule's memory. This
# one takes the best $\gamma$ on a grid, by its evidence over the last few batches.

# %%
GRID = jnp.array([1.0, 0.999, 0.99, 0.9, 0.0])


def best_lately(context, totals):
    totals = 0.8 * totals + jax.vmap(context.log_predictive)(GRID)
    return GRID[jnp.argmax(totals)], totals


runs["own"] = run(bd.drift.custom(best_lately, carry=jnp.zeros(len(GRID))), stream)

figure, axes = plt.subplots(3, 2, figsize=(10, 7), sharex=True, sharey=True, layout="constrained")
for ax, (name, history) in zip(axes.flat, runs.items(), strict=True):
    bd.plots.gamma(history, ax=ax).set_title(name)
    ax.label_outer()
figure.savefig("lesson-3-gamma.png", dpi=90)

phases = {"calm": (20, 100), "jump": (100, 110), "wandering": (200, 300), "all": (0, 300)}


def by_phase(history):
    by_step = np.reshape(history.log_predictive, (-1, len(history.log_predictive) // STEPS))
    return {phase: float(by_step[first:last].mean()) for phase, (first, last) in phases.items()}


table = pd.DataFrame({name: by_phase(history) for name, history in runs.items()}).T
print("Mean log density", table.round(3), sep="\n")

# %% [markdown]
# The sampled rule decides from one random draw of the weights, so one run of it proves little.
# Here are its ten steps after the jump again, on the same stream, with twenty different keys.

# %%
at_jump = np.array([by_phase(run(tuned["sampled"], stream, seed))["jump"] for seed in range(20)])
print(np.sort(at_jump).round(1))

steady = table.drop("sampled")
assert steady["calm"].idxmin() == steady["jump"].idxmin() == "fixed"
assert table["wandering"].idxmax() == "fixed"
assert at_jump.max() > table.loc["fixed", "jump"] > at_jump.mean() > at_jump.min()
assert at_jump.min() < -4
assert runs["linearised"].gamma[100] < 0.95
assert runs["change point"].gamma[100] < 0.01
assert table["jump"].idxmax() == "change point"
assert steady["wandering"].idxmin() == "change point"
assert table["calm"].idxmax() == table["all"].idxmax() == "mixture"
assert np.median(runs["mixture"].gamma[20:100]) > 0.999
assert abs(np.median(runs["mixture"].gamma[220:]) - 0.99) < 0.005

# %% [markdown]
# The figure's vertical scale counts nines, as 0.99 and 0.9999 are very different memories.
#
# - The **fixed** rule must compromise. It is the best for the wandering, and pays for that in the
#   calm and after the jump.
# - The **sampled** rule is erratic. With a lucky draw it catches the jump at once. With an unlucky
#   one its gradient points the wrong way, it keeps $\gamma = 1$, and it scores below −4. On average
#   it does worse after the jump than even the fixed rule.
# - The **linearised** rule needs no draw, and reacts to the jump. Like the sampled rule it starts
#   from 1 at each batch, so noise can only make it forget.
# - The **change point** resets fully at the jump, and recovers fastest. It has no notion of a
#   small change, and falls behind once the weights wander.
# - The **mixture** forgets almost nothing in the calm, and finds the true $\gamma = 0.99$ of the
#   wandering. It does best over the whole stream.
#
# ## Exercises
#
# 1. Derive eq. 10 from eq. 9. When is the parabola's turning point a minimum, and which $\gamma$
#    is best then?
# 2. Take the same rows in batches of 2, with the same settings. Which rules suffer most, and why?
# 3. Rules that restart from $\gamma = 1$ are scored at $\gamma = 1$, so they are too sure of
#    themselves while the weights wander. Try `start="previous"` in `bd.drift.linearized`, and
#    `start=0.99` in `bd.drift.custom`.
# 4. Plot `runs["mixture"].weights`. Then add your rule to the mixture, as
#    `[*bd.drift.auto(), rule]`. Does it ever lead?
# 5. Let only one weight jump. Does `per="parameter"` help the linearised rule?
#
# ## Further reading
#
# - Galashov and others (2024), [Non-Stationary Learning of Neural Networks with Automatic Soft
#   Parameter Reset](https://arxiv.org/abs/2411.04034), derives the sampled and the linearised rule.
# - Adams and MacKay (2007), [Bayesian Online Changepoint
#   Detection](https://arxiv.org/abs/0710.3742), keeps the exact mixture that our change-point rule
#   collapses.
# - Gundersen's [post on that paper](https://gregorygundersen.com/blog/2019/08/13/bocd/) works
#   through its recursion.
