"""Text for a terminal or a script."""

import json
import math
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


def json_text(data: Any, indent: int | None = None) -> str:
    return json.dumps(_strict(data), indent=indent)


def _strict(data: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(data, dict):
        return {key: _strict(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_strict, data))
    return None if isinstance(data, float) and not math.isfinite(data) else data


def shown(text: str) -> str:
    """Keeps lines and tabs, and spells out what a terminal would obey."""
    return "".join(c if c in "\n\t" else _printable(c) for c in text)


def _printable(cell: Any) -> str:
    text = "-" if cell is None else str(cell)
    return text if text.isprintable() else repr(text)[1:-1]
