"""The choices that a filter makes once, and moving a state between filters."""

import functools
import itertools
import re

import jax
import numpy as np
import optax
import pytest

import bnn_drift as bd
from tests.reference import KEY, NOISE, Kalman, assert_trees_close, linear_model, stream

X, Y = stream(30)
newton = bd.inference.gauss_newton


def shown(flt, name):
    return re.sub(r"\s+", " ", re.search(rf"\n  {name} +((.|\n {{15}})*)", str(flt))[1])


@functools.cache
def classifier(hidden=4):
    return bd.models.mlp(3, 3, hidden=(hidden,), likelihood="categorical")


def test_printing_shows_every_choice():
    flt = bd.Filter(
        classifier(), [bd.drift.fixed(0.99), bd.drift.changepoint(0.01)], newton("full")
    )
    assert shown(flt, "covariance") == "full"
    assert "exact" in shown(flt, "solver")
    assert re.fullmatch(r"2: fixed.*changepoint.*", shown(flt, "members"))
    assert "times 5.2" in shown(flt, "prior")
    assert shown(flt, "calibration") == "none"
    held = sum(leaf.nbytes for leaf in jax.tree.leaves(flt.init(KEY)))
    said = int(re.search(r"([\d,]+) bytes", shown(flt, "cost"))[1].replace(",", ""))
    assert said == pytest.approx(held, rel=0.05)


@pytest.mark.parametrize("covariance", ["diagonal", "full", "low_rank", "layer"])
def test_the_cost_shown_is_within_ten_times_of_the_compilers_count(covariance):
    flt = bd.Filter(classifier(40), bd.drift.fixed(0.99), newton(covariance))
    said = int(re.search(r"([\d,]+) operations", shown(flt, "cost"))[1].replace(",", ""))
    lowered = jax.jit(flt.step).lower(jax.eval_shape(flt.init, KEY), X[:1], np.zeros(1, int))
    assert 0.1 < said / lowered.cost_analysis()["flops"] < 10


def test_no_argument_switches_what_it_does_not_name():
    usual = bd.Filter(classifier())
    assert shown(bd.Filter(classifier(400)), "prior") == shown(usual, "prior")
    assert shown(bd.Filter(classifier(), calibrate=False), "prior") == shown(usual, "prior")
    for num_steps in (None, 3):
        rule = newton("diagonal", num_steps=num_steps)
        assert "conjugate-gradient" in shown(bd.Filter(classifier(), inference=rule), "solver")


def test_the_order_of_the_rules_changes_nothing():
    rules, labels = [bd.drift.fixed(gamma) for gamma in (1.0, 0.99, 0.9)], (Y > 0) + (Y > 1) * 1

    def scores(rules):
        flt = bd.Filter(classifier(400), rules)
        return flt.run(flt.init(KEY), X, labels)[1].log_predictive

    assert_trees_close(scores(rules), scores([rules[1], rules[2], rules[0]]), 1e-4)


RULES = {
    "diagonal": lambda: newton("diagonal"),
    "full": lambda: newton("full"),
    "low_rank": lambda: newton("low_rank", rank=2),
    "last_layer": lambda: newton("last_layer"),
    "elbo": lambda: bd.inference.elbo(num_steps=2, optimizer=optax.adam(0.05)),
}
NETWORK = bd.models.mlp(3, hidden=(2,), noise=NOISE)


@functools.cache
def learned(name):
    flt = bd.Filter(NETWORK, bd.drift.fixed(0.999), RULES[name]())
    return flt, flt.step(flt.init(KEY), X, Y)[0]


@pytest.mark.parametrize(("old", "new"), list(itertools.permutations(RULES, 2)))
def test_any_filter_takes_over_the_means_and_variances_of_any_other(old, new):
    (before, state), (after, _) = learned(old), learned(new)
    adopted = after.adopt(state)
    then, now = before.posterior(state), after.posterior(adopted)
    assert_trees_close((now.mean, now.scale), (then.mean, then.scale), 1e-3)
    assert not after.step(adopted, X, Y)[1].skipped


@pytest.mark.parametrize("through", [newton("full"), newton("low_rank", rank=3)])
def test_correlations_are_kept_where_there_is_room(through):
    full = bd.Filter(linear_model(), bd.drift.fixed(1.0), newton("full"))
    other = bd.Filter(linear_model(), bd.drift.fixed(0.9), through)
    state = full.adopt(other.adopt(full.update(full.init(KEY), X, Y)[0]))
    kalman = Kalman()
    kalman.update(X, Y)
    exact = np.diag(kalman.predictive(X)[1]) - NOISE**2
    np.testing.assert_allclose(full.moments(state, X).parameter_variance, exact, rtol=0.01)


def test_members_go_on_from_the_ones_most_like_them():
    def bank(*gammas):
        return bd.Filter(linear_model(), [bd.drift.fixed(gamma) for gamma in gammas])

    three, two = bank(1.0, 0.9, 0.5), bank(0.6, 1.0)
    state, history = three.run(three.init(KEY), X, Y)
    fewer = two.adopt(state)
    assert_trees_close(two.posterior(fewer, member=1), three.posterior(state, member=0))
    np.testing.assert_allclose(np.exp(fewer._log_weights[0]), history.weights[-1, 1:].sum(), 1e-3)
    more = three.adopt(fewer)
    assert_trees_close(three.posterior(more, member=2), two.posterior(fewer, member=0))
    assert_trees_close(three.posterior(more, member=1), two.posterior(fewer, member=1))
    assert np.exp(more._log_weights[1]) < 1e-3


def test_a_filter_adopts_its_own_state_as_it_is():
    rules = [bd.drift.linearized(50.0, start="previous"), bd.drift.changepoint(0.05)]
    flt = bd.Filter(NETWORK, rules, RULES["elbo"]())
    state = flt.step(flt.init(KEY), X, Y)[0]
    assert_trees_close(flt.adopt(state), state)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: bd.models.linear(3), r"different model: .*layer0/w.*, not .*w\[3\], b"),
        (lambda: bd.models.mlp(3, hidden=(2,), noise=2 * NOISE), "different model"),
        (lambda: bd.models.mlp(3, hidden=(2,), noise=NOISE, activation="relu"), "different model"),
    ],
)
def test_another_model_is_refused_by_name(other, message):
    with pytest.raises(ValueError, match=message):
        bd.Filter(other()).adopt(learned("diagonal")[1])


def test_the_same_model_made_again_is_adopted():
    flt, state = learned("diagonal")
    again = bd.Filter(bd.models.mlp(3, hidden=(2,), noise=NOISE))
    assert_trees_close(again.posterior(again.adopt(state)).mean, flt.posterior(state).mean)


@pytest.mark.parametrize(
    ("size", "form"),
    [(48, "full, held as"), (400, "full\n"), (401, "low_rank"), (20_000, "diagonal")],
)
def test_the_covariance_is_the_best_that_the_size_affords(size, form):
    flt = bd.Filter(bd.models.linear(size, noise=1.0, bias=False), bd.drift.fixed(1.0))
    assert f"covariance   {form}" in str(flt)


def test_a_covariance_that_the_default_had_to_cut_down_is_announced():
    flt = bd.Filter(bd.models.linear(401, noise=1.0, bias=False), bd.drift.fixed(1.0))
    with pytest.warns(RuntimeWarning, match="too large for a full covariance"):
        flt.run(flt.init(KEY), np.ones((2, 401)), np.ones(2))
