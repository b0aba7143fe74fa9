"""The update step (eq. 11), for every member."""

import dataclasses

import jax

from bnn_drift._filter.members import each
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.validation import check_inference_carry
from bnn_drift.inference import Batch, Carry, Prediction, Update, turned


def update(
    spec: Spec,
    state: State,
    prediction: Prediction,
    batch: Batch,
    learning: jax.Array | None = None,
) -> Update:
    """Let the inference rule take the batch into the prediction of each `learning` member."""
    check_inference_carry(spec, state)

    def member(own: Prediction, carry: Carry, learns: jax.Array | None) -> Update:
        rows = (
            batch
            if learns is None
            else dataclasses.replace(batch, observed=batch.observed & learns)
        )
        found = spec.inference.update(spec.model, own, carry, rows, state._key())
        if not spec.revisits:  # without visits, the turns are all that narrows a wild first scale
            return found
        return dataclasses.replace(found, belief=turned(spec.model, found.belief, own.belief.mean))

    return each(member, prediction, state._inference_carry, learning)
