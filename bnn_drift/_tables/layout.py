"""How a checkpoint's `extra` holds a run. Earlier layouts come through `_migrations`."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from bnn_drift import _checkpoint, _migrations
from bnn_drift._reading import Schema, UserError
from bnn_drift._tables.bank import Bank
from bnn_drift._tables.classifier import Classifier
from bnn_drift._tables.design import Design
from bnn_drift._tables.forecaster import Forecaster
from bnn_drift._tables.network import build_model
from bnn_drift._tables.predictor import Predictor
from bnn_drift._tables.record import Record, ledger_for
from bnn_drift._tables.scores import Scores
from bnn_drift._tables.settings import Settings
from bnn_drift.models import series

CHECKPOINT = "checkpoint.ckpt"
"""Its name in the command line's folder."""
_VERSION, _SERIES_IN_AN_ARRAY = 3, 1000
# The layout's names. They stay, whatever the classes and their fields come to be called.
_FIELDS = {
    "schema": "target task classes numeric categories ignored missing time dated decimal "
    "date_order group series unspelled percent date_digits latest_time time_step zone",
    "settings": "likelihood hidden drift covariance batch_size time_unit seed lags calendar "
    "holidays horizon magnification network",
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
        "past": predictor.past,
        "pending": record.pending,
        "bookmark": record.bookmark,
    }
    if isinstance(predictor, Classifier):
        _checkpoint.save(path, predictor.flt, predictor.state, extra=extra)
    else:
        _checkpoint.save_without_filter(path, extra | {"bank": _described(predictor.bank)})


def load(path: Path) -> Record:
    saved = _checkpoint.sections_of(path)
    if "command_line" not in saved["extra"]:
        raise UserError(f"{path} was not written by bnn-drift run or a Learner: see bd.load")
    if saved["extra"]["command_line"] > _VERSION:
        raise UserError(f"{path} was written by a newer bnn-drift: upgrade to open it")
    extra = _migrations.upgrade_run(saved["extra"], saved["state"])
    parts = {
        name: {key: extra[name][key] for key in keys}
        for name, keys in _fields(extra["schema"]["time"]).items()
    }
    schema, settings = Schema(**parts["schema"]), Settings(**parts["settings"])
    common = {"schema": schema, "settings": settings, "past": extra["past"]}
    predictor: Predictor
    if schema.classes:
        flt = _checkpoint.load_filter(path, build_model(schema, settings))
        predictor = Classifier(flt=flt, state=_checkpoint.load(path, flt), **common)
    else:
        predictor = Forecaster(bank=_rebuilt(extra["bank"]), **common)
    return Record(
        predictor=predictor,
        pending=extra["pending"],
        scores=Scores(**parts["scores"]),
        ledger=ledger_for(schema)(**parts["ledger"]),
        bookmark=extra["bookmark"],
    )


def _described(bank: Bank) -> dict[str, Any]:
    """Most of a belief's tables are 0, so only the other entries are stored."""
    starts, design = range(0, len(bank.beliefs), _SERIES_IN_AN_ARRAY), bank.design
    stacks = (np.stack(bank.beliefs[at : at + _SERIES_IN_AN_ARRAY]) for at in starts)
    return {
        **{
            name: getattr(bank, name)
            for name in ("waiting", "rows", "learned", "rhythm", "holidays")
        },
        "design": design and dataclasses.asdict(design) | {"members": design.members._asdict()},
        "beliefs": [
            {"shape": own.shape, "where": np.packbits(own != 0), "values": own[own != 0]}
            for own in stacks
        ],
    }


def _rebuilt(saved: dict[str, Any]) -> Bank:
    beliefs: list[np.ndarray] = []
    for own in saved["beliefs"]:
        stack = np.zeros(own["shape"])
        stack.ravel()[np.unpackbits(own["where"], count=stack.size) > 0] = own["values"]
        beliefs += map(np.copy, stack)
    if design := saved["design"]:
        given = design["structure"]
        given |= {name: tuple(given[name]) for name in ("lags", "hidden")}
        for name in ("cycles", "tables"):
            given[name] = tuple(series.Part(a, series.Kind(kind), b) for a, kind, b in given[name])
        structure, members = series.Structure(**given), series.Members(**design["members"])
        design = Design(structure=structure, members=members, spacing=design["spacing"])
    return dataclasses.replace(Bank(**saved), design=design, beliefs=beliefs)
