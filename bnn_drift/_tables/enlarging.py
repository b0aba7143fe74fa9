"""A predictor with more features or classes, which knows what the smaller one has learned."""

import dataclasses
from typing import Any

import jax
import numpy as np

from bnn_drift._filter import NEW, ZERO, spec_of, transplant
from bnn_drift._series import with_more_features
from bnn_drift._tables.categories import CATEGORY_WIDTH
from bnn_drift._tables.classifier import Classifier
from bnn_drift._tables.design import Design
from bnn_drift._tables.features import widths
from bnn_drift._tables.row_forecaster import RowForecaster
from bnn_drift.streams import standardize


def enlarged(old: Any, new: Any) -> Classifier | RowForecaster:
    """`new` has learned nothing. It has the hidden layers of `old`, and its columns come first."""
    return (_classifier if isinstance(old, Classifier) else _forecaster)(old, new)


def _forecaster(old: RowForecaster, new: RowForecaster) -> RowForecaster:
    bank = old.caught_up()
    (structure, members), design = bank.model, Design.choose(new.schema, new.settings, 1.0)
    before, after = len(old.schema.categories), len(new.schema.categories)
    features = np.arange(structure.features)
    features[len(old.schema.numeric) :] += len(new.schema.numeric) - len(old.schema.numeric)
    turn, column = np.divmod(np.arange(len(structure.slot_kinds) - 1), max(before, 1))
    slots, larger = np.append(0, 1 + turn * after + column), design.structure
    if len(turn):
        last = larger.tables[-1]._replace(size=int(slots.max()))
        larger = dataclasses.replace(larger, tables=(*larger.tables[:-1], last))
    belief = with_more_features(structure, larger, members, bank.beliefs[0], features, slots)
    design = dataclasses.replace(design, structure=larger, members=members)
    nothing = np.zeros((0, new.schema.width))
    bank = dataclasses.replace(bank, waiting=nothing, design=design, beliefs=[belief])
    return RowForecaster(new.schema, new.settings, bank)


def _classifier(old: Classifier, new: Classifier) -> Classifier:
    inputs, outputs = _inputs(old, new), np.arange(len(new.schema.classes))
    if new.settings.likelihood != old.settings.likelihood:
        # One logit is that of the second class against the first.
        outputs = np.append([ZERO, 0], np.full(len(outputs) - 2, NEW))
    else:
        outputs = np.where(outputs < len(old.schema.classes), outputs, NEW)
    sources, theirs = {}, spec_of(old.flt).model.template
    for name, site in spec_of(new.flt).model.template.items():
        axes = [np.arange(size) for size in site.shape]
        if name in ("linear/w", "layer0/w"):
            axes[0] = inputs
        if name.startswith(("linear/", "output/")):
            axes[-1] = outputs[: site.shape[-1]]
        sources[name] = (
            _positions(axes, theirs[name].shape) if name in theirs else np.full(site.shape, NEW)
        )
    # A class that has not come in all these rows is rare so far.
    shifts = {"linear/b": -float(np.log(old.past["clock"]["rows"]))}
    state = transplant(spec_of(new.flt), new.state, old.state, sources, shifts)
    return dataclasses.replace(new, state=state, past=_past(old, new))


def _positions(axes: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    if not axes:
        return np.zeros((), int)
    grid = np.array(np.meshgrid(*axes, indexing="ij"))
    flat = np.ravel_multi_index(tuple(grid.clip(0)), shape)
    return np.where(
        (grid == NEW).any(axis=0), NEW, np.where((grid == ZERO).any(axis=0), ZERO, flat)
    )


def _inputs(old: Classifier, new: Classifier) -> np.ndarray:
    """Which of the old inputs each new one is: the numbers, the categories, and then the lags."""

    def parts(own: Classifier) -> list[np.ndarray]:
        numbers, categories = len(own.schema.numeric), CATEGORY_WIDTH * len(own.schema.categories)
        return np.split(
            np.arange(widths(own.schema, own.settings)[0]), [numbers, numbers + categories]
        )

    before = parts(old)
    if new.settings.likelihood != old.settings.likelihood:
        before[-1] = before[-1][:0]  # the lags of two classes are of another kind
    pairs = zip(before, parts(new), strict=True)
    return np.concatenate([np.append(a, np.full(len(b) - len(a), NEW)) for a, b in pairs])


def _past(old: Classifier, new: Classifier) -> dict[str, Any]:
    """The new columns have had no value so far, and the new classes no row."""
    columns = len(new.schema.numeric) - len(old.schema.numeric)
    classes = len(new.schema.classes) - len(old.schema.classes)

    def padded(own: np.ndarray, blank: Any, rows: int = 0, by: int = columns) -> np.ndarray:
        room = [(0, rows)] * (own.ndim - 1) + [(0, by)]
        return np.pad(own, room, constant_values=np.ravel(blank)[0]) if own.ndim else own

    blank = standardize(np.full((1, 1), np.nan)).state
    past = old.past | {"features": jax.tree.map(padded, old.past["features"], blank)}
    if known := past.get("prototypes"):
        past["prototypes"] = {
            name: padded(known[name], 0, classes) for name in ("mean", "variance")
        }
        past["prototypes"]["count"] = padded(known["count"], 0, classes, 0)
        past["prototypes"]["waiting"] = padded(known["waiting"], 0)
    return past
