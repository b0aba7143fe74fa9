"""Soft Reset and its baselines, as Optax transformations."""

from bnn_drift.optim._baselines import hard_reset, l2_init, shrink_and_perturb
from bnn_drift.optim._gamma import layer_gamma
from bnn_drift.optim._revival import revive
from bnn_drift.optim._soft_reset import soft_reset

__all__ = ["hard_reset", "l2_init", "layer_gamma", "revive", "shrink_and_perturb", "soft_reset"]
