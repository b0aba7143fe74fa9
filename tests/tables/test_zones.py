"""Times keep their zone, and the calendar follows the local clock."""

import datetime
import zoneinfo

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bnn_drift as bd
from bnn_drift._cli import main
from bnn_drift._reading import Format, Roles, read
from bnn_drift._tables import Settings
from bnn_drift._tables.features import encode

pytestmark = pytest.mark.filterwarnings("ignore::bnn_drift._reading.Note")
SMALL = {"hidden": 0, "drift": "none", "likelihood": "gaussian"}
DAYS = pd.date_range("2024-03-01", periods=60, tz="Europe/Berlin")  # the clocks change on the 31st
FRAME = pd.DataFrame({"t": DAYS, "y": np.random.default_rng(0).normal(50, 2, 60)})
BARE = FRAME.assign(t=DAYS.tz_localize(None))
FORMS = {
    "named": FRAME,
    "zoneinfo": FRAME.assign(t=DAYS.tz_convert(zoneinfo.ZoneInfo("Europe/Berlin"))),
    "dateutil": FRAME.assign(t=DAYS.tz_convert(dateutil.tz.gettz("Europe/Berlin"))),
    "index": FRAME.set_index("t"),
    "Polars": pl.from_pandas(FRAME),
    "text": FRAME.assign(t=DAYS.astype(str)),
    "text by day": FRAME.assign(t=DAYS.strftime("%d.%m.%Y %H:%M %z")),
    "text in words": FRAME.assign(t=DAYS.strftime("%a, %d %b %Y %I:%M %p GMT%z")),
    "objects": FRAME.assign(t=[datetime.datetime.fromisoformat(str(day)) for day in DAYS]),
    "fixed offset": BARE.assign(t=BARE.t.dt.tz_localize("-03:30")),
    "west": BARE.assign(t=BARE.t.dt.tz_localize("America/New_York").astype(str)),
}


def calendar(frame):
    rows = read(frame, Format(), Roles(target="y", time="t"))
    settings = Settings(
        likelihood="gaussian", hidden=[], covariance="full", calendar=["day", "week"]
    )
    return encode(next(rows.blocks()), rows.schema, settings, {})[0].given


@pytest.mark.parametrize("form", FORMS)
def test_results_and_the_calendar_follow_the_local_clock(form):
    np.testing.assert_array_equal(calendar(FORMS[form]), calendar(BARE))
    found = bd.Learner("y", time="t", **SMALL).run(FORMS[form]).time
    assert found.dt.tz_localize(None).tolist() == BARE.t.tolist()
    if form not in ("fixed offset", "west"):
        assert found.tolist() == DAYS.tolist()


def test_a_saved_run_keeps_its_zone_for_tables_in_another_or_in_none(tmp_path):
    learner = bd.Learner("y", time="t", **SMALL)
    expected = bd.Learner("y", time="t", **SMALL).run(FRAME)
    learner.run(FRAME[:20])
    learner.save(tmp_path)
    learner = bd.Learner.load(tmp_path)
    in_utc = learner.run(FRAME.assign(t=DAYS.tz_convert("UTC"))[10:25])
    np.testing.assert_array_equal(in_utc.prediction, expected.prediction[20:25])
    assert learner.forecast(BARE[25:]).time.tolist() == DAYS[25:].tolist()
    pd.testing.assert_frame_equal(learner.run(BARE[25:]), expected[25:])
    with pytest.raises(ValueError, match="repeated by the clocks of Europe/Berlin"):
        learner.run(pd.DataFrame({"t": ["2024-10-27 02:30"], "y": [1.0]}))


def test_a_time_without_an_offset_does_not_take_that_of_the_one_before(read_values):
    values = read_values("t,y\n2024-01-01 00:00+05:00,0\n2024-01-02 00:00,1\n", time="t")
    assert (values[:, 0] - pd.Timestamp("2024").timestamp()).tolist() == [-5 * 3600, 24 * 3600]


def test_the_command_writes_each_time_with_its_offset(tmp_path, monkeypatch):
    monkeypatch.setattr("bnn_drift._cli.run.reuse_compiled_code", lambda: None)
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    options = [f"--{name}={value}" for name, value in SMALL.items()]
    assert (
        main(["run", f"{tmp_path}/t.csv", f"--out={tmp_path}", "--target=y", "--time=t", *options])
        == 0
    )
    assert pd.read_csv(tmp_path / "predictions.csv").time.tolist() == [d.isoformat() for d in DAYS]


@pytest.mark.parametrize(
    "serials",
    [
        45_352 + np.arange(60),
        1_709_251_200 + 86_400 * np.arange(60),
        1_709_251_200_000 + 86_400_000 * np.arange(60),
    ],
    ids=["Excel", "Unix", "milliseconds"],
)
def test_serial_numbers_get_their_calendar_and_come_back_as_numbers(serials):
    learner = bd.Learner("y", time="t", **SMALL)
    with pytest.warns(UserWarning, match="get their calendar"):
        first = learner.run(BARE.assign(t=serials)[:40])
    found = pd.concat([first, learner.run(BARE[40:])])
    assert found.time.tolist() == serials.tolist()
    expected = bd.Learner("y", time="t", **SMALL).run(BARE)
    np.testing.assert_array_equal(found.prediction, expected.prediction)


def test_a_time_unit_keeps_the_units_of_day_numbers():
    with pytest.warns(UserWarning, match="have no calendar"):
        found = bd.Learner("y", time="t", time_unit=2, **SMALL).run(
            BARE.assign(t=45_352 + BARE.index)
        )
    assert set(found.dt[1:]) == {0.5}
