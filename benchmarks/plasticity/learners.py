"""An optimiser and a filter behind one interface: score a batch, then train on it."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax

import bnn_drift as bd
from benchmarks.plasticity.protocols import NUM_CLASSES, Protocol

Params = dict[str, dict[str, jax.Array]]


class Learner(NamedTuple):
    init: Callable[[jax.Array], Any]
    step: Callable[[Any, jax.Array, jax.Array, jax.Array], tuple[Any, jax.Array, jax.Array]]
    """(state, x, y, boundary) -> (state, the outputs before training, γ of each layer)."""


def layer_names(protocol: Protocol) -> list[str]:
    return [f"conv{index}" for index in range(len(protocol.channels))] + [
        f"layer{index}" for index in range(len(protocol.hidden) + 1)
    ]


def weight_shapes(protocol: Protocol, row_shape: tuple[int, ...]) -> dict[str, tuple[int, int]]:
    """(fan-in, width) of each layer. A convolution is 3×3, and is followed by 2×2 pooling."""
    shapes = []
    for width in protocol.channels:
        shapes.append((9 * row_shape[2], width))
        row_shape = (row_shape[0] // 2, row_shape[1] // 2, width)
    shapes += itertools.pairwise((math.prod(row_shape), *protocol.hidden, protocol.outputs))
    return dict(zip(layer_names(protocol), shapes, strict=True))


def initial_params(key: jax.Array, shapes: dict[str, tuple[int, int]]) -> Params:
    """Weights N(0, 1/fan-in) and zero biases."""
    sizes = [math.prod(shape) for shape in shapes.values()]
    draws = jax.lax.split(jax.random.normal(key, (sum(sizes),)), sizes)
    return {
        name: {"w": draw.reshape(shape) / math.sqrt(shape[0]), "b": jnp.zeros(shape[1])}
        for (name, shape), draw in zip(shapes.items(), draws, strict=True)
    }


def forward(params: Params, h: jax.Array) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The network's output, and that of each hidden layer."""
    *body, last = sorted(params)
    hidden = {}
    for name in body:
        convolves = name.startswith("conv")
        h = _patches(h) if convolves else h.reshape(len(h), -1)
        h = hidden[name] = jax.nn.relu(h @ params[name]["w"] + params[name]["b"])
        if convolves:
            down, across = h.shape[1] // 2, h.shape[2] // 2
            h = h[:, : 2 * down, : 2 * across].reshape(len(h), down, 2, across, 2, -1).mean((2, 4))
    return h.reshape(len(h), -1) @ params[last]["w"] + params[last]["b"], hidden


def _patches(h: jax.Array) -> jax.Array:
    # Under vmap, XLA's own convolution becomes a grouped one, which is slow on a GPU.
    _, height, width, _ = h.shape
    padded = jnp.pad(h, ((0, 0), (1, 1), (1, 1), (0, 0)))
    shifts = itertools.product(range(3), repeat=2)
    return jnp.concatenate([padded[:, i : i + height, j : j + width] for i, j in shifts], -1)


def from_optimizer(
    protocol: Protocol,
    row_shape: tuple[int, ...],
    tx: optax.GradientTransformation,
    boundary_gamma: Any = None,
) -> Learner:
    """With a `boundary_gamma`, the optimiser is told to apply it at each task boundary."""
    told = optax.with_extra_args_support(tx)

    def init(key: jax.Array) -> tuple[Params, optax.OptState]:
        params = initial_params(key, weight_shapes(protocol, row_shape))
        return params, tx.init(params)

    def step(state: Any, x: jax.Array, y: jax.Array, boundary: jax.Array) -> Any:
        def loss(params: Params) -> jax.Array:
            return protocol.loss(forward(params, x)[0], y)

        params, opt_state = state
        keywords: dict[str, Any] = {"value_fn": loss}
        if boundary_gamma is not None:
            keywords["gamma"] = jnp.where(boundary, boundary_gamma, 1.0)
        updates, opt_state = told.update(jax.grad(loss)(params), opt_state, params, **keywords)
        try:
            gammas = bd.optim.layer_gamma(opt_state)
        except ValueError:  # This optimiser has no γ.
            gammas = {}
        return (
            (optax.apply_updates(params, updates), opt_state),
            forward(params, x)[0],
            jnp.array([gammas.get(name, 1.0) for name in layer_names(protocol)]),
        )

    return Learner(init, step)


@functools.cache
def bayesian_network(protocol: Protocol, row_shape: tuple[int, ...]) -> Any:
    """The same network, with a prior N(0, 1/fan-in)."""

    def site(name: str, shape: tuple[int, ...], fan_in: int) -> jax.Array:
        return numpyro.sample(name, dist.Normal(0, fan_in**-0.5).expand(shape).to_event())

    def cnn(x: jax.Array, y: jax.Array | None = None) -> None:
        params = {
            name: {
                "w": site(f"{name}/w", shape, shape[0]),
                "b": site(f"{name}/b", shape[1:], shape[0]),
            }
            for name, shape in weight_shapes(protocol, row_shape).items()
        }
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Categorical(logits=forward(params, x)[0]), obs=y)

    with jax.ensure_compile_time_eval():
        if protocol.channels:
            x = np.random.default_rng(0).random((4, *row_shape), np.float32)
            return bd.models.from_numpyro(cnn, x, np.arange(4))
        return bd.models.mlp(
            row_shape[0],
            NUM_CLASSES,
            hidden=protocol.hidden,
            activation="relu",
            likelihood="categorical",
            weight_scale=1.0,
        )


def from_filter(protocol: Protocol, flt: bd.Filter) -> Learner:
    def step(state: Any, x: jax.Array, y: jax.Array, boundary: jax.Array) -> Any:
        state, info = flt.step(state, x, y)
        gammas = jnp.array([info.layer_gamma[name] for name in layer_names(protocol)])
        return state, info.prediction, gammas

    return Learner(flt.init, step)
