"""Checkpoints. docs/checkpoints.md defines the format, which every later release must read."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from bnn_drift._checkpoint import archive, choices, fingerprint, settings
from bnn_drift._checkpoint import state as states
from bnn_drift._filter import Filter, State, spec_of, with_spec
from bnn_drift._migrations import upgrade_checkpoint
from bnn_drift._util import is_traced
from bnn_drift.models import Model

__all__ = ["load", "load_extra", "load_filter", "save", "save_without_filter", "sections_of"]


def save(
    path: str | os.PathLike[str],
    flt: Filter,
    state: State,
    *,
    extra: Mapping[str, Any] | None = None,
) -> None:
    """Write a checkpoint. If that is interrupted, an earlier file at `path` stays whole.

    Parameters
    ----------
    path : str or path
    flt : Filter
        Its settings are saved, with a fingerprint of its model, but no code.
    state : State
        One state, or a stack of them from ``jax.vmap``.
    extra : dict, optional
        What else to keep, such as a standardiser's state: JSON values and arrays, nested in
        lists and in dicts with string keys. `load_extra` returns it.

    Examples
    --------
    >>> import os, tempfile
    >>> path = os.path.join(tempfile.mkdtemp(), "run.ckpt")
    >>> flt = bd.Filter(bd.models.linear(2), drift=bd.drift.fixed(0.99))
    >>> bd.save(path, flt, flt.init(jax.random.key(0)), extra={"rows": 0})
    >>> state = bd.load(path, flt)
    >>> bd.load_extra(path)
    {'rows': 0}
    """
    spec = spec_of(flt)
    if not isinstance(state, State):
        raise TypeError(f"state must come from init, step or run, got {type(state).__name__}")
    if extra is not None and not isinstance(extra, Mapping):
        raise TypeError(f"extra must be a dict, got {type(extra).__name__}")
    if is_traced(spec, state):
        raise TypeError("save cannot run under jit or vmap; return the state and save it outside")
    sections = {
        "model": fingerprint.describe(spec.model),
        "filter": settings.describe(spec),
        "state": states.describe(spec, state),
        "extra": extra or {},
    }
    archive.write(Path(path), sections)


def load(path: str | os.PathLike[str], flt: Filter) -> State:
    """Read a state, from which `flt` goes on exactly as if it had never stopped.

    If a default has changed since the save, the state goes through `Filter.adopt`.

    Parameters
    ----------
    path : str or path
    flt : Filter
        Built as the saved one was, or by `load_filter`.

    Returns
    -------
    State

    Raises
    ------
    ValueError
        If the file is truncated, corrupt, of a newer format, or from a different model or
        filter. The message says which.
    """
    spec = then = spec_of(flt)
    saved, own = _read(path, spec.model), settings.describe(spec)
    with _well_formed(path):
        if objection := next(choices.objections(saved["filter"], own), None):
            raise ValueError(
                f"{path} was saved from a different filter: {objection}. bd.load_filter rebuilds "
                "the saved one, and flt.adopt takes its state over."
            )
        if not choices.are_alike(saved["filter"], own):
            then = settings.rebuild(saved["filter"], spec.model, spec)
        then = states.with_saved_form(then, saved["state"])
        try:
            state = states.rebuild(saved["state"], then)
        except ValueError as error:
            raise ValueError(f"{path} was saved from a different filter: {error}") from None
    if then is spec:
        return state
    adopt, filters = Filter.adopt, spec.prior_scale.ndim
    for axis in reversed(range(saved["state"]["step"].ndim)):
        adopt = jax.vmap(adopt, (0 if axis < filters else None, 0))
    return adopt(flt, state)


def load_filter(path: str | os.PathLike[str], model: Model | Filter) -> Filter:
    """Rebuild the saved filter, whatever `bd.drift.auto` and other defaults have since become.

    Parameters
    ----------
    path : str or path
    model : model or Filter
        The saved filter's model. If it also had custom rules or an Optax optimiser, give any
        `Filter` that has all of these: its code is used, and its settings are not.

    Returns
    -------
    Filter
        For `load`.

    Raises
    ------
    ValueError
        As `load` does.
    """
    donor = spec_of(model) if isinstance(model, Filter) else None
    model = model if donor is None else donor.model
    if not isinstance(model, Model):
        raise TypeError(f"model must come from bd.models, or be a Filter; got {model!r}")
    saved = _read(path, model)
    with _well_formed(path):
        return with_spec(settings.rebuild(saved["filter"], model, donor))


def load_extra(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read the ``extra`` that `save` was given. This needs no filter.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    dict
        With NumPy arrays for all arrays, bit for bit, and lists for tuples.

    Raises
    ------
    ValueError
        If the file is truncated, corrupt or of a newer format.
    """
    return archive.read(Path(path))["extra"]


def save_without_filter(path: Path, extra: Mapping[str, Any]) -> None:
    archive.write(path, {"model": None, "filter": None, "state": None, "extra": extra})


def sections_of(path: Path) -> dict[str, Any]:
    """As they were saved, in the format of that time."""
    return archive.read(path)


def _read(path: str | os.PathLike[str], model: Model) -> dict[str, Any]:
    """A checkpoint of this model, in today's format."""
    saved = archive.read(Path(path))
    if saved["filter"] is None:
        raise ValueError(f"{path} holds a forecaster and no filter: open it with bd.Learner.load")
    with _well_formed(path):
        _check_model(path, saved, model)
        return upgrade_checkpoint(saved, model)


def _check_model(path: object, saved: dict[str, Any], model: Model) -> None:
    precision = saved["filter"]["precision"]
    if precision != jnp.result_type(float).name:
        raise ValueError(
            f"{path} was saved in {precision}; call jax.config.update('jax_enable_x64', "
            f"{precision == 'float64'}) before building the model"
        )
    if difference := next(fingerprint.compare(saved["model"], model, saved["version"]), None):
        raise ValueError(f"{path} was saved from a different model: {difference}")


@contextlib.contextmanager
def _well_formed(path: object) -> Iterator[None]:
    """Checksums catch damage, but not a header that was edited and packed again."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{path} is corrupt: {error} is missing or unknown") from error
