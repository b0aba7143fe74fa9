"""Arrays to labelled datasets, and datasets to the installed ArviZ's own container."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bnn_drift._version import __version__

DRAWS = ("chain", "draw")


def safe(name: str) -> str:
    """NetCDF and DataTree read "/" as a path, and NumPyro's module helpers put it in names."""
    return name.replace("/", ".")


def storable(labels: Any) -> np.ndarray:
    """Labels as what NetCDF can hold: numbers, dates in UTC, time spans, or else text."""
    import pandas as pd

    values = np.asarray(labels)
    if values.dtype.kind in "biuMmSU":
        return values
    if values.dtype.kind == "f":
        return values.astype(np.promote_types(values.dtype, np.float32))
    values = values.astype(object)
    present = ~pd.isna(values)
    kind = pd.api.types.infer_dtype(values[present])
    if kind == "period":
        values[present], kind = [period.start_time for period in values[present]], "datetime"
    if kind in ("date", "datetime", "datetime64"):
        return pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()
    if kind in ("timedelta", "timedelta64"):
        return pd.to_timedelta(values).to_numpy()
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        return pd.to_numeric(np.where(present, values, np.nan))
    if all(hasattr(value, "calendar") for value in values):  # cftime's, which xarray encodes
        return values
    return np.array([str(value) for value in values])


@dataclasses.dataclass(frozen=True)
class Variable:
    values: Any
    leading: tuple[str, ...] = ()
    """The dimensions before those that the user's `dims` names."""
    defaults: tuple[str, ...] = ()
    """Names for the next ones, where `dims` gives none."""


class Labels:
    """The user's `coords` and `dims`, read as ArviZ's converters read them."""

    def __init__(
        self, coords: Mapping[str, Any] | None, dims: Mapping[str, Sequence[str]] | None
    ) -> None:
        self.coords = {safe(name): values for name, values in (coords or {}).items()}
        self.dims = {
            safe(name): [own] if isinstance(own, str) else list(own)
            for name, own in (dims or {}).items()
        }

    def dims_of(self, name: str, variable: Variable) -> tuple[str, ...]:
        shape = np.shape(variable.values)[len(variable.leading) :]
        given = self.dims.get(name, [])
        if len(given) > len(shape):
            raise ValueError(
                f"dims gives {name!r} the dimensions {given}, but it has shape {shape}"
            )
        own = [f"{name}_dim_{axis}" for axis in range(len(shape))]
        own[: len(variable.defaults)] = variable.defaults
        own[: len(given)] = [safe(new or old) for new, old in zip(given, own, strict=False)]
        return (*variable.leading, *own)

    def coord(self, dim: str, size: int) -> Any:
        values = self.coords.get(dim, np.arange(size))
        if np.shape(values) != (size,):
            raise ValueError(
                f"coords[{dim!r}] has shape {np.shape(values)}, but that dimension has {size} "
                "entries"
            )
        return storable(values)

    def dataset(self, variables: Mapping[str, Variable], **own_coords: Any) -> Any:
        import xarray as xr

        data: dict[str, Any] = {}
        coords: dict[str, Any] = {}
        for site, variable in variables.items():
            name = safe(site)
            if name in data:
                raise ValueError(f"Two sites would both be exported as {name!r}; rename one")
            # A copy, as JAX's buffers are read-only and some of ArviZ works in place.
            data[name] = self.dims_of(name, variable), np.array(variable.values)
            for dim, size in zip(data[name][0], data[name][1].shape, strict=True):
                coords[dim] = own_coords[dim] if dim in own_coords else self.coord(dim, size)
        for name in data.keys() & coords.keys():
            if data[name][0] != (name,):
                raise ValueError(f"{name!r} names both a variable and a dimension; rename one")
            del coords[name]
        attrs = {
            "created_at": datetime.datetime.now(datetime.UTC).isoformat(),
            "inference_library": "bnn_drift",
            "inference_library_version": __version__,
        }
        return xr.Dataset(data, coords, attrs)


def container(groups: dict[str, Any]) -> Any:
    """`az.from_dict` differs between versions, and drops or mislabels custom groups."""
    import arviz as az
    import xarray as xr

    if int(az.__version__.split(".")[0]) >= 1:
        return xr.DataTree.from_dict(groups)
    return az.InferenceData(**groups)
