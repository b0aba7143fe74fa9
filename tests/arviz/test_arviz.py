"""These run under whichever ArviZ is installed; CI has one of each major version."""

import dataclasses
import datetime
import decimal
import functools

import arviz as az
import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from flax import nnx
from matplotlib import pyplot
from numpyro.contrib.module import random_nnx_module
from scipy import stats

import bnn_drift as bd

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("ignore:(?s).*major refactor:FutureWarning")

NEW = int(az.__version__.split(".")[0]) >= 1
KEY, ROWS, DRAWS = jax.random.key(0), 12, 1000
RNG = np.random.default_rng(0)
X = {"features": np.float32(RNG.normal(size=(ROWS, 2))), "price": np.float32(RNG.normal(size=ROWS))}
Y = np.float32(X["features"] @ [1.0, -0.5] + X["price"] + 0.5 * RNG.normal(size=ROWS))
DAYS = pd.date_range("2024-01-01", periods=ROWS)


def regression(features, price, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 2.0).expand([2]).to_event(1))
    gamma = numpyro.sample("gamma", dist.LogNormal(0.0, 0.1))
    numpyro.deterministic("total", w.sum())
    mu = numpyro.deterministic("mu", features @ w + jnp.log(gamma) * price)
    numpyro.sample("sales", dist.Normal(mu, 0.5), obs=y)


@functools.cache
def fitted():
    model = bd.models.from_numpyro(regression, X, Y)
    rules = [bd.drift.fixed(1.0), bd.drift.fixed(0.5)]
    flt = bd.Filter(model, rules, bd.inference.gauss_newton("full", num_steps=1))
    return flt, *flt.run(flt.init(KEY), X, Y, num_samples=20, record=["w"], max_records=4)


def export(state=None, **options):
    flt, own, _ = fitted()
    options = {"x": X, "y": Y, "num_samples": DRAWS} | options
    return bd.to_arviz(flt, own if state is None else state, key=KEY, **options)


@functools.cache
def hand_written():
    return export(
        history=fitted()[2],
        log_likelihood=True,
        coords={"feature": ["sun", "rain"], "day": DAYS, "step": DAYS},
        dims={"w": ["feature"], "sales": ["day"], "features": ["day", "feature"]},
    )


@functools.cache
def flax_network():
    net = nnx.Sequential(
        nnx.Linear(2, 2, rngs=nnx.Rngs(0)), nnx.tanh, nnx.Linear(2, 1, rngs=nnx.Rngs(1))
    )

    def network(x, y=None):
        forward = random_nnx_module("net", net, dist.Normal())
        numpyro.sample("y", dist.Normal(forward(x)[:, 0], 0.5), obs=y)

    flt = bd.Filter(bd.models.from_numpyro(network, X["features"], Y), bd.drift.fixed(0.99))
    return bd.to_arviz(flt, flt.init(KEY), key=KEY, x=X["features"], y=Y, num_samples=100)


def groups(idata):
    if NEW:
        return {name: child.to_dataset() for name, child in idata.children.items()}
    return {name: idata[name] for name in idata.groups()}


def draws_of(idata, group, name):
    return idata[group][name].values[0]


def kalman():
    """The exact posterior of (w, log gamma) without drift, and the design matrix."""
    design = np.column_stack([X["features"], X["price"]])
    covariance = np.linalg.inv(np.diag([0.25, 0.25, 100.0]) + design.T @ design / 0.25)
    return covariance @ design.T @ Y / 0.25, covariance, design


def test_the_object_is_native_and_has_every_group():
    idata = hand_written()
    assert type(idata) is (xr.DataTree if NEW else az.InferenceData)
    assert set(groups(idata)) == {
        *("posterior", "prior", "posterior_predictive", "prior_predictive", "log_likelihood"),
        *("observed_data", "constant_data", "drift", "posterior_path"),
        *("unconstrained_posterior", "predictions"),
    }
    assert "log_likelihood" not in groups(export())


def test_coords_and_dims_label_the_variables():
    idata = hand_written()
    assert dict(idata.posterior["w"].sizes) == {"chain": 1, "draw": DRAWS, "feature": 2}
    assert list(idata.prior["feature"].values) == ["sun", "rain"]
    for variable in (
        idata.posterior["mu"],
        idata.posterior_predictive["sales"],
        idata.log_likelihood["sales"],
        idata.constant_data["price"],
    ):
        np.testing.assert_array_equal(variable["day"], DAYS)
    rain = idata.constant_data["features"].sel(feature="rain")
    np.testing.assert_array_equal(rain, X["features"][:, 1])
    np.testing.assert_array_equal(idata.observed_data["sales"], Y)
    assert export().constant_data["features"].dims == ("row", "features_dim_1")


def test_the_posterior_is_the_exact_one_with_its_deterministic_sites():
    idata, (mean, covariance, design) = export(member=0), kalman()
    w, gamma, total, mu = (draws_of(idata, "posterior", n) for n in ("w", "gamma", "total", "mu"))
    latents = np.column_stack([w, np.log(gamma)])
    whitened = (latents - mean) @ np.linalg.cholesky(np.linalg.inv(covariance))
    np.testing.assert_allclose(whitened.mean(0), 0, atol=0.12)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=0.15)
    np.testing.assert_allclose(total, w.sum(1), atol=1e-5)
    np.testing.assert_allclose(mu, latents @ design.T, atol=1e-5)


def test_the_prior_groups_follow_the_model():
    idata = hand_written()
    gamma, w, mu = (draws_of(idata, "prior", name) for name in ("gamma", "w", "mu"))
    assert stats.kstest(gamma, stats.lognorm(0.1).cdf).pvalue > 0.01
    assert stats.kstest(w.ravel(), stats.norm(0, 2).cdf).pvalue > 0.01
    noise = draws_of(idata, "prior_predictive", "sales") - mu
    assert stats.kstest(noise.ravel(), stats.norm(0, 0.5).cdf).pvalue > 0.01


def test_the_log_likelihood_is_each_draws_and_missing_rows_are_left_out():
    y = np.where(np.arange(ROWS) == 3, np.nan, Y)
    idata = export(y=y, log_likelihood=True)
    expected = stats.norm(draws_of(idata, "posterior", "mu"), 0.5).logpdf(np.delete(y, 3))
    np.testing.assert_allclose(draws_of(idata, "log_likelihood", "sales"), expected, atol=1e-3)
    np.testing.assert_array_equal(idata.observed_data["sales"], np.delete(y, 3))
    np.testing.assert_array_equal(idata.posterior_predictive["row"], np.delete(np.arange(ROWS), 3))


def test_predictions_always_mix_the_members_and_parameters_do_unless_one_is_named():
    state = fitted()[1]
    apart = state._belief.mean | {"w": jnp.array([[-50.0, 0.0], [50.0, 0.0]])}
    state = dataclasses.replace(
        state,
        _belief=dataclasses.replace(state._belief, mean=apart),
        _log_weights=jnp.log(jnp.array([0.3, 0.7])),
    )
    row = np.argmax(X["features"][:, 0])
    for member, share in ((None, 0.7), (0, 0.0), (-1, 1.0), ("mixture", 0.7)):
        idata = export(state, member=member)
        assert np.mean(draws_of(idata, "posterior", "w")[:, 0] > 0) == pytest.approx(
            share, abs=0.05
        )
        predicted = draws_of(idata, "predictions", "sales")[:, row]
        assert np.mean(predicted > 0) == pytest.approx(0.7, abs=0.05)


def test_the_drift_group_holds_the_history():
    history, drift = fitted()[2], hand_written().drift
    for name in ("gamma", "weights", "log_predictive", "log_evidence", "parameter_variance"):
        np.testing.assert_array_equal(drift[name], getattr(history, name))
    np.testing.assert_array_equal(drift["layer_gamma"].sel(layer="w"), history.layer_gamma["w"])
    np.testing.assert_array_equal(drift["stream_row"], DAYS)
    assert list(drift["rule"].values) == ["fixed(delta=0)", "fixed(delta=0.693)"]


def test_the_path_is_thinned_and_dated():
    path, exported = fitted()[2].path, hand_written().posterior_path["w"]
    assert 1 < exported.sizes["step"] <= 4
    np.testing.assert_array_equal(exported["step"], DAYS[np.asarray(path.step)])
    for statistic, values in (("mean", path.mean), ("scale", path.scale)):
        found = exported.sel(statistic=statistic, feature="rain")
        np.testing.assert_array_equal(found, values["w"][:, 1])


def test_a_run_feeds_the_checks_and_splits_its_uncertainty():
    history, first = fitted()[2], kalman()[2][0]
    np.testing.assert_array_equal(bd.pit(history, Y), bd.pit(history.draws, Y))
    mean = bd.compare({"run": history}).loc["run", "log_predictive"]
    assert mean == pytest.approx(np.mean(history.log_predictive))
    np.testing.assert_allclose(history.noise_variance, 0.25, rtol=1e-5)
    assert history.parameter_variance[0] == pytest.approx(first**2 @ [4, 4, 0.01], rel=1e-4)
    with pytest.raises(ValueError, match="num_samples"):
        bd.coverage(dataclasses.replace(history, draws=None), Y)


def test_flax_names_lose_their_slashes():
    names = set(flax_network().posterior.data_vars)
    assert names == {f"net.layers.{i}.{kind}" for i in (0, 2) for kind in ("kernel", "bias")}


@pytest.mark.parametrize(
    ("make", "site"), [(hand_written, "w"), (flax_network, "net.layers.0.bias")]
)
def test_arviz_summarises_and_plots_it(make, site):
    idata = make()
    summary = az.summary(idata, var_names=[site], kind="stats")
    expected = draws_of(idata, "posterior", site).mean(0)
    np.testing.assert_allclose(summary["mean"].astype(float), expected, atol=0.06)
    density, check = (az.plot_dist, az.plot_ppc_dist) if NEW else (az.plot_density, az.plot_ppc)
    few = {"num_samples" if NEW else "num_pp_samples": 3}
    for plot, options in (
        (az.plot_forest, {"var_names": [site]}),
        (density, {"var_names": [site]}),
        (check, few),
    ):
        plot(idata, **options)
        assert any(ax.lines or ax.collections for ax in pyplot.gcf().axes)
        pyplot.close("all")


@pytest.mark.parametrize("make", [hand_written, flax_network])
def test_netcdf_round_trip(make, tmp_path):
    make().to_netcdf(str(tmp_path / "run.nc"))
    before, after = groups(make()), groups(az.from_netcdf(str(tmp_path / "run.nc")))
    assert before.keys() == after.keys()
    for name in before:
        xr.testing.assert_equal(before[name], after[name])


MONTHS = pd.period_range("2024-01", periods=ROWS, freq="M")
FIRSTS = np.datetime64("2024-01") + np.arange(ROWS)
ZONED, COUNT = DAYS.tz_localize("Etc/GMT-2"), list(range(ROWS))
LABELS = {
    "zoned": (ZONED, DAYS - pd.Timedelta(hours=2)),
    "zoned with a gap": (ZONED[1:].insert(0, pd.NaT), [None, *DAYS[1:] - pd.Timedelta(hours=2)]),
    "periods": (MONTHS, FIRSTS),
    "categories of periods": (pd.Categorical(MONTHS), FIRSTS),
    "dates": (DAYS.date, DAYS),
    "datetimes": (list(DAYS.to_pydatetime()), DAYS),
    "polars dates": (pl.Series(list(DAYS.date)), DAYS),
    "spans": (list((DAYS - DAYS[0]).to_pytimedelta()), np.array(COUNT, "m8[D]")),
    "times": ([datetime.time(hour) for hour in COUNT], [f"{hour:02}:00:00" for hour in COUNT]),
    "intervals": (pd.interval_range(0, ROWS), [f"({n}, {n + 1}]" for n in COUNT]),
    "categories": (pd.Categorical(list("ab" * 6)), list("ab" * 6)),
    "decimals": ([decimal.Decimal(n) / 4 for n in COUNT], np.arange(ROWS) / 4),
    "nullable": (pd.array([None, *COUNT[1:]], "Int64"), [np.nan, *COUNT[1:]]),
    "mixed": (pd.Index(["all", *COUNT[1:]]), ["all", *map(str, COUNT[1:])]),
    "tuples": (pd.MultiIndex.from_product([["a"], COUNT]), [f"('a', {n})" for n in COUNT]),
}


@pytest.mark.parametrize("kind", LABELS)
def test_any_labels_can_be_written(kind, tmp_path):
    given, expected = LABELS[kind]
    export(history=fitted()[2], coords={"row": given, "step": given}).to_netcdf(tmp_path / "run.nc")
    for group, dim in (("observed_data", "row"), ("drift", "step")):
        with xr.open_dataset(tmp_path / "run.nc", group=group, decode_timedelta=True) as read:
            assert read.indexes[dim].equals(pd.Index(expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": None}, "y needs the inputs"),
        ({"y": None, "log_likelihood": True}, "log_likelihood needs"),
        ({"y": Y[:5]}, "y must have shape"),
        ({"y": Y * np.nan}, "Every target in y is missing"),
        ({"member": 2}, "member must be below 2"),
        ({"member": "all"}, "member must be one of 'mixture'"),
        ({"num_samples": 0}, "num_samples"),
        ({"history": {}}, "history must come from run"),
        ({"dims": {"w": ["a", "b"]}}, r"dims gives 'w'.*shape \(2,\)"),
        ({"dims": {"w": ["a"]}, "coords": {"a": [1, 2, 3]}}, r"coords\['a'\].*2 entries"),
        ({"dims": {"w": ["total"]}}, "'total' names both"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        export(**options)


def test_rules_are_named_by_their_public_calls():
    rules = [bd.drift.changepoint(0.25), bd.drift.custom(print, start=0.9), bd.drift.gradient()]
    spec = bd.Filter(bd.models.linear(1), [*rules, bd.drift.linearized(5.0)])._spec
    assert [rule.describe() for rule in spec.rules()] == [
        "changepoint(hazard=0.25)",
        "custom(start=0.9)",
        "gradient(learning_rate=0.001)",
        "linearized(penalty=5)",
    ]


@pytest.mark.parametrize("hidden", [(), (4,)], ids=["exact", "tangent"])
def test_every_group_of_a_draw_comes_from_one_theta(hidden):
    def model(x, y=None):
        h = x
        for width in hidden:
            h = jnp.tanh(h @ numpyro.sample("inner", dist.Normal().expand([1, width])))
        mu = h @ numpyro.sample("w", dist.Normal().expand([h.shape[1]]))
        numpyro.sample("y", dist.Normal(numpyro.deterministic("mu", mu), 0.1), obs=y)

    x, y, key = np.array([[3.0], [-1.0]]), np.zeros(2), jax.random.key(1)
    flt = bd.Filter(bd.models.from_numpyro(model, x, y), bd.drift.fixed(1.0))
    idata = bd.to_arviz(flt, flt.init(key), key=key, x=x, y=y, log_likelihood=True)
    mu, predicted = draws_of(idata, "posterior", "mu"), draws_of(idata, "posterior_predictive", "y")
    np.testing.assert_allclose(np.std(predicted - mu), 0.1, rtol=0.1)
    expected = stats.norm.logpdf(y, mu, 0.1)
    np.testing.assert_allclose(draws_of(idata, "log_likelihood", "y"), expected, 1e-3, 1e-3)
    variance = flt.moments(flt.init(key), x).parameter_variance
    np.testing.assert_allclose(mu.var(0), variance, rtol=0.15)
    np.testing.assert_array_equal(idata.unconstrained_posterior["w"], idata.posterior["w"])
    assert idata.posterior.attrs["model"] == ("tangent at the mean" if hidden else "exact")
    assert "created_at" in idata.predictions.attrs
