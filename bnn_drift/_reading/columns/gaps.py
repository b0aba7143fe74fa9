"""The words and numbers that stand for no value."""

import copy
import re
from collections.abc import Collection, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnn_drift._reading.cells import Cells, flags

_USUAL = (
    *("", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "\\n", "?", "-", "--"),
    *("–", "—", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    *("#calc!", "#spill!", "#field!", "#blocked!", "#busy!", "#connect!", "#unknown!", "#error!"),
    *("#getting_data", "#python!", "#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#nombre!"),
)
# In a column of numbers this is a gap. Among words it is as likely a category.
_NONE = "none"
_PLAIN = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?(\d+[.,]?\d*(e[-+]?\d+)?|inf)", re.ASCII)


class Gaps:
    """The usual words for no value, and the user's. A number among those has any spelling."""

    def __init__(self, given: Iterable[str]) -> None:
        self.given = {word.strip().lower() for word in given}
        self.unmatched = set(self.given)
        """The user's words that no cell has had so far."""
        self._words = {*_USUAL, *self.given}
        values = {word: _value(word) for word in self.given}
        self._values = {word: value for word, value in values.items() if not np.isnan(value)}
        self.has_numbers = bool(self._values)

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


def _value(word: str) -> float:
    return float(word.replace(",", ".")) if _PLAIN.fullmatch(word) else np.nan
