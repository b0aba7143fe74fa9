"""The output folder, written so that a kill at any moment loses nothing."""

import contextlib
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from bnn_drift._reading import UserError
from bnn_drift._tables import layout

PREDICTIONS, SUMMARY, REPORT = "predictions.csv", "summary.json", "report.png"
POSTERIOR, CHECKPOINT = "posterior.nc", layout.CHECKPOINT
RESULTS = (PREDICTIONS, SUMMARY, REPORT, POSTERIOR, CHECKPOINT)
_LOCK = ".bnn-drift.lock"

Bookmark = list[int]
"""A length of predictions.csv, and a checksum of the bytes that end there."""


def check_usable(folder: Path, *, resume: bool, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--out {folder} is a file, not a folder")
    if resume and not (folder / CHECKPOINT).exists():
        raise UserError(f"there is no run to resume: {folder / CHECKPOINT} does not exist")
    found = [name for name in RESULTS if (folder / name).exists()]
    if found and not (resume or overwrite):
        raise UserError(
            f"{folder} already holds results ({', '.join(found)}). Use --resume to carry on, "
            "--overwrite to replace them, or another --out"
        )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder and keep other runs out of it. One left empty by an error is removed."""
    made = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"another run is writing to {folder}") from None
    try:
        with held:
            yield
    finally:
        if made and {path.name for path in folder.iterdir()} <= {_LOCK}:
            shutil.rmtree(folder)


def check_unchanged(path: Path, bookmark: Bookmark | None) -> None:
    if path.exists() and (bookmark is None or _bookmark(path, bookmark[0]) != bookmark):
        raise UserError(
            f"{path} was changed after the last run wrote it, so rows cannot be added. "
            "Move or rename it, and a new one will be started"
        )


def write_from(path: Path, bookmark: Bookmark, text: bytes) -> Bookmark:
    """Put `text` after the bookmark, in place of any rows that no checkpoint has counted."""
    with path.open("ab") as file:
        file.truncate(bookmark[0])
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    return _bookmark(path, bookmark[0] + len(text))


def _bookmark(path: Path, length: int) -> Bookmark:
    with path.open("rb") as file:
        start = file.seek(max(length - 4096, 0))
        return [length, zlib.crc32(file.read(length - start))]
