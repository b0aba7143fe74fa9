"""Many steps in a row: compiled scans, and a stream of any length fed to them from the host."""

from bnn_drift._filter.loop.delay import run_behind
from bnn_drift._filter.loop.scan import Settings, as_steps, block_steps, empty, put, row_gaps
from bnn_drift._filter.loop.stream import (
    is_chunked,
    pass_over,
    run_at_once,
    run_blocks,
    suits_the_host,
)

__all__ = [
    "Settings",
    "as_steps",
    "block_steps",
    "empty",
    "is_chunked",
    "pass_over",
    "put",
    "row_gaps",
    "run_at_once",
    "run_behind",
    "run_blocks",
    "suits_the_host",
]
