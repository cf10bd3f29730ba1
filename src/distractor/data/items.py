"""A multiple-choice item."""

import re
from dataclasses import dataclass

# The group `code` consumes `__init__` and `len()`, which are not blanks.
_BLANK = re.compile(
    r"(?P<code>(?a:(?<!\w)__[A-Za-z]\w*?__(?!\w)|(?<![\w.])(?!(?:is|are|was|were|be|to|of|in|by|for|the|an?)\()"
    r"[A-Za-z][\w.]*+(?:\(\))+))"
    r"|(?a:(?<!\w)_+(?!\w))|_{2,}|\uff3f+|[(\uff08]\s*[)\uff09]|[\u3010\u3014\uff3b]\s*[\u3011\u3015\uff3d]|\[blank\]",
    re.I,
)
_GAP = re.compile(r"(?<=\S) {3,}(?!.*\?$)")  # the remnant of a printed blank, unless the query is a question


@dataclass(frozen=True)
class Item:
    id: str
    doc: str
    query: str
    options: tuple[str, ...]
    answer: int | None = None  # 0-based option index
    types: tuple[tuple[str, ...], ...] = ()  # for each option, if the item has any
    after: str = ""  # the remainder of the doc, if the query is embedded in it

    def find_blank(self) -> tuple[int, int] | None:
        """Return the span of the query's first marked blank."""
        return next((match.span() for match in _BLANK.finditer(self.query) if not match["code"]), None)

    def fill_blank(self, option: int) -> str:
        """Return the query with the option at index `option` in its first blank, or appended if it has no blank."""
        gap = _GAP.search(self.query)
        start, end = self.find_blank() or (gap.span() if gap else (len(self.query),) * 2)
        return " ".join(f"{self.query[:start]} {self.options[option]} {self.query[end:]}".split())

    def is_correct(self, option: int) -> bool | None:
        """Return True if the option's text equals the correct option's, or None if the item has no answer."""
        return None if self.answer is None else self.options[option] == self.options[self.answer]
