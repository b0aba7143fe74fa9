"""The file itself: a ZIP archive of one JSON header and the arrays that it refers to."""

import contextlib
import io
import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._util import replacing
from bnn_drift._version import __version__

FORMAT, VERSION = "bnn_drift checkpoint", 4
_HEADER = "header.json"
_ZIP_START, _FIRST_NAME = b"PK\x03\x04", slice(30, 30 + len(_HEADER))


def write(path: Path, sections: dict[str, Any]) -> None:
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot save to {path}, which is not a regular file")
    if not path.resolve().parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist")
    arrays: list[np.ndarray] = []
    header = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    header |= {name: _encode(section, name, arrays) for name, section in sections.items()}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so that equal states give equal files.
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header, indent=1, allow_nan=False))
        for index, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(_member(index)), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read(path: Path) -> dict[str, Any]:
    """The header, with arrays in place of their references. Every checksum is verified."""
    with path.open("rb") as file:
        start = file.read(_FIRST_NAME.stop)
        if not (
            _ZIP_START.startswith(start[:4]) and _HEADER.encode().startswith(start[_FIRST_NAME])
        ):
            raise ValueError(f"{path} is not a bnn_drift checkpoint, or its start is corrupt")
        with _damage(path, "truncated, or its end is corrupt"):
            archive = zipfile.ZipFile(file)
        with _damage(path, "corrupt"):
            header = dict(json.loads(archive.read(_HEADER)))
        if header.get("format") != FORMAT or not isinstance(header.get("version"), int):
            raise ValueError(f"{path} is not a bnn_drift checkpoint")
        if header["version"] > VERSION:
            raise ValueError(
                f"{path} has a newer format, version {header['version']}, written by bnn_drift "
                f"{header.get('written_by')}. This release reads up to version {VERSION}: upgrade."
            )
        with _damage(path, "corrupt"):
            return {
                name: _decode(header[name], archive)
                for name in ("version", "model", "filter", "state", "extra")
            }


@contextlib.contextmanager
def _damage(path: Path, diagnosis: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # zipfile meets damage with a dozen kinds of error
        raise ValueError(f"{path} is {diagnosis} ({error})") from error


def _member(index: int) -> str:
    return f"arrays/{index}.npy"


def _encode(value: Any, where: str, arrays: list[np.ndarray]) -> Any:
    """Strict JSON, in which what JSON lacks is an object with a key that starts with "$"."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _encode_array(value, where, arrays)
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [_encode(item, f"{where}[{index}]", arrays) for index, item in enumerate(value)]
    if not isinstance(value, Mapping):
        raise TypeError(
            f"Cannot save {where}, a {type(value).__name__}; use JSON values and arrays"
        )
    if wrong := [key for key in value if not isinstance(key, str)]:
        raise TypeError(f"Cannot save {where}: its keys must be strings, got {wrong[0]!r}")
    items = {key: _encode(item, f"{where}[{key!r}]", arrays) for key, item in value.items()}
    return {"$dict": items} if any(key.startswith("$") for key in items) else items


def _encode_array(value: Any, where: str, arrays: list[np.ndarray]) -> dict[str, Any]:
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        raise TypeError(f"Cannot save {where}, a JAX key; save jax.random.key_data(key)")
    if isinstance(value, np.ma.MaskedArray) or value.dtype.hasobject:
        raise TypeError(f"Cannot save {where}, a masked array or an array of Python objects")
    reference = {"$scalar" if isinstance(value, np.generic) else "$array": _member(len(arrays))}
    array = np.asarray(value)
    if array.dtype.isbuiltin == 2:  # such as bfloat16, for which .npy has no name
        reference["dtype"], array = array.dtype.name, array.astype(np.float32)
    arrays.append(array)
    return reference


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(node, list):
        return [_decode(item, archive) for item in node]
    if not isinstance(node, dict):
        return node
    if "$float" in node:
        return float(node["$float"])
    if name := node.get("$array") or node.get("$scalar"):
        array = np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
        if "dtype" in node:
            array = array.astype(jnp.dtype(node["dtype"]))
        return array if "$array" in node else array[()]
    return {key: _decode(item, archive) for key, item in node.get("$dict", node).items()}
