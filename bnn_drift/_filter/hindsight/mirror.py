"""A network's function in hindsight, from one filter on either side of each step.

A network's filter follows the data faster than its covariance says, so the smoother's gain averages
its weights over far too long, and the function then comes out worse than filtered. The kernel is
the same backwards in time. So a second filter reads the rows in reverse, and the outputs of the two
count by their precision.
"""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from bnn_drift._filter.records import Anchor, Records
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.step.gamma import Gamma
from bnn_drift._filter.step.predict import drift, predict
from bnn_drift._filter.step.update import update
from bnn_drift._math import Gaussian
from bnn_drift._util import Sites, pytree, take
from bnn_drift.inference import Batch


@pytree
class Mirror:
    filtered: Gaussian
    """The belief that has read up to this step."""
    state: State
    """That of the filter which has read back to the next one."""

    @classmethod
    def at_the_end(cls, state: State) -> "Mirror":
        return cls(filtered=take(state._belief, 0), state=state)

    def earlier(self, spec: Spec, batch: Batch, forget: Sites, filtered: Gaussian) -> "Mirror":
        """Take this step's batch in, and cross the gap before it."""
        updated = update(spec, self.state, predict(spec, self.state, None, batch.x), batch)
        state = dataclasses.replace(
            self.state, _belief=updated.belief, _inference_carry=updated.carry
        )
        state = optax.tree.where(updated.finite[0], state, self.state)
        drifted = drift(spec, state, Gamma(forget=take(forget, None), carries=()))
        belief = take(take(drifted._belief, 0).settled(), None)
        state = dataclasses.replace(state, _belief=belief, _step=state._step + 1)
        return Mirror(filtered=filtered, state=state)

    def anchor(self, spec: Spec, records: Records, key: jax.Array) -> Anchor:
        beliefs = jax.tree.map(
            lambda *two: jnp.stack(two), self.filtered, take(self.state._belief, 0)
        )
        outputs = jax.vmap(lambda belief: records.outputs(spec, belief, key))(beliefs)
        variances = jnp.mean(outputs.offsets**2, axis=2) + 1e-30
        shift = (outputs.centre[1] - outputs.centre[0]) * variances[0] / variances.sum(0)
        return Anchor(mean=self.filtered.mean, shift=shift)
