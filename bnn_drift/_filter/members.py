"""Several drift rules side by side: one member of the mixture for each."""

import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnn_drift._filter.spec import Spec
from bnn_drift._util import PyTree, count_rows, is_traced, take
from bnn_drift.drift import Layers, Rule
from bnn_drift.models import Model


def layers_of(model: Model) -> Layers:
    """A site's layer is its name up to the last "/" or "."; one with neither stands alone."""
    return Layers(
        tuple(
            None if name in model.static else re.sub(r"(?<=.)[/.][^/.]*$", "", name)
            for name in sorted(model.sites)
        )
    )


def as_rules(drift: Any) -> Sequence[Rule]:
    rules = drift if isinstance(drift, Sequence) else [drift]
    if not rules or not all(isinstance(rule, Rule) for rule in rules):
        raise TypeError(
            "drift must be a rule, such as bd.drift.fixed(0.99), or a flat, non-empty "
            f"sequence of rules; got {drift!r}"
        )
    return rules


def group(rules: Sequence[Rule]) -> tuple[tuple[Rule, ...], tuple[int, ...]]:
    def kind(rule: Rule) -> Any:
        leaves, structure = jax.tree.flatten(rule)
        return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]

    def stack(*leaves: jax.Array) -> jax.Array:
        return jnp.stack(leaves) if is_traced(leaves) else jnp.asarray(np.stack(leaves))

    runs = [list(run) for _, run in itertools.groupby(rules, kind)]
    return tuple(jax.tree.map(stack, *run) for run in runs), tuple(len(run) for run in runs)


def each(function: Callable[..., PyTree], *stacked: PyTree) -> PyTree:
    """`vmap` over members. A single one runs unbatched, where XLA's products are faster."""
    if count_rows(stacked) == 1:
        return take(function(*take(stacked, 0)), None)
    return jax.vmap(function)(*stacked)


def indices(stacked: PyTree) -> jax.Array:
    return jnp.arange(count_rows(stacked))


def slices(spec: Spec) -> list[slice]:
    """The members of each group."""
    ends = itertools.accumulate(spec.sizes)
    return [slice(end - size, end) for end, size in zip(ends, spec.sizes, strict=True)]
