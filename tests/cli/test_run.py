"""Whole runs. They share a few filters, as compiling one is most of a run's time."""

import json
import os
import shutil
import subprocess
import sys
import time

import arviz as az
import jax
import numpy as np
import pandas as pd
import pytest
from jax.experimental.compilation_cache import compilation_cache
from scipy import stats

import bnn_drift as bd
from bnn_drift._cli import main, run

TARGET = r"$\cost$"  # not a formula that Matplotlib could draw
OPTIONS = ["--target", TARGET, "--time", "day", "--hidden", "0", "--drift", "0.9999"]
OPTIONS += ["--batch-size", "4"]
FIRST_FILE = 301


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    """The command's cache, in a scratch home. It is a global setting of JAX, so it is put back."""
    home = tmp_path_factory.mktemp("home")
    names = ("jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs")
    before = {name: getattr(jax.config, name) for name in names}
    jax.config.update(names[0], None)
    compilation_cache.reset_cache()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(home))
        patch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
        yield home / "bnn-drift"
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.fixture(scope="module")
def table():
    random, rows = np.random.default_rng(0), 900
    days = pd.to_timedelta(np.cumsum(random.integers(0, 3, rows)), "D")
    shop = random.choice(["north", "south"], rows)
    shop[500::3] = "east"
    x = random.normal(size=rows)
    y = 5000 + 30 * x + 40 * (shop == "east") + 10 * random.normal(size=rows)
    y[7::10] = np.nan
    columns = {"day": pd.Timestamp("2020-01-01") + days, "shop": shop, "x": x, TARGET: y}
    return pd.DataFrame({**columns, "gappy": np.where(x > 1, np.nan, 3.0)})


@pytest.fixture(scope="module")
def files(table, tmp_path_factory):
    """A folder with the table, its two parts, and the results of the whole and the first part."""
    root = tmp_path_factory.mktemp("run")
    table.to_csv(root / "whole.csv", index=False)
    table[:FIRST_FILE].to_parquet(root / "first.csv")
    table[FIRST_FILE:].to_csv(root / "second.csv", index=False, sep=";", decimal=",")
    for name in ("whole", "first"):
        assert call(root / f"{name}.csv", root / name, *OPTIONS) == 0
    return root


@pytest.fixture
def stopped(files, tmp_path):
    return shutil.copytree(files / "first", tmp_path / "out")


def call(file, out, *options):
    return main(["run", str(file), "--out", str(out), *options])


def summary_of(out):
    return json.loads((out / "summary.json").read_text())


def assert_same_results(out, expected):
    assert (out / "predictions.csv").read_text() == (expected / "predictions.csv").read_text()
    assert summary_of(out) == summary_of(expected)


def test_scores_are_in_the_targets_units_and_agree_with_the_predictions(files, table):
    found, summary = pd.read_csv(files / "whole/predictions.csv"), summary_of(files / "whole")
    y = table[TARGET]
    np.testing.assert_allclose(found.target, y)
    assert found.prediction[1:].notna().all()
    assert found.log_loss[y.isna()].isna().all()
    covered = y.between(found.lower_90, found.upper_90)[found.log_loss.notna()]
    expected = {
        "rows": 900,
        "labelled_rows": 810,
        "log_loss": found.log_loss.mean(),
        "mae": (found.prediction - y).abs().mean(),
        "baseline_mae": y.dropna().diff().abs().mean(),
        "coverage_90": covered.mean(),
    }
    assert {name: summary[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    # By the end it has learned the late shop too, and is near the noise's own entropy.
    assert found.log_loss[-200:].mean() == pytest.approx(stats.norm(0, 10).entropy(), abs=0.3)


def test_report_and_posterior_open(files):
    assert (files / "whole/report.png").read_bytes().startswith(b"\x89PNG")
    posterior = az.from_netcdf(files / "whole/posterior.nc").posterior
    assert posterior.sizes["draw"] == 500
    assert json.loads(posterior.attrs["inputs"])["numeric"] == ["gappy", "x"]


def test_resuming_equals_one_long_run(files, stopped, capsys):
    assert call(files / "second.csv", stopped, "--resume") == 0
    assert_same_results(stopped, files / "whole")
    assert not capsys.readouterr().err  # and so no progress bar away from a terminal


def test_a_rolling_export_adds_only_its_new_rows(files, stopped, table, tmp_path, capsys):
    table[100:].to_csv(tmp_path / "rolling.csv", index=False)
    assert call(tmp_path / "rolling.csv", stopped, "--resume") == 0
    assert "note: skipping the first 201 row(s)" in capsys.readouterr().err
    assert_same_results(stopped, files / "whole")


def test_a_learner_opens_a_run_and_carries_on_as_the_command_would(files, table):
    learner = bd.Learner.load(files / "first")
    found = learner.run(table[FIRST_FILE:])
    expected = pd.read_csv(files / "whole/predictions.csv", parse_dates=["time"])[FIRST_FILE:]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-5)
    assert learner.summary() | {"finished": True} == summary_of(files / "whole")


@pytest.mark.parametrize("filled", ["second.csv", "whole.csv"])
def test_forecast_rows_are_predicted_and_can_be_filled_in(filled, files, stopped, table, tmp_path):
    future = table[FIRST_FILE : FIRST_FILE + 30].assign(**{TARGET: np.nan})
    future.to_csv(tmp_path / "future.csv", index=False)
    for _ in range(2):
        assert call(tmp_path / "future.csv", stopped, "--resume") == 0
        found = pd.read_csv(stopped / "predictions.csv")[FIRST_FILE:]
        np.testing.assert_allclose(found.prediction, 5000 + 30 * future.x, atol=10)
    assert call(files / filled, stopped, "--resume") == 0
    assert_same_results(stopped, files / "whole")


def test_scores_are_also_given_without_a_wild_target(stopped, table, tmp_path, capsys):
    later = table[FIRST_FILE : FIRST_FILE + 30].copy()
    later.loc[FIRST_FILE + 9, TARGET] = 1e9
    later.to_csv(tmp_path / "wild.csv", index=False)
    assert call(tmp_path / "wild.csv", stopped, "--resume") == 0
    assert "without outliers" in capsys.readouterr().out
    tame = pd.read_csv(stopped / "predictions.csv").query("outlier == 0")
    expected = {"log_loss": tame.log_loss.mean(), "mae": abs(tame.target - tame.prediction).mean()}
    assert summary_of(stopped)["without_outliers"] == pytest.approx(expected, rel=1e-5)
    assert summary_of(stopped)["mae"] > 1e6


def test_ctrl_c_between_predictions_and_checkpoint_loses_nothing(files, stopped, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run._FolderLearner, "_save", interrupt)
        assert call(files / "whole.csv", stopped, "--resume") == 130
    assert "--resume" in capsys.readouterr().err
    assert len(pd.read_csv(stopped / "predictions.csv")) > FIRST_FILE
    assert call(files / "whole.csv", stopped, "--resume", *OPTIONS) == 0
    assert_same_results(stopped, files / "whole")


def test_a_new_process_reuses_compiled_code_and_resumes_after_a_kill(files, cache, tmp_path):
    out, compiled = tmp_path / "out", set(cache.glob("*advance*"))
    command = [sys.executable, "-m", "bnn_drift", "run", "-", "--out", out, *OPTIONS]
    with (
        (files / "whole.csv").open() as stdin,
        subprocess.Popen(
            command,
            stdin=stdin,
            env=os.environ | {"TMPDIR": str(tmp_path)},
        ) as process,
    ):
        while process.poll() is None and not (out / "summary.json").exists():
            time.sleep(0.002)
        process.kill()
    assert not summary_of(out)["finished"]
    assert compiled
    assert set(cache.glob("*advance*")) == compiled
    assert call(files / "whole.csv", out, "--resume") == 0
    assert_same_results(out, files / "whole")


def test_a_run_that_is_killed_before_its_first_row_resumes(files, tmp_path, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run._FolderLearner, "_stretches", interrupt)
        assert call(files / "whole.csv", tmp_path, *OPTIONS) == 130
    assert call(files / "second.csv", tmp_path, "--resume") == 1
    assert "lacks its next row" in capsys.readouterr().err
    assert call(files / "whole.csv", tmp_path, "--resume") == 0
    assert_same_results(tmp_path, files / "whole")


def test_a_refused_resume_changes_nothing(files, stopped, table, tmp_path, capsys):
    def refused(message, file=files / "second.csv", *options):
        before = {path: path.read_bytes() for path in stopped.iterdir()}
        assert call(file, stopped, "--resume", *options) == 1
        assert message in capsys.readouterr().err
        assert {path: path.read_bytes() for path in stopped.iterdir()} == before

    table[100:].assign(x=0).to_csv(tmp_path / "other.csv", index=False)
    refused("line 2, column 'day': this is earlier", tmp_path / "other.csv")
    table[100:].assign(x=table.x.mask(table.index == 200)).to_csv(
        tmp_path / "edited.csv", index=False
    )
    refused("line 102, column 'day': this is earlier", tmp_path / "edited.csv")
    refused("--horizon cannot change", files / "second.csv", "--horizon", "2")
    refused("--ignore cannot change", files / "second.csv", "--ignore", "x")
    refused("--seed cannot change", files / "second.csv", "--seed", "1")
    pd.read_csv(stopped / "predictions.csv").to_csv(stopped / "predictions.csv", sep=";")
    refused("was changed")
    os.truncate(stopped / "checkpoint.ckpt", 500)
    refused("cannot resume")


def test_text_classes_stay_text_and_overwrite_replaces_a_run(stopped, tmp_path, capsys):
    x = np.random.default_rng(0).uniform(-1.5, 1.5, 400)
    labels = np.array(["=1+1", "-2", r"@$\x$"])[np.digitize(x, [-0.5, 0.5])]
    pd.DataFrame({"x": x, "y": labels}).to_csv(tmp_path / "t.csv", index=False)
    options = ["--target", "Y", "--task", "classification", "--hidden", "0", "--drift", "none"]
    assert call(tmp_path / "t.csv", stopped, *options, "--overwrite") == 0
    assert "task: classification" in capsys.readouterr().out
    found, summary = pd.read_csv(stopped / "predictions.csv"), summary_of(stopped)
    assert set(found.target) == set(found.prediction) == {"'=1+1", "-2", r"'@$\x$"}
    np.testing.assert_allclose(found.filter(like="p_").sum(axis=1), 1, atol=1e-4)
    assert summary["accuracy"] == pytest.approx((found.target == found.prediction).mean())
    assert summary["baseline_accuracy"] == pytest.approx((labels[1:] == labels[:-1]).mean())
    assert summary["accuracy"] > 0.8


def test_counts_are_predicted_by_their_median(tmp_path):
    y = np.random.default_rng(0).poisson(300, 200)
    np.savetxt(tmp_path / "t.csv", y, header="y", comments="")
    options = ["--target", "y", "--likelihood", "poisson", "--hidden", "0", "--drift", "none"]
    assert call(tmp_path / "t.csv", tmp_path, *options) == 0
    found = pd.read_csv(tmp_path / "predictions.csv", skiprows=[1])  # the first has no past
    found = found[["lower_90", "prediction", "upper_90"]]
    assert (found.dtypes == "int64").all()
    expected = stats.poisson(300).ppf([0.05, 0.5, 0.95])
    np.testing.assert_allclose(found[100:].mean(), expected, atol=4)


def test_demo_shows_recovery_that_the_twin_lacks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    lines = capsys.readouterr().out.splitlines()
    drift, twin, best = (
        float(next(line for line in lines if line.startswith(name)).split()[-1])
        for name in ("learned drift", "no drift", "the true curve")
    )
    assert drift < 1.5 * best
    assert twin > 1.5 * drift
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_a_version_1_run_of_the_built_in_network_still_resumes(pytestconfig, tmp_path):
    """This also fails if the network's priors change, which would orphan users' runs."""
    out = shutil.copytree(pytestconfig.rootpath / "tests/data/version-1-run", tmp_path / "out")
    before = (out / "predictions.csv").read_text()
    (tmp_path / "later.csv").write_text("x,shop,y\n1,a,2\n-1,b,-2\n")
    assert call(tmp_path / "later.csv", out, "--resume") == 0
    assert (out / "predictions.csv").read_text().startswith(before)
    np.testing.assert_allclose(
        pd.read_csv(out / "predictions.csv").prediction[-2:], [2, -2], atol=1
    )
    assert summary_of(out)["rows"] == 62


def test_a_version_1_run_knows_its_rows_and_keeps_its_settings(pytestconfig):
    stored = pytestconfig.rootpath / "tests/data/version-1-run"
    learner, before = bd.Learner.load(stored), summary_of(stored)
    now = learner.summary()
    assert before["settings"].items() <= now["settings"].items()
    assert now["settings"]["lags"] == now["settings"]["calendar"] == []
    for name in before.keys() - {"settings", "finished"}:
        assert now[name] == before[name]
    targets = [*pd.read_csv(stored / "predictions.csv").target[-10:], 2.5]
    with pytest.warns(UserWarning, match="skipping the first 10 row"):
        assert learner.run(pd.DataFrame({"x": 1.0, "shop": "a", "y": targets})).row.tolist() == [61]
