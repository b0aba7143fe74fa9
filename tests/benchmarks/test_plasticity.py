import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import benchmarks.plasticity
from benchmarks.plasticity import learners, paper, target
from benchmarks.plasticity.__main__ import EXPERIMENTS, main
from benchmarks.plasticity.methods import METHODS
from benchmarks.plasticity.protocols import SIZES, task_batches
from benchmarks.plasticity.store import Runs, Store
from benchmarks.plasticity.study import TUNING_SEEDS, Study
from benchmarks.plasticity.training import Training

SMOKE = SIZES["smoke"]
RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(32, 12, 12), dtype=np.uint8)
DATA = (PIXELS[..., None] / np.float32(255), RNG.integers(10, size=32, dtype=np.int32))


@pytest.fixture
def command(tmp_path):
    np.savez(tmp_path / "mnist.npz", x_train=PIXELS, y_train=DATA[1])
    files = ["--mnist", str(tmp_path / "mnist.npz"), "--out", str(tmp_path)]
    return lambda *words: main(["--size", "smoke", "--seeds", "2", *files, *words])


def test_a_command_trains_and_then_reads_back(command, tmp_path, monkeypatch):
    command("target", "--methods", "sgd")
    first = (tmp_path / "target-smoke.md").read_text(encoding="utf-8")
    assert "| Online SGD | 0." in first
    monkeypatch.setattr(Training, "train_task", None)
    command("target", "--methods", "sgd")
    assert (tmp_path / "target-smoke.md").read_text(encoding="utf-8") == first


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_experiment_reports_what_training_gave(name, command, tmp_path, monkeypatch):
    def runs(store, protocol, method, settings, seeds):
        store.devices.add("a stand-in")
        shape = (len(seeds), len(settings), protocol.tasks)
        return Runs(
            np.full(shape, 0.625), np.zeros((*shape, 4, len(learners.layer_names(protocol))))
        )

    cost = {"milliseconds": 1.0, "state_megabytes": 1.0, "working_megabytes": 1.0}
    monkeypatch.setattr(Store, "runs", runs)
    monkeypatch.setattr(Training, "cost", lambda *_: cost)
    command(name, "--methods", "default", "perfect")
    assert "| 0.625 " in (tmp_path / f"{name}-smoke.md").read_text(encoding="utf-8")
    assert (tmp_path / f"{name}-smoke.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_stopped_part_way_resumes_with_the_same_result(tmp_path, monkeypatch):
    def run(folder):
        store = Store(tmp_path / folder, *DATA, snapshot_seconds=0.0)
        return store.runs(SMOKE["target"], "sgd", [{"rate": 0.1}], [0]).score

    def train_task(*args):
        trained.append(args[-1])
        if trained == [0, 1]:
            raise KeyboardInterrupt
        return real(*args)

    whole, real, trained = run("whole"), Training.train_task, []
    monkeypatch.setattr(Training, "train_task", train_task)
    with pytest.raises(KeyboardInterrupt):
        run("stopped")
    np.testing.assert_array_equal(run("stopped"), whole)
    assert trained == [0, 1, 1]


def test_cost_counts_the_copy_of_the_initial_weights():
    cost = Training(SMOKE["target"], "l2_init", (12, 12, 1)).cost(METHODS["l2_init"].grid[0], 2, 1)
    assert cost["state_megabytes"] == pytest.approx(2 * 4 * (9 * 10 + 10) / 1e6)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_steps_a_cnn(method):
    training = Training(SMOKE["random_labels_cnn"], method, (12, 12, 1))

    def step(settings, key, x, y):
        learner = training.learner(settings, key)
        return learner.step(learner.init(key), x, y, True)[1:]

    batch = np.zeros((8, *training.row_shape), np.float32), np.zeros(8, np.int32)
    output, gamma = jax.eval_shape(step, METHODS[method].grid[0], jax.random.key(0), *batch)
    assert (output.shape, gamma.shape) == ((8, 10), (2,))


def test_labels_change_with_the_period():
    periods = np.float32([1, 8, 32])
    _, rows, y, boundary = task_batches(SMOKE["target"], jax.random.key(0), *DATA, 1, periods)
    assert np.sum(boundary, axis=1).tolist() == [16, 2, 0]
    pairs = [len(set(zip(np.ravel(rows), np.ravel(own), strict=True))) for own in np.asarray(y)]
    assert pairs[0] > 64 >= pairs[1] > pairs[2] == 32


def test_tuning_looks_only_at_its_own_seeds():
    class Favours:
        def runs(self, protocol, method, settings, seeds):
            rates = np.array([[one["rate"]] for one in settings])
            return Runs(
                np.array([rates if seed in TUNING_SEEDS else -9 * rates for seed in seeds]), None
            )

    assert Study(Favours(), SMOKE, (0, 1, 2), {}).best("target", "sgd") == {"rate": 0.4}


def test_budgets_are_equal_and_recorded_settings_come_from_them():
    recorded = Path(benchmarks.plasticity.__file__).with_name("tuned.json")
    tuned = json.loads(recorded.read_text(encoding="utf-8"))["quick"]
    assert {len(METHODS[method].grid) for method in tuned["target"]} == {12}
    for by_method in tuned.values():
        for method, settings in by_method.items():
            assert settings in METHODS[method].grid


def test_the_papers_experiments_are_stored_and_redrawn_with_no_data(
    command, tmp_path, capsys, monkeypatch
):
    small = dataclasses.replace(
        paper.EXPERIMENTS["permuted"], protocol=SMOKE["target"], tuning_tasks=2
    )
    monkeypatch.setitem(paper.EXPERIMENTS, "permuted", small)
    files = ["--results", str(tmp_path / "paper.json"), "--out", str(tmp_path)]
    paper.main(
        [
            *files,
            "--experiments",
            "permuted",
            "--methods",
            "sgd",
            "--mnist",
            str(tmp_path / "mnist.npz"),
        ]
    )
    trained, figure = capsys.readouterr().out, tmp_path / "paper-permuted.png"
    figure.unlink()
    monkeypatch.setattr(Training, "train_task", None)
    paper.main(files)
    assert "| Online SGD | 0." in trained == capsys.readouterr().out
    assert figure.exists()


def test_the_papers_stored_results_are_whole_and_equally_tuned():
    for name, results in json.loads(paper.RESULTS.read_bytes()).items():
        experiment = paper.EXPERIMENTS[name]
        assert len({len(own) for own in experiment.grids.values()} - {1}) == 1
        assert results.keys() == experiment.grids.keys()
        for method, found in results.items():
            assert found["setting"] in experiment.grids[method]
            assert np.shape(found["accuracy"]) == (experiment.seeds, experiment.protocol.tasks)


def test_claims_can_fail():
    fading = np.linspace(0.6, 0.3, 20)[None]
    claims = target.tuned_claims({"hard_reset": np.full((1, 20), 0.5), "one_pass": fading})
    assert [holds for *_, holds in claims] == [False, False]


def test_too_few_images_are_refused(command, capsys):
    with pytest.raises(SystemExit):
        command("variants", "--size", "paper")
    assert "needs 10,000 images" in capsys.readouterr().err
