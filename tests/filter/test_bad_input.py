import jax
import numpy as np
import optax
import pytest

import bnn_drift as bd
from tests.reference import KEY, assert_trees_close, kalman_filter, linear_model, stream

FLT, (X, Y) = kalman_filter(0.9), stream(2)
CLASSES = bd.Filter(bd.models.linear(3, 3, likelihood="categorical"), bd.drift.fixed(0.9))

ERRORS = {
    r"x must have shape \(rows, 3\), got \(2, 2\)": lambda s: FLT.step(s, X[:, :2], Y),
    r"x must have shape \(rows, 3\), got \(3,\)": lambda s: FLT.step(s, X[0], Y[0]),
    r"y must have shape \(2,\), got \(2, 1\)": lambda s: FLT.run(s, X, Y[:, None]),
    r"y must have shape \(2,\), got \(1,\)": lambda s: FLT.score(s, X, Y[:1]),
    "batch is empty": lambda s: FLT.step(s, X[:0], Y[:0]),
    "stream is empty": lambda s: FLT.run(s, iter([])),
    "y is required": lambda s: FLT.run(s, X),
    "array of numbers": lambda s: FLT.step(s, X, ["a", "b"]),
    "dt must be finite and not negative": lambda s: FLT.run(s, X, Y, dt=np.array([1, -1])),
    "dt must be one number or": lambda s: FLT.step(s, X, Y, dt=np.ones(3)),
    "not negative, got -1": lambda s: FLT.forecast(KEY, s, X, dt=-1),
    "missing or infinite value in row 0": lambda s: FLT.forecast(KEY, s, X * np.nan),
    "mask must be boolean": lambda s: FLT.step(s, X, Y, mask=[0.5, 1]),
    r"gamma must be in \[0, 1\]": lambda s: FLT.predict(s, gamma=1.2),
    r"use forecast\(\) or moments": lambda s: FLT.predict(s, X),
    "dt holds time spans": lambda s: FLT.step(s, X, Y, dt=np.ones(2, "timedelta64[D]")),
    "batch_size": lambda s: FLT.run(s, X, Y, batch_size=0),
    r"record names \['v'\]": lambda s: FLT.run(s, X, Y, record=["v"]),
    "member must be below 1": lambda s: FLT.posterior(s, member=1),
    "different filter": lambda s: CLASSES.step(s, X, Y),
    "state must come from": lambda s: FLT.step((s, None), X, Y),
    "key must be": lambda s: FLT.init(0),
    r"lacks the sites \['w'\]": lambda s: FLT.init(KEY, samples={"v": X}),
    "no axis of chains": lambda s: FLT.init(KEY, samples={"w": np.ones((2, 5, 3))}),
    "from 0 to 2, but row 1 has 3": lambda s: CLASSES.run(CLASSES.init(KEY), X, [0, 3]),
    "row 0 has 0.5": lambda s: CLASSES.step(CLASSES.init(KEY), X, [0.5, 1]),
    "temperature must be finite and not negative": lambda s: bd.inference.elbo(temperature=-1),
    r"temperature\['w'\] must be positive": lambda s: bd.inference.gauss_newton(
        temperature={"w": [1, 0, 1]}
    ),
    "needs covariance=.diagonal": lambda s: bd.inference.gauss_newton("full", temperature={"w": 1}),
    "temperature names 'v'": lambda s: bd.Filter(
        linear_model(), inference=bd.inference.elbo(temperature={"v": 1})
    ),
    "does not fit the site": lambda s: bd.Filter(
        linear_model(), inference=bd.inference.elbo(temperature={"w": [1, 1]})
    ),
    "rank applies only": lambda s: bd.inference.gauss_newton(rank=3),
    "Optax optimiser": lambda s: bd.inference.elbo(optimizer=0.1),
    "drift must be a rule": lambda s: bd.Filter(linear_model(), 0.9),
    "from_numpyro": lambda s: bd.Filter(print),
}
MEAN_FIELD = bd.inference.gauss_newton("diagonal")


@pytest.mark.parametrize("message", ERRORS)
def test_an_error_names_its_cause(message):
    with pytest.raises((ValueError, TypeError), match=message):
        ERRORS[message](FLT.init(KEY))


STEP = jax.jit(lambda state, x, y, dt: CLASSES.step(state, x, y, dt=dt))


@pytest.mark.parametrize(
    ("x", "y", "dt"),
    [
        (X * np.nan, [0.0, 1.0], 1.0),
        (X * 1e30, [0.0, 1.0], 1.0),
        (X, [np.nan, np.inf], 1.0),
        (X, [7.0, 7.0], 1.0),
        (X, [0.0, 1.0], -1.0),
    ],
)
def test_under_jit_a_bad_batch_is_flagged_and_changes_nothing(x, y, dt):
    state, info = STEP(CLASSES.init(KEY), X, np.array([2.0, 1.0]), 1.0)
    assert not info.skipped
    after, info = STEP(state, x, np.array(y), dt)
    assert info.skipped
    assert_trees_close(CLASSES.posterior(after), CLASSES.posterior(state), 0)


def test_run_warns_with_the_number_of_skipped_steps():
    x, y = stream(20)
    x[[3, 11, 15]], y[15] = np.nan, np.nan
    with pytest.warns(RuntimeWarning, match="2 of 20 steps"):
        _, history = FLT.run(FLT.init(KEY), x, y)
    np.testing.assert_array_equal(np.flatnonzero(history.skipped), [3, 11])
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(history.prediction)), [3, 11, 15])


@pytest.mark.parametrize("row", [0, 50])
def test_one_wild_target_is_scored_but_not_learned_from(row):
    flt, (x, y) = kalman_filter(1.0), stream(100)
    wild = np.arange(100) == row
    with pytest.warns(RuntimeWarning, match="1 isolated outlier"):
        state, history = flt.run(flt.init(KEY), x, np.where(wild, 1e6, y))
    np.testing.assert_array_equal(history.outlier, wild)
    assert history.log_predictive[row] < -1e9
    without, _ = flt.run(flt.init(KEY), x, y, mask=~wild)
    assert_trees_close(flt.posterior(state), flt.posterior(without), 0)


@pytest.mark.filterwarnings("ignore:.*outlier")
def test_a_lasting_jump_is_taken_in_from_its_second_row():
    flt, (x, y) = kalman_filter(0.999), stream(300)
    _, history = flt.run(flt.init(KEY), x, y + 300 * x[:, 0] * (np.arange(300) >= 100))
    assert history.outlier[100]
    assert not history.outlier[101]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("size", [1e2, 1e6, 1e30])
def test_one_wild_feature_does_not_ruin_the_default_filter(size):
    flt, (x, y) = bd.Filter(linear_model()), stream(400)
    wild = x.copy()
    wild[100, 0] = size
    clean, hit = (flt.run(flt.init(KEY), each, y, batch_size=4)[1] for each in (x, wild))
    assert np.mean(np.asarray(clean.log_predictive - hit.log_predictive)[200:]) < 0.05


@pytest.mark.parametrize(
    ("options", "lacking"),
    [
        ({"drift": bd.drift.gradient(start="previous")}, "drift rules"),
        ({"drift": bd.drift.custom(lambda context, n: (1.0, n + 1), carry=0)}, "drift rules"),
        ({"inference": bd.inference.elbo(optimizer=optax.sgd(0.1))}, "optimiser"),
        (
            {"inference": bd.inference.gauss_newton(temperature=bd.inference.variance_scaled(1))},
            "temperature",
        ),
    ],
)
def test_a_state_that_lacks_what_a_rule_remembers_is_refused(options, lacking):
    plain = {"model": linear_model(), "drift": bd.drift.fixed(0.9), "inference": MEAN_FIELD}
    with pytest.raises(ValueError, match=f"different filter.*{lacking}"):
        bd.Filter(**plain | options).step(bd.Filter(**plain).init(KEY), X, Y)


def test_a_state_that_remembers_more_than_is_needed_goes_on():
    rule = bd.inference.elbo(optimizer=optax.adam(0.1), temperature=bd.inference.variance_scaled(1))
    other = bd.Filter(linear_model(), bd.drift.gradient(start="previous"), rule)
    flt = bd.Filter(linear_model(), bd.drift.fixed(0.9), MEAN_FIELD)
    assert not flt.step(other.init(KEY), X, Y)[1].skipped
