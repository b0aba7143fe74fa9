"""The errors and notes that users see, and help with wording them."""

import contextlib
import contextvars
import inspect
import re
import warnings
from collections.abc import Iterable, Iterator

_IN_PYTHON = contextvars.ContextVar("in_python", default=False)
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_CHOICES = "dmy|mdy|ymd|point|comma|classification|regression|count|A,B|COL"
# Quoted text is matched too, so that a flag inside it is passed over.
_FLAG = re.compile(rf"{_QUOTED}|(?<![\w/-])--([a-z][a-z-]*)(?: ({_QUOTED}|(?:{_CHOICES})\b))?")
_TAKE_LISTS = ("ignore", "categorical", "classes", "missing")
_PYTHON_VALUES = {"point": "'.'", "comma": "','", "A,B": "'A', 'B'"}


class UserError(ValueError):
    """Something that the user can put right. The command line shows it without a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(_worded(message))


class Note(UserWarning):
    """Something that the user should know, and that stops nothing."""


def note(message: str) -> None:
    """Warn, from the line of the user's code that led here."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("bnn_drift."):
        frame = frame.f_back
    file, line = (frame.f_code.co_filename, frame.f_lineno) if frame else (__file__, 0)
    # Unlike `warn`, this keeps no record of what it has shown, so a repeat is shown too.
    warnings.warn_explicit(_worded(message), Note, file, line)


@contextlib.contextmanager
def in_python() -> Iterator[None]:
    """Have errors and notes name keywords, as in ``ignore=['id']``, in place of flags."""
    token = _IN_PYTHON.set(True)
    try:
        yield
    finally:
        _IN_PYTHON.reset(token)


def quote(text: str) -> str:
    """Quote text from a file, cut short and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(names: Iterable[str], most: int = 12) -> str:
    quoted = [quote(name) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def _worded(message: str) -> str:
    return _FLAG.sub(_as_keyword, message) if _IN_PYTHON.get() else message


def _as_keyword(match: re.Match[str]) -> str:
    flag, value = match.groups()
    if flag is None:
        return match[0]
    keyword = flag.replace("-", "_")
    if value is None:
        return f"{keyword}="
    if value[0].isalpha():
        value = _PYTHON_VALUES.get(value, repr(value))
    return f"{keyword}=[{value}]" if keyword in _TAKE_LISTS else f"{keyword}={value}"
