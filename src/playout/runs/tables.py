"""The one reader and writer of users' tables, as people really save them."""

import csv
import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from python_calamine import CalamineWorkbook

from playout.errors import PlayoutError
from playout.runs.files import write_file
from playout.runs.numbers import NumberStyle
from playout.runs.reading import WORKBOOKS, heading_key, read_bytes, read_text
from playout.runs.spelling import FORMULA, clean_names, name_keys

HEADER_WITHIN = 100  # rows
QUOTED = r'"(?:[^"]|"")*+"'
TRUTHS = dict.fromkeys(("true", "yes", "y", "t", "1", "x"), True)
TRUTHS |= dict.fromkeys(("false", "no", "n", "f", "0", ""), False)

Wanted = Mapping[str, Sequence[str]]  # a column's role -> the headings that it may have


class Table:
    """Cells as text, by role. Rows keep the numbers that a spreadsheet would show."""

    def __init__(
        self, source: Any, required: Wanted, optional: Wanted | None = None, verbatim: bool = False
    ) -> None:
        """`source` is a file, a pandas or Polars frame, or a mapping of columns.

        `verbatim` cells keep the spaces around them, which matter to a language model.
        """
        self.separator = ""  # stays empty where cells had types of their own
        self.merged: list[str] = []  # spellings that `names` took for another
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            self.label = str(path)
            is_workbook = path.suffix.lower() in WORKBOOKS
            header, first, cells = (self._sheet if is_workbook else self._text)(path, required)
        else:
            self.label, first = "The table", 1
            header, cells = _frame(source)
            self._header_among([("", [header])], required)
        stripped = cells.select(pl.all().cast(pl.String).str.strip_chars().replace("", None))
        filled = ~stripped.select(pl.all_horizontal(pl.all().is_null())).to_series()
        self.rows = first + np.flatnonzero(filled.to_numpy())
        self.cells = (cells if verbatim else stripped).filter(filled)
        if not len(self.rows):
            raise PlayoutError(f"{self.label} has a header but no rows.")
        self.header = header
        self.columns = self._columns(header, {**required, **(optional or {})})

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, place: int) -> str:
        """Gives a column the role of its own heading."""
        role = str(self.header[place]).strip()
        role += f" (column {place + 1})" * (self.header.count(self.header[place]) > 1)
        self.columns[role] = self.cells[:, place]
        return role

    def truths_to_numbers(self, role: str) -> None:
        """If the column is true or false throughout."""
        if self.text(role).str.to_lowercase().is_in(list(TRUTHS)).all():
            self.columns[role] = pl.Series(self.flags(role)).cast(pl.Int8).cast(pl.String)

    def keep(self, rows: pl.Series) -> None:
        self.rows = self.rows[rows.to_numpy()]
        self.columns = {role: column.filter(rows) for role, column in self.columns.items()}

    def is_numeric(self, role: str) -> bool:
        """Mostly, so that one stray word is reported rather than making categories of numbers."""
        return 2 * self.text(role).str.contains(
            r"^[^\p{L}]*\d[^\p{L}]*([eE][+-]?\d+)?$"
        ).sum() > len(self)

    def fault(self, index: int, cause: str) -> PlayoutError:
        return PlayoutError(f"{self.label}, row {self.rows[index]}: {cause}.")

    def text(self, role: str) -> pl.Series:
        column = self.columns[role]
        if column.has_nulls():
            raise self.fault(column.is_null().arg_true()[0], f"{role} is empty")
        return column

    def names(self, *roles: str, any_case: bool = True) -> tuple[list[str], list[np.ndarray]]:
        """The distinct names over these columns, in order of appearance, and each cell's index."""
        spelt, codes = _distinct(pl.concat([self.text(role) for role in roles]))
        names = clean_names(spelt)
        keys = name_keys(names) if any_case else names
        index, kept = _distinct(keys)[1], names.filter(keys.is_first_distinct())
        others = (names != kept.gather(index)).arg_true()
        self.merged += [f"{names[i]!r} and {kept[int(index[i])]!r}" for i in others[:100]]
        return kept.to_list(), np.split(index[codes], len(roles))

    def numbers(self, *roles: str, truths: str = "") -> list[np.ndarray]:
        """Read together, since one column may show what `1,500` means in another.

        The column named in `truths` may also be true or false throughout.
        """
        if truths:
            self.truths_to_numbers(truths)
        columns = [self.text(role) for role in roles]
        plain = [column.cast(pl.Float64, strict=False) for column in columns]
        if self.separator == ";" or any(column.has_nulls() for column in plain):
            cells = pl.concat(columns).unique(maintain_order=True)
            style = NumberStyle(cells, points_may_group=self.separator == ";")
            if not self.separator:  # typed numbers were written with a point
                style.shown.add(".")
            plain = [self._styled(role, style) for role in roles]
        arrays = [column.to_numpy() for column in plain]
        for role, column, array in zip(roles, columns, arrays, strict=True):
            for index in np.flatnonzero(~np.isfinite(array))[:1].tolist():
                cause = f"{role} is {column[index]!r}, not a finite number"
                raise self.fault(index, cause + self._about(index))
        return arrays

    def flags(self, role: str) -> np.ndarray:
        """False where a cell is empty, or the whole column is missing."""
        if role not in self:
            return np.zeros(len(self), bool)
        spelt, codes = _distinct(self.columns[role].fill_null(""))
        words = clean_names(spelt).str.to_lowercase()
        flags = words.replace_strict(TRUTHS, default=None)
        for i in flags.is_null().arg_true()[:1]:
            raise self.fault(
                int(np.argmax(codes == i)), f"{role} is {words[i]!r}, not true or false"
            )
        return flags.to_numpy()[codes]

    def _styled(self, role: str, style: NumberStyle) -> pl.Series:
        (spelt, codes), values = _distinct(self.columns[role]), []
        for i, cell in enumerate(spelt):
            try:
                values.append(style.read(cell))
            except ValueError as error:
                index = int(np.argmax(codes == i))
                raise self.fault(
                    index, f"{role} is {cell!r}, {error}{self._about(index)}"
                ) from None
        return pl.Series(values, dtype=pl.Float64).gather(codes)

    def _about(self, index: int) -> str:
        known = [f"{r} {self.columns[r][index]!r}" for r in ("state", "action") if r in self]
        return f" ({', '.join(known)})" if known else ""

    def _text(self, path: Path, required: Wanted) -> tuple[list[str], int, pl.DataFrame]:
        text = read_text(path)
        lines = list(itertools.islice(io.StringIO(text[: 2**22], newline=""), HEADER_WITHIN))
        tops = [(mark, [_cells(line, mark) for line in lines]) for mark in ",;\t|"]
        self.separator, row, header = self._header_among(tops, required)
        body = text[sum(map(len, lines[: row + 1])) :]
        del text  # it may be gigabytes
        mark = re.escape(self.separator)
        if f"{self.separator} " in lines[row]:  # typed with a space after each separator
            body = re.sub(rf"({QUOTED})|({mark}) ", r"\1\2", body)
        elif f'{self.separator} "' in body[: 2**16]:  # or only before each quoted cell
            body = re.sub(rf"(^|{mark}) ?({QUOTED})", r"\1\2", body, flags=re.MULTILINE)
        # A first line of our own fixes the width, with one more column to catch overlong rows.
        names = self.separator.join(map(str, range(len(header) + 1)))
        body = f"{names}\n{body}".replace("\r\n", "\n").replace("\r", "\n")
        try:
            cells = pl.read_csv(
                body.encode(),
                separator=self.separator,
                infer_schema=False,
                truncate_ragged_lines=True,
            )
        except pl.exceptions.PolarsError as error:
            unclosed = (i for i, line in enumerate(body.split("\n")) if line.count('"') % 2)
            where = "".join(f", row {row + 1 + i}" for i in itertools.islice(unclosed, 1))
            raise PlayoutError(f"{path}{where}: a quotation mark is out of place.") from error
        overlong = cells[:, -1].str.strip_chars().fill_null("") != ""
        for index in overlong.arg_true()[:1]:
            raise PlayoutError(
                f"{path}, row {row + 2 + index}: there are more cells than headings. "
                f"Put quotes around a name or number that holds {self.separator!r}."
            )
        return header, row + 2, cells[:, :-1]

    def _sheet(self, path: Path, required: Wanted) -> tuple[list[str], int, pl.DataFrame]:
        content = io.BytesIO(read_bytes(path))
        try:  # Polars's own route to this reader rounds numbers below a header to nine places
            book = CalamineWorkbook.from_filelike(content)
            sheets = {
                n: book.get_sheet_by_name(n, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for n in book.sheet_names
            }
        except Exception as error:
            raise PlayoutError(f"{path} is not a whole workbook. Save it again as xlsx.") from error
        tops = [(name, rows[:HEADER_WITHIN]) for name, rows in sheets.items()]
        name, row, header = self._header_among(tops, required)
        rest = [(other, rows) for other, rows in tops if other != name]
        for other, _, _ in _headers(rest, required):
            raise PlayoutError(f"{path} has such a table in both {name!r} and {other!r}. Keep one.")
        cells = [list(map(_cell, cells)) for cells in sheets[name][row + 1 :]]
        schema = {str(i): pl.String for i in range(len(header))}
        return header, row + 2, pl.DataFrame(cells, schema, orient="row")

    def _header_among(self, tops: Sequence[Any], required: Wanted) -> tuple[str, int, list[str]]:
        """The first row, under any separator or in any sheet, that has every required heading."""
        for found in _headers(tops, required):
            return found
        rows = [[str(cell) for cell in row if cell] for _, top in tops for row in top]
        best = min(rows, key=lambda row: len(_missing(row, required)), default=[])
        missing = _missing(best, required)
        if len(missing) == len(required):
            raise PlayoutError(
                f"{self.label} has no header row with the columns {', '.join(required)}."
            )
        raise MissingColumn(self.label, missing[0], required[missing[0]], best)

    def _columns(self, header: Sequence[Any], wanted: Wanted) -> dict[str, pl.Series]:
        keys, columns = [heading_key(cell) for cell in header], {}
        for role, headings in wanted.items():
            for key in [key for key in map(heading_key, headings) if key in keys][:1]:
                if keys.count(key) > 1:
                    raise PlayoutError(f"{self.label} has more than one column for {role}.")
                columns[role] = self.cells[:, keys.index(key)]
        return columns


class MissingColumn(PlayoutError):  # noqa: N818
    def __init__(self, label: str, role: str, headings: Sequence[str], found: list[str]) -> None:
        super().__init__(
            f"{label} has no column {' or '.join(map(repr, headings))}. "
            f"Its columns are {', '.join(map(repr, found))}."
        )
        self.role = role


def _distinct(cells: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The different texts, in order of appearance, and each cell's place among them."""
    texts = cells.unique(maintain_order=True)
    return texts, cells.cast(pl.Enum(texts)).to_physical().cast(pl.Int32).to_numpy()


def _headers(tops: Iterable[Any], required: Wanted) -> Iterator[tuple[str, int, list[str]]]:
    for name, rows in tops:
        yield from (
            (name, i, list(row)) for i, row in enumerate(rows) if not _missing(row, required)
        )


def _missing(row: Sequence[Any], required: Wanted) -> list[str]:
    keys = set(map(heading_key, row))
    return [role for role, names in required.items() if keys.isdisjoint(map(heading_key, names))]


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _frame(source: Any) -> tuple[list[str], pl.DataFrame]:
    try:
        header = list(getattr(source, "columns", source))
        columns = [np.asarray(source[name]) for name in header]
        lists = [c if c.dtype.kind in "biuf" else [_cell(x) for x in c.tolist()] for c in columns]
        frame = pl.DataFrame({str(i): column for i, column in enumerate(lists)})
        return header, frame.fill_nan(None)
    except (TypeError, LookupError, pl.exceptions.PolarsError) as error:
        raise PlayoutError(
            f"Give a table as a file, a data frame or a dict of equally long columns: {error}"
        ) from error


def _cell(value: Any) -> str | None:
    return None if value is None or str(value) in ("nan", "<NA>") else str(value)


def write_csv(path: str | os.PathLike[str], columns: Mapping[str, Any]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe.

    Only an earlier result, known by its header, is ever replaced.
    """
    file, header = Path(path).expanduser(), ",".join(columns)
    if file.suffix.lower() in WORKBOOKS:
        raise PlayoutError(
            f"Results are saved as CSV, which spreadsheets open: {file.with_suffix('.csv')}"
        )
    if file.is_file() and file.stat().st_size and read_text(file).splitlines()[0] != header:
        raise PlayoutError(f"{file} exists and holds something else. Choose another name.")
    text = pl.col(pl.String)
    risky = text.str.contains(f"^{FORMULA}") & ~text.str.contains(r"^-\d+(\.\d+)?$")
    frame = pl.DataFrame(dict(columns)).with_columns(
        pl.when(risky).then("'" + text).otherwise(text).name.keep()
    )
    write_file(file, frame.write_csv().encode("utf-8-sig"))  # the mark tells Excel
