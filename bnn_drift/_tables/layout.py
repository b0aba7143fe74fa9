"""How a checkpoint's `extra` holds a run. Earlier layouts come through `_migrations`."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from bnn_drift import _checkpoint, _migrations
from bnn_drift._reading import Schema, UserError
from bnn_drift._tables.memory import blank_series
from bnn_drift._tables.network import build_model
from bnn_drift._tables.predictor import Predictor
from bnn_drift._tables.record import Record, ledger_for
from bnn_drift._tables.scores import Scores
from bnn_drift._tables.settings import Settings

CHECKPOINT = "checkpoint.ckpt"
"""Its name in the command line's folder."""
_VERSION = 3
# The layout's names. They stay, whatever the classes and their fields come to be called.
_FIELDS = {
    "schema": "target task classes numeric categories ignored missing time dated decimal "
    "date_order group series unspelled percent date_digits latest_time time_step zone",
    "settings": "likelihood hidden drift covariance batch_size time_unit seed lags calendar "
    "horizon network",
    "scores": "rows bin_width bins calibration recent tame holes",
    "ledger": "run_rows run_checksum file_name file_length file_rows file_checksum openings "
    "open_rows inherited tail targets",
}
_TIMED = _FIELDS | {"ledger": "run_rows open_rows tail forgotten closing ties file_name awaited"}


def _fields(time: str | None) -> dict[str, list[str]]:
    return {name: keys.split() for name, keys in (_FIELDS if time is None else _TIMED).items()}


def save(path: Path, record: Record) -> None:
    predictor, parts = record.predictor, vars(record) | vars(record.predictor)
    extra = {
        "command_line": _VERSION,
        **{
            name: {key: getattr(parts[name], key) for key in keys}
            for name, keys in _fields(predictor.schema.time).items()
        },
        "past": predictor.past | {"series": _joined(predictor.past.get("series", []))},
        "pending": record.pending,
        "bookmark": record.bookmark,
    }
    _checkpoint.save(path, predictor.flt, predictor.state, extra=extra)


def load(path: Path) -> Record:
    extra = _checkpoint.load_extra(path)
    if "command_line" not in extra:
        raise UserError(f"{path} was not written by bnn-drift run or a Learner: see bd.load")
    if extra["command_line"] > _VERSION:
        raise UserError(f"{path} was written by a newer bnn-drift: upgrade to open it")
    extra = _migrations.upgrade_run(extra)
    extra["past"]["series"] = _parted(extra["past"]["series"])
    parts = {
        name: {key: extra[name][key] for key in keys}
        for name, keys in _fields(extra["schema"]["time"]).items()
    }
    schema, settings = Schema(**parts["schema"]), Settings(**parts["settings"])
    flt = _checkpoint.load_filter(path, build_model(schema, settings))
    state = _checkpoint.load(path, flt)
    return Record(
        predictor=Predictor(
            schema=schema, settings=settings, flt=flt, state=state, past=extra["past"]
        ),
        pending=extra["pending"],
        scores=Scores(**parts["scores"]),
        ledger=ledger_for(schema)(**parts["ledger"]),
        bookmark=extra["bookmark"],
    )


def _joined(series: list[dict[str, Any]]) -> dict[str, Any]:
    """One array for each field of all the series, as thousands of small ones are slow to save.

    A blank series leads, so that every field is there. A length of -1 marks a single number.
    """
    every = [blank_series(), *series]
    return {
        "values": jax.tree.map(lambda *own: np.concatenate([*map(np.atleast_1d, own)]), *every),
        "lengths": jax.tree.map(lambda *own: np.r_[[(*a.shape, -1)[0] for a in own]], *every),
    }


def _parted(joined: dict[str, Any]) -> list[dict[str, Any]]:
    def cut(values: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        parts = np.split(values, np.cumsum(abs(lengths))[:-1])
        return [part.reshape(()) for part in parts] if lengths[0] < 0 else parts

    values, structure = jax.tree.flatten(joined["values"])
    fields = map(cut, values, jax.tree.leaves(joined["lengths"]))
    return [jax.tree.unflatten(structure, own) for own in zip(*fields, strict=True)][1:]
