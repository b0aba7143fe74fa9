"""What a run keeps of a belief along the way: sites, and the function at chosen inputs."""

import dataclasses

import jax
import jax.numpy as jnp

from bnn_drift._filter.draws import Draw
from bnn_drift._filter.posterior import Bank, bank_of, leader_of, site_moments
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step import mixture
from bnn_drift._filter.step.scores import calibrated
from bnn_drift._likelihoods import Outputs
from bnn_drift._math import Gaussian, unflatten
from bnn_drift._util import PyTree, Sites, map_in_blocks, pytree, static, take
from bnn_drift.inference import Calibration, Ridge
from bnn_drift.models import Model


def by_site(model: Model, targets: PyTree) -> Sites:
    """One array, or a dict with one for each target, under the names of the observed sites."""
    own = [targets[name] for name, _, _ in model.program.targets] or [targets]
    return dict(zip(model.observed, own, strict=True))


@pytree
class Anchor:
    """Where a belief's function lies, if not at its mean: at other weights, and then shifted."""

    mean: Sites
    shift: jax.Array
    """Of the outputs, shape (inputs, K)."""


@pytree
class Records:
    """What to keep. It is false if that is nothing."""

    sites: tuple[str, ...] = static(default=())
    inputs: PyTree = None
    """Where to evaluate E[y | x, θ], which goes by the names of the observed sites."""

    def __bool__(self) -> bool:
        return bool(self.sites) or self.inputs is not None

    def outputs(self, spec: Spec, belief: Gaussian, key: jax.Array) -> Outputs:
        model, rule, x = spec.model, spec.inference, self.inputs
        return rule.outputs(model, rule.prediction(model, belief, x), x, key)

    def of_state(self, spec: Spec, state: State) -> tuple[Sites, Sites]:
        if not self:
            return {}, {}
        calibration = take(state._calibration, leader_of(state))
        return self.moments(spec, bank_of(spec, state, None), calibration, state._key())

    def moments(
        self,
        spec: Spec,
        bank: Bank,
        calibration: Calibration | None,
        key: jax.Array,
        anchor: Anchor | None = None,
    ) -> tuple[Sites, Sites]:
        """The means and the standard deviations."""
        means, scales = site_moments(spec.model, bank, self.sites)
        if self.inputs is None:
            return means, scales
        belief = bank.collapsed()
        if anchor is None:
            outputs = self.outputs(spec, belief, key)
        else:
            outputs = self.outputs(spec, dataclasses.replace(belief, mean=anchor.mean), key)
            outputs = dataclasses.replace(outputs, centre=outputs.centre + anchor.shift)
        outputs = calibrated(spec.model.likelihood, calibration, outputs)
        mean, _, variance = mixture.moments(spec.model, jnp.zeros(1), take(outputs, None))
        scale = jax.tree.map(jnp.sqrt, variance)
        return means | by_site(spec.model, mean), scales | by_site(spec.model, scale)

    def draws(
        self,
        spec: Spec,
        belief: Gaussian,
        deviations: jax.Array,
        calibration: Calibration | None,
        key: jax.Array,
        anchor: Anchor | None,
    ) -> Sites:
        """The values at each of the deviations from the mean, which have shape (draws, P)."""
        model, mean, ridge = spec.model, belief.mean, Ridge.of(spec.model, belief)
        base, shifts = (mean, None) if anchor is None else (anchor.mean, anchor.shift)

        variances = None
        if calibration is not None and self.inputs is not None:
            variances = self.outputs(
                spec, dataclasses.replace(belief, mean=base), key
            ).total_variance

        def expected(draw: Draw, given: PyTree) -> PyTree:
            row, shift, variance = given
            outputs = draw.on_row(variance).row_outputs(
                model, row, spec.inference.linearizes, shift
            )
            return model.shape_targets(model.likelihood.moments(*outputs)[0])

        def values(flat: jax.Array) -> Sites:
            draw = Draw(mean=base, deviation=unflatten(flat, mean), calibration=calibration)
            sites = model.constrain(ridge.latents(model, draw.deviation))
            found = {name: sites[name] for name in self.sites}
            if self.inputs is not None:
                rows = self.inputs, shifts, variances
                found |= by_site(model, jax.vmap(expected, (None, 0))(draw, rows))
            return found

        return map_in_blocks(values, deviations, model.size)
