# %% [markdown]
# # Lesson 8. Catastrophic forgetting
#
# Here the world does not change. It is only shown to us one part at a time, and we want to keep
# every part. A network that is simply trained on each task in turn loses the earlier ones.
#
# **The point.** The last posterior is a memory of the old tasks, and holds the weights that
# mattered to them in place. An exact posterior would lose nothing. A Gaussian loses most where
# classes were never seen together, and then a few old examples are the best help.

# %%
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from sklearn.datasets import load_digits

import bnn_drift as bd

TASKS, SEEDS, STEPS, PRIOR_SCALE = 5, 3, 300, 0.3
key = jax.random.key(0)

# %% [markdown]
# ## Three problems
#
# The data are scikit-learn's 1,797 handwritten digits of 8 × 8 pixels, collected by E. Alpaydin and
# C. Kaynak. Each task keeps a third of its images for testing.
#
# - **Permuted:** each task has all ten digits, with the pixels shuffled in its own way.
# - **Split, five heads:** the tasks are 0 against 1, then 2 against 3, and so on. Each has its own
#   output units, or *head*, and at test time we are told which head to use.
# - **Split, one head:** the same tasks, but the network must choose among all ten digits.
#
# With each image goes a mask of the digits that are allowed, which is all that a head is here.

# %%
pixels, digits = load_digits(return_X_y=True)
order = np.random.default_rng(0).permutation(len(digits))
pixels, digits = pixels[order] / 16, digits[order]


def prepared(task, own_head=False):
    """The task's training rows and test rows, each as a dict of inputs and the labels."""
    allowed = np.isin(np.arange(10), task.y) if own_head else np.ones(10, bool)
    rows = {"pixels": task.x, "allowed": np.tile(allowed, (len(task.y), 1))}, task.y
    size = 1150 if len(task.y) > 1150 else 230  # equal sizes share their compiled code
    return take(rows, slice(size)), take(rows, slice(size, size * 3 // 2))


def take(rows, which):
    return jax.tree.map(lambda column: np.asarray(column)[which], rows)


def join(parts):
    return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)


permuted = bd.streams.permuted_pixels(key, pixels, digits, num_tasks=TASKS)
split = bd.streams.split_classes(key, pixels, digits)
problems = {
    "permuted": [prepared(task) for task in permuted],
    "split, five heads": [prepared(task, own_head=True) for task in split],
    "split, one head": [prepared(task) for task in split],
}

SHAPES = {"w1": (64, 64), "b1": (64,), "w2": (64, 10), "b2": (10,)}


def logits(weights, pixels, allowed):
    hidden = jax.nn.relu(pixels @ weights["w1"] + weights["b1"])
    return jnp.where(allowed, hidden @ weights["w2"] + weights["b2"], -30.0)


def accuracies(predict, tasks):
    """`predict` gives each digit a score, and the allowed digit with the highest is the answer."""
    answers = [np.where(x["allowed"], predict(x), -np.inf).argmax(1) for _, (x, _) in tasks]
    return [np.mean(own == y) for own, (_, (_, y)) in zip(answers, tasks, strict=True)]


def scores(weights):
    return lambda x: logits(weights, **x)


# %% [markdown]
# ## Plain training, and elastic weight consolidation
#
# Plain training minimises each task's loss, starting from where the last task ended.
#
# Elastic weight consolidation (EWC) sums up the old tasks by a Gaussian around their solution
# $\theta^*$. The precision of weight $i$ is its Fisher information $F_i$, the sum of the rows'
# squared gradients under labels that the network itself draws. The next task's loss is then
#
# $$-\log p(y \mid x, \theta) + \frac{\lambda}{2} \sum_i F_i\,(\theta_i - \theta_i^*)^2.$$
#
# The $F_i$ of the tasks add up, starting from the prior's precision. We keep $\lambda = 1$, as
# Bayes' rule says, though in practice it is tuned (exercise 1). Plain training is $\lambda = 0$.


# %%
def loss(weights, x, y):
    return optax.softmax_cross_entropy_with_integer_labels(logits(weights, **x), y).sum()


@jax.jit
def train(weights, stiffness, x, y):
    def objective(new):
        springs = jax.tree.map(lambda f, a, b: f * (a - b) ** 2, stiffness, new, weights)
        return loss(new, x, y) + optax.tree.sum(springs) / 2

    def step(carry, _):
        change, state = adam.update(jax.grad(objective)(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], change), state), None

    adam = optax.adam(0.01)
    return jax.lax.scan(step, (weights, adam.init(weights)), length=STEPS)[0][0]


@jax.jit
def fisher(weights, x):
    drawn = jax.random.categorical(key, logits(weights, **x))
    slopes = jax.vmap(jax.grad(loss), (None, 0, 0))(weights, x, drawn)
    return jax.tree.map(lambda slope: jnp.sum(slope**2, axis=0), slopes)


def first_weights(seed):
    rng = np.random.default_rng(seed)
    return {name: np.float32(0.1 * rng.normal(size=shape)) for name, shape in SHAPES.items()}


def ewc(tasks, strength, seed=0, coreset_size=0):
    """The accuracy on every task (columns) after learning each task (rows)."""
    weights, table = first_weights(seed), []
    precision = optax.tree.full_like(weights, PRIOR_SCALE**-2)
    for count, (rows, _) in enumerate(tasks, 1):
        # Before the first task there is nothing to protect, so only the prior pulls.
        stiffness = optax.tree.scale(strength if table else min(strength, 1.0), precision)
        kept = coreset(tasks[:count], coreset_size, seed)
        weights = train(weights, stiffness, *(join([rows, kept]) if coreset_size else rows))
        precision = optax.tree.add(precision, fisher(weights, rows[0]))
        table.append(accuracies(scores(weights), tasks))
    return np.array(table)


def chosen(rows, size, seed):
    """Flags `size` of a task's rows, at random."""
    return np.random.default_rng(seed).permutation(len(rows[1])) < size


def coreset(tasks, size, seed):
    """Those rows of each task, repeated up to one length, which saves compiling."""
    parts = [take(rows, chosen(rows, size, seed)) for rows, _ in tasks]
    return join((parts * TASKS)[:TASKS])


# %% [markdown]
# ## Variational continual learning, and a coreset
#
# Variational continual learning (VCL) learns the mean and the variance of each weight together, by
# the ELBO of lesson 4, with the last posterior as the prior. It is our filter with $\gamma = 1$,
# taking one step for each task, as in lesson 5. It predicts by averaging over draws of the weights.
#
# A *coreset* is a small store of old rows, here ten random ones from each task. VCL keeps them out
# of the posterior that is carried on. Just before each test, a copy of that posterior learns from
# them, so no row is counted twice. To be fair, plain training gets the same rows, beside each
# task's.


# %%
def network(pixels, allowed, y=None):
    weights = {
        name: numpyro.sample(name, dist.Normal(0, PRIOR_SCALE).expand(shape).to_event())
        for name, shape in SHAPES.items()
    }
    numpyro.sample("y", dist.Categorical(logits=logits(weights, pixels, allowed)), obs=y)


model = bd.models.from_numpyro(network, *take(problems["permuted"][0][0], slice(8)))
inference = bd.inference.elbo(num_steps=STEPS, num_samples=2, optimizer=optax.adam(0.02))


def vcl(tasks, seed=0, coreset_size=0, gamma=1.0):
    flt = bd.Filter(model, bd.drift.fixed(gamma), inference)
    state, table = flt.init(jax.random.key(seed)), []
    for count, (rows, _) in enumerate(tasks, 1):
        state, _ = flt.step(state, *rows, mask=~chosen(rows, coreset_size, seed))
        tested = state
        if coreset_size:
            used = np.arange(TASKS * coreset_size) < count * coreset_size
            tested, _ = flt.step(state, *coreset(tasks[:count], coreset_size, seed), mask=used)
        table.append(accuracies(lambda x, own=tested: flt.moments(own, x, dt=0.0).mean, tasks))
    return np.array(table)


# %% [markdown]
# ## The default filter
#
# `bd.Filter` is told nothing of the tasks, and sees each row once, in batches of 16. It has one
# head, and learns which digits are allowed only at the test. With `memory=50` it keeps as many rows
# as the coreset ends with. For such experiments of your own, `bd.retention` makes the whole table.

# %%
built_in = bd.models.mlp(64, 10, hidden=(64,), activation="relu", likelihood="categorical")


def default(tasks, seed=0, memory=0):
    flt = bd.Filter(built_in, memory=memory)
    state, table = flt.init(jax.random.key(seed)), []
    for (x, y), _ in tasks:
        state, _ = flt.run(state, x["pixels"], y, batch_size=16)
        table.append(accuracies(lambda x, own=state: flt.moments(own, x["pixels"]).mean, tasks))
    return np.array(table)


methods = {
    "plain": lambda tasks, seed: ewc(tasks, 0.0, seed),
    "EWC": lambda tasks, seed: ewc(tasks, 1.0, seed),
    "VCL": vcl,
    "default": default,
    "plain + coreset": lambda tasks, seed: ewc(tasks, 0.0, seed, coreset_size=10),
    "VCL + coreset": lambda tasks, seed: vcl(tasks, seed, coreset_size=10),
    "default + memory": lambda tasks, seed: default(tasks, seed, memory=50),
}
tables = {
    problem: {
        name: np.mean([method(tasks, seed) for seed in range(SEEDS)], axis=0)
        for name, method in methods.items()
        if "+" not in name or problem == "split, one head"
    }
    for problem, tasks in problems.items()
}

figure, axes = plt.subplots(3, 4, figsize=(10, 7), sharex=True, sharey=True, layout="constrained")
for row, (problem, own) in zip(axes, tables.items(), strict=True):
    for ax, (name, table) in zip(row, own.items(), strict=False):
        image = ax.imshow(table, vmin=0, vmax=1, extent=(0.5, TASKS + 0.5, TASKS + 0.5, 0.5))
        ax.set(title=name, ylabel=f"{problem}\nafter learning task", xlabel="tested on task")
        ax.set_xticks(range(1, TASKS + 1))
        ax.label_outer()
figure.colorbar(image, ax=axes, label="test accuracy", shrink=0.6)
figure.savefig("lesson-8-accuracy.png", dpi=90)

# %% [markdown]
# ## Measuring it
#
# Each square is a table $R$, in which $R_{ij}$ is the accuracy on task $j$ after learning task $i$,
# averaged over three seeds. Forgetting shows as a column that fades below the diagonal.
# Four numbers sum a table up.
#
# - The **final accuracy** is the mean of the last row.
# - **Backward transfer** is the mean of $R_{Tj} - R_{jj}$ over the old tasks: what later learning
#   did to each. It is negative if they were harmed.
# - **Forgetting** is the mean fall from each old task's best accuracy to its last.
# - **Forward transfer** is the mean of $R_{j-1,j}$, the accuracy on a task just before learning it,
#   less that of an untrained network.


# %%
def measures(table, tasks):
    return {
        "final": table[-1].mean(),
        "backward": (table[-1] - table.diagonal())[:-1].mean(),
        "forgetting": (table[:-1].max(0) - table[-1])[:-1].mean(),
        "forward": (table.diagonal(1) - accuracies(scores(first_weights(0)), tasks)[1:]).mean(),
    }


found = {
    problem: {name: measures(table, problems[problem]) for name, table in own.items()}
    for problem, own in tables.items()
}
for problem, own in found.items():
    print(f"\n{problem:<18}", *(f"{measure:>10}" for measure in own["plain"]))
    for name, numbers in own.items():
        print(f"{name:<18}", *(f"{number:10.2f}" for number in numbers.values()))

shuffled, five_heads, one_head = (
    {name: numbers["final"] for name, numbers in own.items()} for own in found.values()
)
assert found["permuted"]["plain"]["forgetting"] > 0.5
assert shuffled["plain"] + 0.1 < shuffled["EWC"] < shuffled["VCL"] - 0.1
assert shuffled["default"] > shuffled["VCL"] + 0.05
assert min(five_heads.values()) > 0.9
assert max(own for name, own in one_head.items() if "+" not in name) < 0.3
assert min(own for name, own in one_head.items() if "+" in name) > 0.6
assert max(one_head, key=one_head.get) == "default + memory"
assert all(numbers["forward"] < 0.1 for own in found.values() for numbers in own.values())

# %% [markdown]
# - **Permuted:** plain training forgets catastrophically. EWC keeps much more, and VCL more still.
#   The default keeps the most, in one pass and without being told the tasks. It knows which
#   *combinations* of pixels the old tasks used, and moves in others.
# - **Five heads:** every method does well, plain training too. Most of what is particular to a pair
#   of digits lies in its head, which later tasks never touch. So a good score with several heads
#   says little about a method.
# - **One head:** every method ends up knowing little but the last task, which is one fifth. Fifty
#   stored images put most of that right, and the default gains the most from them.
# - **Forward transfer** is nil or negative throughout. These tasks do not help each other.
#
# ## The failure is the approximation's
#
# Bayes' rule multiplies likelihoods, so their order cannot matter. The exact posterior after the
# five split tasks is the one given all their rows at once, and we can find its mode.

# %%
together, start = join([rows for rows, _ in problems["split, one head"]]), first_weights(0)
mode = train(start, optax.tree.full_like(start, PRIOR_SCALE**-2), *together)
ceiling = np.mean(accuracies(scores(mode), problems["split, one head"]))
print(f"At the exact posterior's mode: {ceiling:.2f}")
assert ceiling > max(0.93, *one_head.values())

# %% [markdown]
# So exact sequential Bayes does tell apart classes that it never saw together. The first task's
# likelihood says that an 8 is a bad answer for an image of a 0, however the weights move. A
# Gaussian keeps only the likelihood's curvature at the old weights. There an 8 was so improbable
# that the curvature is nil, and nothing stops the weights when a later task raises it.
#
# ## Exercises
#
# 1. Try $\lambda$ = 0.1, 3, 10 and 100 for EWC on the permuted tasks. Look at the table's diagonal
#    as well as its last row. What goes wrong at each end?
# 2. Give VCL a little drift, $\gamma = 0.9$ for each task. What happens to the newest task, and to
#    the oldest?
# 3. With one head, how does the final accuracy grow with the coreset's size?
# 4. Give the default filter a memory of 200 rows. How near does it come to the exact posterior?
#
# ## Further reading
#
# - Kirkpatrick and others (2017), [Overcoming catastrophic forgetting in neural
#   networks](https://arxiv.org/abs/1612.00796), introduces EWC.
# - Nguyen and others (2018), [Variational Continual Learning](https://arxiv.org/abs/1710.10628),
#   introduces VCL and its coresets.
# - Lopez-Paz and Ranzato (2017), [Gradient Episodic Memory for Continual
#   Learning](https://arxiv.org/abs/1706.08840), proposes measures of transfer between tasks.
