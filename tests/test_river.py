import pickle

import numpy as np
import pandas as pd
import pytest
from river import datasets, evaluate, metrics, preprocessing

import bnn_drift as bd
from bnn_drift.river import Classifier, Regressor

SMALL = {"hidden": 0, "drift": "none"}


def test_rows_one_at_a_time_are_predicted_as_their_table_is():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(60, 8))).add_prefix("x")
    y = 5 + table.x0 + np.tanh(table.x1) + random.normal(0, 0.1, 60)
    model, found = Regressor(), []
    for row, (x, target) in enumerate(zip(table.to_dict("records"), y, strict=True)):
        if row % 7:  # the others wait in the queue
            found.append(model.predict_one(x))
        model = pickle.loads(pickle.dumps(model)) if row == 30 else model
        model.learn_one(x, target)
    expected = bd.Learner("y", lags=0).run(table.assign(y=y)).prediction
    np.testing.assert_allclose(found, expected[table.index % 7 > 0], rtol=1e-6)


def test_progressive_validation_in_a_pipeline():
    model = preprocessing.StandardScaler() | Classifier(**SMALL)
    accuracy = evaluate.progressive_val_score(
        datasets.Phishing().take(400), model, metrics.Accuracy()
    )
    assert accuracy.get() > 0.85


def test_text_and_late_features_are_used_and_what_was_learned_is_kept():
    random, model = np.random.default_rng(0), Regressor(**SMALL)
    for row in range(300):
        x = {"early": random.normal()} | (
            {"shop": random.choice(["a", "b"]).item()} if row > 200 else {}
        )
        model.learn_one(
            x, 1000 + 5 * x["early"] + 3 * (x.get("shop") == "b") + 0.3 * random.normal()
        )
    found = [model.predict_one({"early": 1, "shop": shop, "unseen": 5}) for shop in "ab"]
    np.testing.assert_allclose(found, [1005, 1008], atol=0.5)
    with pytest.raises(ValueError, match="'early' has held numbers"):
        model.learn_one({"early": "high"}, 1)
    with pytest.raises(ValueError, match="turn it into a number"):
        model.learn_one({"when": np.datetime64("2024")}, 1)


def test_weights_count_as_repeats_and_every_kind_of_gap_is_one():
    weighted, repeated = Regressor(**SMALL), Regressor(**SMALL)
    for row, gap in enumerate([pd.NA, None, np.nan, pd.NaT, np.float32("nan")] * 6):
        x, y = {"a": row % 7, "shop": "ab"[row % 2]}, None if row == 4 else 3.0 * (row % 7)
        weighted.learn_one(x | {"b": gap}, gap if y is None else y, w=row % 3)
        for _ in range(row % 3):
            repeated.learn_one(x, y)
    assert weighted.predict_one({"a": 2, "shop": pd.NA}) == repeated.predict_one({"a": 2})
    with pytest.raises(ValueError, match=r"weight is -1\.0"):
        weighted.learn_one(x, 1, w=-1)


def test_fractional_weights_count_in_proportion():
    model = Classifier(**SMALL)
    for row in range(1600):
        model.learn_one({"a": 1}, row % 2, w=[0.25, 0.75][row % 2])
    assert model.predict_proba_one({"a": 1})[1] == pytest.approx(0.75, abs=0.05)


@pytest.fixture
def short_replay(monkeypatch):
    monkeypatch.setattr("bnn_drift._tables.growing._REPLAYED", 20)


@pytest.mark.usefixtures("short_replay")
@pytest.mark.parametrize("covariance", ["full", "low_rank"])
def test_a_new_feature_costs_nothing_that_was_learned(covariance):
    random, model = np.random.default_rng(0), Regressor(**SMALL, covariance=covariance)
    for row in range(400):  # the shop is last seen long before the new feature
        x = {"a": random.normal(), "shop": "ab"[row < 200 and row % 2]}
        model.learn_one(x, 5 * x["a"] + 2 * (x["shop"] == "b") + 0.3 * random.normal())
    questions = [{"a": 1, "shop": shop} for shop in "ab"]
    before = list(map(model.predict_one, questions))
    assert before[1] - before[0] == pytest.approx(2, abs=0.3)
    model.learn_one({"a": 0, "shop": "a", "sky": "sun"} | dict.fromkeys(range(9), 1.0), None)
    np.testing.assert_allclose(list(map(model.predict_one, questions)), before, atol=0.02)
    for _ in range(300):
        x = {"a": random.normal(), "shop": "a", 8: random.normal()}
        model.learn_one(x, 5 * x["a"] + x[8] + 0.3 * random.normal())
    low, high = (model.predict_one({"a": 1, "shop": "a", 8: value}) for value in (0, 1))
    assert high - low == pytest.approx(1, abs=0.15)


@pytest.mark.usefixtures("short_replay")
def test_new_classes_leave_the_old_boundaries():
    random, model = np.random.default_rng(0), Classifier(hidden=4, drift="none")
    centres = 6 * np.eye(9)[:, :8]

    def rows(classes, count):
        labels = random.choice(classes, count).tolist()
        return [(dict(enumerate(centres[y] + random.normal(size=8))), y) for y in labels]

    known = [0, 1]
    for x, y in rows(known, 300):
        model.learn_one(x, y)
    for new in ([2, 3, 4, 5, 6, 7], [8]):
        model.learn_one(*rows(new[:1], 1)[0])
        assert np.mean([model.predict_one(x) == y for x, y in rows(known, 60)]) > 0.9
        known += new
        for x, y in rows(known, 400):
            model.learn_one(x, y)
    assert np.mean([model.predict_one(x) == y for x, y in rows(known, 100)]) > 0.9
