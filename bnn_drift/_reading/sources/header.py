"""Finding the delimiter and the header, below whatever titles a file begins with."""

import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

from bnn_drift._reading.errors import UserError, quote
from bnn_drift._reading.labels import name_key
from bnn_drift._reading.options import MAX_COLUMNS, MAX_LINE, Format

_DELIMITERS = ",;\t|"
SEARCHED = 200
_COMPARED = 20
_WORD = re.compile(r"[^\W\d]")


@dataclasses.dataclass(frozen=True)
class Header:
    delimiter: str
    names: list[str]
    first_line: int
    last_line: int
    fit: tuple[bool, bool, int]
    """How much this looks like the header. Larger is likelier."""


def is_filler(cells: list[str]) -> bool:
    """Whether a record is blank or a comment."""
    if not "".join(cells).strip():
        return True
    return cells[0].startswith("# ") or (len(cells) == 1 and cells[0].startswith(("#", "```")))


def find_header(text: Iterator[str], spelling: Format, landmarks: Sequence[str]) -> Header:
    """Choose the line that names a landmark column and has the shape of the lines below it."""
    csv.field_size_limit(16 * MAX_LINE)
    skipped = (spelling.header_line or 1) - 1
    lines, length = [], 0
    for line in itertools.islice(text, skipped, skipped + SEARCHED + _COMPARED):
        lines.append(line)
        if (length := length + len(line)) > 4 * MAX_LINE:
            break
    if not "".join(lines).strip():
        raise UserError(f"the file is empty{f' from line {skipped + 1} on' if skipped else ''}")
    starts = range(1 if spelling.header_line else min(len(lines), SEARCHED))
    delimiters = spelling.delimiter or _DELIMITERS

    def candidates(among: list[int]) -> Iterator[Header]:
        for start, delimiter in itertools.product(among, delimiters):
            yield _as_header(lines[start:], delimiter, skipped + start + 1)

    def naming(key: str) -> list[Header]:
        word = max(key.replace('"', " ").split(), key=len, default="")
        likely = [start for start in starts if word in name_key(lines[start])]
        return [header for header in candidates(likely) if key in map(name_key, header.names)]

    named = next(filter(None, map(naming, map(name_key, landmarks))), [])
    # Without the target, the best guess serves the message that lists the columns.
    best = max(named or candidates(list(starts[:_COMPARED])), key=lambda header: header.fit)
    if len(best.names) > MAX_COLUMNS:
        raise UserError(f"the file has {len(best.names):,} columns; the limit is {MAX_COLUMNS:,}")
    for rival in named:
        if rival.fit == best.fit and rival.delimiter != best.delimiter and len(best.names) > 1:
            raise UserError(
                f"line {best.first_line}: columns could be separated by {quote(best.delimiter)} "
                f"or {quote(rival.delimiter)}: say which with --delimiter"
            )
    return best


def _as_header(lines: list[str], delimiter: str, number: int) -> Header:
    records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    names = [" ".join(name.split()) for name in next(records)] or [""]
    last_line = number + records.line_num - 1
    names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes a header
    below = itertools.islice(itertools.filterfalse(is_filler, records), _COMPARED)
    widths = collections.Counter(map(len, below))
    width = widths.most_common(1)[0][0] if widths else len(names)
    # The header or the rows may end in spare delimiters.
    while len(names) > width and not names[-1]:
        names.pop()
    agrees = len(names) == width
    words = sum(_WORD.search(name) is not None for name in names)
    several = sum(map(bool, names)) > 1
    names += [""] * (width - len(names))
    return Header(delimiter, names, number, last_line, (several, agrees, words))
