"""Rows of totals or averages at the foot of a table, which are no observations."""

import re
from collections.abc import Collection, Mapping

import pyarrow.compute as pc

from bnn_drift._reading.cells import flags
from bnn_drift._reading.errors import UserError, note, quote
from bnn_drift._reading.labels import label_key, name_key
from bnn_drift._reading.sources.table import Table

_TOTAL = "totals?|totale|totaal|sum|summe|summa|suma|somme|gesamt|insgesamt|итого|всего|合計|合计"
_STATISTIC = (
    r"averages?|avg|mean|median|overall|minimum|maximum|st(andar)?d\.? ?dev(iation)?|mittelwert"
    "|durchschnitt|moyenne|promedio|média|gemiddelde|среднее|平均"
)
_LABEL = re.compile(
    rf"((grand|sub|overall|weighted|daily|weekly|monthly|yearly|annual|\d{{4}})[ -]?)?"
    rf"((?P<total>{_TOTAL})|{_STATISTIC})( (général|general|\d{{4}}|\(.*\)|(of|for|per) .*))?[ .:]*"
)
# These may be names, so they count only as the company of a surer label.
_COMPANY = re.compile(r"(min|max|count|n|std|sd|range|variance)[ .:]*")
_WORDY = re.compile(r"[^-+\d.,%\s]|\d[-/.]\d+[-/.]\d")


def refuse_footer(
    table: Table, known: Mapping[int, Collection[str]], declared: Collection[int] | None
) -> None:
    """Call after a pass over the table.

    `known` has the labels that columns are known to have, and `declared` the columns that the
    user says hold categories. That is None for a later table, when it is too late to say.
    """
    for row, cells in reversed(table.last_rows):
        column = next((index for index, cell in enumerate(cells) if _WORDY.search(cell)), None)
        if column is None:
            return
        label = cells[column]
        if _COMPANY.fullmatch(name_key(label)):
            continue
        match = _LABEL.fullmatch(name_key(label))
        if not match or label_key(label) in known.get(column, ()):
            return
        if _is_observation(table, column, label, row):
            return
        place = table.place(row)
        if match["total"]:
            raise UserError(f"{place} is a row of totals, not an observation: remove it")
        problem = f"{place} is labelled {quote(label)}, like a summary of the rows above"
        if declared is None:
            raise UserError(
                f"{problem}: remove it. A new category may come in any row but the last"
            )
        if column not in declared:
            raise UserError(
                f"{problem}: remove it, or use --categorical {quote(table.names[column])} if that "
                "is a category"
            )
        note(f"{problem}, but is read as an observation")


def _is_observation(table: Table, column: int, label: str, row: int) -> bool:
    """Whether the row is the first, or an earlier one has its label."""
    for number, chunk in enumerate(table.chunks([column])):
        same = flags(pc.equal(pc.utf8_lower(chunk.cells[column].text), label.lower()))
        if (same & (chunk.rows < row)).any() or (number == 0 and chunk.rows[0] == row):
            return True
    return False
