# %% [markdown]
# # Solutions to lesson 4

# %%
import matplotlib.pyplot as plt
import numpy as np

import bnn_drift as bd
from examples import lesson_4_elbo_temperatures as lesson
from examples.lesson_4_elbo_temperatures import NOISE, STEPS, key, model, rng, share_inside, truth

# %% [markdown]
# ## 1. The mean-field optimum
#
# Under $q$, the expected loss is $(\|y - Xm\|^2 + \sum_i v_i\,(X^\top X)_{ii}) / 2\tau^2$, and the
# KL is $\tfrac12\sum_i (m_i^2 + v_i - \log v_i)$, both up to constants. Divide $F$ by $\lambda$.
# Its gradient in $m$ is $Am - X^\top y/(\lambda\tau^2)$, and in $v_i$ it is $(A_{ii} - 1/v_i)/2$.
# Setting both to zero gives the formulas.
#
# For the inequality, apply Cauchy-Schwarz to $A^{1/2}e_i$ and $A^{-1/2}e_i$. Their dot product is
# 1, so $1 \le A_{ii}\,(A^{-1})_{ii}$. Mean-field is never wider than the truth.

# %%
inputs = rng.normal(size=(100, 12, 4))
precisions = np.eye(4) + inputs.mT @ inputs / NOISE**2
assert np.all(1 / precisions.diagonal(0, 1, 2) <= np.linalg.inv(precisions).diagonal(0, 1, 2))

# %% [markdown]
# ## 2. Independent inputs
#
# The mean-field curve at $\lambda = 1$ moves to the diagonal, and more closely with larger batches.
# The tempered curves do not, since they miscount the rows whatever the inputs are.


# %%
def measure(x, temperature):
    """The share of weights inside their 90% intervals, and the mean log density."""
    batch = len(x) // STEPS
    noise = NOISE * np.random.default_rng(1).normal(size=len(x))
    y = (x * truth.repeat(batch, 0)).sum(1) + noise
    rule = bd.inference.gauss_newton("diagonal", temperature=temperature)
    flt = bd.Filter(model, bd.drift.fixed(lesson.GAMMA), rule)
    _, history = flt.run(flt.init(key), x, y, batch_size=batch, record=["w"], max_records=STEPS)
    errors = (truth - history.path.mean["w"]) / history.path.scale["w"]
    return share_inside(errors, 0.9).item(), history.log_predictive.mean()


for batch, tolerance in ((4, 0.05), (32, 0.02)):
    x = rng.normal(size=(STEPS * batch, 2))
    held = {temperature: measure(x, temperature)[0] for temperature in (0.1, 1.0, 10.0)}
    print(f"Batches of {batch}:", held)
    assert abs(held[1.0] - 0.9) < tolerance
    assert held[0.1] < 0.6

# %% [markdown]
# ## 3. A temperature that repairs the weights
#
# It takes a $\lambda$ in the hundreds to come near 90%, and the predictions pay heavily for it. A
# temperature widens every direction, and only one direction was too narrow.

# %%
temperatures = np.logspace(0, 3, 13)
held, scores = np.transpose([measure(lesson.x, temperature) for temperature in temperatures])
best = np.argmin(abs(held - 0.9))
cost = scores[0] - scores[best]
print(f"λ = {temperatures[best]:.0f} holds {held[best]:.0%}, and costs {cost:.2f} nats a row")
assert temperatures[best] >= 100
assert held[best] > 0.87
assert cost > 0.3

# %% [markdown]
# ## 4. Eq. 12 without drift
#
# A batch with the curvature $h$ adds $h/\lambda$ to the precision. With $\lambda = \hat\lambda v$
# that gives $1/v' = (1 + h/\hat\lambda)/v$, a constant factor. The mean moves by $v'/\lambda$ times
# the gradient, which is $1/(\hat\lambda + h)$: the variance cancels, and the step size stays.

# %%
rule = bd.inference.gauss_newton(temperature=bd.inference.variance_scaled(5.0))
flt = bd.Filter(bd.models.linear(1, noise=1.0, bias=False), bd.drift.fixed(1.0), rule)
_, history = flt.run(flt.init(key), np.ones((20, 1)), np.ones(20), record=["w"])
variance, error = history.path.scale["w"][:, 0] ** 2, 1 - history.path.mean["w"][:, 0]
np.testing.assert_allclose(variance[:-1] / variance[1:], 1 + 1 / 5, rtol=1e-3)
np.testing.assert_allclose(error[1:] / error[:-1], 1 - 1 / 6, rtol=1e-3)

# %% [markdown]
# ## 5. The factor on the step
#
# It rises from 1 to $1/s^2$ as $\gamma$ falls. With $s = 0.1$, a mild reset of $\gamma = 0.9$
# already makes the step twenty times as long, and few learning rates have that much to spare.

# %%
gamma = np.linspace(0, 1, 101)
factors = {s: gamma**2 + (1 - gamma**2) / s**2 for s in (0.1, 0.5, 1.0)}
figure, ax = plt.subplots(layout="constrained")
for s, factor in factors.items():
    ax.semilogy(gamma, factor, label=f"s = {s}")
ax.set(xlabel="γ", ylabel="factor on the step")
ax.legend()
figure.savefig("solution-4-factor.png", dpi=90)
assert round(factors[0.1][90]) == 20
