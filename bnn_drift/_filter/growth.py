"""Moving a state into a larger model that contains the old one."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._filter.members import each
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._math import Gaussian, flatten, unflatten
from bnn_drift._util import Sites

NEW, ZERO = -1, -2
"""The sources of a parameter that starts from its prior, and of one that is known to be 0."""
_ALMOST_CERTAIN = 1e-4


def transplant(
    spec: Spec, fresh: State, state: State, sources: dict[str, np.ndarray], shifts: dict[str, float]
) -> State:
    """`fresh`, a first state of `spec`, with the belief of a filter that has the same members.

    `sources` gives each parameter its flat position in the old site of the same name.
    `shifts` moves the new parameters of some sites away from their prior mean.
    """
    old, centre = state._prior_mean, spec.model.prior_loc()
    starts = dict(
        zip(sorted(old), np.cumsum([0, *(old[n].size for n in sorted(old))]), strict=False)
    )
    index = np.concatenate(
        [
            np.where(own < 0, own, own + starts.get(n, 0)).ravel()
            for n, own in sorted(sources.items())
        ]
    )

    def carried(values: Sites) -> Sites:
        return unflatten(
            jnp.where(index < 0, flatten(centre, centre), flatten(values, old)[index]), centre
        )

    def member(belief: Gaussian, first: Gaussian) -> Gaussian:
        variance = flatten(first.marginal_variance(), centre)
        variance *= np.where(index == ZERO, _ALMOST_CERTAIN, 1)
        mean = carried(belief.mean)
        mean |= {name: mean[name] + by * (sources[name] == NEW) for name, by in shifts.items()}
        return spec.inference.form.grown(belief, mean, variance, index)

    beliefs = jax.jit(lambda *both: each(member, *both))(state._belief, fresh._belief)
    return dataclasses.replace(
        fresh,
        _belief=beliefs,
        _log_weights=state._log_weights,
        _prior_mean=carried(old),
        _early=fresh._early and fresh._early.erased(),
        _seed=state._seed,
        _step=state._step,
    )
