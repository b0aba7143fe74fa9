"""The built-in models. Each is a plain NumPyro function, adapted like any other."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bnn_drift._util import checks
from bnn_drift.models._adapt import adapt
from bnn_drift.models._heads import Head, LikelihoodName
from bnn_drift.models._model import Model
from bnn_drift.models._program import Program
from bnn_drift.models._recipes import Recipe

Activation: TypeAlias = Literal["tanh", "relu", "gelu"] | Callable[[jax.Array], jax.Array]
_ACTIVATIONS: dict[str, Any] = {"tanh": jnp.tanh, "relu": jax.nn.relu, "gelu": jax.nn.gelu}


def weights(name: str, shape: tuple[int, ...], scale: float) -> jax.Array:
    return numpyro.sample(name, dist.Normal(0.0, scale).expand(shape).to_event(len(shape)))


def _dense_layers(
    h: jax.Array, hidden: Sequence[int], head: Head, activation: Any, weight_scale: float
) -> jax.Array:
    for index, width in enumerate((*hidden, head.outputs)):
        last, scale = index == len(hidden), weight_scale / math.sqrt(h.shape[-1])
        h = h @ weights(f"layer{index}/w", (h.shape[-1], width), scale)
        h = h + weights(f"layer{index}/b", (width,), head.bias_scale if last else scale)
        h = h if last else activation(h)
    return h


def _finish(
    body: Callable[[jax.Array], jax.Array], head: Head, row_shape: tuple[int, ...], **fields: Any
) -> Model:
    def network(x: jax.Array, y: jax.Array | None = None) -> None:
        head.observe(body(x), y)

    return built_in(network, head, row_shape, **fields)


def built_in(
    network: Callable[..., None], head: Head, row_shape: tuple[int, ...], **fields: Any
) -> Model:
    """Adapt a model of the library's own, which needs none of the checks on a user's."""
    x = np.zeros((1, *row_shape), jnp.result_type(float))
    model, _ = adapt(Program(network), x, head.example_targets(), static=())
    return dataclasses.replace(model, **fields)


def as_network(model: Model, weights: frozenset[str], usual_prior: bool) -> Model:
    """Start the weights from a draw. The usual prior is only a first guess."""
    elastic = weights if usual_prior else frozenset()
    return dataclasses.replace(
        model, randomized=weights, elastic=elastic, expects_unit_scale=usual_prior
    )


def _sizes(name: str, sizes: Sequence[int]) -> tuple[int, ...]:
    if np.ndim(sizes) != 1:
        raise TypeError(f"{name} must be a sequence of integers, such as (32,); got {sizes!r}")
    for size in sizes:
        checks.count(f"each entry of {name}", size)
    return tuple(int(size) for size in sizes)


def _by_name(activation: Activation) -> Any:
    """Its name if it has one: a pickled function comes back as a copy, which is another model."""
    if callable(activation):
        return next((name for name, own in _ACTIVATIONS.items() if own is activation), activation)
    checks.one_of("activation", activation, _ACTIVATIONS)
    return activation


def _function(activation: Activation) -> Callable[[jax.Array], jax.Array]:
    return activation if callable(activation) else _ACTIVATIONS[activation]


def _gain(weight_scale: float | None, activation: Any) -> float:
    if weight_scale is None:
        return 2.0 if activation == "tanh" else math.sqrt(2)
    checks.positive("weight_scale", weight_scale)
    return weight_scale


def _layer_sites(prefix: str, count: int) -> list[tuple[str, str]]:
    return [(f"{prefix}{index}/w", f"{prefix}{index}/b") for index in range(count)]


def _all_but_last_bias(layers: list[tuple[str, str]]) -> frozenset[str]:
    names = [name for layer in layers for name in layer]
    return frozenset(names[:-1] if len(layers) > 1 else ())


def linear(
    inputs: int,
    outputs: int = 1,
    *,
    likelihood: LikelihoodName = "gaussian",
    noise: float | None = None,
    weight_scale: float = 1.0,
    bias: bool = True,
) -> Model:
    """A generalised linear model, with sites ``w``, ``b`` and the likelihood's own.

    Parameters
    ----------
    inputs, outputs, likelihood, noise
        As in `mlp`.
    weight_scale : float
        The weights' prior is N(0, weight_scale²). ``w`` has shape (inputs,) for one output,
        and (inputs, outputs) for several.
    bias : bool
        Whether to add an intercept.

    Returns
    -------
    model
        For `bd.Filter`. It is also a NumPyro model, ``model(x, y=None)``.

    Examples
    --------
    >>> bd.models.linear(5, likelihood="poisson")
    Model(y ~ Poisson; w[5], b[])
    """
    checks.count("inputs", inputs)
    checks.positive("weight_scale", weight_scale)
    head = Head.checked(likelihood, outputs, noise)
    return Recipe(_linear, (inputs, head, weight_scale, bias)).model()


def _linear(inputs: int, head: Head, weight_scale: float, bias: bool) -> Model:
    outputs = head.outputs
    tail = (outputs,) if outputs > 1 else ()

    def body(x: jax.Array) -> jax.Array:
        h = x @ weights("w", (inputs, *tail), weight_scale)
        return (h + weights("b", tail, head.bias_scale) if bias else h).reshape(len(x), outputs)

    return _finish(body, head, (inputs,), expects_unit_scale=bool(np.all(weight_scale == 1)))


def mlp(
    inputs: int,
    outputs: int = 1,
    *,
    hidden: Sequence[int] = (16,),
    activation: Activation = "tanh",
    likelihood: LikelihoodName = "gaussian",
    noise: float | None = None,
    weight_scale: float | None = None,
) -> Model:
    """A fully connected network, with sites ``layer0/w``, ``layer0/b``, ``layer1/w`` and so on.

    The priors suit standardised inputs, and standardised targets for regression.

    Parameters
    ----------
    inputs : int
        The number of features: ``x`` has shape (rows, inputs).
    outputs : int
        The number of classes for "categorical", where ``y`` holds labels of shape (rows,).
        Otherwise the number of targets: ``y`` has shape (rows,) for one, else (rows, outputs).
    hidden : sequence of int
        The width of each hidden layer.
    activation : {"tanh", "relu", "gelu"} or callable
        Applied to each hidden unit.
    likelihood : str
        "gaussian" or "student_t" (4 degrees of freedom), with a site ``noise``; "bernoulli";
        "categorical"; "poisson"; or "negative_binomial", with a site ``concentration``.
    noise : float, optional
        A known noise scale, in place of the learned one.
    weight_scale : float, optional
        The weights' prior is N(0, weight_scale² / fan-in). The default is 2 for tanh, which is
        nearly linear at smaller scales, and √2 otherwise.

    Returns
    -------
    model
        For `bd.Filter`. It is also a NumPyro model, ``model(x, y=None)``.

    Examples
    --------
    >>> bd.models.mlp(8, 3, hidden=(16,), likelihood="categorical")
    Model(y ~ CategoricalLogits; layer0/w[8, 16], layer0/b[16], layer1/w[16, 3], layer1/b[3])
    """
    checks.count("inputs", inputs)
    hidden, activation = _sizes("hidden", hidden), _by_name(activation)
    gain, head = _gain(weight_scale, activation), Head.checked(likelihood, outputs, noise)
    return Recipe(_mlp, (inputs, head, hidden, activation, gain)).model()


def _mlp(
    inputs: int, head: Head, hidden: tuple[int, ...], activation: Activation, gain: float
) -> Model:
    function, layers = _function(activation), _layer_sites("layer", len(hidden) + 1)
    model = _finish(lambda x: _dense_layers(x, hidden, head, function, gain), head, (inputs,))
    return as_network(model, _all_but_last_bias(layers), gain == _gain(None, activation))


def cnn(
    inputs: Sequence[int],
    outputs: int = 1,
    *,
    channels: Sequence[int] = (8, 16),
    kernel_size: int = 3,
    hidden: Sequence[int] = (32,),
    activation: Activation = "relu",
    likelihood: LikelihoodName = "gaussian",
    noise: float | None = None,
    weight_scale: float | None = None,
) -> Model:
    """A convolutional network, with sites ``conv0/w``, ``conv0/b``, ..., then those of `mlp`.

    Parameters
    ----------
    inputs : (height, width, channels) or (height, width)
        The shape of one image: ``x`` has shape ``(rows, *inputs)``.
    channels : sequence of int
        The channels of each convolution. Each is followed by 2×2 average pooling.
    kernel_size : int
        The side of each kernel. Images are padded to keep their size.
    outputs, hidden, activation, likelihood, noise, weight_scale
        As in `mlp`.

    Returns
    -------
    model
        For `bd.Filter`. It is also a NumPyro model, ``model(x, y=None)``.

    Examples
    --------
    >>> model = bd.models.cnn((28, 28, 1), 10, likelihood="categorical")
    """
    image, channels = _sizes("inputs", inputs), _sizes("channels", channels)
    if len(image) not in (2, 3):
        raise ValueError(f"inputs must be (height, width, channels), got {image}")
    if min(image[:2]) < 2 ** len(channels):
        raise ValueError(f"An image of shape {image} is too small to pool {len(channels)} times")
    checks.count("kernel_size", kernel_size)
    hidden, activation = _sizes("hidden", hidden), _by_name(activation)
    gain, head = _gain(weight_scale, activation), Head.checked(likelihood, outputs, noise)
    return Recipe(_cnn, (image, head, channels, kernel_size, hidden, activation, gain)).model()


def _cnn(
    image: tuple[int, ...],
    head: Head,
    channels: tuple[int, ...],
    kernel_size: int,
    hidden: tuple[int, ...],
    activation: Activation,
    gain: float,
) -> Model:
    function = _function(activation)

    def body(x: jax.Array) -> jax.Array:
        h = jnp.asarray(x, float).reshape(*x.shape[:3], -1)
        for index, width in enumerate(channels):
            shape = (kernel_size, kernel_size, h.shape[-1], width)
            scale = gain / math.sqrt(math.prod(shape[:-1]))
            kernel = weights(f"conv{index}/w", shape, scale)
            h = jax.lax.conv_general_dilated(
                h, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            h = function(h + weights(f"conv{index}/b", (width,), scale))
            down, across = h.shape[1] // 2, h.shape[2] // 2
            h = h[:, : 2 * down, : 2 * across].reshape(-1, down, 2, across, 2, width).mean((2, 4))
        return _dense_layers(h.reshape(len(h), -1), hidden, head, function, gain)

    layers = _layer_sites("conv", len(channels)) + _layer_sites("layer", len(hidden) + 1)
    model = _finish(body, head, image)
    return as_network(model, _all_but_last_bias(layers), gain == _gain(None, activation))
