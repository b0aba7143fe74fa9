"""Making a Flax NNX or Equinox network Bayesian."""

from bnn_drift.models._modules.from_module import ModuleModel, from_module

__all__ = ["ModuleModel", "from_module"]
