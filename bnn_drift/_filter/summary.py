"""A filter's plan in words, and what it costs."""

import textwrap

import jax
import numpy as np

from bnn_drift._filter import start
from bnn_drift._filter.early import ROOM
from bnn_drift._filter.spec import Spec
from bnn_drift._util import is_traced
from bnn_drift.inference import Elbo, GaussNewton

_WIDTH = 88
_FITS = {
    "variational": "the Gaussian that minimises the ELBO, refined by NUTS where that fits badly",
    "exact": "the mode, by exact solves",
    "conjugate_gradients": "the mode, by conjugate gradients",
}


def summary(spec: Spec) -> str:
    model = spec.model
    if is_traced(spec) or spec.prior_scale.ndim:
        return f"A stack of filters of {model}"
    lines = {
        "covariance": _covariance(spec),
        "solver": _solver(spec),
        "temperature": spec.inference.temperature.describe(),
        "members": _members(spec),
        "prior": _prior(spec),
        "calibration": " and ".join(spec.corrections) or "none",
        "early rows": f"the first {ROOM} are kept and fitted again as they grow, then erased"
        if spec.revisits
        else "none are kept",
        "memory": f"an even sample of {spec.memory:,} rows is kept and replayed"
        if spec.memory
        else "none",
        "outliers": "all are learned from"
        if spec.max_surprise is None
        else f"an isolated target below a log density of -{spec.max_surprise:g} is left out",
        "fit": _FITS[spec.fit] + "; the evidence sets the weights' width" * spec.fits_width,
        "cost": f"roughly {_round(operations(spec))} operations for a step of one row, and "
        f"{_round(state_bytes(spec))} bytes in a state",
    }
    entries = [
        textwrap.fill(text, _WIDTH, initial_indent=f"  {name:13}", subsequent_indent=" " * 15)
        for name, text in lines.items()
    ]
    return "\n".join([f"Filter of {model}, with {model.size:,} parameter(s)", *entries])


def _covariance(spec: Spec) -> str:
    form = spec.inference.form
    return {
        "diagonal": "diagonal (mean-field)",
        "full": "full",
        "square_root": "full, held as a triangular factor",
        "low_rank": f"low_rank, with rank {form.rank}",
        "last_layer": f"last_layer: full on {', '.join(sorted(form.block))}, diagonal elsewhere",
        "layer": f"layer: over the inputs of {', '.join(own.site for own in form.wirings)}",
    }[form.kind]


def _solver(spec: Spec) -> str:
    rule = spec.inference
    if isinstance(rule, Elbo):
        by = "its own optimiser" if rule.optimizer is None else "the given optimiser"
        return f"elbo: {rule.num_steps} step(s) of {by}, with {rule.num_samples} draw(s) in each"
    assert isinstance(rule, GaussNewton)
    exact = f"exact, linearising up to {rule.linearizations(exact=True)} time(s)"
    iterative = (
        f"up to {rule.most_cg_steps} conjugate-gradient step(s), linearising up to "
        f"{rule.linearizations(exact=False)} time(s)"
    )
    both = f"{exact}; for a batch of over {rule.exact_rows:,} rows, {iterative}"
    return "gauss_newton: " + {"exact": exact, None: both}.get(rule.solver, iterative)


def _members(spec: Spec) -> str:
    rules = ", ".join(rule.describe() for rule in spec.rules()[:: spec.copies])
    return f"{spec.members}: {rules}" + f", each at {spec.copies} widths" * (spec.copies > 1)


def _prior(spec: Spec) -> str:
    words = "the model's"
    if spec.prior_scale != 1:
        words += f", with every scale times {spec.prior_scale:.3g}"
    if spec.width is not None:
        widths = dict.fromkeys(f"{width:.3g}" for width in np.asarray(spec.width))
        words += f", with the weights' scale times {' or '.join(widths)}"
    if spec.tethered.any():
        return words + "; drift returns to the weights of the member that holds still"
    returns_to_start = spec.prior_mean == "init" and bool(spec.model.randomized)
    return words + "; drift returns to the first weights" * returns_to_start


def operations(spec: Spec) -> float:
    """The arithmetic of a step of one row, to within a factor of about ten."""
    model, rule = spec.model, spec.inference
    size, outputs, form = model.size, model.likelihood.size, rule.form
    reused = sum((own.positions - 1) * own.fan_in * own.units for own in model.structure.layers)
    one_pass = 2 * (size + reused) + 100
    if isinstance(rule, Elbo):
        draws = 3 * rule.num_steps * rule.num_samples + rule.num_predictive_samples
        return spec.members * (2 * draws * one_pass + 40 * rule.num_steps * size)
    assert isinstance(rule, GaussNewton)
    solves = 0 if rule.is_exact(1) else 2 * min(rule.most_cg_steps, outputs)
    block = sum(model.template[name].size for name in form.block)
    covariance = {
        "diagonal": 0,
        "full": 8 * size**2 * outputs,
        "square_root": 8 * size**3,
        "low_rank": 16 * size * (form.rank + outputs) ** 2,
        "last_layer": 8 * block**2 * (outputs + solves),
        "layer": 10 * sum(own.inputs**2 for own in form.wirings),
    }[form.kind]
    return spec.members * ((2 + 2 * outputs + solves) * one_pass + 20 * size + covariance + 1000)


def state_bytes(spec: Spec) -> int:
    state = jax.eval_shape(lambda: start.init(spec, jax.random.key(0), 1.0, None))
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))


def _round(count: float) -> str:
    """To two significant digits."""
    return f"{float(f'{count:.2g}'):,.0f}"
