"""The update step (eq. 11), for every member."""

import dataclasses

from bnn_drift._filter.members import each
from bnn_drift._filter.spec import Spec
from bnn_drift._filter.state import State
from bnn_drift._filter.validation import check_inference_carry
from bnn_drift.inference import Batch, Carry, Prediction, Update, turned


def update(spec: Spec, state: State, prediction: Prediction, batch: Batch) -> Update:
    """Let the inference rule take the batch into each member's prediction."""
    check_inference_carry(spec, state)

    def member(own: Prediction, carry: Carry) -> Update:
        found = spec.inference.update(spec.model, own, carry, batch, state._key())
        if not spec.revisits:  # without visits, the turns are all that narrows a wild first scale
            return found
        return dataclasses.replace(found, belief=turned(spec.model, found.belief, own.belief.mean))

    return each(member, prediction, state._inference_carry)
