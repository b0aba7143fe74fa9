"""What the series of a panel tell about each other, by empirical Bayes."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from bnn_drift._series.belief import Belief, triangle, units, unpack
from bnn_drift._series.mixture import weights_of
from bnn_drift.models import series
from bnn_drift.models.series import Kind

_FEWEST, _MOST_NUMBERS = 2, 20_000_000
_NOISE_ROWS, _YOUNG = 2, 10
"""The others' noise counts as so many rows, in a series with fewer than so many."""
_SHARED = {Kind.SLOPE: np.inf, Kind.SHORT_CYCLE: 24, Kind.LONG_CYCLE: 400, Kind.EFFECT: np.inf}
"""The kinds that are shared, and the rows after which a series goes by its own."""


class Prepared(NamedTuple):
    """Series' beliefs, ready to be drawn from. Each field has a leading axis of series."""

    belief: Belief
    factor: Any
    """A square root of each member's covariance, in the units of its mean."""
    weights: Any
    zero_weights: Any


@dataclasses.dataclass(frozen=True)
class Population:
    weights: np.ndarray
    """The members' prior weights."""
    mean: np.ndarray
    variance: np.ndarray
    """Of the joint states among the series, as shares of their levels. Infinite if unshared."""
    log_noise: float


def _shares(structure: series.Structure, members: series.Members, belief: Belief) -> Any:
    """What makes a member's states and its noise comparable with those of other series."""
    guess, reach = belief.guess, belief.seen.columns.reach
    level = np.maximum(abs(1 + members.power * guess.mean[..., 0]), np.sqrt(guess.noise))
    each = np.ones((len(reach), structure.size))
    each[:, structure.places["effects"]] = np.where(reach > 0, reach, 1)
    return 1 / (level[..., None] * each[:, None, : structure.joint]), 1 / level


def population(
    structure: series.Structure, members: series.Members, beliefs: list[np.ndarray]
) -> Population | None:
    """From an even sample of the series that have varied, if there are several."""
    if len(beliefs) < _FEWEST:
        return None
    sample = np.stack(beliefs[:: 1 + len(beliefs) * len(beliefs[0]) // _MOST_NUMBERS])
    count, joint = len(members.power), structure.joint
    sample = sample[unpack(structure, count, sample, whole=False).guess.count[:, 0] > 0]
    if len(sample) < _FEWEST:
        return None
    belief = unpack(structure, count, sample, whole=False)
    guess, own = belief.guess, weights_of(belief.guess.evidence)[0]
    prior = own.sum(axis=0) + 10 / own.shape[1]
    weights = np.pad(own, [(0, 0), (0, series.ZERO_MEMBERS)])

    shares, noise_shares = _shares(structure, members, belief)
    means = guess.mean[..., :joint] * shares
    mean = np.einsum("sm,smd->sd", weights, means)
    doubts = guess.covariance[..., triangle(joint).diagonal()] * guess.noise[..., None] * shares**2
    doubt = np.einsum("sm,smd->sd", weights, doubts + (means - mean[:, None]) ** 2) + 1e-12
    # A feature that has never moved in a series says nothing there.
    effects = np.arange(structure.size)[structure.places["effects"]]
    has_moved = np.ones(mean.shape, bool)
    has_moved[:, effects[effects < joint]] = belief.seen.columns.reach[:, effects < joint] > 0
    between = mean.var(axis=0) + 1e-12
    for _ in range(10):
        precision = has_moved / (doubt + between) + 1e-12
        centre = (precision * mean).sum(axis=0) / precision.sum(axis=0)
        trust = between * precision
        # Two series' worth of a spread of half the effect, as few series would show none by chance.
        spread = (trust * ((mean - centre) ** 2 + trust * doubt)).sum(axis=0) + centre**2 / 2
        between = spread / (trust.sum(axis=0) + 2) + 1e-12
    is_shared = np.isin(structure.kinds[:joint], list(_SHARED))
    log_noise = (weights * np.log(guess.noise * noise_shares**2)).sum(axis=1)
    return Population(
        weights=prior / prior.sum(),
        mean=centre,
        variance=np.where(is_shared, between + 1 / precision.sum(axis=0), np.inf),
        log_noise=np.average(log_noise, weights=guess.count[:, 0]),
    )


def _borrowing(
    structure: series.Structure,
    members: series.Members,
    belief: Belief,
    others: Population,
    unit: np.ndarray,
    covariance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The joint states' mean and covariance, had the others been the prior."""
    (at,), mean = (
        np.nonzero(np.isfinite(others.variance)),
        belief.guess.mean[..., : structure.joint],
    )
    kinds, shares = structure.kinds[at], _shares(structure, members, belief)[0][..., at]
    usual, variance = others.mean[at] / shares, others.variance[at] / shares**2
    spans = np.array([_SHARED[kind] for kind in kinds])
    age = 1 + np.minimum(belief.seen.rows[:, None, None] / spans, 100) ** 4
    across = covariance[..., at, :]
    across[:, -series.ZERO_MEMBERS :] = 0
    own = across[..., at].diagonal(0, -2, -1)

    # Moving a prior's mean moves the posterior's by its covariance over the prior's.
    prior = members.prior[:, kinds] * unit[..., at] ** 2
    pull = (usual / age * (kinds != Kind.SLOPE)) @ np.linalg.pinv(
        structure.kernel[np.ix_(at, at)], 1e-9
    )
    mean = (
        mean
        + ((pull / np.maximum(np.maximum(prior, own), 1e-100))[..., None, :] @ across)[..., 0, :]
    )

    # A series borrows only what it knows less well than the others differ. They may differ in
    # kind, and a Gaussian would then pull the unlike ones too far.
    variance *= age * (1 + (variance / (own + 1e-6 * variance)) ** 2)
    gain = np.linalg.solve(across[..., at] + np.eye(len(at)) * variance[..., None], across)
    mean += ((usual - mean[..., at])[..., None, :] @ gain)[..., 0, :]
    return mean, covariance - across.swapaxes(-1, -2) @ gain


def prepared(
    structure: series.Structure,
    members: series.Members,
    packed: np.ndarray,
    others: Population | None,
) -> Prepared:
    belief, joint = unpack(structure, len(members.power), packed), structure.joint
    guess, (weights, zero_weights) = belief.guess, weights_of(belief.guess.evidence)
    mean, noise, count = guess.mean.copy(), guess.noise, guess.count
    if others is not None:
        weights = weights * others.weights / (weights @ others.weights)[:, None]
        is_amount = np.arange(len(members.power)) < weights.shape[1]
        lent = _NOISE_ROWS * (belief.seen.rows[:, None] < _YOUNG) * is_amount
        usual = np.exp(others.log_noise) / _shares(structure, members, belief)[1] ** 2
        noise, count = noise * (usual / noise) ** (lent / (count + _NOISE_ROWS)), count + lent
    unit = units(structure, noise[..., None], np)[..., :joint]
    covariance = guess.covariance * unit[..., None] * unit[..., None, :]
    if others is not None:
        mean[..., :joint], covariance = _borrowing(
            structure, members, belief, others, unit, covariance
        )
    # Cholesky's method would refuse the many that are singular: a cycle's knots add up to 0.
    scale = np.sqrt(np.maximum(covariance.diagonal(0, -2, -1), 1e-200))[..., None]
    values, vectors = np.linalg.eigh(covariance / scale / scale.swapaxes(-1, -2))
    factor = scale * vectors * np.sqrt(values.clip(0, joint))[..., None, :]
    guess = guess._replace(mean=mean, noise=noise, count=count, covariance=None)
    return Prepared(belief._replace(guess=guess), factor, weights, zero_weights)
