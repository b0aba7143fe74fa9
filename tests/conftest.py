import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import pytest

from bnn_drift._reading import Format, Roles, read


@pytest.fixture(scope="session")
def read_rows(tmp_path_factory):
    """Read text or bytes as a file. Keywords are options; `schema` is an earlier run's."""
    root = tmp_path_factory.mktemp("reader")

    def read_rows(content, target="y", schema=None, **options):
        path = Path(tempfile.mkdtemp(dir=root), "table.csv")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        names = {field.name for field in dataclasses.fields(Format)} & set(options)
        spelling = Format(**{name: options.pop(name) for name in names})
        return read(str(path), spelling, schema or Roles(target=target, **options))

    return read_rows


@pytest.fixture(scope="session")
def read_values(read_rows):
    """The parsed rows: time, target, numeric columns, categories."""
    return lambda *args, **options: np.vstack(list(read_rows(*args, **options).blocks(1000)))
