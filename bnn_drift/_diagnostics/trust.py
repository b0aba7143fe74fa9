"""Whether a filter's posterior can be believed."""

import dataclasses
import textwrap
import warnings
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from bnn_drift._diagnostics import reference
from bnn_drift._filter import Filter, Spec, State, check_state, leader_of, spec_of
from bnn_drift._util import Sites, checks, count_rows, is_traced
from bnn_drift.models import check_inputs, check_targets

if TYPE_CHECKING:
    import pandas as pd

_MOST_SHIFT, _MOST_RATIO = 0.5, 1.4
_GOOD_K, _BAD_K, _LEAST_EFFECTIVE = 0.5, 0.7, 0.1
_MOST_FOR_A_CHAIN = 500


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Diagnosis:
    """What `diagnose` found. Printing it says why, and what to try next.

    Attributes
    ----------
    trusted : bool
        Whether every mean is within half a standard deviation of its reference, and every scale
        within 1.4 times of its own.
    pareto_k : float
        The tail shape k̂ of the importance weights. Above 0.7, the filter's Gaussian misses part
        of the joint posterior, though each parameter's own mean and scale may still be right.
    sites : pandas.DataFrame
        A line for each parameter: the filter's ``mean`` and ``scale``, ``reference_mean`` and
        ``reference_scale``, the ``shift`` in reference scales, and the ``ratio`` of the scales.
    reference : {"importance", "nuts"}
        Where the reference comes from: the weighted draws or, if those are unreliable, a chain.
    member : int
        The index of the drift rule whose posterior was checked.
    """

    trusted: bool
    pareto_k: float
    sites: "pd.DataFrame"
    reference: str
    member: int
    _explanation: tuple[str, ...]
    _has_reference: bool

    def __repr__(self) -> str:
        text = [textwrap.fill(paragraph, 90) for paragraph in self._explanation]
        if not self._has_reference:
            return "\n\n".join(text)
        worst = self.sites.iloc[np.argsort(-_excess(self.sites), kind="stable")[:10]]
        more = len(self.sites) - len(worst)
        table = worst.to_string(float_format="{:.3g}".format)
        return "\n\n".join([*text, table + (f"\nand {more:,} more in .sites" if more else "")])


def diagnose(
    flt: Filter, state: State, x: Any, y: Any, *, key: jax.Array, num_samples: int = 4000
) -> Diagnosis:
    """Check a posterior against the exact one for the model's prior and these rows.

    It draws from the posterior of the member without drift, and weighs each draw by how probable
    the model finds it (Yao et al., 2018, arXiv 1802.02538). If the weights are too uneven to rely
    on, a model of up to 500 parameters that is no network gets a short NUTS chain in their place.
    Neither finds a mode far from the filter's, nor says whether the model suits the data.

    Parameters
    ----------
    flt : Filter
        If each of its members drifts, the leading one is checked, as is right just after `fit`.
    state : State
    x, y
        As in `Filter.step`: all the rows that the state has learned from, and no others.
    key : Array
    num_samples : int
        The draws to weigh, at least 400. A chain takes half as many.

    Returns
    -------
    Diagnosis

    Examples
    --------
    >>> x, y, key = np.eye(2), np.array([1.0, -1.0]), jax.random.key(0)
    >>> flt = bd.Filter(bd.models.linear(2, noise=0.5, bias=False), bd.drift.fixed(1.0))
    >>> bd.diagnose(flt, flt.fit(flt.init(key), x, y), x, y, key=key).trusted
    True
    """
    spec = spec_of(flt)
    model = spec.model
    check_state(spec, state)
    checks.key(key)
    checks.count("num_samples", num_samples, 400)
    x = check_inputs(model, x)
    y = check_targets(model, y, count_rows(x))
    if is_traced(spec, state, x, y, key):
        raise TypeError("diagnose cannot run under jit or vmap")
    still = [index for index, rule in enumerate(spec.rules()) if not rule.drifts()]
    member = still[0] if still else int(leader_of(state))

    draw_key, chain_key = jax.random.split(key)
    given = state, member, x, y
    draws, weighed, log_weights = jax.device_get(
        reference.weighted_draws(spec, draw_key, *given, num_samples)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ArviZ's own remarks on k̂
        weights, k = reference.smooth(np.asarray(log_weights, float))
    enough = 1 / np.sum(weights**2) > _LEAST_EFFECTIVE * num_samples
    by_chain = (
        not (k < _GOOD_K and enough) and spec.identifiable and model.size <= _MOST_FOR_A_CHAIN
    )
    if by_chain:
        chain = jax.device_get(reference.chain_draws(spec, chain_key, *given, num_samples // 2))
        sites = _table(spec, draws, chain, None)
    else:
        sites = _table(spec, draws, weighed, weights)
    checked = by_chain or (k < _BAD_K and enough)
    trusted = bool(checked and _excess(sites).max() <= 1)
    return Diagnosis(
        trusted=trusted,
        pareto_k=k,
        sites=sites,
        reference="nuts" if by_chain else "importance",
        member=member,
        _explanation=(
            _verdict(sites, trusted, checked),
            _method(k, by_chain, checked, member, bool(still)),
            *([] if trusted else [_advice(spec)]),
        ),
        _has_reference=checked,
    )


def _table(spec: Spec, own: Sites, others: Sites, weights: np.ndarray | None) -> "pd.DataFrame":
    import pandas as pd

    shapes = jax.eval_shape(spec.model.constrain, spec.model.template)
    labels = [
        f"{name}[{', '.join(map(str, at))}]" if at else name
        for name, draws in own.items()
        for at, _ in zip(np.ndindex(shapes[name].shape), draws[0], strict=False)
    ]
    ours, theirs = (np.hstack(list(each.values())).astype(float) for each in (own, others))
    centre = np.average(theirs, 0, weights)
    columns = {
        "mean": ours.mean(0),
        "scale": ours.std(0),
        "reference_mean": centre,
        "reference_scale": np.sqrt(np.average((theirs - centre) ** 2, 0, weights)),
    }
    table = pd.DataFrame(columns, labels)
    table["shift"] = (table["mean"] - table["reference_mean"]) / table["reference_scale"]
    table["ratio"] = table["scale"] / table["reference_scale"]
    # Such as the diagonal of a correlation matrix, which is 1 but for rounding.
    constant = np.maximum(table["scale"], table["reference_scale"]) <= 2e-7 * abs(table["mean"])
    return table[~constant] if not constant.all() else table


def _excess(sites: "pd.DataFrame") -> np.ndarray:
    """How far off each parameter is, with 1 as the most that is trusted."""
    with np.errstate(all="ignore"):
        off = abs(sites["shift"]) / _MOST_SHIFT, abs(np.log(sites["ratio"])) / np.log(_MOST_RATIO)
    return np.nan_to_num(np.maximum(*off).to_numpy(), nan=np.inf, posinf=np.inf)


def _verdict(sites: "pd.DataFrame", trusted: bool, checked: bool) -> str:
    if trusted:
        return (
            f"Trusted: every mean is within {_MOST_SHIFT} standard deviations of the reference, "
            f"and every scale within {_MOST_RATIO} times."
        )
    if not checked:
        return "Not trusted: the filter's posterior is too far from the true one to be weighed."
    name = sites.index[np.argmax(_excess(sites))]
    shift, ratio = sites.loc[name, ["shift", "ratio"]]
    width = f"{max(ratio, 1 / max(ratio, 1e-30)):.1f} times too {'wide' if ratio > 1 else 'narrow'}"
    return (
        f"Not trusted: {np.sum(_excess(sites) > 1)} of {len(sites)} parameters are off. The worst "
        f"is {name}, whose mean is {abs(shift):.1f} standard deviations out, and whose scale is "
        f"{width}."
    )


def _method(k: float, by_chain: bool, checked: bool, member: int, still: bool) -> str:
    if by_chain:
        source = "The weights were too uneven to rely on, so the reference is a short NUTS chain."
    elif checked:
        source = "The reference is the importance-weighted draws."
    else:
        source = "A few draws have all the weight, so the reference in .sites is only a hint."
    whose = (
        f"This is member {member}, which does not drift."
        if still
        else f"Every member drifts, so this is the leader, {member}; what it has forgotten of "
        "these rows counts as error."
    )
    scale = f"under {_GOOD_K} is good and over {_BAD_K} is bad"
    return f"Pareto k̂ is {k:.2f}, where {scale}. {source} {whose}"


def _advice(spec: Spec) -> str:
    if not spec.identifiable:
        return (
            "A network's weights have many equivalent modes, which no Gaussian describes, so do "
            "not read them. Its predictions may still be good: check those with bd.coverage and "
            "bd.plots.calibration."
        )
    steps = [
        "make sure that x and y are exactly the rows that the state has learned, at temperature 1",
        "take them in with flt.fit(flt.init(key), x, y), which revisits them",
        "if that is off too, no Gaussian fits this posterior: tighten vague priors, or use NUTS",
    ]
    if spec.inference.form.kind in ("diagonal", "low_rank"):
        steps.insert(0, 'keep all correlations, with bd.inference.gauss_newton("full")')
    return "What to try, in turn: " + "; ".join(steps) + "."
