"""Models as values: equal recipes give one object, and so share all compiled code."""

import dataclasses
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp

from bnn_drift._util import by_value

M = TypeVar("M", bound=Any)
"""A kind of model: a dataclass with a field `recipe`."""

_ALIVE: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


@dataclasses.dataclass(frozen=True, eq=False)
class Recipe(Generic[M]):
    """A call that makes a model.

    A model is pickled as its recipe, since NumPyro orders a distribution's leaves differently in
    each process.
    """

    build: Callable[..., M]
    arguments: tuple[Any, ...]
    token: str | None = None
    """Stands for arguments that cannot be compared, as a user's function cannot."""

    def model(self) -> M:
        """The living model with this recipe, or a new one."""
        return _ALIVE.get(self._key()) or self.adopt(self.build(*self.arguments))

    def adopt(self, model: M) -> M:
        """Mark a model as made by this recipe. If another thread was quicker, take its model."""
        with _LOCK:
            return _ALIVE.setdefault(self._key(), dataclasses.replace(model, recipe=self))

    def _key(self) -> Hashable:
        settings = jnp.result_type(float), jax.default_matmul_precision.value
        return self.build, self.token or by_value(self.arguments), settings
