"""Inputs that index an array, and inputs that come as a table."""

import datetime
import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bnn_drift as bd
from tests.reference import KEY

TABLE = pd.DataFrame(
    {"note": "text", "price": [1.0, 2, 3], "shop": [0, 2, 1], "sales": [1.0, 2, 0]}
)


def shops(look_up, shop, price, sales=None):
    effect = numpyro.sample("effect", dist.Normal().expand([4]).to_event(1))
    numpyro.sample("sales", dist.Normal(look_up(effect, shop) * price), obs=sales)


def adapted(look_up, table=TABLE):
    model = functools.partial(shops, look_up)
    return bd.models.from_numpyro(model, table, table.sales, target="sales")


@pytest.fixture(scope="module")
def flt():
    return bd.Filter(adapted(lambda effect, shop: effect[shop]), bd.drift.fixed(1.0))


@pytest.mark.parametrize(
    ("look_up", "allowed"),
    [
        (lambda effect, shop: effect[shop], range(4)),
        (lambda effect, shop: jax.jit(lambda: effect[shop])(), range(4)),
        (lambda effect, shop: jax.vmap(lambda i: effect[i])(shop), range(4)),
        (lambda effect, shop: jax.checkpoint(lambda: effect[shop])(), range(4)),
        (lambda effect, shop: jax.lax.map(lambda i: effect[i], shop), range(4)),
        (
            lambda effect, shop: jax.lax.fori_loop(
                0, 2, lambda k, a: a + effect[shop + k], 0.0 * shop
            ),
            range(3),
        ),
        (
            lambda effect, shop: jax.vmap(
                lambda i: jax.lax.cond(effect[0] < 9, lambda: effect[i], lambda: effect[0])
            )(shop),
            range(4),
        ),
        (lambda effect, shop: effect[(shop + 2) // 2], range(-2, 6)),
        (lambda effect, shop: effect.reshape(2, 2)[shop // 2, shop % 2], range(4)),
        (lambda effect, shop: effect[(1.0 * shop).astype(int)], range(4)),
        (lambda effect, shop: effect[0] * jnp.asarray(np.arange(5.0))[shop], range(5)),
        (lambda effect, shop: jnp.take(effect, abs(shop)), range(-3, 4)),
        (lambda effect, shop: jnp.take(effect, shop), range(4)),
        (lambda effect, shop: jax.lax.map(effect.take, shop), range(4)),
        (lambda effect, shop: effect[jnp.take(np.array([0, 0, 1]), shop) % 4], range(3)),
        (lambda effect, shop: effect[0] * jnp.take(np.uint8([1, 2, 3]), shop), range(3)),
        (lambda effect, shop: effect[0] * jnp.take(np.arange(3) > 0, shop), range(3)),
        (lambda effect, shop: effect[0] * jnp.take_along_axis(np.arange(3), shop, 0), range(3)),
        (lambda effect, shop: effect[0] * jnp.take(np.arange(3), shop, fill_value=0), range(8)),
        (lambda effect, shop: jnp.take(effect, shop, mode="wrap"), range(-4, 8)),
        (lambda effect, shop: jnp.take(effect, jnp.where(shop < 0, shop + 4, shop)), range(-4, 4)),
        (lambda effect, shop: effect[shop % 4], range(-4, 8)),
        (lambda effect, shop: effect[jnp.clip(shop, 0, 3)], range(-4, 8)),
        (lambda effect, shop: effect.at[shop].get(mode="fill", fill_value=0), range(8)),
        (lambda effect, shop: jnp.interp(shop, jnp.arange(4.0), effect), range(-4, 8)),
    ],
)
def test_exactly_the_stray_indices_are_found(look_up, allowed):
    shop = np.arange(-4, 8)
    stray = adapted(look_up).stray_indices({"shop": shop, "price": np.ones(12)})
    assert shop[~np.asarray(stray)].tolist() == list(allowed)


def test_constant_indices_need_no_check():
    assert adapted(lambda effect, shop: effect[jnp.array([-1])] * shop).stray_indices is None


@pytest.mark.parametrize("shop", [4, -1])
def test_a_new_group_is_refused_by_row_and_value(shop, flt):
    table, state = pd.concat([TABLE] * 400 + [TABLE.assign(shop=[0, shop, 0])]), flt.init(KEY)
    for call in (
        lambda: flt.run(state, table, table.sales),
        lambda: flt.run(state, ((part, part.sales) for part in (table[:700], table[700:]))),
        lambda: flt.step(state, table, table.sales),
        lambda: flt.forecast(KEY, state, table),
    ):
        with pytest.raises(ValueError, match=rf"Row 1201 .* outside an array.*'shop'\] = {shop}"):
            call()
    with pytest.raises(ValueError, match="Row 1 makes the model index outside"):
        adapted(lambda effect, shop: effect[shop], table[-3:])


def test_under_jit_a_new_group_is_flagged_and_teaches_nothing(flt):
    x, state = {"shop": np.array([0, 4]), "price": np.ones(2)}, flt.init(KEY)
    after, info = jax.jit(flt.step)(state, x, np.ones(2))
    assert info.dropped.tolist() == [False, True]
    np.testing.assert_allclose(flt.posterior(after).mean["effect"], [0.5, 0, 0, 0], atol=1e-6)
    for values in (info.prediction, jax.jit(flt.moments)(state, x).mean):
        assert np.isnan(values).tolist() == [False, True]


def test_a_tables_columns_are_picked_by_name(flt):
    state, _ = flt.run(flt.init(KEY), TABLE[TABLE.columns[::-1]], TABLE.sales)
    exact = (TABLE.price * TABLE.sales / (1 + TABLE.price**2)).to_numpy()
    np.testing.assert_allclose(flt.posterior(state).mean["effect"][TABLE.shop.values], exact, 1e-4)
    with pytest.raises(ValueError, match=r"inputs are \['price', 'shop'\], but x is \['shop'\]"):
        flt.moments(state, TABLE[["shop", "note"]])


def test_a_table_is_a_matrix_for_a_model_that_takes_one():
    table = pd.DataFrame({"x": [1.0, 2.0], "z": [3.0, 4.0]})
    assert bd.models.from_numpyro(bd.models.linear(2), table, np.ones(2)).example_x.shape == (2,)


@pytest.mark.parametrize("other", ["text", pd.Timestamp("2024")])
def test_a_table_with_text_or_dates_is_no_matrix(other):
    def one_input(price, sales=None):
        numpyro.sample("sales", dist.Normal(numpyro.sample("b", dist.Normal()) * price), obs=sales)

    table = TABLE.assign(note=other)
    model = bd.models.from_numpyro(one_input, table, table.sales, target="sales")
    assert list(model.example_x) == ["price"]
    with pytest.raises(TypeError, match=r"columns \['note'\] hold something else"):
        bd.models.from_numpyro(bd.models.linear(4), table, table.sales)


def test_a_model_that_cannot_take_the_inputs_says_how_it_was_called():
    model, x = functools.partial(shops, None), dict(TABLE[["shop", "price"]])
    with pytest.raises(TypeError, match=r"\(shop, price, sales\).*\(price=, shop=, y=\).*target="):
        bd.models.from_numpyro(model, x, TABLE.sales)


LIBRARIES = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
TIMES = [
    datetime.date(2024, 1, 1),
    datetime.datetime(2024, 1, 1),
    datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC),
    datetime.timedelta(days=1),
    datetime.time(12),
]


@pytest.fixture(scope="module")
def plane():
    return bd.Filter(bd.models.linear(2, noise=1.0, bias=False), bd.drift.fixed(1.0))


@LIBRARIES
@pytest.mark.parametrize("time", TIMES, ids=str)
def test_times_are_never_taken_as_numbers(make, time, plane):
    table, state = make({"when": [time] * 3, "price": [1.0, 2, 3]}), plane.init(KEY)
    x, y = np.ones((3, 2)), np.ones(3)
    for call in (
        lambda: plane.step(state, table, y),
        lambda: plane.run(state, table, y),
        lambda: plane.run(state, x, y, at=table),
        lambda: plane.moments(state, table),
        lambda: plane.run(state, x, table),
    ):
        with pytest.raises(TypeError, match=r"columns \['when'\] hold something else"):
            call()
    with pytest.raises(TypeError, match=r"^y .*holds (dates or times|time spans)"):
        plane.run(state, x, table["when"])
    with pytest.raises(TypeError, match=r"^dt .*holds (dates or times|time spans)"):
        plane.run(state, x, y, dt=table["when"])


@pytest.mark.parametrize(
    "y",
    [
        [np.timedelta64(1, "D"), 1.5],
        [np.datetime64("2024-01-01"), None],
        np.ma.masked_array(np.arange(2).astype("M8[D]")),
    ],
)
def test_numpys_times_are_refused_in_any_container(y, plane):
    with pytest.raises(TypeError, match=r"holds (dates or times|time spans)"):
        plane.step(plane.init(KEY), np.ones((2, 2)), y)


@pytest.mark.parametrize(
    "make", [lambda columns: pd.DataFrame(columns).convert_dtypes(), pl.DataFrame, pa.table]
)
def test_a_null_is_a_missing_value(make, plane):
    x = make({"a": [1, None, 0, 0], "b": [False, True, True, True]})
    y = make({"y": [True, True, None, False]})["y"]
    with pytest.warns(RuntimeWarning):
        state, history = plane.run(plane.init(KEY), x, y)
    assert np.isnan(history.log_predictive).tolist() == [False, True, True, False]
    # Each weight has seen one whole row.
    np.testing.assert_allclose(plane.posterior(state).mean["w"], [0.5, 0], atol=1e-5)
    np.testing.assert_allclose(plane.posterior(state).scale["w"], 0.5**0.5, rtol=1e-4)


@LIBRARIES
def test_columns_are_picked_by_name_in_any_library(make, flt):
    table = make(TABLE.to_dict("list"))
    model = functools.partial(shops, lambda effect, shop: effect[shop])
    made = bd.models.from_numpyro(model, table, table["sales"], target="sales")
    assert made.example_x == {"price": 1.0, "shop": 0}
    state, _ = flt.run(flt.init(KEY), table, table["sales"])
    np.testing.assert_allclose(flt.posterior(state).mean["effect"], [0.5, 0, 0.8, 0], atol=1e-5)
