"""From bytes, gzipped or not, to lines of text."""

import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any

from bs4.dammit import UnicodeDammit

from bnn_drift._reading.errors import UserError, quote
from bnn_drift._reading.options import MAX_LINE

_BLOCK = 1 << 18
_FOREIGN = {
    b"PK\x03\x04": "a gzipped workbook or zip archive",
    b"%PDF-": "a PDF",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
}
# Latin-1 fits any bytes, which keeps the library from guessing by statistics. On a table's few
# words such guesses turn Köln into Cyrillic.
_WESTERN = ["cp1252", "latin-1"]
_CONTROL = re.compile("[\x01-\x08\x0e-\x19]")
_UNDECODED = re.compile("[\ud800-\udfff]")
# What UTF-8, Shift JIS and bytes that Windows-1252 lacks turn into when read as Western text.
_SIGNS = bytes(range(0x80, 0xA0)).decode("cp1252", "ignore")
_GARBLED = re.compile(
    f"[\x80-\x9f\ud800-\udfff]|[ÂÃ][\xa0-\xbf{_SIGNS}]|â[€‚]|ï»¿|([{_SIGNS}])(?!\\1)[{_SIGNS}]{{3}}"
)
# In any other alphabet, every letter of a word turns into an accented one.
_ACCENTED = re.compile("[À-ÖØ-öø-ÿ]")
_FOREIGN_WORD = re.compile(r"[À-ÿ](?<![A-Za-zÀ-ÿ].)[¡-ÿ]+(?![A-Za-z¡-ÿ])")


class Text:
    def __init__(self, file: IO[bytes], encoding: str | None) -> None:
        self._file = file
        with self._bytes() as raw:
            head = raw.read(_BLOCK)
            for magic, kind in _FOREIGN.items():
                if head.startswith(magic):
                    raise UserError(f"the file is {kind}: save it as CSV, .xlsx or Parquet")
            self._encoding = (
                encoding
                or UnicodeDammit(
                    _sample(head, raw), [json.detect_encoding(head)], user_encodings=_WESTERN
                ).original_encoding
            )
        self.is_assumed = not encoding and self._encoding in _WESTERN

    def blocks(self) -> Iterator[io.StringIO]:
        """Whole lines from the start, a block at a time, with plain line ends."""
        with self._bytes() as raw:
            text, done = io.TextIOWrapper(raw, self._encoding, "surrogateescape"), 0
            while block := text.read(_BLOCK) + text.readline(MAX_LINE + 1):
                _check(block, done, self.is_assumed)
                # Marks recur where files were joined, and loggers leave NULs after a power cut.
                for stray in "\ufeff\x00\x1a":
                    block = block.replace(stray, "")
                yield io.StringIO(block)
                done += block.count("\n")

    @contextlib.contextmanager
    def _bytes(self) -> Iterator[Any]:
        with open(self._file.fileno(), "rb", closefd=False) as raw:
            raw.seek(0)
            try:
                yield gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise UserError(f"the gzip file is damaged or cut short ({error})") from error
            except (UnicodeError, LookupError) as error:
                raise UserError(f"the file cannot be decoded ({error}): see --encoding") from error


def _sample(block: bytes, file: IO[bytes]) -> bytes:
    """Text up to the first line that is not ASCII, since a whole file may not fit in memory."""
    while block.isascii() and (following := file.read(_BLOCK)):
        block = following
    block += file.readline(4 * MAX_LINE)
    if found := re.search(rb"[\x80-\xff].*\n", block):
        block = block[: found.end()]
    return block + bytes(4 - len(block) % 4)  # completes a line end of UTF-16 or UTF-32


def _check(block: str, lines_before: int, is_assumed: bool) -> None:
    if not lines_before and len(_CONTROL.findall(block)) > len(block) / 50:
        raise UserError(
            "the file is not text: give a CSV, .xlsx or Parquet file, or see --encoding"
        )
    # Only the last line can be longer than a block.
    if len(block.removesuffix("\n").rpartition("\n")[2]) > MAX_LINE:
        line = lines_before + 1 + block.count("\n", 0, -1)
        raise UserError(f"line {line} is over the limit of {MAX_LINE:,} characters")
    if not block.isascii():
        _refuse_garbled(block, lines_before, is_assumed)


def _refuse_garbled(block: str, lines_before: int, is_assumed: bool) -> None:
    def line(match: re.Match[str]) -> int:
        return lines_before + 1 + block.count("\n", 0, match.start())

    if is_assumed:
        words = list(_FOREIGN_WORD.finditer(block))
        long = next((word for word in words if len(word[0]) > 2), None)
        if long and sum(len(word[0]) for word in words) > len(_ACCENTED.findall(block)) / 2:
            raise UserError(
                f"line {line(long)} is not UTF-8, and as Windows-1252 it reads {quote(long[0])}: "
                "name the file's encoding, as in --encoding 'cp1251' for Cyrillic"
            )
    if bad := (_GARBLED if is_assumed else _UNDECODED).search(block):
        raise UserError(
            f"line {line(bad)} has text in an unknown encoding, or in another than the rest: save "
            "the file as UTF-8 throughout, or name its encoding with --encoding"
        )
