"""One row of one series: each member drifts, predicts, and takes a Kalman update."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._series import columns, surprises, tuning
from bnn_drift._series.belief import Belief, Guess, Seen, lag_places, loudness, units
from bnn_drift._series.covariance import Covariance
from bnn_drift.models import series
from bnn_drift.models.series import Kind

_EVIDENCE_KEPT, _FARTHEST_BEHIND = 0.998, 30.0
"""So that any member can take over within a few rows, at any age."""
_ROWS_FOR_TAILS, _ALIKE = 60, 1.2
_JUMPING = [Kind.SHORT_CYCLE, Kind.LONG_CYCLE, Kind.SLOT, Kind.SPAN, Kind.STEP, Kind.CATEGORY]


class Said(NamedTuple):
    """The predictive of a row. The fields before `rows` have an axis of members."""

    mean: Any
    doubt: Any
    """The variance that is owed to the states, on the warped scale."""
    noise: Any
    """That of the row's disturbances, if they are of the usual size."""
    count: Any
    tails: Any
    evidence: Any
    moved: Any
    """The variance that the level gained in this step, in units of the noise's."""
    wild: Any
    """The probability that the target was left out."""
    rows: Any
    first: Any
    highest: Any
    is_signed: Any
    has_fractions: Any
    has_zeros: Any


def step(
    structure: series.Structure, members: series.Members, belief: Belief, row: series.Row
) -> tuple[Belief, Said]:
    seen, y = belief.seen, row.target
    count, is_known = seen.step + jnp.round(series.steps_since(seen.time, row)), ~jnp.isnan(y)
    is_place = jnp.arange(structure.memory) == count % structure.memory
    now = Seen(
        time=jnp.fmax(seen.time, row.time),
        step=count,
        rows=seen.rows + is_known,
        first=jnp.where(is_known & (seen.first == 0), y, seen.first),
        highest=jnp.fmax(seen.highest, y),
        is_signed=jnp.maximum(seen.is_signed, y < 0),
        has_fractions=jnp.maximum(seen.has_fractions, y % 1 > 0),
        has_zeros=jnp.maximum(seen.has_zeros, y == 0),
        stamps=jnp.where(is_place, count, seen.stamps),
        slots=row.slots.astype(float),
        columns=columns.updated(seen.columns, row.features),
    )
    row = row._replace(features=columns.believable(now.columns, row.features))
    of_zeros = np.arange(len(members.power))[::-1] < series.ZERO_MEMBERS
    each = jax.vmap(functools.partial(_member_step, structure, row, seen, now))
    guess, said = each(members, of_zeros, belief.guess)
    tops = [jnp.max(guess.evidence, where=own, initial=-jnp.inf) for own in (of_zeros, ~of_zeros)]
    evidence = jnp.maximum(guess.evidence - jnp.where(of_zeros, *tops), -_FARTHEST_BEHIND)
    facts = (getattr(seen, name) for name in Said._fields[len(said) :])
    return Belief(now, guess._replace(evidence=evidence)), Said._make([*said, *facts])


def _spread(structure: series.Structure, values: Any, part: str, fill: float = 0) -> jax.Array:
    """A vector for all the states, with these values from that part on."""
    start = structure.places[part].start
    after = len(structure.kinds) - start - len(values)
    return jnp.pad(values, (start, after), constant_values=fill)


def _drifted(
    structure: series.Structure,
    row: series.Row,
    seen: Seen,
    now: Seen,
    member: series.Members,
    rates: jax.Array,
    guess: Guess,
) -> tuple[jax.Array, Covariance, series.Motion]:
    """The states that bear on the row, without the core's disturbances of this step."""
    spread, joint = functools.partial(_spread, structure), structure.joint
    steps, level = series.steps_since(seen.time, row), spread(jnp.ones(1), "level")
    motion, (effects, _, doubts) = series.motion(member, steps), guess.table[row.slots].T
    mean, variance = jnp.append(guess.mean, effects), jnp.append(guess.variance, doubts)

    # An effect follows its feature into a larger unit, but gets no wider than its prior.
    growth = jnp.where(seen.columns.reach > 0, now.columns.reach / seen.columns.reach, 1).clip(1)
    present = jnp.append(jnp.diagonal(guess.covariance), variance)[structure.places["effects"]]
    wider = jnp.clip(jnp.sqrt(member.prior[Kind.EFFECT] / (present + 1e-300)), 1, growth)
    # A column that starts anew takes its effect with it, and moves the origin of the level.
    is_anew = now.columns.count < seen.columns.count
    renewed = member.prior[Kind.EFFECT] * (spread(is_anew, "effects") + level * is_anew.any())
    kept = spread(motion.kept, "level", 1) * ~spread(is_anew, "effects")
    factor = kept * spread(wider, "effects", 1)
    rise = motion.climb * mean[1] + structure.steps_between(guess.table[:, 0], seen.slots, row)
    mean = mean * kept * spread(wider**2 / growth, "effects", 1) + level * rise

    gained = rates * jnp.where(structure.kinds >= Kind.SLOT, 1, steps)
    # Only this triangle is kept between calls, and the other may have been rounded differently.
    matrix = jnp.where(np.tri(joint, dtype=bool), guess.covariance.T, guess.covariance)
    covariance = Covariance(
        joint=matrix,
        factor=factor,
        kernel=structure.kernel,
        rates=gained / structure.widths,
        diagonal=renewed + jnp.pad(factor[joint:] ** 2 * variance + gained[joint:], (joint, 0)),
    )
    with_slope = factor[:joint] * matrix[1]
    with_slope += level[:joint] * motion.climb * matrix[1, 1] / 2
    return mean, covariance.plus(level, motion.climb * with_slope), motion


def _member_step(
    structure: series.Structure,
    row: series.Row,
    seen: Seen,
    now: Seen,
    member: series.Members,
    of_zeros: Any,
    guess: Guess,
) -> tuple[Guess, tuple[jax.Array, ...]]:
    kinds, size, spread = structure.kinds, structure.size, functools.partial(_spread, structure)
    member, rates = tuning.tuned(structure, member, guess.tuning)
    mean, covariance, motion = _drifted(structure, row, seen, now, member, rates, guess)

    # Predict. From here on, errors and variances are in units of the noise.
    features, level = columns.scaled(now.columns, row.features), spread(jnp.ones(1), "level")
    places, has_lag = lag_places(structure, seen.stamps, now.step)
    lagged = guess.residuals[places] * has_lag
    value, gradient = structure.regressors(row, features, lagged, mean)
    unit, scale = units(structure, guess.noise), jnp.sqrt(guess.noise)
    is_new = jnp.append(np.ones(size, bool), row.slots != seen.slots)
    is_step, is_lag = (kinds == Kind.STEP) * is_new, kinds == Kind.LAG
    h = gradient * unit / scale + is_step
    loud, loud_inputs = loudness(guess, row, features)
    shocks, swerve = loud * spread(motion.shocks, "level"), spread(motion.swerve[None], "slope")
    with_states, with_shocks = covariance.times(h), shocks * h + loud * swerve
    doubt, noise = jnp.maximum(h @ with_states, 0), loud * member.white + shocks @ h**2

    # A member for amounts learns from its error, and one for zeros from the side that it was on.
    y, slope = series.warped(row.target, member.power, now.first)
    is_known, side = ~jnp.isnan(row.target), jnp.where(row.target == 0, -1, 1)
    is_amount = is_known & (row.target != 0) & ~of_zeros
    learns, deviation = is_amount & ~jnp.isnan(y), jnp.sqrt(doubt + noise)
    log_chance, pull, lost = surprises.probit(side * value / deviation)
    error = jnp.where(learns, (y - value) / scale, of_zeros * is_known * side * pull * deviation)
    rounding = jnp.where(learns & (now.has_fractions == 0), slope**2 / 12 / guess.noise, 0)

    # A feature that is always on cannot be told from the level, so only a rare one jumps alone.
    may_jump = np.isin(kinds, _JUMPING) * is_new + level * member.jumps
    may_jump += spread((1 - now.columns.busy) ** 4, "effects")
    alarms = jnp.append(guess.alarms, guess.table[row.slots, 1])
    excess = functools.partial(surprises.excess, error, count=guess.count + 1e9 * of_zeros)
    jumps = may_jump * surprises.jumps(jnp.sign(h) * excess(doubt + noise), alarms / scale)
    running = surprises.jumps(abs(excess(doubt + noise)), abs(alarms[0]) / scale)
    jumps += member.restarts * running * (spread(3 * now.columns.busy, "effects") + level)
    # States that jumped after far greater noise would overshoot for many rows. A step repeats.
    sizes = jnp.sqrt(jnp.stack([error**2 / (doubt + noise), guess.surprise / guess.noise]))
    jumps *= (sizes.min() < member.farthest) | (sizes.max() < _ALIKE * sizes.min())
    settled, is_judged = doubt + jumps @ h**2, learns & (guess.count > 0)
    # A jump of the level raises the alarm of the step and of the span in which it came.
    has_jumped, is_span = jumps[0] > 0, kinds == Kind.SPAN
    left = jnp.sign(h) * excess(settled + noise)
    left = jnp.where(is_step | is_span, has_jumped * error, left)
    is_heard = (h != 0) & (is_new | is_span & has_jumped) & (learns | of_zeros & is_known)
    alarms = jnp.where(is_heard, scale * left, alarms)

    weigh = functools.partial(surprises.weigh, noise=noise, tails=guess.tails, count=guess.count)
    score = weigh(error, doubt + rounding).log_density + jnp.log(slope / scale)
    score = jnp.where(learns, score * is_judged, -_FARTHEST_BEHIND * 30 * is_amount)
    wild, is_large, larger = (own * is_judged for own in weigh(error, settled + rounding)[1:])

    total = settled + noise * (1 + larger)
    precision = jnp.where(of_zeros, 1, learns * (1 - wild)) / total

    # The noise. Two surprises running that no jump explains are a jump of its own.
    surprise = error**2 / (settled + noise)
    repeated = jnp.minimum(surprise, guess.surprise / guess.noise)
    square = jnp.maximum(error**2 * precision + wild, repeated * (repeated > 9))
    # A row that the states could explain in any way does not come between the two.
    shows_noise = (settled < 10 * noise) | (surprise > 9)
    counts = is_judged | (learns & (abs(error) * scale > 1e-9))
    count = jnp.minimum(guess.count + counts, 2 * member.memory)
    ratio = 1 + (square - 1) / jnp.minimum(count, member.memory)
    ratio = jnp.where(counts, ratio, jnp.where(learns, 0.7, 1))
    tails = guess.tails + is_judged * (is_large - guess.tails) / _ROWS_FOR_TAILS
    louder = counts * (jnp.minimum(square, 6) - 1 - guess.loudness @ loud_inputs / 20)

    # Update. An error that shows the noise to be larger says less of a state that has no unit.
    with_all = with_states + with_shocks * (1 + larger) + jumps * h
    trust = jnp.where(structure.is_unitless, 1 / jnp.maximum(ratio, 1), 1)
    moved = trust * unit * with_all * precision * error
    mean += moved + level * (moved @ is_step)
    removed = with_all * jnp.sqrt(precision * jnp.where(of_zeros, is_known * lost, 1))
    # What the lags foresaw was a disturbance too, and lasts as far as one does.
    echo, lasting = lagged @ mean[structure.places["lags"]], with_shocks / noise
    if structure.lags:
        of_lags = h * is_lag
        with_echo = covariance.times(of_lags) - removed * (removed @ of_lags)
        covariance = covariance.plus(lasting, with_echo + lasting * (with_echo @ of_lags) / 2)
    covariance = covariance.plus(level, loud * (1 + larger) * swerve)
    joint, variance = covariance.settled(jumps + shocks * (1 + larger), removed)
    mean += lasting * echo
    # What jumps have added beyond the prior is in the target's units: a jump of the noise keeps it.
    beyond = jnp.diagonal(guess.covariance) / (member.prior[kinds[: structure.joint]] + 10)
    shrink = jnp.clip(beyond.max(), 1, jnp.maximum(ratio / 2, 1))

    whole = abs(echo + error * scale)
    residual = scale * jnp.clip(error, -3 * total**0.5, 3 * total**0.5) * noise * precision
    residual = learns * jnp.clip(echo + residual, -whole, whole)
    is_place = jnp.arange(structure.memory) == now.step % structure.memory
    slots = jnp.stack([mean[size:], alarms[size:], variance[size - structure.joint :]], axis=1)
    later = Guess(
        evidence=guess.evidence * jnp.where(is_known, _EVIDENCE_KEPT, 1)
        + jnp.where(of_zeros, is_known * log_chance, score),
        noise=jnp.maximum(guess.noise * jnp.maximum(ratio, rounding / 100), 1e-18 * (1 + value**2)),
        count=count,
        tails=jnp.clip(tails, member.tails / 8, 0.5),
        surprise=jnp.where(learns & shows_noise, surprise * guess.noise, guess.surprise),
        loudness=guess.loudness + member.loudness_rate * louder * loud_inputs,
        residuals=jnp.where(is_place, residual, guess.residuals),
        mean=mean[:size],
        alarms=alarms[:size],
        tuning=tuning.updated(
            structure,
            member,
            guess.tuning,
            motion=motion,
            before=guess.mean,
            gradient=gradient,
            gain=unit / scale * with_all * precision,
            error=error * scale,
            precision=precision / guess.noise * learns * (guess.count > 2),
        ),
        variance=variance[: size - structure.joint] / shrink,
        covariance=joint * (1 / shrink),
        table=guess.table.at[row.slots].set(slots),
    )
    predictive = value, doubt * guess.noise, noise * guess.noise, guess.count, guess.tails
    return later, (*predictive, guess.evidence, motion.shocks[0] + jumps[0], wild)
