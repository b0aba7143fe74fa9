"""Plumbing that knows nothing of filters: pytrees, checks, keys, compiling and files."""

from bnn_drift._util import checks
from bnn_drift._util.compiling import (
    is_direct_call,
    map_in_blocks,
    on_one_device,
    padded_size,
    precise_jit,
)
from bnn_drift._util.files import replacing
from bnn_drift._util.keys import key_for, normal_like
from bnn_drift._util.meshes import call_on_any_mesh
from bnn_drift._util.packing import Packed
from bnn_drift._util.pytrees import (
    PyTree,
    Sites,
    add_up,
    all_finite,
    along_rows,
    count_rows,
    is_traced,
    pytree,
    static,
    take,
    where_rows,
)
from bnn_drift._util.values import by_value, reduce_with_code

__all__ = [
    "Packed",
    "PyTree",
    "Sites",
    "add_up",
    "all_finite",
    "along_rows",
    "by_value",
    "call_on_any_mesh",
    "checks",
    "count_rows",
    "is_direct_call",
    "is_traced",
    "key_for",
    "map_in_blocks",
    "normal_like",
    "on_one_device",
    "padded_size",
    "precise_jit",
    "pytree",
    "reduce_with_code",
    "replacing",
    "static",
    "take",
    "where_rows",
]
