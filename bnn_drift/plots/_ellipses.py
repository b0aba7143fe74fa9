"""One step of the filter, as ellipses in the plane of two parameters."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from bnn_drift._filter import Filter, State, belief_of, leader_of, prior_belief, spec_of
from bnn_drift._math import Gaussian, flatten
from bnn_drift._util import checks
from bnn_drift.models import Model
from bnn_drift.plots._axes import Axes, axes, element_name, legend

Parameter = str | tuple[Any, ...]


def predict_update(
    flt: Filter,
    state: State,
    x: Any,
    y: Any,
    *,
    gamma: float | None = None,
    dt: ArrayLike = 1.0,
    parameters: Sequence[Parameter] | None = None,
    level: float = 0.9,
    ax: "Axes | None" = None,
) -> Axes:
    """Draw the prior, and the leading member before a step, after `predict` and after `update`.

    The axes are the Gaussian latents, which are the parameters themselves under a Normal prior.

    Parameters
    ----------
    flt : Filter
    state : State
    x, y
        A batch, as in `Filter.update`.
    gamma, dt
        As in `Filter.predict`.
    parameters : pair, optional
        Each is a scalar site's name, or a name and indices: ``[("w", 0), "b"]``. The default is
        the model's first two.
    level : float
        The probability inside each ellipse.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, got {level}")
    spec = spec_of(flt)
    selector, names = _select(spec.model, parameters)
    predicted = flt.predict(state, gamma, dt=dt)
    updated, _ = flt.update(predicted, x, y)
    leader = leader_of(state)
    beliefs = [prior_belief(spec, state)]
    beliefs += [belief_of(spec, one, leader) for one in (state, predicted, updated)]

    ax, centres = axes(ax, (5.0, 4.5)), []
    stages = {"prior": "0.5", "before": "C0", "predicted": "C1", "updated": "C2"}
    for (stage, color), belief in zip(stages.items(), beliefs, strict=True):
        centre, outline = _ellipse(belief, selector, level)
        ax.plot(*outline, color=color, linestyle=":" if stage == "prior" else "-", label=stage)
        ax.plot(*centre, "+", color=color)
        if stage != "prior":
            ax.fill(*outline, color=color, alpha=0.12, linewidth=0)
            centres.append(tuple(centre))
    for start, end in itertools.pairwise(centres):
        ax.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": "0.2"})
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    legend(ax)
    return ax


def _select(model: Model, parameters: Any) -> tuple[np.ndarray, list[str]]:
    """The matrix that picks the two parameters from the flat latents, and their names."""
    if parameters is None:
        every = ((n, *at) for n, site in model.sites.items() for at in np.ndindex(site.shape))
        parameters = list(itertools.islice(every, 2))
    if isinstance(parameters, str) or len(parameters) != 2:
        raise ValueError(f"Ellipses need two parameters, got {parameters!r}")
    rows, names = [], []
    for parameter in parameters:
        site, *element = parameter if isinstance(parameter, tuple | list) else (parameter,)
        checks.one_of("each site in parameters", site, model.sites)
        name = element_name(site, tuple(element), model.sites[site].shape)
        names.append(name if model.sites[site].is_identity else f"{name} (latent)")
        picked = {n: np.zeros(own.shape) for n, own in model.sites.items()}
        picked[site][tuple(element)] = 1
        rows.append(flatten(picked, picked))
    return np.stack(rows), names


def _ellipse(belief: Gaussian, selector: Any, level: float) -> tuple[Any, Any]:
    centre = selector @ np.asarray(flatten(belief.mean, belief.mean))
    variances, directions = np.linalg.eigh(np.asarray(belief.multiply(selector)) @ selector.T)
    radii = np.sqrt(-2 * np.log1p(-level) * np.maximum(variances, 0))
    angles = np.linspace(0, 2 * np.pi, 201)
    return centre, centre[:, None] + directions * radii @ [np.cos(angles), np.sin(angles)]
