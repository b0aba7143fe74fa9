"""Keeps the API reference true to the docstrings: a Griffe extension and an MkDocs hook."""

import re
from typing import Any

import griffe

_ENTRY = re.compile(r"^(\w+(?:, \w+)*)(?: : (.+?)(?:, optional)?)?$", re.MULTILINE)
_RETURNS = re.compile(r"^Returns\n-+\n([^:\n]+)$", re.MULTILINE)
_DASH_BEFORE_NOTHING = re.compile(r'–(\s*<div class="doc-md-description">\s*</div>)')


class TypesAsWritten(griffe.Extension):
    """Griffe reads "array, shape (rows,)" as Python, and gives "x, y" the type of x alone."""

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        self._correct(pkg)

    def _correct(self, owner: Any) -> None:
        for member in owner.members.values():
            if not member.is_alias:
                self._correct(member)
        if owner.docstring is None:
            return
        text = owner.docstring.value
        types = {name: kind for names, kind in _ENTRY.findall(text) for name in names.split(", ")}
        for section in owner.docstring.parsed:
            if section.kind.value in ("parameters", "attributes"):
                for entry in section.value:
                    entry.annotation = types.get(entry.name) or None
            elif section.kind.value == "returns" and (returned := _RETURNS.search(text)):
                section.value[0].annotation = returned[1]


def on_page_content(content: str, **_: Any) -> str:
    return _DASH_BEFORE_NOTHING.sub(r"\1", content)
