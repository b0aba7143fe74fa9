"""The words and numbers that stand for no value."""

import copy
import re
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnn_drift._tables.reader.cells import Cells, flags

_USUAL = (
    *("", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "\\n", "?", "-", "--"),
    *("–", "—", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
)
# In a column of numbers this is a gap. Among words it is as likely a category.
_NONE = "none"
_PLAIN = r"^[-+]?(?:[0-9]+[.,]?[0-9]*(?:[eE][-+]?[0-9]+)?|inf)$"
_THOUSANDS = r"^[-+]?[1-9][0-9]{0,2},[0-9]{3}$"


class Gaps:
    """The usual words for no value, and the user's. A number among those has any spelling."""

    def __init__(self, given: Iterable[str]) -> None:
        self.given = {word.strip().lower() for word in given}
        self.unmatched = set(self.given)
        """The user's words that no cell has had so far."""
        self._words = {*_USUAL, *self.given}
        values = {word: _value(word) for word in self.given}
        self._values = {word: value for word, value in values.items() if not np.isnan(value)}

    def apart_from(self, labels: Collection[str]) -> "Gaps":
        """The gaps of a column that has these labels, such as NA."""
        gaps = copy.copy(self)
        gaps._words = self._words - {label.lower() for label in labels}  # noqa: SLF001
        return gaps

    def is_gap(self, label: str) -> bool:
        word = label.lower()
        self.unmatched.discard(word)
        return word in self._words or bool(self._values and self.among(np.array(_value(word))))

    def among(self, values: np.ndarray) -> np.ndarray:
        """Which of these numbers stand for no value."""
        found = np.zeros(values.shape, bool)
        for word, value in self._values.items():
            found |= (same := values == value)
            if same.any():
                self.unmatched.discard(word)
        return found

    def without_words(self, cells: Cells) -> Cells:
        """A column of numbers or times, with nulls in place of the words for no value."""
        if not cells.is_text and self.given <= self._values.keys():
            return cells
        text = pc.utf8_lower(cells.text)
        self.unmatched -= {word for word in self.unmatched if flags(pc.equal(text, word)).any()}
        return cells.without(flags(pc.is_in(text, pa.array([*self._words, _NONE]))))

    def without_numbers(self, cells: Cells) -> Cells:
        """Nulls in place of the numbers for no value, as far as is plain with no decimal mark."""
        if not self._values or not (cells.is_text or cells.is_numeric):
            return cells
        if cells.is_numeric:
            return cells.without(self.among(cells.values))
        plain = flags(pc.match_substring_regex(cells.text, _PLAIN))
        plain = plain & ~flags(pc.match_substring_regex(cells.text, _THOUSANDS))
        text = pc.replace_substring(pc.if_else(plain, cells.text, None), ",", ".")
        return cells.without(self.among(text.cast(pa.float64()).to_numpy(zero_copy_only=False)))


def _value(word: str) -> float:
    is_plain = re.match(_PLAIN, word) and not re.match(_THOUSANDS, word)
    return float(word.replace(",", ".")) if is_plain else np.nan
