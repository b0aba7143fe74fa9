"""What a filter is made of, what it carries, and what it reports."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

from bnn_drift._gaussian import Gaussian, Prior
from bnn_drift._pytree import PyTree, Sites, pytree, static
from bnn_drift.drift._layers import Layers
from bnn_drift.drift._rule import Rule
from bnn_drift.inference._rule import Inference
from bnn_drift.models._model import Model

F = TypeVar("F", bound=Callable[..., Any])


def compiled(*static_names: str, **compiler_options: str) -> Callable[[F], F]:
    """`jax.jit`, in full float32: a GPU's default TF32 products would break the solves."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def precise(*args: Any, **kwargs: Any) -> Any:
            with jax.default_matmul_precision("highest"):
                return function(*args, **kwargs)

        return cast(
            F,
            jax.jit(
                precise, static_argnames=static_names, compiler_options=compiler_options or None
            ),
        )

    return decorate


@pytree
class State:
    """A filter's belief, and all else that it needs to go on. Its fields are private."""

    _belief: Gaussian
    """With a leading axis for the members, as have the next three."""
    _log_weights: jax.Array
    _inference_carry: PyTree
    _undrifted_variance: Sites | None
    """The variance after the last update, kept only for `variance_scaled`."""
    _drift_carries: tuple[PyTree, ...]
    _prior_mean: Sites
    _seed: jax.Array
    _step: jax.Array
    _calm: jax.Array
    """Whether the last batch with targets held no outlier."""

    def __repr__(self) -> str:
        return f"State(after {self._step} step(s))"

    def _key(self) -> jax.Array:
        # Threefry is a cipher, so distinct keys give independent streams with no costly split.
        return jax.random.wrap_key_data(self._seed + self._step, impl="threefry2x32")


@pytree
class Parts:
    """A filter's settings, as the compiled functions take them."""

    model: Model = static()
    layers: Layers = static()
    groups: tuple[Rule, ...]
    """Neighbouring rules of one kind, stacked so that one `vmap` serves them."""
    sizes: tuple[int, ...] = static()
    inference: Inference
    prior_scale: jax.Array
    prior_mean: str = static()
    max_surprise: float | None = static()

    @property
    def members(self) -> int:
        return sum(self.sizes)

    def prior(self, mean: Sites) -> Prior:
        scales = self.model.prior_scale()
        return Prior(
            mean=mean, variance={n: (self.prior_scale * s) ** 2 for n, s in scales.items()}
        )


@pytree
class Path:
    """The leading member's posterior after some of a run's steps.

    Attributes
    ----------
    step : Array, shape (records,)
        Which steps, counted from 0.
    mean, scale : dict of Array, shape (records, ...)
        As in `Posterior`.
    """

    step: jax.Array
    mean: Sites
    scale: Sites


@pytree
class Info:
    """What one step saw and did. Everything about rows was computed before their targets.

    Attributes
    ----------
    log_predictive : Array, shape (rows,)
        The log density of each target; NaN where it is missing.
    prediction : Array, shape (rows, ...)
        The predictive mean. For a categorical target, each class's probability, on a last axis.
    noise_variance, parameter_variance : Array, shaped like `prediction`
        The predictive variance, split into what the likelihood adds and what more data could
        remove.
    draws : Array, shape (num_samples, rows, ...), or None
        Draws of each row's target, if ``num_samples`` was given. Rows are drawn independently.
    outlier : Array of bool, shape (rows,)
        Rows that were scored but not learned from; see ``max_surprise`` of `Filter`.
    log_evidence : Array, shape ()
        The joint log density of the batch.
    gamma : Array, shape ()
        The γ applied over this step's gap, averaged over drifting parameters and members.
    layer_gamma : dict of Array, shape ()
        The same for each layer.
    weights : Array, shape (members,)
        The members' weights after the step.
    skipped : Array of bool, shape ()
        Whether non-finite values left the posterior, or a member of it, as it was.
    """

    log_predictive: jax.Array
    prediction: jax.Array
    noise_variance: jax.Array
    parameter_variance: jax.Array
    draws: jax.Array | None
    outlier: jax.Array
    log_evidence: jax.Array
    gamma: jax.Array
    layer_gamma: dict[str, jax.Array]
    weights: jax.Array
    skipped: jax.Array


PER_ROW = ("log_predictive", "prediction", "noise_variance", "parameter_variance", "outlier")


@pytree
class History(Info):
    """The `Info` of every step of a run.

    Fields about rows run over all rows. The others gain a leading axis of steps: `gamma` has
    shape (steps,), and `weights` (steps, members).

    Attributes
    ----------
    path : Path or None
        The posterior over time, for the sites named in ``record``.
    batch_size : int
        The rows in each step; the last may have fewer.
    """

    path: Path | None
    batch_size: int = static()


@pytree
class Moments:
    """The predictive distribution of some rows, in brief.

    Attributes
    ----------
    mean : Array, shape (rows, ...)
        For a categorical target, each class's probability, on a last axis.
    noise_variance, parameter_variance : Array, shaped like `mean`
        As in `Info`. They add up to the predictive variance.
    """

    mean: jax.Array
    noise_variance: jax.Array
    parameter_variance: jax.Array


@pytree
class Posterior:
    """One member's marginal posteriors. Each attribute is a dict with an array for each site.

    Attributes
    ----------
    mean, scale : dict of Array
        Means and standard deviations in the model's own units. Hierarchical, multivariate and
        deterministic sites use 2,048 fixed draws.
    latent_mean, latent_scale : dict of Array
        Those of the Gaussian that the filter carries: the value for a Normal prior, its
        logarithm for a LogNormal, and otherwise z, which is N(0, 1) under the prior.
    """

    mean: Sites
    scale: Sites
    latent_mean: Sites
    latent_scale: Sites
