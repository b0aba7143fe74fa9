"""The manual's way from the paper's equations to the library."""

import operator
import re

import jax
import numpy as np

import bnn_drift as bd
from bnn_drift.models import _structure
from tests.manual.test_pages import BLOCK, ROOT
from tests.reference import KEY, assert_trees_close


def test_with_the_same_draws_the_page_and_the_library_agree_to_rounding(monkeypatch):
    page = {}
    exec(BLOCK.findall((ROOT / "docs/by-hand.md").read_text(encoding="utf-8"))[0][1], page)
    page |= {"LAMBDA": 20.0, "ETA": 0.3}  # so that the KL and the drift have a say
    stream = bd.streams.abrupt(KEY, (640, 8), period=320, num_classes=3)
    model = bd.models.from_numpyro(page["network"], stream.x, stream.y)
    flt = bd.bayesian_soft_reset(model, 16, steps=10, temperature=20.0, gamma_rate=0.3)
    start = flt.init(KEY)
    first = flt.posterior(start)

    def noise(*arguments):
        # Small, since a draw that never changes would drive some scales through zero.
        return np.float32(np.random.default_rng(0).normal(0, 0.1, arguments[-1]))

    with monkeypatch.context() as patch:
        patch.setattr(_structure, "quick_normal", noise)
        # The general structure draws the weights, as the page does, and not a layer's sums.
        patch.setattr(type(model.structure), "draw_outputs", _structure.GENERAL.draw_outputs)
        state, history = flt.run(start, stream.x, stream.y)
        patch.setattr(jax.random, "normal", noise)
        batches = zip(stream.x.reshape(-1, 16, 8), stream.y.reshape(-1, 16), strict=True)
        belief, gamma = page["run"](KEY, first.mean, batches)
    found = flt.posterior(state)
    assert gamma.min() < 0.998
    assert abs(found.scale["output"] / first.scale["output"] - 1).max() > 0.1
    assert_trees_close(
        (belief, gamma), ((found.mean, found.scale), history.layer_gamma["output"]), 2e-5
    )


def test_each_equation_leads_to_a_function_and_a_test_that_exist():
    text = (ROOT / "docs/method.md").read_text(encoding="utf-8")
    rows = re.findall(r"\| `bd\.([\w.]+)`.*\| `(\S+)::(\w+)` \|", text)
    assert len(rows) == 10
    for function, file, test in rows:
        assert callable(operator.attrgetter(function)(bd))
        assert f"def {test}(" in (ROOT / "tests" / file).read_text(encoding="utf-8")
