"""A belief, carried over to a model with more features."""

import numpy as np

from bnn_drift._series.belief import blank, pack, unpack
from bnn_drift.models import series


def with_more_features(
    old: series.Structure,
    new: series.Structure,
    members: series.Members,
    packed: np.ndarray,
    features: np.ndarray,
    slots: np.ndarray,
) -> np.ndarray:
    """`features` and `slots` say where each of the old ones now lies. There are no cycles."""
    count, moved = len(members.power), {"effects": features}
    if old.hidden:
        rows, units = np.append(features, new.features)[:, None], old.hidden[0]
        moved["layer0"] = (rows * units + np.arange(units)).ravel()
    parts = old.parts.values()
    at = np.concatenate(
        [new.places[n].start + moved.get(n, np.arange(size)) for n, _, size in parts]
    )
    (seen, guess), (room, guesses) = (
        unpack(old, count, packed),
        unpack(new, count, blank(new, members, 0)),
    )
    for column, own in zip(room.columns, seen.columns, strict=True):
        column[features] = own
    guesses.mean[:] = 0  # so that a new feature starts with no effect through the network
    guesses.mean[:, at], guesses.alarms[:, at] = guess.mean, guess.alarms
    guesses.tuning.derivatives[..., at] = guess.tuning.derivatives
    guesses.loudness[:, features], guesses.table[:, slots] = guess.loudness, guess.table

    variances = np.hstack([guess.covariance.diagonal(0, 1, 2), guess.variance])
    is_joint = at < new.joint  # states only move further back
    guesses.variance[:, at[~is_joint] - new.joint] = variances[:, ~is_joint]
    (stay,) = np.nonzero(is_joint)
    guesses.covariance[:, *np.ix_(at[stay], at[stay])] = guess.covariance[:, *np.ix_(stay, stay)]
    grown = ("loudness", "mean", "alarms", "variance", "covariance", "table")
    guess = guess._replace(
        tuning=guess.tuning._replace(derivatives=guesses.tuning.derivatives),
        **{name: getattr(guesses, name) for name in grown},
    )
    return pack((seen._replace(columns=room.columns, slots=room.slots), guess), np)
