"""A file saved yesterday loads with the same program after a default has changed."""

import jax
import numpy as np
import pytest

import bnn_drift as bd
from bnn_drift._filter import plan
from tests.reference import KEY, assert_trees_close, linear_model, stream

X, Y = stream(40)


def other_auto(time_scale=1.0):
    rates = [bd.drift.fixed(delta=delta / time_scale) for delta in (0.0, 2e-3)]
    return [*rates, bd.drift.changepoint(-np.expm1(-0.01 / time_scale))]


def change_auto(monkeypatch):
    monkeypatch.setattr(plan, "auto", other_auto)
    monkeypatch.setattr(bd.drift, "auto", other_auto)


def change_covariance(monkeypatch):
    monkeypatch.setattr(plan, "_default_covariance", lambda model, rule: "low_rank")


PROGRAMS = {
    "no option": lambda: bd.Filter(linear_model()),
    "auto with a time scale": lambda: bd.Filter(linear_model(), bd.drift.auto(7.0)),
    "auto and more": lambda: bd.Filter(linear_model(), [*bd.drift.auto(), bd.drift.fixed(0.5)]),
}


def save_after_a_run(path, flt):
    state, _ = flt.run(flt.init(KEY), X, Y)
    bd.save(path, flt, state)
    return state


@pytest.mark.parametrize(
    ("change", "program"),
    [(change_covariance, "no option"), *((change_auto, name) for name in PROGRAMS)],
)
def test_the_same_program_loads_yesterdays_file(change, program, tmp_path, monkeypatch):
    path, old = tmp_path / "run.ckpt", PROGRAMS[program]()
    saved = save_after_a_run(path, old)
    change(monkeypatch)
    new = PROGRAMS[program]()
    assert str(new) != str(old)

    state = bd.load(path, new)
    assert_trees_close(new.posterior(state).mean, old.posterior(saved).mean, 0.02)
    assert np.isfinite(new.step(state, X[:1], Y[:1])[1].log_predictive).all()
    rebuilt = bd.load_filter(path, linear_model())
    assert str(rebuilt) == str(old)
    assert_trees_close(bd.load(path, rebuilt), saved, 0)


def test_a_stack_of_states_loads_too(tmp_path, monkeypatch):
    path, old = tmp_path / "run.ckpt", PROGRAMS["no option"]()
    states = [old.run(old.init(KEY), X, y)[0] for y in (Y, -Y)]
    bd.save(path, old, jax.tree.map(lambda *own: np.stack(own), *states))
    change_auto(monkeypatch)
    new = PROGRAMS["no option"]()
    found = jax.vmap(new.posterior)(bd.load(path, new)).mean["w"]
    assert_trees_close(found, np.stack([old.posterior(own).mean["w"] for own in states]), 0.02)


def test_what_the_user_chose_is_still_checked(tmp_path, monkeypatch):
    path = tmp_path / "run.ckpt"
    save_after_a_run(path, PROGRAMS["auto with a time scale"]())
    change_auto(monkeypatch)
    with pytest.raises(ValueError, match="different filter"):
        bd.load(path, bd.Filter(linear_model(), bd.drift.auto(24.0)))
    with pytest.raises(ValueError, match=r"different filter.*max_surprise"):
        bd.load(path, bd.Filter(linear_model(), bd.drift.auto(7.0), max_surprise=None))
