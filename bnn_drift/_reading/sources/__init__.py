"""Telling what kind of table a source is, and opening it."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from bnn_drift._reading.errors import UserError
from bnn_drift._reading.options import Format, Roles
from bnn_drift._reading.schema import Schema
from bnn_drift._reading.sources.delimited import Delimited
from bnn_drift._reading.sources.frames import open_frame, open_parquet
from bnn_drift._reading.sources.table import Table
from bnn_drift._reading.sources.workbook import open_sheet


@contextlib.contextmanager
def opened(source: Any, spelling: Format, meaning: Roles | Schema) -> Iterator[Table]:
    is_known = isinstance(meaning, Schema)
    if isinstance(meaning, Schema):
        labelled, others = list(meaning.categories), meaning.numeric
    else:
        labelled, others = list(meaning.categorical), list(meaning.ignore)
    roles = [name for name in (meaning.target, meaning.time, meaning.group) if name is not None]
    named = [*roles, *others, *labelled]
    if not isinstance(source, str | os.PathLike):
        yield open_frame(source, named, meaning.time)
        return
    # Rows to forecast may lack the target, so their header is sought by another column too.
    landmarks = named[: 1 + is_known]
    with _seekable(os.fspath(source)) as file:
        file.seek(0)
        magic = file.read(5)
        file.seek(0)
        if re.match(rb"PAR1[\x00-\x1f]", magic):
            yield open_parquet(file, named, meaning.time)
        elif magic[:4] in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            yield open_sheet(file, spelling, landmarks, [*roles[1:], *labelled])
        else:
            yield Delimited(file, spelling, landmarks)


@contextlib.contextmanager
def _seekable(name: str) -> Iterator[IO[bytes]]:
    if name == "-" and sys.stdin.isatty():
        raise UserError("standard input is a terminal: pipe a table in, or name a file")
    if Path(name).is_dir():
        raise UserError(f"{name} is a folder, not a file")
    with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb", 0) as file:
        if name != "-" and Path(name).is_file():
            yield file
            return
        with tempfile.TemporaryFile(buffering=0) as copy:
            shutil.copyfileobj(file, copy)
            yield copy
