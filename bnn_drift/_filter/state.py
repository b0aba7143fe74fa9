"""What a filter carries from step to step."""

import dataclasses
from typing import Any

import jax

from bnn_drift._filter.early import EarlyRows
from bnn_drift._filter.reservoir import Reservoir
from bnn_drift._filter.signature import Signature
from bnn_drift._math import Gaussian
from bnn_drift._util import Packed, PyTree, Sites, pytree, static
from bnn_drift.drift import Units
from bnn_drift.inference import Calibration, Carry


@pytree
class State:
    """A filter's belief, and all else that it needs to go on. Its fields are private."""

    _belief: Gaussian
    """With a leading axis for the members, as have the next four."""
    _log_weights: jax.Array
    _traits: jax.Array
    """The kind of its rule, and the logarithms of its pace and width, for `adopt` to match."""
    _calibration: Calibration | None
    _inference_carry: Carry
    _drift_carries: tuple[PyTree, ...]
    _units: Units | None
    """For rules that drift in the data's units."""
    _early: EarlyRows | None
    _reservoir: Reservoir | None
    _prior_mean: Sites
    _seed: jax.Array
    _step: jax.Array
    _no_recent_surprise: jax.Array
    """Whether the last batch with targets held no wild one."""
    _model: Signature = static()

    def __repr__(self) -> str:
        return f"State(after {self._step} step(s))"

    @classmethod
    def _of_packed(cls, packed: Packed, maker: object) -> "State":
        """One whose fields are unpacked only when asked for. `maker` is its spec's token."""
        state = object.__new__(cls)
        vars(state).update(_packed=packed, _maker=maker)
        return state

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dataclass_fields__ or "_packed" not in vars(self):
            raise AttributeError(f"'State' object has no attribute {name!r}")
        vars(self).update(vars(self._packed.tree()))
        return vars(self)[name]

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def _pack(self) -> Packed:
        return vars(self).setdefault("_packed", Packed.of(self))

    def _members(self) -> PyTree:
        """All that makes a member's belief what it is, whatever its rule."""
        pulls = self._reservoir and self._reservoir.pulls
        return self._belief, self._calibration, self._inference_carry, pulls

    def _with_members(self, members: PyTree) -> "State":
        belief, calibration, carry, pulls = members
        return dataclasses.replace(
            self,
            _belief=belief,
            _calibration=calibration,
            _inference_carry=carry,
            _reservoir=self._reservoir and dataclasses.replace(self._reservoir, pulls=pulls),
        )

    def _key(self) -> jax.Array:
        # Threefry is a cipher, so distinct keys give independent streams with no costly split.
        return jax.random.wrap_key_data(self._seed + self._step, impl="threefry2x32")
