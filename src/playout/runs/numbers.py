"""Numbers as people type them: 0,5 and 1,200.50 and (300) and 80% and 1/3."""

import re
import unicodedata
from collections.abc import Iterable

GROUPED = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?(e[+-]?\d+)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?(e[+-]?\d+)?"),
}  # by decimal mark
NEGATIVE = re.compile(r"\((.*)\)|-(.*)|(.*)-")


def _bare(cell: str) -> tuple[float, str]:
    """A cell's sign or percentage as a factor, and its digits."""
    text = unicodedata.normalize("NFKC", cell).lower().replace("\N{MINUS SIGN}", "-")
    text = re.sub(r"[$€£¥]|(?<=\d)[ '\u2019](?=\d{3}(?!\d))", "", text).strip()
    factor = 1.0
    if negative := NEGATIVE.fullmatch(text):
        factor, text = -1.0, "".join(negative.groups(""))
    if text.endswith("%"):
        factor, text = factor / 100, text[:-1]
    return factor, text.strip().removeprefix("+")


def _marks(digits: str) -> list[str]:
    """The decimal marks under which these digits are a number."""
    has_digit = re.match(r"[.,]?\d", digits)
    return [mark for mark, form in GROUPED.items() if has_digit and form.fullmatch(digits)]


class NumberStyle:
    """Learns from a table's clear cells what an unclear one, such as 1,500, means."""

    def __init__(self, cells: Iterable[str], points_may_group: bool) -> None:
        fits = (_marks(_bare(cell)[1]) for cell in cells)
        self.shown = {marks[0] for marks in fits if len(marks) == 1}
        self.points_may_group = points_may_group

    def read(self, cell: str) -> float:
        factor, digits = _bare(cell)
        if fraction := re.fullmatch(r"(\d+) ?/ ?([1-9]\d*)", digits):
            return factor * float(fraction[1]) / float(fraction[2])
        marks = _marks(digits)
        if not marks:
            raise ValueError("not a number")
        if len(marks) == 2 and re.search("[.,]", digits):
            marks = list(self.shown)
            if not marks and "," not in digits and not self.points_may_group:
                marks = ["."]
            if len(marks) != 1:
                whole = re.sub("[.,]", "", digits)
                raise ValueError(f"which could be {whole} or a decimal; write {whole} or {digits}0")
        grouping = "," if marks[0] == "." else "."
        return factor * float(digits.replace(grouping, "").replace(",", "."))
