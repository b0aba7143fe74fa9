"""The model that `bd.Learner` builds for classes: a linear part, and a network beside it.

Saved learners rebuild this model, so its form and its priors cannot change.
"""

import math

import jax
import jax.numpy as jnp

from bnn_drift.models._heads import Head, LikelihoodName
from bnn_drift.models._model import Model
from bnn_drift.models._networks import built_in, weights
from bnn_drift.models._recipes import Recipe

# The prior widths of the linear part, the hidden layers and the output layer. A logit must reach
# far to draw a sharp boundary.
_WIDTHS = {"bernoulli": (2.0, 3.0, 8.0), "categorical": (1.0, 2.0, 2.0)}


def tabular(
    inputs: int, outputs: int, hidden: tuple[int, ...], likelihood: LikelihoodName, hints: int
) -> Model:
    """A row holds `inputs` features, and then `hints` columns for each output.

    A hint bears on its own output alone, through a weight that all outputs share: "this class came
    last" costs one parameter, however many classes there are.
    """
    head = Head.checked(likelihood, outputs, None)
    return Recipe(_tabular, (inputs, head, hidden, hints)).model()


def _tabular(inputs: int, head: Head, hidden: tuple[int, ...], hints: int) -> Model:
    outputs, (linear_width, hidden_width, output_width) = head.outputs, _WIDTHS[head.likelihood]

    def layer(name: str, h: jax.Array, size: int, width: float) -> jax.Array:
        return h @ weights(f"{name}/w", (h.shape[1], size), width / math.sqrt(h.shape[1]))

    def network(x: jax.Array, y: jax.Array | None = None) -> None:
        features = h = x[:, :inputs]
        total = layer("linear", features, outputs, linear_width)
        total += weights("linear/b", (outputs,), 2.0)
        for index, size in enumerate(hidden):
            h = layer(f"layer{index}", h, size, hidden_width)
            h = jnp.tanh(h + weights(f"layer{index}/b", (size,), math.sqrt(hidden_width)))
        if hidden:
            total += layer("output", h, outputs, output_width)
        if hints:
            total += x[:, inputs:].reshape(len(x), outputs, hints) @ weights(
                "hints/w", (hints,), 3.0
            )
        head.observe(total, y)

    starts = frozenset(f"layer{index}/{kind}" for index in range(len(hidden)) for kind in "wb")
    return built_in(network, head, (inputs + outputs * hints,), randomized=starts)
