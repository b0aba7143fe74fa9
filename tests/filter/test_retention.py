"""What a network keeps of old tasks, and what it admits to not knowing."""

import jax
import numpy as np
import pytest
from scipy import special, stats
from sklearn.datasets import load_digits

import bnn_drift as bd
from bnn_drift._diagnostics import Retention
from tests.reference import KEY

PIXELS, DIGITS = load_digits(return_X_y=True)
ORDER = np.random.default_rng(0).permutation(len(DIGITS))
X, Y = np.float32(PIXELS[ORDER] / 16), DIGITS[ORDER]
NETWORK = bd.models.mlp(64, 10, hidden=(32,), activation="relu", likelihood="categorical")
FILTER = bd.Filter(NETWORK)


def task(x, y):
    return x[:1280], y[:1280], x[-256:], y[-256:]


def test_new_inputs_leave_old_answers():
    orders = [np.random.default_rng(seed).permutation(64) for seed in range(3)]
    table = bd.retention(FILTER, FILTER.init(KEY), [task(X[:, own], Y) for own in orders])
    assert table.matrix.diagonal().min() > 0.88
    assert table.mean > 0.8
    assert table.matrix[0, 1:].max() < 0.3
    expected = np.mean(
        FILTER.moments(table.state, X[-256:, orders[0]], dt=0).mean.argmax(1) == Y[-256:]
    )
    assert table.matrix[-1, 0] == pytest.approx(expected)


def test_a_network_that_must_drift_to_learn_more_still_answers_old_tasks():
    orders = [np.random.default_rng(seed).permutation(64) for seed in range(6)]
    table = bd.retention(FILTER, FILTER.init(KEY), [task(X[:, own], Y) for own in orders])
    assert table.mean > 0.78
    x, y, state = X[-256:, orders[0]], Y[-256:], table.state
    _, history = FILTER.run(state, x[:16], y[:16], batch_size=16)
    assert state._log_weights.argmax() > 0  # the leader is not the member that holds still
    shares = FILTER.moments(state, x).mean[:16]
    drawn = FILTER.forecast(KEY, state, x[:8], 2000, noise=False).mean(0)
    assert abs(history.prediction - shares).max() < 0.01
    assert abs(drawn - shares[:8]).sum(1).mean() < 0.15
    expected = shares[np.arange(16), y[:16]]
    assert abs(np.exp(history.log_predictive) - expected).mean() < 0.03


def test_only_familiar_inputs_can_cause_a_restart():
    flt = bd.Filter(NETWORK, bd.drift.Restart(rate=np.float32(1e-3)))
    state, _ = flt.run(flt.init(KEY), X[:1280], Y[:1280], batch_size=128)
    x, wrong = X[-128:], (Y[-128:] + 1) % 10
    _, relabelled = flt.run(state, x, wrong, batch_size=128)
    _, novel = flt.run(state, x[:, np.random.default_rng(0).permutation(64)], wrong, batch_size=128)
    assert relabelled.gamma[0] < 0.1 < 0.9 < novel.gamma[0]


def test_new_labels_are_followed_as_well_as_by_drift_towards_the_prior():
    rules, tasks = (
        [own.plain() for own in bd.drift.auto()],
        [task(X, (Y + n) % 10) for n in range(3)],
    )
    plain = bd.Filter(NETWORK, rules, bd.inference.gauss_newton("diagonal"))
    ours, theirs = (bd.retention(flt, flt.init(KEY), tasks) for flt in (FILTER, plain))
    assert ours.matrix.diagonal().min() > 0.88
    assert ours.log_predictive[1:].mean() > theirs.log_predictive[1:].mean()


def test_entropy_and_information_are_those_of_the_forecasts_and_flag_new_classes():
    known = np.flatnonzero(Y[:1280] < 5)[:624]
    state, _ = FILTER.run(FILTER.init(KEY), X[known], Y[known], batch_size=16)
    found, new = FILTER.moments(state, X[-256:]), Y[-256:] >= 5
    drawn = np.asarray(FILTER.forecast(KEY, state, X[-256:][:8], 2000, noise=False))
    entropy = special.entr(drawn.mean(0)).sum(1)
    assert np.abs(found.entropy[:8] - entropy).mean() < 0.06
    information = entropy - special.entr(drawn).sum(2).mean(0)
    assert np.abs(found.mutual_information[:8] - information).mean() < 0.04
    larger = stats.mannwhitneyu(found.mutual_information[new], found.mutual_information[~new])
    assert larger.statistic / new.sum() / (~new).sum() > 0.85


def test_the_summaries_and_the_plot_of_a_matrix():
    matrix = np.array([[0.8, 0.95, 0.1], [0.9, 0.7, 0.1], [0.5, 0.6, 1.0]])
    table = Retention(matrix, np.zeros(3), None)
    assert (table.mean, table.forgetting) == pytest.approx((0.7, 0.25))
    assert Retention(matrix[:1, :1], np.zeros(1), None).forgetting == 0
    *each, mean = bd.plots.retention(table).lines
    assert [list(line.get_ydata()) for line in each] == [[0.8, 0.9, 0.5], [0.7, 0.6], [1.0]]
    np.testing.assert_allclose(mean.get_ydata(), [0.8, 0.8, 0.7])


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([], "one or more tasks"),
        ([(X, Y)], r"\(x, y, x_test, y_test\)"),
        ([task(X, Y), (X, Y, X, Y + 1)], "test rows of task 1"),
        ([(X, Y, X, Y * np.nan)], "no test row with a label"),
    ],
)
def test_bad_tasks_are_refused_before_any_is_learned(tasks, message):
    with pytest.raises(ValueError, match=message):
        bd.retention(FILTER, None, tasks)


def test_a_regression_has_no_accuracy_and_no_entropy():
    flt = bd.Filter(bd.models.mlp(1))
    with pytest.raises(ValueError, match="a model of classes"):
        bd.retention(flt, None, [])
    assert flt.moments(flt.init(KEY), np.zeros((161, 1))).entropy is None


@pytest.mark.parametrize("seed", range(3))
def test_bands_grow_away_from_the_data_whatever_the_calibration(seed):
    random, grid = np.random.default_rng(seed), np.linspace(-4, 4, 161)
    x = random.choice([-1, 1], 200) * random.uniform(0.8, 1.7, 200)
    flt = bd.Filter(bd.models.mlp(1))
    start, y = flt.init(jax.random.key(seed)), np.sin(2.5 * x) + random.normal(0, 0.1, 200)
    state, _ = flt.run(start, x[:, None], y)
    scale = np.sqrt(flt.moments(state, grid[:, None]).parameter_variance)
    at_data, gap, outside = abs(abs(grid) - 1.25) < 0.3, abs(grid) < 0.4, abs(grid) > 3
    assert min(scale[gap].mean(), scale[outside].mean()) > 2 * scale[at_data].mean()

    plain = state._with_members((state._belief, start._calibration, *state._members()[2:]))
    raw = np.sqrt(flt.moments(plain, grid[:, None]).parameter_variance)
    kept_away = scale.max() / raw.max()
    assert kept_away > 0.85
    assert scale[at_data].mean() / raw[at_data].mean() < kept_away - 0.25


def test_bands_grow_in_a_gap_after_fit():
    random, flt = np.random.default_rng(0), bd.Filter(bd.models.mlp(1), bd.drift.fixed(1.0))
    x = random.choice([-1, 1], 200) * random.uniform(0.8, 1.7, 200)
    state = flt.fit(flt.init(KEY), x[:, None], np.sin(2.5 * x) + random.normal(0, 0.1, 200))
    at_data, *away = flt.moments(state, np.c_[[1.25, 0.0, 4.0]]).parameter_variance ** 0.5
    assert 2 * at_data < min(0.2, *away)
