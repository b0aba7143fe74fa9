"""The groups that run along time."""

from typing import Any

import jax
import numpy as np

from bnn_drift._arviz.labels import DRAWS, Labels, Variable, safe
from bnn_drift._filter import History, Spec

_SPREAD = ("prediction", "noise_variance", "parameter_variance")
_FLAGS = {"skipped": "step", "unsettled": "step", "outlier": "stream_row", "dropped": "stream_row"}


def groups(spec: Spec, history: History, labels: Labels) -> dict[str, Any]:
    if not isinstance(history, History):
        raise TypeError(f"history must come from run, got {type(history).__name__}")
    if history.weights.shape[1:] != (spec.members,):
        raise ValueError(
            f"history has weights of shape {history.weights.shape}, but one run of this filter "
            f"gives (steps, {spec.members})"
        )
    found = {"drift": _drift(spec, history, labels)}
    if (path := history.path) is not None:
        # The function's inputs are not the rows that `dims` may name for the observed site.
        inputs = {
            name: ["input", *labels.dims.get(safe(name), ())[1:]] for name in spec.model.observed
        }
        labels = Labels(labels.coords, labels.dims | {safe(n): own for n, own in inputs.items()})
        variables = {
            name: Variable(np.stack([mean, path.scale[name]]), ("statistic", "step"))
            for name, mean in path.mean.items()
        }
        steps = labels.coord("step", len(history.gamma))[np.asarray(path.step)]
        found["posterior_path"] = labels.dataset(variables, statistic=["mean", "scale"], step=steps)
        found["posterior_path"].attrs["given"] = (
            "earlier rows" if path.draws is None else "all rows"
        )
        if path.draws is not None:
            draws = {
                name: Variable(np.asarray(own)[None], (*DRAWS, "step"))
                for name, own in path.draws.items()
            }
            found["smoothed"] = labels.dataset(draws, step=steps)
    if history.rates is not None:
        # A site's `dims` name its rates only if each of its elements has one.
        shapes = jax.eval_shape(spec.model.constrain, spec.model.template)
        alike = [name for name, own in history.rates.items() if own.shape[1:] == shapes[name].shape]
        dims = {name: labels.dims.get(safe(name), ()) for name in alike}
        rates = {name: Variable(own, ("step",)) for name, own in history.rates.items()}
        found["rates"] = Labels(labels.coords, dims).dataset(rates)
    return found


def _drift(spec: Spec, history: History, labels: Labels) -> Any:
    variables = {
        "gamma": Variable(history.gamma, ("step",)),
        "weights": Variable(history.weights, ("step", "member")),
        "log_evidence": Variable(history.log_evidence, ("step",)),
    }
    if history.layer_gamma:
        by_layer = np.stack(list(history.layer_gamma.values()), -1)
        variables["layer_gamma"] = Variable(by_layer, ("step", "layer"))
    for name in ("objective", "log_likelihood", "kl") * (history.objective is not None):
        variables[name] = Variable(getattr(history, name), ("step", "member"))
    for name, dim in _FLAGS.items():
        if (flags := getattr(history, name)) is not None:
            variables[name] = Variable(flags, (dim,))
    variables["log_predictive"] = Variable(history.log_predictive, ("stream_row",))
    for name in _SPREAD:
        found = getattr(history, name)
        by_target = (
            {f"{t}_": a for t, a in found.items()} if isinstance(found, dict) else {"": found}
        )
        for prefix, values in by_target.items():
            outputs = (f"{prefix}output_dim_{axis}" for axis in range(values.ndim - 1))
            variables[prefix + name] = Variable(values, ("stream_row", *outputs))
    # These are not the model's sites, so `dims` for a site called "gamma" must not reach them.
    coords = labels.coords | {"layer": list(history.layer_gamma)}
    if history.batch_size == 1 and "step" in coords:
        coords = {"stream_row": coords["step"]} | coords
    drift = Labels(coords, None).dataset(variables)
    drift.attrs["batch_size"] = history.batch_size
    return drift.assign_coords(rule=("member", [rule.describe() for rule in spec.rules()]))
