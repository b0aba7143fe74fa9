"""The public way in for a user's own network."""

import dataclasses
import math
import uuid
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bnn_drift._util import PyTree, Sites, checks, count_rows, is_traced, take
from bnn_drift.models import _data
from bnn_drift.models._adapt import adapt_with_index_check, probe, typical_rows
from bnn_drift.models._heads import Head, LikelihoodName
from bnn_drift.models._layers import Graph, last_sites
from bnn_drift.models._model import Model
from bnn_drift.models._modules.frameworks import Network, network_of
from bnn_drift.models._modules.priors import Prior, check_supported, priors_for
from bnn_drift.models._networks import as_network
from bnn_drift.models._program import Program
from bnn_drift.models._recipes import Recipe

Train: TypeAlias = Literal["all", "last"] | Callable[[str], bool]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModuleModel(Model):
    """What `from_module` returns: a model that can give its network back."""

    network: Network

    def to_module(self, weights: Mapping[str, Any]) -> Any:
        """An ordinary module of the kind that was given, with these weights.

        Parameters
        ----------
        weights : dict of arrays
            ``flt.posterior(state).mean``, or one draw of ``flt.sample(..., calibrated=True)``.
            Frozen weights keep their values, and sites of the likelihood are ignored.

        Returns
        -------
        module
            A new one. The network that was given is never changed.
        """
        if not isinstance(weights, Mapping):
            raise TypeError(
                "weights must be a dict such as flt.posterior(state).mean, "
                f"got {type(weights).__name__}"
            )
        own = {name: old for name, old in self.network.weights.items() if name in self.sites}
        if missing := [name for name in own if name not in weights]:
            raise ValueError(f"weights lacks the sites {missing}")
        for name, old in own.items():
            if np.shape(weights[name]) != old.shape:
                raise ValueError(
                    f"weights[{name!r}] must have shape {old.shape}, got {np.shape(weights[name])}"
                    "; of several draws, take one with jax.tree.map(lambda a: a[0], draws)"
                )
        new = {name: jnp.asarray(weights[name], float) for name in own}
        return self.network.rebuilt(self.network.weights | new)


def from_module(
    net: Any,
    x: Any,
    *,
    likelihood: LikelihoodName = "gaussian",
    pretrained: bool = False,
    train: Train = "all",
    noise: float | None = None,
    weight_scale: float | None = None,
    state: Any = None,
) -> ModuleModel:
    """Make a Flax NNX or Equinox network Bayesian.

    Each parameter becomes a site that is named by its path, such as ``layers/0/kernel``. The
    network may have dense, convolution, embedding, normalisation and attention layers. Batch norm
    and dropout must be in evaluation mode.

    Parameters
    ----------
    net : flax.nnx.Module or equinox.Module
        A Flax module is called on a batch, and an Equinox module on one row. Its outputs for a row
        are a number or a vector: means, logits or log rates.
    x : array, shape (rows, ...), or dict of such arrays
        A few example rows, which fix shapes and dtypes. A dict is passed by keyword.
    likelihood, noise
        As in `mlp`. The number of outputs is the network's.
    pretrained : bool
        Centre the prior on the network's weights. The filter then starts from the network's own
        predictions, and a soft reset returns to them. Otherwise the weights are drawn afresh.
    train : {"all", "last"} or callable
        Which weights to learn: all, the last layer's, or those for whose path the function is
        true. The others keep their values.
    weight_scale : float, optional
        The weights' prior has the variance weight_scale² / fan-in. The default is √2, and for
        a pretrained or a large network, the filter's members then try multiples of it.
    state : equinox.nn.State, optional
        For an Equinox module with batch norm, which is then called as ``net(x, state=state)``.

    Returns
    -------
    model
        For `bd.Filter`. It is also a NumPyro model, ``model(x, y=None)``, and
        ``model.to_module(weights)`` gives an ordinary module back.

    Raises
    ------
    ValueError
        If a layer is not supported or is in training mode, or if `train` matches nothing.

    Examples
    --------
    >>> from flax import nnx
    >>> net = nnx.Linear(4, 3, rngs=nnx.Rngs(0))
    >>> bd.models.from_module(net, np.ones((2, 4)), likelihood="categorical")
    Model(y ~ CategoricalLogits; bias[3], kernel[4, 3])
    """
    if is_traced(net, x):
        raise TypeError("The network and its example must be concrete; make the model outside jit")
    if weight_scale is not None:
        checks.scalar("weight_scale", weight_scale)
        checks.positive("weight_scale", weight_scale)
    with jax.core.eval_context():
        network, x = network_of(net, state), _data.as_inputs(x)
        x, _ = typical_rows(x, np.zeros(count_rows(x)))
        outputs = _count_outputs(network, x)
        head = Head.checked(likelihood, outputs, noise)
        graph = Graph(
            lambda w, row: network(w, take(row, None)), network.weights, take(x, 0), "highest"
        )
        trained = _choose(network, graph, train)
        check_supported(network, trained)
        gain = weight_scale or math.sqrt(2)
        priors = priors_for(network, graph, trained, gain, None if pretrained else head.bias_scale)
        if pretrained:
            priors = {name: Prior(network.weights[name], own.scale) for name, own in priors.items()}
        arguments = network, x, head, priors, bool(pretrained), weight_scale is None
        model = _build(*arguments)
        _data.check_indices(model, x)
        probe(model, x, np.repeat(head.example_targets(), count_rows(x), 0), frozenset())
    return Recipe(_build, arguments, uuid.uuid4().hex).adopt(model)


def _count_outputs(network: Network, x: PyTree) -> int:
    rows = take(x, np.zeros(3, int))
    try:
        found = jax.eval_shape(network, {}, rows)
    except TypeError as error:
        shapes = jax.tree.map(jnp.shape, rows)
        raise TypeError(f"The network cannot run on a batch of shape {shapes}: {error}") from error
    shape = getattr(found, "shape", None)
    if shape is None or shape[:1] != (3,) or len(shape) > 2:
        raise ValueError(
            "The network must return one array, with a number or a vector for each row, but for 3 "
            f"rows it gives {jax.tree.map(lambda own: own.shape, found)}; pool or reshape it"
        )
    return math.prod(shape[1:])


def _choose(network: Network, graph: Graph, train: Train) -> list[str]:
    """The paths to learn. A weight that never reaches the outputs is left as it is."""
    used = [name for name in network.weights if graph.latents[name] in graph.uses]
    if not callable(train):
        checks.one_of("train", train, ("all", "last"))
        last = last_sites(graph)
        chosen = [name for name in used if train == "all" or name in last]
    else:
        chosen = [name for name in used if train(name)]
    if not chosen:
        raise ValueError(f"train= matches none of the network's weights, whose paths are {used}")
    return chosen


def _build(
    network: Network, x: PyTree, head: Head, priors: dict[str, Prior], pretrained: bool, usual: bool
) -> ModuleModel:
    def program(x: Any = None, y: Any = None, **named: Any) -> None:
        weights: Sites = {}
        for name, (loc, scale, _) in priors.items():
            prior = dist.Normal(loc, scale).expand(network.weights[name].shape)
            weights[name] = numpyro.sample(name, prior.to_event())
        inputs = ({} if x is None else {"x": x}) | named if by_keyword else x
        head.observe(network(weights, inputs).reshape(count_rows(inputs), -1).astype(float), y)

    by_keyword = isinstance(x, dict)
    y = np.repeat(head.example_targets(), count_rows(x), 0)
    model, _ = adapt_with_index_check(Program(program), x, y, ())
    if pretrained:
        model = dataclasses.replace(
            model, pretrained=True, elastic=frozenset(priors if usual else ())
        )
    else:
        hidden = not model.last_layer.issuperset(priors)
        model = as_network(
            model, frozenset(n for n, own in priors.items() if hidden and own.random), usual
        )
    # Only a plain array of numbers can be told to be off scale: tokens have none.
    scaled = model.expects_unit_scale and not by_keyword and x.dtype.kind == "f"
    model = dataclasses.replace(model, typical_x=x, expects_unit_scale=scaled)
    fields = {f.name: getattr(model, f.name) for f in dataclasses.fields(model) if f.init}
    return ModuleModel(**fields, network=network)
