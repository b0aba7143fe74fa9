"""A classifier's inputs and lags, and the baselines, without a filter."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest

from bnn_drift._reading import TARGET, Format, Roles, read
from bnn_drift._tables import Settings
from bnn_drift._tables.clock import read_clock
from bnn_drift._tables.features import encode
from bnn_drift._tables.memory import VALUE, Memory


@pytest.fixture
def parsed(tmp_path):
    def parsed(frame, **roles):
        rows = read(frame, Format(), Roles(target="y", **roles))
        return next(rows.blocks(rows.count)), rows.schema

    return parsed


def settings(likelihood="categorical", **given):
    return Settings(likelihood=likelihood, hidden=[], covariance="full", **given)


def shops():
    """Three series, hour by hour, with rows and targets missing."""
    random = np.random.default_rng(0)
    hours = pd.date_range("2024-01-01", periods=400, freq="h")
    frame = pd.MultiIndex.from_product([hours, ["a", "b", "c"]], names=["t", "shop"]).to_frame(
        False
    )
    y = random.integers(3, size=1200)
    frame = frame.assign(
        x=random.normal(size=1200), y=np.where(random.random(1200) < 0.1, np.nan, y)
    )
    return frame[random.random(1200) < 0.9]


@pytest.mark.parametrize("horizon", [1, 30])
def test_encoding_in_pieces_equals_encoding_at_once(horizon, parsed):
    block, schema = parsed(shops(), time="t", group="shop", task="classification")
    chosen, past = settings(horizon=horizon), {}

    def described(encoded):
        baselines = encoded.memory.baselines(dated=True)
        return np.column_stack([encoded.inputs()[0], encoded.timing.dt, *baselines])

    whole = described(encode(block, schema, chosen, {})[0])
    for start, stop in itertools.pairwise([0, 1, 2, 50, 51, 700, len(block)]):
        before = jax.tree.map(np.copy, past)
        piece, later = encode(block[start:stop], schema, chosen, past)
        np.testing.assert_array_equal(described(piece), whole[start:stop])
        jax.tree.map(np.testing.assert_array_equal, past, before)
        past = later


@pytest.mark.parametrize("horizon", [1, 5])
def test_lags_are_found_by_time_in_the_rows_own_series(horizon, parsed):
    frame = shops()
    block, schema = parsed(frame, time="t", group="shop", task="classification")
    encoded, _ = encode(block, schema, settings(lags=[5, 24], horizon=horizon), {})
    by_time = frame.set_index(["t", "shop"]).y
    for column, lag in enumerate([5, 24]):
        expected = by_time.reindex(zip(frame.t - pd.Timedelta(hours=lag), frame.shop, strict=True))
        found = encoded.memory.entries[encoded.groups[column][:, 0], VALUE]
        np.testing.assert_array_equal(found[20:], expected[20:])


@pytest.mark.parametrize(
    ("spacing", "season"),
    [("15min", 96), ("h", 24), ("D", 7), ("B", 5), ("W", 52), ("MS", 12), ("QS", 4)],
)
def test_the_season_suits_the_spacing(spacing, season, parsed):
    frame = pd.DataFrame({"t": pd.date_range("1990-01-01", periods=300, freq=spacing)})
    block, schema = parsed(frame.assign(y=np.arange(300) + 0.5), time="t")
    timing, _ = read_clock(block, schema, settings(), {})
    last, seasonal = Memory(block[:, TARGET], timing, None).baselines(dated=True)
    np.testing.assert_array_equal((block[:, TARGET] - last)[1:], 1)
    np.testing.assert_array_equal((block[:, TARGET] - seasonal)[150:], season)


def test_late_categories_are_told_apart_and_a_constant_says_nothing(parsed):
    names = [f"shop {row // 3}" for row in range(120)]
    block, schema = parsed(pd.DataFrame({"constant": 7, "shop": names, "y": [*"ab"] * 60}))
    x, _ = encode(block, schema, settings("bernoulli", lags=[]), {})[0].inputs()
    assert not x[:, 0].any()
    assert len(np.unique(x[:, 1:], axis=0)) == 40


def test_gaps_become_dt(parsed):
    frame = pd.DataFrame({"t": [0, 60, 120, 120, 420], "y": [1, None, 0, 1, 1]})
    block, schema = parsed(frame, time="t")
    encoded, _ = encode(block, schema, settings("bernoulli"), {})
    np.testing.assert_array_equal(encoded.timing.dt, [0, 1, 1, 0, 5])
    np.testing.assert_array_equal(encoded.memory.baselines(dated=False)[0], [np.nan, 1, 1, 0, 1])
    encoded, _ = encode(block, schema, settings("bernoulli", time_unit=30.0), {})
    np.testing.assert_array_equal(encoded.timing.dt, [0, 2, 2, 0, 10])
