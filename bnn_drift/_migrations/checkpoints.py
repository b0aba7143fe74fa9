"""Checkpoints of earlier versions. The numbers here describe old releases, and never change."""

import copy
import dataclasses
import math
from typing import Any

import jax
import numpy as np
from scipy import special, stats

from bnn_drift._math import Diagonal, Full, LowRank, flatten
from bnn_drift._util import take
from bnn_drift.inference import NOTHING_SEEN
from bnn_drift.models import Model, ModuleModel

_MEDIAN_FOLDED = 0.6745
_AUTO = [
    *({"rule": "fixed", "delta": delta} for delta in (0.0, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)),
    *({"rule": "changepoint", "rate": -math.log1p(-hazard)} for hazard in (1e-4, 1e-3)),
]
_SEARCH, _BAYES = {"per": "layer", "start": "one"}, {"temperature": {"all": 1.0}}
_RULES = {
    "adaptive": {"time_scale": 1.0, "per": "site"},
    "changepoint": _AUTO[-1],
    "gradient": {"learning_rate": 1e-3, "num_steps": 1, "num_samples": 1, **_SEARCH},
    "linearized": {"penalty": 1e4, "variance_term": True, **_SEARCH},
    "elbo": {"num_steps": 50, "num_samples": 8, "num_predictive_samples": 32, **_BAYES}
    | dict.fromkeys(("minibatch_size", "optimizer", "scale_optimizer")),
}


def upgrade_checkpoint(saved: dict[str, Any], model: Model) -> dict[str, Any]:
    """The sections of a file of any version, as the current version has them."""
    if (version := saved["version"]) == 1:
        saved = saved | _from_version_1(saved, model)
    if version <= 2:
        saved = saved | _from_version_2(saved, model)
    if version <= 3:
        saved = saved | _from_version_3(saved)
    return saved


def as_it_was(model: Model, sites: dict[str, Any], version: int) -> Model:
    """The model with the saved priors where versions 1 and 2 took a wrong fan-in.

    Those are the weights of a module that are not used in just one product.
    """
    if version > 2 or not isinstance(model, ModuleModel):
        return model
    in_layers = {name for layer in model.structure.layers for name in layer.sites}
    earlier = {}
    for name in (model.sites.keys() & sites.keys()) - in_layers:
        if sites[name]["shape"] == list(model.sites[name].shape):
            own = earlier[name] = copy.copy(model.sites[name])
            own.scale = np.asarray(sites[name]["prior_scale"])
            own.loc = own.loc if model.pretrained else np.asarray(sites[name]["prior_loc"])
    return dataclasses.replace(model, sites=model.sites | earlier) if earlier else model


def _from_version_1(saved: dict[str, Any], model: Model) -> dict[str, Any]:
    settings, state = saved["filter"], saved["state"]
    belief = state["belief"]
    if any(site.is_half for site in model.sites.values()):
        belief = _unfolded(belief, model)
    # It kept no mean of a custom rule's choices, so that starts afresh.
    shapes = {f"usual_forget/{name}": site.shape for name, site in model.sites.items()}
    habit = {
        name: [np.zeros(state["step"].shape + shape, settings["precision"])]
        for name, shape in (shapes | {"usual_count": ()}).items()
    }
    pairs = zip(settings["drift"], state["drift_carries"], strict=True)
    carries = [carry | habit if rule["rule"] == "custom" else carry for rule, carry in pairs]
    return {"state": state | {"belief": belief, "drift_carries": carries}}


def _from_version_2(saved: dict[str, Any], model: Model) -> dict[str, Any]:
    """A member's width was part of its calibration, and the defaults were not written down."""
    settings, state = saved["filter"], saved["state"]
    first = "calibrate" not in settings  # it has the first release's defaults
    inference, members = settings["inference"], len(settings["drift"])
    calibration = dict(state.get("calibration") or {"width": np.ones(members)})
    widths = calibration.pop("width").reshape(-1, members)[0]
    copies = len(set(widths)) if model.pretrained else 1
    if inference["rule"] == "gauss_newton":
        asked = model.is_network and not model.is_large and (first or inference["num_steps"])
        inference = inference | {"solver": "exact" if asked else None}
    usual_newton: dict[str, Any] = {
        "covariance": "diagonal",
        "num_steps": None,
        "cg_steps": 1 if first else None,
    }
    usual_newton |= {"rank": 10 * (inference.get("covariance") == "low_rank"), **_BAYES}
    usual = {"prior_mean": "init", "prior_scale": 1.0, "max_surprise": 500.0}
    usual |= {"drift": [_AUTO[3], _AUTO[4], _AUTO[7]] if copies > 1 else _AUTO}
    settings = settings | {
        "calibrate": settings.get("calibrate", False),
        "drift": settings["drift"][::copies],
        "widths": widths.reshape(-1, copies).tolist(),
        "fits_width": bool(model.elastic & model.randomized),
        "inference": inference,
        "defaults": {
            "auto": _AUTO,
            "filter": usual | {"calibrate": not first},
            "rules": _RULES | {"gauss_newton": usual_newton},
        },
    }
    return {
        "filter": settings,
        "state": state
        | {"calibration": calibration or None}
        | dict.fromkeys(("traits", "units", "early")),
    }


def _from_version_3(saved: dict[str, Any]) -> dict[str, Any]:
    """No rows were kept, and the calibration did not know which rows are familiar."""
    settings, state = saved["filter"], saved["state"]
    if calibration := state["calibration"]:
        calibration["typical"] = np.full_like(calibration["mean"][..., 0], NOTHING_SEEN)
    settings["defaults"]["filter"]["memory"] = 0
    return {"filter": settings | {"memory": 0}, "state": state | {"reservoir": None}}


def unfold(z: np.ndarray) -> np.ndarray:
    """The latent of a prior folded at its centre, given version 1's, whose sign was thrown away."""
    return -special.ndtri(2 * special.ndtr(-abs(z)))


def _unfolded(belief: dict[str, Any], model: Model) -> dict[str, Any]:
    """Carry a belief through `unfold` by its slope, which is right as far as it was off 0."""
    kind: Any = Diagonal if "variance" in belief else Full if "covariance" in belief else LowRank

    def one(own: Any) -> Any:
        mean, factor = dict(own.mean), dict.fromkeys(own.mean, 1.0)
        for name, variance in own.marginal_variance().items():
            if model.sites[name].is_half:
                z, spread = np.asarray(mean[name], float), np.sqrt(variance)
                at = np.maximum(abs(z), _MEDIAN_FOLDED * spread)
                slope = 2 * stats.norm.pdf(at) / stats.norm.pdf(unfold(at))
                mean[name] = unfold(at).astype(variance.dtype)
                factor[name] = np.copysign(np.minimum(slope, 1 / spread), z).astype(variance.dtype)
        return dataclasses.replace(own.rescaled(flatten(factor, mean)), mean=mean)

    name, site = next(iter(model.sites.items()))
    stack = belief["mean"][name].shape[: belief["mean"][name].ndim - len(site.shape)]
    each = [one(take(kind(**belief), index)) for index in np.ndindex(stack)]
    joined = jax.tree.map(lambda *a: np.stack(a).reshape(*stack, *np.shape(a[0])), *each)
    return {field: getattr(joined, field) for field in belief}
