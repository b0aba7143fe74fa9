"""When two names or labels are the same."""

import decimal
import re
import unicodedata

_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\u00ad]|\x1b\\[[0-9;]*m")
_NUMBER = re.compile(r"(?![+-]?\d{1,3},\d{3}$)[+-]?\d{1,20}([.,]\d{0,20})?(e[+-]?\d\d?)?")
# Zeros that a number does not need, as in 007 and 1.10, or a letter, as in 1E5.
_CODE = re.compile(r"(0\d+|\d+e\d+|-?\d+[.,]\d*[1-9]0+)")


def name_key(name: str) -> str:
    """What is left of a name without letter case, spare spaces and Unicode variants."""
    return " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", name)).casefold().split())


def label_key(label: str) -> str:
    """As `name_key`, and 1, 1.0 and 1,0 are one label, as are a word with and without a stop."""
    key = name_key(label)
    if _NUMBER.fullmatch(key):
        number = decimal.Decimal(key.replace(",", ".")).normalize(decimal.Context(prec=40))
        return f"{number:f}" if number else "0"
    return key.rstrip(".") or key


def written_key(label: str) -> str:
    """As `label_key`, but 1.10 is not 1.1, and 007 is not 7."""
    key = name_key(label)
    return (
        key.replace(",", ".") if _CODE.fullmatch(key) and _NUMBER.fullmatch(key) else label_key(key)
    )
