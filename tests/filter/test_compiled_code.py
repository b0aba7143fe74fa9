"""Single kernels and padding save time, and must change no result."""

import contextlib
import functools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import bnn_drift as bd
from bnn_drift._filter import spec_of
from bnn_drift._filter.loop import fused
from bnn_drift._filter.step import step
from bnn_drift.inference import make_batch
from tests.reference import KEY, assert_trees_close, stream

SMALL = bd.Filter(bd.models.mlp(3, hidden=(4,)), [bd.drift.fixed(0.99), bd.drift.changepoint()])


@contextlib.contextmanager
def programs_compiled():
    names = []

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def program_of_a_step(flt):
    spec = spec_of(flt)

    def one_step(state, x, y):
        return step.step(spec, state, make_batch(spec.model, x, y), jax.numpy.ones(()), 0)

    state = jax.eval_shape(flt.init, KEY)
    return jax.make_jaxpr(one_step)(
        state, np.ones((1, 3), np.float32), np.ones(1, np.float32)
    ).jaxpr


def operations(jaxpr):
    return len(jaxpr.eqns) + sum(map(operations, jax.extend.core.subjaxprs(jaxpr)))


def test_a_small_networks_single_kernel_equals_the_ordinary_loop():
    x, y = stream(60)
    run = functools.partial(SMALL.run, x=x, y=y, num_samples=3)
    assert_trees_close(run(SMALL.init(KEY)), jax.jit(run)(SMALL.init(KEY)), 2e-3)
    assert fused.suits(spec_of(SMALL), 1)


@pytest.mark.parametrize(
    "likelihood",
    ["gaussian", "student_t", "bernoulli", "categorical", "poisson", "negative_binomial"],
)
def test_the_default_filter_fits_one_kernel_with_every_likelihood(likelihood):
    model = bd.models.mlp(3, 1 + (likelihood == "categorical"), likelihood=likelihood)
    assert fused.suits(spec_of(bd.Filter(model)), 1)
    assert fused.is_plain(program_of_a_step(bd.Filter(model)))


def test_the_default_loop_of_a_small_regression_is_short_enough_for_one_kernel(monkeypatch):
    def measure(jaxpr):
        raise InterruptedError(operations(jaxpr))  # before anything is compiled

    monkeypatch.setattr(fused, "is_plain", measure)
    flt = bd.Filter(bd.models.linear(5))
    with pytest.raises(InterruptedError) as found:
        flt.run(flt.init(KEY), np.ones((4, 5)), np.ones(4))
    assert found.value.args[0] <= fused._MOST_EQUATIONS


def test_a_factorisation_is_not_asked_to_fit_one_kernel():
    assert not fused.is_plain(jax.make_jaxpr(jax.numpy.linalg.cholesky)(np.eye(9)).jaxpr)


def test_the_program_does_not_grow_with_the_members():
    model = spec_of(SMALL).model
    few, many = ([bd.drift.fixed(1 - 2.0**-n) for n in range(1, count)] for count in (9, 65))
    sizes = [operations(program_of_a_step(bd.Filter(model, rules))) for rules in (few, many)]
    assert sizes[1] <= 1.05 * sizes[0]


@pytest.mark.parametrize("make", [bd.models.mlp, bd.models.linear])
@jax.enable_x64()  # in float32, conjugate gradients magnify rounding to some thousandths
def test_padding_changes_nothing(make):
    flt = bd.Filter(make(3), [bd.drift.fixed(0.99), bd.drift.changepoint()])
    (x, y), state, gaps = stream(5), flt.init(KEY), np.linspace(0, 2, 5)

    def answers(state):
        state, info = flt.step(state, x, y, dt=gaps)
        return info, flt.moments(state, x, dt=gaps), flt.score(state, x, y)

    # Inside the caller's own program, no rows are added.
    assert_trees_close(answers(state), jax.jit(answers)(state), 1e-6)


def test_steps_and_forecasts_reuse_their_code_across_batch_sizes():
    (x, y), state = stream(8), SMALL.init(KEY)

    def use(rows):
        assert SMALL.step(state, x[:rows], y[:rows], dt=np.ones(rows))[1].prediction.shape == (
            rows,
        )
        assert SMALL.forecast(KEY, state, x[:rows], num_samples=7).shape == (7, rows)

    use(5)
    with programs_compiled() as names:
        for rows in (2, 3, 7, 8):
            use(rows)
    assert set(names) == {"jit(_cut)"}


def test_a_service_never_unpacks_its_state():
    (x, y), state = stream(3), SMALL.init(KEY)
    for row in map(np.array, ([0], [1], [2])):
        state = SMALL.step(state, x[row], y[row])[0]
        SMALL.forecast(KEY, state, x[row], 7), SMALL.moments(state, x[row]), SMALL.posterior(state)
        assert "_belief" not in vars(state)
    assert len(jax.tree.leaves(state._packed)) <= 4
    assert_trees_close(state, SMALL.run(SMALL.init(KEY), x, y)[0], 1e-4)


def test_a_packed_state_is_an_ordinary_one_wherever_it_is_first_read():
    x, y = stream(1)
    expected, pickled, traced, foreign = (SMALL.step(SMALL.init(KEY), x, y)[0] for _ in range(4))
    jax.jit(lambda: traced._log_weights + 1)()  # which must leave no tracer behind
    for state in (pickle.loads(pickle.dumps(pickled)), traced):
        assert jax.tree.structure(state) == jax.tree.structure(SMALL.init(KEY))
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(state))
        assert_trees_close(state, expected, 0)
    with pytest.raises(ValueError, match="different filter"):
        bd.Filter(spec_of(SMALL).model, bd.drift.fixed(0.9)).step(foreign, x, y)


@pytest.mark.parametrize("covariance", ["full", "low_rank"])
def test_a_networks_large_batch_is_its_parts_in_turn(covariance):
    flt = bd.Filter(
        spec_of(SMALL).model, bd.drift.fixed(0.9), bd.inference.gauss_newton(covariance)
    )
    (x, y), start, gaps = stream(27), flt.init(KEY), np.eye(27)[0]
    whole, parts = (flt.run(start, x, y, batch_size=size, dt=gaps)[0] for size in (27, 16))
    assert_trees_close(flt.posterior(whole), flt.posterior(parts), 2e-3)


def test_a_learner_reuses_its_code_across_table_sizes():
    x, y = stream(420)
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y})
    learner = bd.Learner("y", hidden=0, drift=0.999)
    learner.run(table[:300])
    learner.run(table[300:305])
    learner.forecast(table[:5].drop(columns="y"))
    with programs_compiled() as names:
        for start, stop in ((305, 308), (308, 315), (315, 420)):
            learner.run(table[start:stop])
        for rows in (2, 3, 7):
            learner.forecast(table[:rows].drop(columns="y"))
    assert set(names) <= {"jit(_cut)"}
