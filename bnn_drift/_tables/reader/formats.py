"""Telling what kind of table a source is, and opening it."""

import os
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bnn_drift._tables.columns import Schema
from bnn_drift._tables.errors import UserError, note
from bnn_drift._tables.options import Format, Roles
from bnn_drift._tables.reader.decoding import decode
from bnn_drift._tables.reader.delimited import Delimited
from bnn_drift._tables.reader.frames import ArrowFrame, PandasFrame, Parquet
from bnn_drift._tables.reader.header import find_header
from bnn_drift._tables.reader.source import fetch, is_parquet, is_workbook
from bnn_drift._tables.reader.table import Table
from bnn_drift._tables.reader.workbook import open_sheet


def open_table(source: Any, scratch: Path, spelling: Format, meaning: Roles | Schema) -> Table:
    if isinstance(source, str | os.PathLike):
        return _open_file(fetch(os.fspath(source), scratch), scratch, spelling, meaning)
    if isinstance(source, pd.DataFrame):
        return PandasFrame(source, _named_columns(meaning), meaning.time)
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        return ArrowFrame(_as_arrow(source))
    raise UserError(
        f"a table must be a pandas or Polars DataFrame or a path, not {type(source).__name__}"
    )


def _as_arrow(frame: Any) -> pa.Table:
    try:
        # The stream of a Polars frame has view types, for which older PyArrow lacks kernels.
        return frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
    except pa.ArrowException as error:
        raise UserError(
            f"a column has a type that Arrow lacks, such as Int128 ({error}): cast or drop it"
        ) from error


def _open_file(path: Path, scratch: Path, spelling: Format, meaning: Roles | Schema) -> Table:
    if is_parquet(path):
        return Parquet(path)
    # Rows to forecast may lack the target, so their header is sought by another column too.
    landmarks = _named_columns(meaning)[: 2 if isinstance(meaning, Schema) else 1]
    if is_workbook(path):
        return open_sheet(path, spelling, landmarks)
    text = scratch / "text"
    longest_line = decode(path, text, spelling.encoding)
    header = find_header(text, spelling, landmarks)
    if header.first_line > 1 and not spelling.header_line:
        note(f"the header is taken to be line {header.first_line}; the lines above are skipped")
    return Delimited(text, header, longest_line)


def _named_columns(meaning: Roles | Schema) -> list[str]:
    """The columns that an option or an earlier run names, the target first."""
    if isinstance(meaning, Schema):
        others = [*meaning.numeric, *meaning.categories]
    else:
        others = [*meaning.ignore, *meaning.categorical]
    names = [meaning.target, meaning.time, meaning.group, *others]
    return [name for name in names if name is not None]
