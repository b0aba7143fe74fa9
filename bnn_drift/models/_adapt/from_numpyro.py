"""The public way in for a user's own model."""

import dataclasses
import inspect
import uuid
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np

from bnn_drift._util import PyTree, count_rows, is_traced, take
from bnn_drift.models import _data
from bnn_drift.models._adapt.indices import index_check
from bnn_drift.models._adapt.probes import probe
from bnn_drift.models._adapt.reading import adapt
from bnn_drift.models._model import Model
from bnn_drift.models._program import Program
from bnn_drift.models._recipes import Recipe

_ROWS_KEPT = 64


def from_numpyro(
    model: Callable[..., Any],
    x: Any,
    y: Any,
    *,
    target: str | None = None,
    static: Collection[str] = (),
) -> Model:
    """Adapt an ordinary NumPyro model to the filter.

    The model must treat its rows independently, and have continuous latents that all rows
    share. What cannot be filtered is refused here, by name.

    Parameters
    ----------
    model : callable
        Called as ``model(x, y)``, or as ``model(**x, y=y)`` when `x` is a dict.
    x : array, shape (rows, ...), or dict of such arrays
        A few example rows. They fix shapes and dtypes, and are not learned from. A DataFrame
        counts as a dict if its columns are named after the model's arguments.
    y : array, shape (rows, ...), or dict of such arrays
        Their targets. For several observed sites, a dict with an entry for each of the model's
        arguments that takes targets.
    target : str, optional
        The name of the argument that takes the targets.
    static : collection of str
        Sites that never drift.

    Returns
    -------
    model
        For `bd.Filter`.

    Raises
    ------
    ValueError
        If the model is not supported. The message names the site and the fix.

    Examples
    --------
    >>> def regression(x, y=None):
    ...     w = numpyro.sample("w", dist.Normal(0, 1).expand([x.shape[1]]).to_event(1))
    ...     noise = numpyro.sample("noise", dist.HalfNormal(1))
    ...     numpyro.sample("y", dist.Normal(x @ w, noise), obs=y)
    >>> bd.models.from_numpyro(regression, np.ones((8, 3)), np.ones(8), static=["noise"])
    Model(y ~ Normal; w[3], noise[])
    """
    if not callable(model):
        raise TypeError(f"model must be a NumPyro model function, got {model!r}")
    if is_traced(x, y):
        raise TypeError("The example rows must be concrete; make the model outside jit and vmap")
    program = Program(model, target)
    if isinstance(y, Mapping):
        program = _for_several_targets(program, y)
    y = _data.side_by_side(program, y) if program.targets else _data.as_array("y", y)
    signature = inspect.signature(model)
    x, y = _complete_rows(_data.as_inputs(_columns_by_name(signature, program, x)), y)
    if not _accepts(signature, program, x):
        inputs = ", ".join(f"{name}=" for name in x) if isinstance(x, dict) else "x"
        by_keyword = target or program.targets or isinstance(x, dict)
        targets = ", ".join(f"{name}=" for name in _target_names(program)) if by_keyword else "y"
        raise TypeError(
            f"The model takes ({', '.join(signature.parameters)}), but would be called with "
            f"({inputs}, {targets}). Give several inputs as a dict with those names, and name the "
            "targets' argument with target=."
        )
    static = [static] if isinstance(static, str) else list(static)
    adapted, parents = adapt_with_index_check(program, x, y, static)
    with jax.core.eval_context():
        _data.check_indices(adapted, x)
        randomized = probe(adapted, x, y, parents)
    x, y = typical_rows(x, y)
    recipe = Recipe(_adapt_again, (program, x, y, static, randomized), uuid.uuid4().hex)
    own = dataclasses.replace(adapted, randomized=randomized, typical_x=x, hand_written=True)
    return recipe.adopt(own)


def typical_rows(x: PyTree, y: np.ndarray) -> tuple[PyTree, np.ndarray]:
    """A few complete rows, from all over the example."""
    spaced = np.unique(np.linspace(0, len(y) - 1, _ROWS_KEPT).round().astype(int))
    return take(_complete_rows(x, y), spaced)


def adapt_with_index_check(
    program: Program, x: PyTree, y: np.ndarray, static: Collection[str]
) -> tuple[Model, frozenset[str]]:
    adapted, parents = adapt(program, x, y, static)
    with jax.core.eval_context():
        return dataclasses.replace(adapted, stray_indices=index_check(adapted)), parents


def _adapt_again(
    program: Program, x: PyTree, y: np.ndarray, static: Collection[str], randomized: frozenset[str]
) -> Model:
    """A model that has passed the probes already, in this process or another."""
    adapted, _ = adapt_with_index_check(program, x, y, static)
    return dataclasses.replace(adapted, randomized=randomized, typical_x=x)


def _for_several_targets(program: Program, y: Mapping[str, Any]) -> Program:
    if program.target is not None or not y:
        raise TypeError(
            "A dict y names the targets' arguments itself: give it entries, and no target="
        )
    arrays = {name: _data.as_array(f"y[{name!r}]", y[name]) for name in sorted(y)}
    targets = [(n, a.shape[1:], jax.dtypes.canonicalize_dtype(a.dtype)) for n, a in arrays.items()]
    return dataclasses.replace(program, targets=tuple(targets))


def _target_names(program: Program) -> list[str]:
    return [name for name, _, _ in program.targets] or [program.target or "y"]


def _columns_by_name(signature: inspect.Signature, program: Program, table: Any) -> Any:
    """The columns that the model names, unless it takes the table as one matrix."""
    offered = [name for name in _data.column_names(table) if name not in _target_names(program)]
    named = {name: table[name] for name in offered if name in signature.parameters}
    if not named:
        return table
    as_matrix = (
        len(named) < len(offered)
        and _accepts(signature, program, table)
        and not _data.other_than_numbers(table)
    )
    return table if as_matrix else named


def _accepts(signature: inspect.Signature, program: Program, x: PyTree) -> bool:
    try:
        dataclasses.replace(program, function=signature.bind)(
            x, dict.fromkeys(_target_names(program))
        )
    except TypeError:
        return False
    return True


def _complete_rows(x: PyTree, y: Any) -> tuple[PyTree, np.ndarray]:
    """The example in JAX's dtypes, with a complete row in place of each incomplete one."""
    rows = count_rows(x)
    if y.shape[:1] != (rows,):
        raise ValueError(f"x has {rows} rows, but y has shape {y.shape}")
    x, y = jax.tree.map(lambda a: np.asarray(a, jax.dtypes.canonicalize_dtype(a.dtype)), (x, y))

    def finite(tree: PyTree) -> np.ndarray:
        return np.all([np.isfinite(a).reshape(rows, -1).all(1) for a in jax.tree.leaves(tree)], 0)

    if not finite((x, y)).any():  # targets that take turns: borrow each from a row that has it
        y = np.where(np.isfinite(y), y, np.take_along_axis(y, np.isfinite(y).argmax(0)[None], 0))
    if not (complete := finite((x, y))).any():
        raise ValueError("The example needs at least one row with no missing or infinite value")
    return take((x, y), np.where(complete, np.arange(rows), complete.argmax()))
