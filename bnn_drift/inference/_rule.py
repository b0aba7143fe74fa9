"""What an inference rule is."""

import dataclasses
import math
from typing import ClassVar

import jax

from bnn_drift._likelihoods import Outputs
from bnn_drift._math import Form, Gaussian, Observation
from bnn_drift._util import PyTree, Sites, padded_size, pytree, static
from bnn_drift.inference._batch import Batch
from bnn_drift.inference._calibration import Calibration
from bnn_drift.inference._objective import Terms
from bnn_drift.inference._temperature import Temperature
from bnn_drift.models import Jacobian, Linearization, Model


@pytree
class Prediction:
    """The belief after the drift, as a rule sees it on one batch's inputs."""

    belief: Gaussian
    tangent: Jacobian | Linearization | None = None
    """The model at the belief's mean, for a rule that linearises it."""
    calibration: Calibration | None = None
    """After the same drift, for a filter that keeps one."""


@pytree
class Carry:
    """What a rule remembers from step to step."""

    optimizer: PyTree
    temperature: PyTree


@pytree
class Update:
    belief: Gaussian
    carry: Carry
    finite: jax.Array
    unsettled: jax.Array
    """Whether it is known to have stopped short of the minimum."""
    objective: Terms | None = None
    """Eq. 11 at the new belief, if the rule was asked for it."""
    observation: Observation | None = None
    """What the batch was taken for, if the rule wrote the Jacobian out."""


@pytree
class Inference:
    """A way to minimise the tempered ELBO. Each method handles one member of the mixture."""

    linearizes: ClassVar[bool]
    """Whether the belief describes the model's tangent at its mean, not the model itself."""

    temperature: Temperature
    # The filter's plan sets these for its model.
    form: Form = static(default=Form())
    exact_rows: float = static(default=math.inf)
    """The largest batch whose Jacobian is written out."""
    rough: bool = static(default=False)
    """Whether the tangent is itself so rough that its mode need not be found exactly."""

    def is_exact(self, rows: int) -> bool:
        # By the padded size, so that `step` and `run` take the same path.
        return padded_size(rows) <= self.exact_rows

    def floats_in_a_row(self, model: Model) -> int:
        """About how many numbers the outputs of one row take to compute."""
        return model.size * model.likelihood.size

    def init(self, belief: Gaussian) -> Carry:
        return Carry(optimizer=None, temperature=self.temperature.remember(belief, None))

    def prediction(self, model: Model, belief: Gaussian, x: PyTree) -> Prediction:
        return Prediction(belief=belief)

    def outputs(self, model: Model, prediction: Prediction, x: PyTree, key: jax.Array) -> Outputs:
        """What the prediction implies for each row's outputs."""
        raise NotImplementedError

    def log_evidence(
        self, model: Model, prediction: Prediction, batch: Batch, rows: jax.Array
    ) -> jax.Array:
        """The joint log density of the batch, whose rows have the log densities `rows`."""
        raise NotImplementedError

    def minimize(
        self,
        model: Model,
        prediction: Prediction,
        carry: Carry,
        batch: Batch,
        temperature: Sites,
        key: jax.Array,
    ) -> Update:
        """The minimiser of eq. 11. With no observed row, it is the prediction."""
        raise NotImplementedError

    def update(
        self, model: Model, prediction: Prediction, carry: Carry, batch: Batch, key: jax.Array
    ) -> Update:
        """`minimize`, at this step's temperatures."""
        temperature = self.temperature.resolve(model.template, carry.temperature)
        found = self.minimize(model, prediction, carry, batch, temperature, key)
        memory = self.temperature.remember(found.belief, carry.temperature)
        return dataclasses.replace(
            found, carry=dataclasses.replace(found.carry, temperature=memory)
        )
