"""Export to ArviZ, 0.23 or 1.x."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax.typing import ArrayLike

from bnn_drift._arviz import draws
from bnn_drift._arviz import history as along_time
from bnn_drift._arviz.labels import DRAWS, Labels, Variable, container, safe, storable
from bnn_drift._filter import (
    Filter,
    History,
    Spec,
    State,
    check_gaps,
    check_state,
    joint_draws,
    leader_of,
    spec_of,
    uses_tangent,
)
from bnn_drift._util import Sites, checks, count_rows
from bnn_drift.models import check_finite, check_inputs, check_targets

__all__ = ["DRAWS", "Labels", "Variable", "container", "storable", "to_arviz"]


_PAIRED = {"posterior", "unconstrained_posterior", "posterior_predictive", "log_likelihood"}


def to_arviz(
    flt: Filter,
    state: State,
    *,
    key: jax.Array,
    x: Any = None,
    y: Any = None,
    history: History | None = None,
    num_samples: int = 1000,
    member: int | Literal["mixture"] | None = None,
    dt: ArrayLike = 0.0,
    log_likelihood: bool = False,
    coords: Mapping[str, Any] | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
) -> Any:
    """Export a filter's belief, its predictions and its history to ArviZ.

    The groups ``posterior``, ``unconstrained_posterior`` and ``prior`` are always there, with one
    chain of independent draws. Draw d of ``posterior``, ``posterior_predictive`` and
    ``log_likelihood`` comes from one θ. For a network under Gauss-Newton, they all use its tangent
    at the mean, as their attribute ``model`` says.
    A "/" in a site's name becomes ".".

    Parameters
    ----------
    flt : Filter
    state : State
    key : Array
    x : array, shape (rows, ...), or dict of such arrays, optional
        Adds ``posterior_predictive``, ``prior_predictive``, ``predictions``, ``constant_data``,
        and the deterministic sites that need inputs. Under drift, give recent rows.
    y : array, shape (rows, ...), optional
        Their targets. Adds ``observed_data``. Rows with a missing target are left out of every
        group but ``predictions``.
    history : History, optional
        Adds ``drift``, and ``posterior_path`` if the run recorded sites. A smoothed run adds
        ``smoothed``, its joint draws of the path along "step", and learned rates add ``rates``.
    num_samples : int
        The draws in each group.
    member : int or "mixture", optional
        Whose parameters ``posterior`` holds. The default is the whole mixture or, since a
        network's weights sit in another mode in each member, a network's leading member.
        ``predictions`` always comes from the whole mixture.
    dt : float or array, shape (rows,)
        How far ahead ``posterior_predictive`` and ``predictions`` look, as in `Filter.forecast`.
    log_likelihood : bool
        Adds each row's log-likelihood under each draw of ``posterior``. ArviZ's ``loo`` and
        ``compare`` take those for exact draws given these rows alone; prefer `compare`.
    coords, dims : dict, optional
        As in ArviZ's converters: labels for each dimension, and each variable's dimensions after
        chain and draw. Rows lie along "row", and the history along "step".

    Returns
    -------
    arviz.InferenceData under ArviZ 0.23, and xarray.DataTree under 1.x

    Examples
    --------
    >>> flt = bd.Filter(bd.models.linear(2), drift=bd.drift.fixed(0.99))
    >>> key = jax.random.key(0)
    >>> idata = bd.to_arviz(flt, flt.init(key), key=key, dims={"w": ["feature"]})
    >>> idata.posterior["w"].dims
    ('chain', 'draw', 'feature')
    """
    spec = spec_of(flt)
    model = spec.model
    checks.key(key)
    checks.count("num_samples", num_samples)
    chosen = _choose_member(spec, state, member)
    if x is None and y is not None:
        raise ValueError("y needs the inputs x beside it")
    if log_likelihood and y is None:
        raise ValueError("log_likelihood needs x and y")
    if x is not None:
        x = check_inputs(model, x)
        check_finite(x)
    if y is not None:
        y = np.asarray(check_targets(model, y, count_rows(x)))
        labelled = ~np.isnan(y).reshape(len(y), -1).any(1)
        if not labelled.any():
            raise ValueError("Every target in y is missing; leave y out to export predictions")
    labels = Labels(coords, dims)
    over_time = {} if history is None else along_time.groups(spec, history, labels)
    row = next(iter(labels.dims.get(safe(model.observed[0]), ())), None) or "row"

    keys, gaps = jax.random.split(key, 3), check_gaps(dt, None if x is None else count_rows(x))
    draw = functools.partial(joint_draws, spec, state=state, x=x, y=y, num_samples=num_samples)
    posterior = draw(keys[0], member=chosen, dt=gaps, with_log_likelihood=bool(log_likelihood))
    prior = draw(keys[1], member=0, dt=check_gaps(0.0), of_prior=True)
    groups = {
        "posterior": draws.site_variables(model, posterior.sites, x, row),
        "prior": draws.site_variables(model, prior.sites, x, row),
    }
    if x is not None:
        groups["posterior_predictive"] = draws.target_variables(model, posterior.targets, row)
        groups["prior_predictive"] = draws.target_variables(model, prior.targets, row)
        inputs = x if isinstance(x, dict) else {"x": x}
        groups["constant_data"] = {name: Variable(v, (), (row,)) for name, v in inputs.items()}
    if y is not None:
        groups["observed_data"] = draws.observed_variables(model, y, posterior.targets, row)
    datasets = {name: labels.dataset(variables) for name, variables in groups.items()}
    if log_likelihood:
        per_row = draws.target_variables(model, posterior.log_likelihood, row)
        datasets["log_likelihood"] = Labels(coords, None).dataset(per_row)
    if y is not None:
        # ArviZ's predictive checks and `loo` cannot take NaN.
        datasets = {n: d.isel({row: labelled}, missing_dims="ignore") for n, d in datasets.items()}
    datasets["unconstrained_posterior"] = _unconstrained(posterior.latents, posterior.sites, labels)
    for name in datasets.keys() & _PAIRED:
        datasets[name].attrs["member"] = "mixture" if chosen is None else chosen
        datasets[name].attrs["model"] = "tangent at the mean" if uses_tangent(spec) else "exact"
    if x is not None:
        forecast = flt.forecast(keys[2], state, x, num_samples, dt=dt)
        datasets["predictions"] = labels.dataset(draws.target_variables(model, forecast, row))
    return container(datasets | over_time)


def _unconstrained(latents: Sites, sites: Sites, labels: Labels) -> Any:
    """The user's dimensions name a site's latents only where those have the site's shape."""
    dims = {
        name: own
        for name, latent in latents.items()
        if latent.shape == sites[name].shape and (own := labels.dims.get(safe(name)))
    }
    variables = {name: draws.as_chain(latent) for name, latent in latents.items()}
    return Labels(labels.coords, dims).dataset(variables)


def _choose_member(spec: Spec, state: State, member: Any) -> int | None:
    """An index, or None for the mixture."""
    if isinstance(member, str):
        checks.one_of("member", member, ("mixture",))
        check_state(spec, state)
        return None
    check_state(spec, state, member)
    if member is None and spec.identifiable and spec.members > 1:
        return None
    return int(leader_of(state) if member is None else member) % spec.members
