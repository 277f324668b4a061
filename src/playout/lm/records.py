"""Rows of data from wherever they are kept, each with the place that an error should name."""

import ast
import contextlib
import importlib.util
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from playout.errors import PlayoutError, describe
from playout.runs.reading import WORKBOOKS, kind_of_file, read_bytes

Record = tuple[str, dict[str, Any]]
HUB = "hf:"
TABLES = (".csv", ".tsv", *WORKBOOKS)
BETWEEN_ROWS = re.compile(r"[\s,\[\]\ufeff]*")  # so that an array reads as lines do
TURNS_IN_A_CELL = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)\b""")
# A string or a closing brace, and any gap before the next item where NumPy has left out a comma.
ITEM = re.compile(r"""("(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|\})(\s+(?=["'{]))?""")


def name_of(source: Any) -> str | None:
    """By which it can be found again from any working directory, unless it is an object."""
    if not isinstance(source, str | os.PathLike):
        return None
    name = os.fspath(source)
    return name if name.startswith(HUB) else str(Path(name).expanduser().resolve())


def label_of(source: Any) -> str:
    return "The data" if name_of(source) is None else os.fspath(source)


def read(source: Any, headings: Collection[str]) -> list[Record]:
    """A table's header is the first row with one of `headings`."""
    label = label_of(source)
    if name_of(source) is None:
        records = _numbered(label, source)
    else:
        path = Path(label).expanduser()
        suffix = kind_of_file(path)
        if label.startswith(HUB) or path.is_dir():
            records = _numbered(label, _data_set(label))
        elif suffix == ".parquet":
            records = _numbered(label, _parquet(path))
        elif suffix in TABLES:
            records = _table(path, headings)
        else:
            records = _json(label, read_bytes(path))
    if not (rows := list(records)):
        raise PlayoutError(f"{label} has no rows.")
    return rows


def _json(label: str, content: bytes) -> Iterator[Record]:
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = 1 + content.count(b"\n", 0, error.start)
        raise PlayoutError(f"{label}, line {line}: this is not UTF-8. Save it as that.") from None
    decoder, line, start, end = json.JSONDecoder(strict=False), 1, 0, 0
    while (after := BETWEEN_ROWS.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, after), after
        try:
            row, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too deep or too long")
            raise PlayoutError(
                f"{label}, line {line}: this row is not JSON ({cause}). Data is JSONL or JSON, "
                "unless its name ends in .csv, .tsv, .xlsx or .parquet."
            ) from None
        yield _record(f"{label}, line {line}", row)


def _table(path: Path, headings: Collection[str]) -> Iterator[Record]:
    from playout.runs.tables import Table

    table = Table(path, {"prompt, messages or text": list(headings)}, verbatim=True)
    roles = [table.take(place) for place, heading in enumerate(table.header) if heading]
    for number, *cells in zip(table.rows, *(table.columns[role] for role in roles), strict=True):
        if cells[0] == "```" and not any(cells[1:]):  # the table was pasted from a chat
            continue
        where = f"{path}, row {number}"
        yield where, {r: _cell(where, cell or "") for r, cell in zip(roles, cells, strict=True)}


def _cell(where: str, text: str) -> Any:
    found = as_list(text) if TURNS_IN_A_CELL.match(text) else text
    if found is None:
        raise PlayoutError(f"{where}: the list in this row is neither whole JSON nor whole Python.")
    return found


def as_list(text: str) -> list[Any] | None:
    """A list that was saved as text: as JSON, or as Python or NumPy prints it."""
    if not text.lstrip().startswith("["):
        return None
    text = ITEM.sub(lambda item: item[1] + ("," if item[2] else ""), text.strip())
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return list(parse(text))
    return None


def _parquet(path: Path) -> Any:
    import polars as pl

    try:
        return pl.read_parquet(path, glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise PlayoutError(f"Cannot read {path}: {describe(error)}") from error


def _data_set(label: str) -> Any:
    """A folder from `save_to_disk`, or hf:NAME[:SUBSET[:SPLIT]]."""
    if not importlib.util.find_spec("datasets"):
        raise PlayoutError(f"{label} is a folder or a hub's data set: pip install datasets")
    import datasets

    try:
        if not label.startswith(HUB):
            return datasets.load_from_disk(Path(label).expanduser())
        name, subset, split, *_ = [*label.removeprefix(HUB).split(":"), "", ""]
        return datasets.load_dataset(name, subset or None, split=split or "train")
    except Exception as error:
        raise PlayoutError(f"Cannot open the data set {label}: {describe(error)}") from error


def _numbered(label: str, rows: Any) -> Iterator[Record]:
    if hasattr(rows, "iter_rows"):  # Polars
        rows = rows.iter_rows(named=True)
    elif hasattr(rows, "iterrows"):  # pandas
        rows = rows.to_dict("records")
    elif isinstance(rows, Mapping) and "train" in rows:
        rows = rows["train"]
    if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise PlayoutError("Give data as a file, a data set, a data frame or a list of rows.")
    return (_record(f"{label}, row {number}", row) for number, row in enumerate(rows, 1))


def _record(where: str, row: Any) -> Record:
    if not isinstance(row, Mapping):
        raise PlayoutError(f'{where}: a row needs named columns, as in {{"prompt": "..."}}.')
    cells = {str(k): v.tolist() if hasattr(v, "tolist") else v for k, v in row.items()}
    return where, {k: None if isinstance(v, float) and v != v else v for k, v in cells.items()}
