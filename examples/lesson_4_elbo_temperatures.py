# %% [markdown]
# # Lesson 4. The ELBO and its temperatures
#
# For a network the update has no closed form, so we turn it into an optimisation. Equation
# numbers are those of Galashov et al. (2024).
#
# **The point.** One objective leads from Bayes' rule to the Soft Reset optimiser, by three
# simplifications: independent parameters, temperatures, and a fixed variance. Each one is useful,
# and each is paid for in the honesty of the error bars.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from scipy.stats import norm

import bnn_drift as bd

NOISE = 0.5
rng, key = np.random.default_rng(0), jax.random.key(0)

# %% [markdown]
# ## Bayes' rule as an optimisation
#
# Let $\tilde q$ be the prediction of lesson 2, and $p^* = p(y \mid \theta)\,\tilde q / p(y)$ the
# exact posterior. Take logarithms and average under any distribution $q$:
#
# $$\underbrace{\mathbb E_q[-\log p(y \mid \theta)] + \mathrm{KL}(q \,\|\, \tilde q)}_{F(q)}
# = \mathrm{KL}(q \,\|\, p^*) - \log p(y).$$
#
# The last term does not depend on $q$, so minimising $F$ brings $q$ as close to the posterior as
# it can get. $-F$ is the evidence lower bound, or ELBO. Its two terms say "fit the batch" and
# "stay near the prediction".
#
# Now let $q$ be *mean-field*, an independent $N(m_i, v_i)$ for each parameter. The KL becomes a
# sum, and we can weigh each term by a *temperature* $\lambda_i$:
#
# $$F = \mathbb E_q[-\log p(y \mid \theta)] + \sum_i \lambda_i\,
# \mathrm{KL}\big(N(m_i, v_i) \,\|\, N(\tilde\mu_i, \tilde\sigma_i^2)\big). \tag{11}$$
#
# Divide by a common $\lambda$ to see what it does: it counts each row $1/\lambda$ times. For linear
# regression with the prior $N(0, I)$, the minimum is at
#
# $$m = A^{-1} X^\top y / (\lambda\tau^2), \qquad v_i = 1 / A_{ii}, \qquad
# \text{where } A = I + X^\top X / (\lambda\tau^2).$$
#
# At $\lambda = 1$ the exact posterior is $N(m, A^{-1})$. Mean-field has the right mean, but
# $1/A_{ii}$ is the variance of one weight *if all the others were known*. Below, the library finds
# the minimum by sampling, as it would for a network, and we check it against the formula.


# %%
def correlated_inputs(rows):
    return rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], rows)


def draw_ellipse(ax, mean, covariance, **style):
    angle = np.linspace(0, 2 * np.pi, 200)
    circle = np.sqrt(-2 * np.log(0.1)) * np.array([np.cos(angle), np.sin(angle)])  # holds 90%
    ax.plot(*(np.asarray(mean)[:, None] + np.linalg.cholesky(covariance) @ circle), **style)


model = bd.models.linear(2, noise=NOISE, bias=False)
x = correlated_inputs(12)
y = x @ [1.0, 0.5] + NOISE * rng.normal(size=len(x))

figure, ax = plt.subplots(figsize=(5, 4.5), layout="constrained")
for temperature in (10.0, 1.0, 0.1):
    rule = bd.inference.elbo(num_steps=1000, num_samples=32, temperature=temperature)
    flt = bd.Filter(model, bd.drift.fixed(1.0), rule)
    q = flt.posterior(flt.update(flt.init(key), x, y)[0])
    draw_ellipse(ax, q.mean["w"], np.diag(q.scale["w"] ** 2), label=f"λ = {temperature:g}")

    precision = np.eye(2) + x.T @ x / (temperature * NOISE**2)
    mean = np.linalg.solve(precision, x.T @ y / (temperature * NOISE**2))
    np.testing.assert_allclose(q.mean["w"], mean, atol=0.05)
    np.testing.assert_allclose(q.scale["w"], np.diag(precision) ** -0.5, rtol=0.1)
    if temperature == 1:
        draw_ellipse(ax, mean, np.linalg.inv(precision), color="black", label="exact")
ax.set(xlabel="w[0]", ylabel="w[1]", aspect="equal", title="Mean-field fits: 90% regions")
figure.legend(loc="outside right upper")
figure.savefig("lesson-4-ellipses.png", dpi=90)

# %% [markdown]
# The inputs are correlated, so the data fix $w_0 + w_1$ much better than $w_0 - w_1$. No
# temperature can tilt an ellipse to show that.
#
# ## From eq. 11 to eq. 12
#
# The KL between two Gaussians is
#
# $$\frac{(m_i - \tilde\mu_i)^2 + v_i}{2\tilde\sigma_i^2} - \tfrac12\log v_i + \text{const}.$$
#
# Its first term is a spring of stiffness $1/\tilde\sigma_i^2$, which ties the mean to the
# prediction. A weight that we are sure of can hardly move: the trouble of lesson 1. The paper
# cancels this with $\lambda_i = \hat\lambda\sigma_i^2$, where $\sigma_i$ is the scale *before* the
# drift. Write $r_i = \sigma_i^2 / \tilde\sigma_i^2$, and drop the constant:
#
# $$F = \mathbb E_q[-\log p(y \mid \theta)] + \frac{\hat\lambda}{2} \sum_i r_i
# \left[(m_i - \tilde\mu_i)^2 + v_i - \tilde\sigma_i^2 \log v_i\right]. \tag{12}$$
#
# With no drift $r_i = 1$, and every spring has the same stiffness, however many rows have passed.
# Drift makes $r_i < 1$, and slackens it. This is Bayesian Soft Reset, and its temperature is
# `bd.inference.variance_scaled`.
#
# ## From eq. 12 to Soft Reset
#
# Stop learning the variance: fix $\sigma = s\,\sigma_0$ with $s \le 1$, and keep only a point
# $\theta$. The predict step then gives $\tilde\theta = \gamma\theta + (1-\gamma)\theta_0$ and
# $1/r = \gamma^2 + (1-\gamma^2)/s^2$. What is left of eq. 12 is the loss and a spring,
# $L(\theta') + \tfrac12\hat\lambda\, r\,\|\theta' - \tilde\theta\|^2$. Replace $L$ by its tangent
# at $\tilde\theta$, set the gradient to zero, and call $1/\hat\lambda$ the learning rate $\alpha$:
#
# $$\theta' = \tilde\theta - \alpha \left(\gamma^2 + \frac{1-\gamma^2}{s^2}\right)
# \nabla L(\tilde\theta). \tag{17}$$
#
# At $\gamma = 1$ this is SGD. Below 1 it moves back towards the initialisation *and* takes a longer
# step, both because the parameter has become less certain. Here it is as an Optax optimiser.

# %%
alpha, s, gamma = 0.1, 0.5, 0.8
initial, theta, gradient = jnp.array([[0.1, -0.2], [1.0, 2.0], [0.5, -1.0]])

optimizer = bd.optim.soft_reset(optax.sgd(alpha), scale=s)
change, _ = optimizer.update(gradient, optimizer.init(initial), theta, gamma=gamma)

drifted = gamma * theta + (1 - gamma) * initial
by_hand = drifted - alpha * (gamma**2 + (1 - gamma**2) / s**2) * gradient
np.testing.assert_allclose(theta + change, by_hand, rtol=1e-5)
print("Eq. 17:", by_hand, " soft_reset:", theta + change)

# %% [markdown]
# ## What it does to calibration
#
# A belief is *calibrated* if its 90% intervals hold the truth 90% of the time, and so on for every
# level. We draw a stream from the very model that the filters assume, $\gamma$ included, so that
# any fault is the update's. `gauss_newton` minimises eq. 11 by the formula above, with no sampling.

# %%
GAMMA, BATCH, STEPS = 0.95, 4, 1000

truth = [rng.normal(size=2)]
for _ in range(STEPS - 1):
    truth.append(GAMMA * truth[-1] + np.sqrt(1 - GAMMA**2) * rng.normal(size=2))
truth = np.array(truth)
x = correlated_inputs(STEPS * BATCH)
y = (x * truth.repeat(BATCH, 0)).sum(1) + NOISE * rng.normal(size=len(x))

rules = {
    "exact": bd.inference.gauss_newton("full"),
    "mean-field, λ = 10": bd.inference.gauss_newton("diagonal", temperature=10.0),
    "mean-field, λ = 1": bd.inference.gauss_newton("diagonal"),
    "mean-field, λ = 0.1": bd.inference.gauss_newton("diagonal", temperature=0.1),
}
for lam in (5, 50):
    scaled = bd.inference.variance_scaled(lam)
    rules[f"eq. 12, λ = {lam}σ²"] = bd.inference.gauss_newton(temperature=scaled)
levels = np.linspace(0, 0.99, 100)


def share_inside(errors, level):
    """How many errors, in standard deviations, lie within a central interval."""
    return (np.abs(errors).reshape(-1, 1) <= norm.ppf((1 + level) / 2)).mean(0)


figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
scores, held = {}, {}
print(f"{'':<20} log density   90% intervals hold: weights  targets")
for name, rule in rules.items():
    flt = bd.Filter(model, bd.drift.fixed(GAMMA), rule)
    _, history = flt.run(flt.init(key), x, y, batch_size=BATCH, record=["w"], max_records=STEPS)
    errors = (
        (truth - history.path.mean["w"]) / history.path.scale["w"],
        (y - history.prediction) / np.sqrt(history.noise_variance + history.parameter_variance),
    )
    for ax, error in zip(axes, errors, strict=True):
        ax.plot(
            levels, share_inside(error, levels), color="k" if name == "exact" else None, label=name
        )
    weights, targets = (share_inside(error, 0.9).item() for error in errors)
    scores[name], held[name] = history.log_predictive.mean(), (weights, targets)
    print(f"{name:<20} {scores[name]:11.3f} {weights:29.2f} {targets:8.2f}")
for ax, title in zip(axes, ("Weights", "Next targets"), strict=True):
    ax.plot([0, 1], [0, 1], ":", color="grey")
    ax.set(title=title, xlabel="the interval's probability")
axes[0].set_ylabel("share that it holds")
axes[1].legend()
figure.savefig("lesson-4-calibration.png", dpi=90)

exact, hot, plain, cold, small, large = rules
np.testing.assert_allclose(held[exact], 0.9, atol=0.03)
assert held[plain][0] < 0.75
assert scores[exact] - scores[plain] < 0.05
assert held[cold][0] < held[plain][0] < held[hot][0] < 0.87
assert max(scores[cold], scores[hot]) < scores[plain]
assert held[small][0] < 0.2
np.testing.assert_allclose(held[large], held[hot], atol=0.05)

# %% [markdown]
# A curve below the diagonal means overconfidence.
#
# - **The exact filter** is calibrated, for weights and for targets.
# - **Mean-field** at $\lambda = 1$ is too sure of the weights, yet predicts almost as well. The
#   direction that it gets wrong, $w_0 - w_1$, is one that these inputs hardly probe. Good
#   predictions do not prove a good posterior.
# - **Tempering** narrows the intervals ($\lambda < 1$) or widens them ($\lambda > 1$). Either way
#   the log density falls, and even $\lambda = 10$ does not repair the weights.
# - **Eq. 12** makes the variance a device for setting step sizes. With a small $\hat\lambda$ it
#   collapses, since a smaller variance lowers the temperature, which shrinks the variance again.
#   With a large one it acts here like $\lambda = 10$. Use eq. 12 to train networks, and
#   temperature 1 when the error bars matter.
#
# ## Exercises
#
# 1. Derive the formulas for $m$ and $v_i$ from eq. 11. Prove that $1/A_{ii} \le (A^{-1})_{ii}$.
# 2. Make the inputs independent. Which curves move to the diagonal? (Four rows are still
#    correlated by chance: try a larger `BATCH` too.)
# 3. Find the $\lambda$ at which the mean-field intervals come nearest to holding 90% of the
#    weights. What does it cost in log density?
# 4. Under eq. 12 with $\gamma = 1$, show that $1/v_i$ grows by a constant *factor* with each batch.
#    Why does the mean keep learning all the same?
# 5. Plot the bracket of eq. 17 against $\gamma$ for $s$ = 0.1, 0.5 and 1. Why is a small $s$ risky?
#
# ## Further reading
#
# - Galashov and others (2024), [Non-Stationary Learning of Neural Networks with Automatic Soft
#   Parameter Reset](https://arxiv.org/abs/2411.04034), is the source of the numbered equations.
# - Wenzel and others (2020), [How Good is the Bayes Posterior in Deep Neural Networks
#   Really?](https://arxiv.org/abs/2002.02405), finds that large networks often predict better at
#   temperatures below 1, unlike our small and well-specified model.
