"""The ``bnn-drift`` command: a thin shell over `bd.Learner`."""

import os
import sys
import warnings
from collections.abc import Sequence

from threadpoolctl import threadpool_limits

from bnn_drift._cli.arguments import parser
from bnn_drift._cli.cache import drop_damaged_entry
from bnn_drift._reading import UserError


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    args = parser().parse_args(argv)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # column names may be beyond the terminal
    try:
        # On the filter's small matrices BLAS threads only spin: on a busy machine, at great cost.
        with threadpool_limits(1, "blas"), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # meant for programmers
            warnings.showwarning = _show_note  # type: ignore[assignment]
            # Imported late, so that --help does not wait for pandas and Matplotlib.
            if args.command == "demo":
                from bnn_drift._cli.demo import demo

                demo(args.out, args.seed)
            else:
                from bnn_drift._cli.run import run

                run(args)
            sys.stdout.flush()
    except KeyboardInterrupt as interruption:
        print(f"\ninterrupted. {interruption}".rstrip(), file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if os.environ.get("BNN_DRIFT_TRACEBACK"):
            raise
        print(f"bnn-drift: error: {_describe(error)}", file=sys.stderr)
        return 1
    return 0


def _show_note(message: object, *_: object) -> None:
    if not drop_damaged_entry(str(message)):
        print(f"note: {message}", file=sys.stderr)


def _describe(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error} (set BNN_DRIFT_TRACEBACK=1 to see where)"
