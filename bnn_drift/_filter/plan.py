"""Every choice that a filter makes for its user. Nothing below asks what kind of model it has."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bnn_drift._filter import members
from bnn_drift._filter.spec import Spec
from bnn_drift._math import Form, Wiring, linalg
from bnn_drift.drift import Layout, Recall, Rule, Still, auto, holds_still
from bnn_drift.inference import (
    Elbo,
    GaussNewton,
    Inference,
    Uniform,
    VarianceScaled,
)
from bnn_drift.models import Model

_PRETRAINED_WIDTHS = (0.1, 0.4, 1.5, 6.0)
_WIDTH_FOR_A_LOGIT, _WIDEST_PRIOR = 3.0, 6.0
_USUAL_RANK = 10
_MOST_FULL, _MOST_IN_A_KEPT_ROW = 400, 1024
_MOST_OPERATIONS, _MOST_FOR_A_NETWORK = 2**29, 2**22
"""In an exact solve. A network's tangent is only an approximation, so one is worth less."""
_LAYER_FLOATS_FOR_EACH, _MOST_LAYER_FLOATS = 32, 10_000_000
"""In a member's layer covariances: for each parameter, and in all."""
_PAST_BELIEFS, _FEW_PARAMETERS, _MOST_RECALLED = (8, 4), 16, 2000
_MOST_FOR_ONE_TASK = 1000
"""A smaller network has little room for old tasks, and its bands gain from slow drift."""
_WIDEST_SHARED, _USUAL_BATCH = 160, 128
_MOST_VARIATIONAL, _MOST_WRITTEN_OUT = 400, 1500
"""Parameters, for each way to `fit`."""


def make_plan(
    model: Model,
    drift: Sequence[Rule] | None,
    inference: Inference,
    *,
    prior_mean: str,
    prior_scale: ArrayLike | None,
    max_surprise: float | None,
    calibrate: bool,
    memory: int,
    widths: Sequence[Sequence[float]] | None = None,
) -> Spec:
    """Resolve the settings. A checkpoint also gives the `widths` at which each rule ran."""
    usual_form = isinstance(inference, GaussNewton) and inference.covariance is None
    inference = for_model(inference, model)
    usual = _widths(model, inference) if prior_scale is None else (1.0,)
    rules = _default_rules(len(usual)) if drift is None else drift
    layers = members.layers_of(model)
    layout = Layout(
        template=model.template,
        layers=layers,
        static=model.static,
        full=inference.form.is_full,
        paced=not (model.is_network or model.is_large),
        tethers=model.is_network and any(map(holds_still, rules)),
        past_beliefs=_past_beliefs(model, rules),
        centres=inference.form.kind == "square_root",
        constrained=frozenset(name for name, site in model.sites.items() if not site.is_real),
    )
    rules = [own for rule in rules for own in rule.with_defaults("filter").members(layout)]
    fitted, widths = [rule.for_layout(layout) for rule in rules], widths or [usual] * len(rules)
    groups, sizes = members.group([r for r, own in zip(fitted, widths, strict=True) for _ in own])
    each_width = np.concatenate(widths)
    return Spec(
        model=model,
        layers=layers,
        groups=groups,
        sizes=sizes,
        inference=inference,
        prior_mean=prior_mean,
        prior_scale=jnp.asarray(1.0 if prior_scale is None else prior_scale, float),
        width=None if np.all(each_width == 1) else jnp.asarray(each_width, float),
        copies=len(widths[0]),
        fits_width=prior_scale is None and bool(model.elastic & model.randomized),
        max_surprise=max_surprise,
        calibrate=calibrate,
        memory=memory,
        corrections=_corrections(model, inference) if calibrate else (),
        holds_tasks=layout.tethers and model.size > _MOST_FOR_ONE_TASK,
        trusts_start=model.pretrained,
        identifiable=not model.is_network,
        entangled=layout.paced and any(own - {name} for name, own in model.interactions.items()),
        revisits=layout.paced
        and any(type(rule) is Still for rule in rules)
        and _gains_by_visits(model, inference),
        caveat=_caveat(model) if usual_form else None,
        fit=_way_to_fit(model, inference.form),
        smoothing=_form_in_hindsight(model, inference),
    )


def _default_rules(widths: int) -> Sequence[Rule]:
    """A prior's width scales drift as a rate does, so members that differ in it need few rates."""
    rules = auto()
    return rules if widths == 1 else [rules[3], rules[4], rules[-1]]


def _past_beliefs(model: Model, rules: Sequence[Rule]) -> int:
    """Each costs as much as any member, so `auto` keeps them only where members are cheap."""
    if (asked := sum(isinstance(rule, Recall) for rule in rules)) > 1:
        raise ValueError("drift has more than one recall; give a single one a larger size")
    if asked or model.pretrained or model.size > _MOST_RECALLED:
        return 0
    return _PAST_BELIEFS[model.size > _FEW_PARAMETERS]


def _widths(model: Model, inference: Inference) -> tuple[float, ...]:
    """What multiplies the prior scale of weights for which nobody chose one."""
    if model.elastic and model.pretrained:
        return _PRETRAINED_WIDTHS
    # Logits have further to go than a random start is wide. Draws of whole networks that were as
    # wide would saturate, which a tangent cannot.
    if model.elastic and model.likelihood.logits.any() and inference.linearizes:
        return (min(_WIDTH_FOR_A_LOGIT * math.sqrt(model.likelihood.logits.sum()), _WIDEST_PRIOR),)
    return (1.0,)


def _default_covariance(model: Model, rule: GaussNewton) -> str:
    """The best that is affordable, unless one of the rule's settings needs mean-field."""
    iterative = rule.solver == "conjugate_gradients" or rule.cg_steps is not None
    if not isinstance(rule.temperature, Uniform):
        return "diagonal"
    if model.is_network:
        return "layer" if _affords_layers(model) else "diagonal"
    if iterative or model.is_large:
        return "diagonal"
    return "full" if model.size <= _MOST_FULL else "low_rank"


def _wirings(model: Model) -> tuple[Wiring, ...]:
    """Where positions share weights, each output of each row costs the fan-in squared."""
    layers = sorted(model.structure.layers, key=lambda own: own.site)
    narrow = [own for own in layers if own.positions == 1 or own.fan_in <= _WIDEST_SHARED]
    return tuple(own.wiring for own in narrow if own.wiring)


def _affords_layers(model: Model) -> bool:
    """A pretrained network's members try several widths, and are too many."""
    if model.pretrained or not model.structure.can_factor(model, _USUAL_BATCH):
        return False
    floats = sum(own.inputs**2 for own in _wirings(model))
    return 0 < floats <= min(max(_LAYER_FLOATS_FOR_EACH * model.size, 2**16), _MOST_LAYER_FLOATS)


def _caveat(model: Model) -> str | None:
    if model.is_network:
        # The weights of a built-in network or a module have no names of the user's to be read by.
        return "This model has equal modes, as networks do" if model.hand_written else None
    if model.is_large or model.size > _MOST_FULL:
        return "This model is too large for a full covariance"
    return None


def _is_linear(model: Model) -> bool:
    return not (model.is_network or model.is_large or any(model.interactions.values()))


def _gains_by_visits(model: Model, rule: Inference) -> bool:
    """Whether filtering is inexact, and a fit of the early rows is affordable."""
    if not (rule.linearizes and rule.form.is_full and isinstance(rule.temperature, Uniform)):
        return False
    floats = sum(leaf.size for leaf in jax.tree.leaves(model.example_x))
    exact = model.likelihood.quadratic and _is_linear(model)
    return not exact and model.size <= _MOST_VARIATIONAL and floats <= _MOST_IN_A_KEPT_ROW


def _form(model: Model, covariance: Any, rank: int = 0) -> Form:
    if covariance == "last_layer" and model.last_layer != model.sites.keys():
        return Form(covariance, block=model.last_layer)
    if covariance == "layer":
        if not (model.structure.can_factor(model, 1) and (wirings := _wirings(model))):
            raise ValueError(
                'covariance="layer" needs a dense or convolution layer, and at most 128 outputs '
                f'in a row. For {model}, use "diagonal", "low_rank" or "full".'
            )
        return Form(covariance, wirings=wirings)
    if covariance in ("diagonal", "low_rank"):
        return Form(covariance, rank=min(rank, model.size))
    # A network's prior is never vague, and a large model could not afford the factorisations.
    return Form("full" if model.is_network or model.size > linalg.LARGEST_QR else "square_root")


def for_model(rule: Inference, model: Model) -> Inference:
    """The rule with its open settings chosen."""
    rule = dataclasses.replace(rule, exact_rows=_affordable_rows(model), rough=model.is_network)
    if isinstance(rule, Elbo):
        # Only a network has so many more weights than sums that drawing the sums pays.
        return dataclasses.replace(rule, shares_draws=not model.is_network)
    assert isinstance(rule, GaussNewton)
    covariance = rule.covariance or _default_covariance(model, rule)
    rank = rule.rank or _USUAL_RANK * (covariance == "low_rank")
    form, solver = _form(model, covariance, rank), rule.solver
    if form.kind not in ("diagonal", "last_layer", "layer"):
        solver = "exact"
    elif solver is None and not rule.exact_rows:
        solver = "conjugate_gradients"
    network_steps = 1 if model.likelihood.bounded_slope else 5
    return dataclasses.replace(
        rule,
        covariance=covariance,
        rank=rank,
        form=form,
        solver=solver,
        exact_rows={"exact": math.inf, "conjugate_gradients": 0, None: rule.exact_rows}[solver],
        usual_steps=network_steps if model.is_network else 1 if _is_linear(model) else 30,
        observes=not model.is_large,
    )


def _affordable_rows(model: Model) -> int:
    """A network with layers does as well without its Jacobian, in time linear in the rows."""
    if model.is_large or (model.is_network and model.structure.layers):
        return 0
    most, size = _MOST_FOR_A_NETWORK if model.is_network else _MOST_OPERATIONS, model.size
    # A solve for n outputs takes n · size · min(n, size) operations.
    outputs = most // size**2 if size**3 <= most else math.isqrt(most // size)
    return outputs // model.likelihood.size


def _corrections(model: Model, rule: Inference) -> tuple[str, ...]:
    """The parts of a `Calibration` that apply: none, unless a network's covariance is cut down."""
    if not (model.is_network and rule.linearizes) or rule.form.is_full:
        return ()
    if isinstance(rule.temperature, VarianceScaled):  # the paper's method, left as it is
        return ()
    return ("spread", "power") if model.likelihood.logits.any() else ("spread",)


def _way_to_fit(model: Model, form: Form) -> Any:
    if not model.is_network and model.size <= _MOST_VARIATIONAL:
        return "variational"
    return "exact" if model.size <= _MOST_WRITTEN_OUT or form.is_full else "conjugate_gradients"


def _form_in_hindsight(model: Model, rule: Inference) -> Form:
    """Mean-field bands would be too narrow, so a small model is smoothed with its correlations."""
    full = _form(model, "full")
    one_temperature = isinstance(rule.temperature, Uniform)
    upgrades = rule.linearizes and rule.form.kind == "diagonal" and one_temperature
    return full if upgrades and full.kind == "square_root" else rule.form
