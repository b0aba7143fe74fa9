"""`run`, with the default filter where the claim is about all of its parts."""

import contextlib
import dataclasses

import jax
import numpy as np
import pytest
from scipy import linalg

import bnn_drift as bd
from tests.reference import KEY, Kalman, assert_trees_close, kalman_filter, linear_model, stream

DEFAULT = bd.Filter(linear_model())
ROWS = ("log_predictive", "prediction", "noise_variance", "parameter_variance")


@contextlib.contextmanager
def counting_compilations():
    events = []

    def listen(event, seconds, **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_run_equals_a_loop_of_step_down_to_a_short_last_batch():
    x, y = stream(14)
    state = start = DEFAULT.init(KEY)
    infos = []
    for first in range(0, 14, 4):
        state, info = DEFAULT.step(state, x[first : first + 4], y[first : first + 4], dt=2.0)
        infos.append(info)
    end, history = DEFAULT.run(start, x, y, batch_size=4, dt=2.0)
    assert_trees_close(end, state, 1e-4)
    for name in (*ROWS, "gamma", "log_evidence", "weights"):
        join = np.concatenate if name in ROWS else np.stack
        assert_trees_close(getattr(history, name), join([getattr(i, name) for i in infos]), 1e-4)


@pytest.mark.parametrize("changed", [5, 18, 39])
def test_a_target_never_changes_an_earlier_score_or_its_own_prediction(changed):
    x, y = stream(40)
    other = y + 5.0 * (np.arange(40) == changed)
    first, second = (
        jax.device_get(DEFAULT.run(DEFAULT.init(KEY), x, targets, batch_size=4)[1])
        for targets in (y, other)
    )
    end = changed // 4 * 4 + 4
    np.testing.assert_array_equal(first.prediction[:end], second.prediction[:end])
    same = first.log_predictive == second.log_predictive
    np.testing.assert_array_equal(same[:end], np.arange(end) != changed)
    assert not same[end:].any()


def test_lengths_last_batches_and_settings_share_one_compilation():
    x, y = stream(2500)
    model = bd.models.linear(3, noise=1.0)
    state = bd.Filter(model, bd.drift.fixed(1.0)).init(KEY)
    filters = [bd.Filter(model, bd.drift.fixed(gamma)) for gamma in (1.0, 0.99, 0.9, 0.5)]
    with counting_compilations() as compilations:
        for flt, rows in zip(filters, (1, 7, 64, 2500), strict=True):
            state, _ = flt.run(state, x[:rows], y[:rows], batch_size=2)
    assert len(compilations) == 1
    with counting_compilations() as compilations:
        for row in range(4):
            state, _ = filters[row].step(state, x[row : row + 1], y[row : row + 1], dt=row)
    assert len(compilations) == 1


def test_chunks_of_any_size_give_the_same_bits_and_a_bounded_path():
    x, y = stream(4501)
    flt, options = kalman_filter(0.99), {"batch_size": 2, "record": ["w"], "max_records": 50}

    def chunks():
        buffer = np.empty((1500, 3), np.float32)  # reused, as a reader might
        for start, stop in [(0, 3), (3, 3), (3, 1500), (1500, 3000), (3000, 3001), (3001, 4501)]:
            buffer[: stop - start] = x[start:stop]
            yield buffer[: stop - start], y[start:stop]

    whole = flt.run(flt.init(KEY), x, y, **options)
    assert_trees_close(flt.run(flt.init(KEY), chunks(), **options), whole, 0)
    path, kalman, means = whole[1].path, Kalman(), []
    np.testing.assert_array_equal(path.step, np.arange(0, 2251, 64))
    for row in range(0, 4501, 2):
        kalman.predict(0.99)
        kalman.update(x[row : row + 2], y[row : row + 2])
        means.append(kalman.mean)
    np.testing.assert_allclose(path.mean["w"], means[::64], atol=1e-3)


def test_a_sweep_under_jit_and_vmap_equals_separate_runs():
    x, y = stream(21)
    gammas, options = (
        np.linspace(0.5, 1, 1000),
        {"batch_size": 2, "record": ["w"], "max_records": 50},
    )

    def run(gamma):
        flt = kalman_filter(gamma)
        return flt.run(flt.init(KEY), x, y, **options)

    swept = jax.jit(jax.vmap(run))(gammas)
    for index in (0, 999):
        assert_trees_close(jax.tree.map(lambda a, i=index: a[i], swept), run(gammas[index]), 1e-4)


def test_every_method_traces_inside_scan():
    flt, (x, y) = DEFAULT, stream(6)

    def body(state, batch):
        state, _ = flt.update(flt.predict(flt.step(state, *batch)[0]), *batch)
        draws = flt.forecast(KEY, state, batch[0], 5), flt.sample(KEY, state, 5)["w"]
        return state, (*draws, flt.posterior(state).mean["w"], flt.score(state, *batch))

    batches = x.reshape(3, 2, 3), y.reshape(3, 2)
    _, found = jax.eval_shape(lambda: jax.lax.scan(body, flt.init(KEY), batches))
    assert [leaf.shape for leaf in found] == [(3, 5, 2), (3, 5, 3), (3, 3), (3, 2)]


def test_progress_is_shown_only_when_asked(capsys):
    flt, (x, y) = kalman_filter(0.9), stream(5)
    flt.run(flt.init(KEY), x, y)
    assert capsys.readouterr().err == ""
    flt.run(flt.init(KEY), x, y, progress=True)
    assert "5/5" in capsys.readouterr().err


def test_a_million_float32_steps_end_where_the_mathematics_says():
    x, y = stream(1_000_000)
    flt = bd.Filter(linear_model(), [bd.drift.fixed(1.0), bd.drift.fixed(delta=1e-6)])
    state, history = flt.run(flt.init(KEY), x, y)
    assert not np.any(history.skipped)
    static, slow = (flt.posterior(state, member=member) for member in (0, 1))
    assert static.scale["w"].dtype == np.float32
    np.testing.assert_allclose(
        static.scale["w"], 0.5 * np.diag(np.linalg.inv(x.T @ x)) ** 0.5, rtol=0.01
    )
    np.testing.assert_allclose(static.mean["w"], np.linalg.lstsq(x, y)[0], atol=0.005)
    # In balance, drift adds 2δ I to the covariance Σ, and a row takes away Σ E[x xᵀ] Σ / noise².
    balance = linalg.sqrtm(2e-6 * 0.25 * np.linalg.inv(np.eye(3) + 1))
    np.testing.assert_allclose(slow.scale["w"], np.diag(balance) ** 0.5, rtol=0.05)


def test_the_states_fields_are_private():
    assert all(field.name.startswith("_") for field in dataclasses.fields(bd.State))


def test_run_works_under_jit_with_everything_closed_over():
    flt, (x, y) = kalman_filter(0.9), stream(5)
    state = flt.init(KEY)
    assert_trees_close(jax.jit(lambda: flt.run(state, x, y))(), flt.run(state, x, y))
