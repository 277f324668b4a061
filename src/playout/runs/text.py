"""Plain tables for a terminal."""

from collections.abc import Collection, Sequence
from typing import Any


def columns_text(
    header: Sequence[str], rows: Sequence[Sequence[Any]], right: Collection[int] = ()
) -> str:
    """Aligned, with the columns in `right` to the right. Names cannot carry control codes."""
    cells = [[_printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if i in right else cell.ljust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def _printable(cell: Any) -> str:
    text = "-" if cell is None else str(cell)
    return text if text.isprintable() else repr(text)[1:-1]
