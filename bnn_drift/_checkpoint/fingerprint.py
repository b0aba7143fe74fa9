"""Recognising a model by what it computes, so that its code may be rewritten or renamed.

The probes are part of the format: changing them would make every saved model look different.
"""

import math
import weakref
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._checkpoint import archive, thresholds
from bnn_drift._migrations import as_it_was, unfold
from bnn_drift._util import PyTree, Sites, take
from bnn_drift.models import Model

_LATENT_SIZES = np.array([1.0, -1.0, 0.3, -0.02])
"""In prior standard deviations. The last keeps a vague prior from overflowing the model."""
_described: weakref.WeakKeyDictionary[Model, dict[str, Any]] = weakref.WeakKeyDictionary()


def pattern(shape: tuple[int, ...], offset: int = 0) -> np.ndarray:
    """Numbers of either sign and of size 0.5 to 1, that owe nothing to a random generator."""
    index = np.arange(math.prod(shape), dtype=np.int64) + 7 * offset + 1
    scrambled = (index % 10007) ** 2 * 4001 % 10007
    return ((0.5 + scrambled / 20014) * (1 - 2 * (scrambled % 2))).reshape(shape)


def describe(model: Model) -> dict[str, Any]:
    """The "model" section of a checkpoint."""
    if model not in _described:
        section = _describe(model, _probe_latents(model, archive.VERSION))
        if (values := thresholds.choose_values(model)) is not None:
            section["thresholds"] = {
                "values": values,
                "log_densities": _at_thresholds(model, values),
            }
        _described[model] = section
    return _described[model]


def compare(saved: dict[str, Any], model: Model, version: int) -> Iterator[str]:
    """How a model differs from the one that a "model" section describes, the most telling first."""
    model = as_it_was(model, saved["sites"], version)
    own = describe(model) if version > 1 else _describe(model, _probe_latents(model, version))
    yield from _differences(saved, own)
    if (then := saved.get("thresholds")) is not None:
        now = own.get("thresholds", {"values": None})
        same_probes = np.array_equal(now["values"], then["values"])
        found = now["log_densities"] if same_probes else _at_thresholds(model, then["values"])
        yield from thresholds.differences(then, found)


def _probe_latents(model: Model, version: int) -> Sites:
    latents = {}
    for offset, (name, site) in enumerate(sorted(model.sites.items())):
        z = np.multiply.outer(_LATENT_SIZES, pattern(site.shape, offset))
        latents[name] = site.loc + site.scale * (unfold(z) if version == 1 and site.is_half else z)
    return latents


def _at_thresholds(model: Model, values: np.ndarray) -> np.ndarray:
    latents = take(_probe_latents(model, archive.VERSION), 2)
    row = take(jax.tree.map(_probe_inputs, model.example_x), 1)
    return thresholds.log_densities(
        model, latents, row, _probe_targets(model.example_y.shape), values
    )


def _describe(model: Model, latents: Sites) -> dict[str, Any]:
    x, y = jax.tree.map(_probe_inputs, model.example_x), _probe_targets(model.example_y.shape)

    def probe(latents: Sites, x: PyTree) -> tuple[Sites, jax.Array]:
        eta, unlearned = model.row_outputs(latents, x)
        densities = jax.vmap(model.likelihood.log_prob, (None, None, 0))(eta, unlearned, y)
        values = model.run(latents).values
        return {n: v for n, v in values.items() if not model.sites[n].is_identity}, densities

    with jax.default_matmul_precision("highest"):
        values, densities = jax.device_get(jax.jit(jax.vmap(probe))(latents, x))
    possible = np.asarray(model.likelihood.accepts(y)).all(1)
    return {
        "inputs": jax.tree.map(_layout, model.example_x),
        "target_shape": list(model.example_y.shape),
        "likelihood": model.likelihood.name,
        "log_densities": np.where(possible, densities, np.nan),
        "sites": {
            name: {
                "shape": list(site.shape),
                "static": name in model.static,
                "prior_loc": _compact(site.loc),
                "prior_scale": _compact(site.scale),
                "values": values.get(name),
            }
            for name, site in model.sites.items()
        },
    }


def _probe_inputs(example: np.ndarray) -> np.ndarray:
    """A row for each probe. The user's example stays out: tomorrow's script has another."""
    if not jnp.issubdtype(example.dtype, jnp.floating):
        return np.multiply.outer([0, 1, 0, 1], np.ones(example.shape)).astype(example.dtype)
    mixed = pattern(example.shape, -1)
    return np.stack([mixed, 2 * abs(mixed), abs(mixed), 2 * abs(mixed)]).astype(example.dtype)


def _probe_targets(shape: tuple[int, ...]) -> Any:
    """Flat targets, at least one of which suits each family: labels, fractions and counts."""
    odd = np.arange(math.prod(shape)) % 2
    return np.stack([odd, 1 - odd, 0.3 + 0.4 * odd, 3 + odd])


def _layout(example: np.ndarray) -> str:
    kind = "float" if jnp.issubdtype(example.dtype, jnp.floating) else "integer"
    return f"{kind}{list(example.shape)}"


def _compact(values: np.ndarray) -> Any:
    distinct = np.unique(values)
    return distinct.item() if len(distinct) == 1 else np.asarray(values)


def agree(saved: Any, own: Any, slack: Any = 0.0, relative: float = 1e-5) -> bool:
    """Whether numbers differ by no more than another JAX version or device could explain."""
    saved, own = np.asarray(saved, float), np.asarray(own, float)
    if saved.shape != own.shape and saved.ndim and own.ndim:
        try:
            saved, own = np.broadcast_arrays(saved, own)
        except ValueError:
            return False
    with np.errstate(invalid="ignore"):
        near = np.isfinite(saved) & (abs(saved - own) <= slack + relative * abs(saved))
    return bool(np.all(near | (~np.isfinite(saved) & ~np.isfinite(own))))


def _differences(saved: dict[str, Any], own: dict[str, Any]) -> Iterator[str]:
    if saved["sites"].keys() != own["sites"].keys():
        yield f"its sites are {_shapes(saved)}, not {_shapes(own)}"
        return
    for field, label in (("inputs", "rows of inputs are"), ("target_shape", "targets have shape")):
        if saved[field] != own[field]:
            yield f"its {label} {saved[field]}, not {own[field]}"
    for name, site in saved["sites"].items():
        other = own["sites"][name]
        if site["shape"] != other["shape"]:
            yield f"its site {name!r} has shape {site['shape']}, not {other['shape']}"
        elif site["static"] != other["static"]:
            yield f"its site {name!r} is {'' if site['static'] else 'not '}static"
        elif not _same_prior(site, other):
            yield f"its site {name!r} has another prior{_prior_in_words(site)}"
    then, now = saved["log_densities"], own["log_densities"]
    # A density that was out of reach for the release that wrote the file may be finite today.
    if saved["likelihood"] == own["likelihood"] and np.shape(then) == np.shape(now):
        now = np.where(np.isfinite(then), now, np.nan)
    if not agree(then, now, 1e-3, 1e-3):
        if saved["likelihood"] != own["likelihood"]:
            yield f"its likelihood is {saved['likelihood']}, not {own['likelihood']}"
        else:
            yield (
                "its likelihood gives other densities for the same parameters and inputs, as "
                "another activation, link or known noise would"
            )


def _shapes(model: dict[str, Any]) -> str:
    return ", ".join(f"{name}{site['shape']}" for name, site in model["sites"].items())


def _same_prior(saved: dict[str, Any], own: dict[str, Any]) -> bool:
    if not agree(saved["prior_scale"], own["prior_scale"]):
        return False
    if not agree(saved["prior_loc"], own["prior_loc"], 1e-5 * np.min(saved["prior_scale"])):
        return False
    if saved["values"] is None or own["values"] is None:
        return saved["values"] is own["values"]
    spread = np.ptp(np.nan_to_num(saved["values"], posinf=0, neginf=0), axis=0)
    return agree(saved["values"], own["values"], 1e-4 * spread)


def _prior_in_words(site: dict[str, Any]) -> str:
    loc, scale = site["prior_loc"], site["prior_scale"]
    if site["values"] is None and np.ndim(loc) == np.ndim(scale) == 0:
        return f", Normal({loc:.6g}, {scale:.6g})"
    return ""
