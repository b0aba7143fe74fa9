"""What a filter reports."""

import jax

from bnn_drift._util import PyTree, Sites, pytree, static


@pytree
class Path:
    """The posterior at some of a run's steps.

    It is what `Filter.posterior` describes after each step, or with ``smooth=True`` the one given
    all rows.

    Attributes
    ----------
    step : Array, shape (records,)
        Which steps, counted from 0.
    mean, scale : dict of Array, shape (records, ...)
        As in `Posterior`. With ``at=``, each observed site's entry describes E[y | x, θ] at those
        inputs, and has shape (records, inputs, ...).
    draws : dict of Array, shape (num_paths, records, ...), or None
        If smoothed, joint draws of the whole path.
    filtered : Path or None
        If smoothed, the path that the run would have had otherwise.
    """

    step: jax.Array
    mean: Sites
    scale: Sites
    draws: Sites | None = None
    filtered: "Path | None" = None


@pytree
class Info:
    """What one step saw and did. Everything about rows was computed before their targets.

    For a model with several observed sites, `prediction`, the variances and `draws` are dicts,
    with an entry for each target.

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
    dropped : Array of bool, shape (rows,)
        Rows with a target that could not be used: an input or the model's output was not finite,
        or the target was impossible. The rest of their batch was learned from.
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
    unsettled : Array of bool, shape ()
        Whether the leading member's Gauss-Newton update stopped short of its mode. It then moved
        the mean, and left the variance as it was.
    objective, log_likelihood, kl : Array, shape (members,), or None
        `bd.inference.objective` after the update, and its two terms, under `bayesian_soft_reset`
        or ``elbo(report_objective=True)``. They have seen the targets, so they are no scores.
    rates : dict of Array, or None
        Under `bd.drift.adaptive`, each site's δ per unit of time after the step. It has shape (),
        or that of the site's latents if each has a rate. Several such members count by weight.
    """

    log_predictive: jax.Array
    prediction: PyTree
    noise_variance: PyTree
    parameter_variance: PyTree
    draws: PyTree
    outlier: jax.Array
    log_evidence: jax.Array
    gamma: jax.Array
    layer_gamma: dict[str, jax.Array]
    weights: jax.Array
    skipped: jax.Array
    objective: jax.Array | None = None
    log_likelihood: jax.Array | None = None
    kl: jax.Array | None = None
    dropped: jax.Array | None = None
    unsettled: jax.Array | None = None
    rates: Sites | None = None


PER_ROW = (
    "log_predictive",
    "prediction",
    "noise_variance",
    "parameter_variance",
    "outlier",
    "dropped",
)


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
    entropy : Array, shape (rows, ...), or None
        For a Bernoulli or categorical target, the entropy of each label's prediction, in nats.
    mutual_information : Array, shaped like `entropy`, or None
        The part of it that more data could remove. It is high on inputs of an unfamiliar kind.
    """

    mean: PyTree
    noise_variance: PyTree
    parameter_variance: PyTree
    entropy: PyTree = None
    mutual_information: PyTree = None


@pytree
class Posterior:
    """Marginal posteriors. Each attribute is a dict with an array for each site.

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
