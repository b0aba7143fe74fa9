"""A predictor's belief for ArviZ, and as an ordinary filter."""

from typing import Any

import jax
import numpy as np

from bnn_drift._arviz import DRAWS, Labels, Variable, container, storable, to_arviz
from bnn_drift._filter import Filter, State
from bnn_drift._tables.classifier import Classifier
from bnn_drift._tables.components import draw_components, draw_present
from bnn_drift._tables.forecaster import Forecaster
from bnn_drift._tables.predictor import Predictor
from bnn_drift.models import series

_MOST_SERIES, _MOST_VALUES, _DRAWS_FOR_A_STATE = 100, 5_000_000, 1000


def as_filter(predictor: Predictor) -> tuple[Filter, State]:
    """A forecaster gives the regression that holds for its first series now."""
    if isinstance(predictor, Classifier):
        return predictor.flt, predictor.caught_up()
    found = draw_present(predictor, [0], _DRAWS_FOR_A_STATE)
    draws = {name: own[:, 0] for name, own in found.items() if name != "slope"}
    draws["noise"] = np.maximum(draws["noise"], 1e-20)
    flt = Filter(series.regression(draws))
    return flt, flt.init(jax.random.key(predictor.settings.seed), samples=draws)


def as_arviz(
    predictor: Predictor,
    count: int,
    block: np.ndarray | None = None,
    paths: np.ndarray | None = None,
    order: Any = slice(None),
    labels: dict[str, Any] | None = None,
) -> Any:
    """Rows come with `paths`, and are shown in `order`, which their "time" and "group" have."""
    schema, labels = predictor.schema, labels or {}
    along = "time" if labels.keys() == {"time"} else "row"
    coords = {"feature": schema.numeric} | (labels if along == "time" else {})
    if isinstance(predictor, Classifier):
        sizes = jax.eval_shape(lambda: predictor.flt.sample(jax.random.key(0), predictor.state, 1))
        count = min(count, max(_MOST_VALUES // sum(own.size for own in sizes.values()), 20))
        key = jax.random.key(predictor.settings.seed)
        theirs = to_arviz(*as_filter(predictor), key=key, num_samples=count)
        groups = {name: _as_dataset(theirs[name]) for name in ("posterior", "prior")}
    else:
        sites, coords["series"] = _sites(predictor, count, block, order, along)
        groups = {"posterior": Labels(coords, None).dataset(sites)}
    if paths is not None:
        name = f"{schema.target}_target" if schema.target in ("time", "row", "group") else None
        drawn = {name or schema.target: Variable(paths.T[None, :count, order], DRAWS, (along,))}
        for group in ("posterior_predictive", "predictions"):
            groups[group] = Labels(coords, None).dataset(drawn)
    beside = {name: (along, storable(own)) for name, own in labels.items() if name != along}
    return container(
        {
            name: own.assign_coords(beside if along in own.dims else {})
            for name, own in groups.items()
        }
    )


def _as_dataset(group: Any) -> Any:
    return group.to_dataset() if hasattr(group, "children") else group


def _sites(
    forecaster: Forecaster, count: int, block: np.ndarray | None, order: Any, along: str
) -> tuple[dict[str, Variable], list[str]]:
    """Also returns the names of the series. One with no past has nothing to show."""
    schema, sites = forecaster.schema, {}
    known = np.flatnonzero(forecaster.has_targets())
    codes = (
        known[:_MOST_SERIES] if block is None else np.intersect1d(known, schema.series_of(block))
    )
    present = draw_present(forecaster, codes.tolist(), count) if len(codes) else {}
    for name, own in present.items():
        dims = ("series", "feature")[not schema.group : own.ndim - 1]
        sites[name] = Variable((own if schema.group else own[:, 0])[None], DRAWS, dims)
    if block is not None and (has_past := np.isin(schema.series_of(block), known)).any():
        for name, own in draw_components(forecaster, block[has_past], count).parts.items():
            every = np.full((1, count, len(block)), np.nan)
            every[..., has_past] = own
            sites[name] = Variable(every[..., order], DRAWS, (along,))
    return sites, [schema.series[code] for code in codes if schema.group]
