"""Recorded games, from lists of moves, PGN or SGF."""

import importlib
import io
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from playout.errors import PlayoutError, require_extra
from playout.runs.reading import WORKBOOKS, kind_of_file, read_bytes, read_text
from playout.runs.tables import HEADER_WITHIN, Table

RESULTS = {"1-0": 1.0, "0-1": -1.0, "1/2-1/2": 0.0, "½-½": 0.0, "*": None}
COLUMN_RESULTS = RESULTS | {"1": 1.0, "0": 0.0, "-1": -1.0, "": None}
FORMATS = {".pgn": "chess", ".sgf": "go-9x9"}
LISTS = (".txt", ".csv", ".tsv", ".jsonl", *WORKBOOKS)


class Record(NamedTuple):
    where: str
    moves: list[Any]  # numbers or names
    result: float | None  # for the first player, where the record gives one
    refereed: bool = False  # people ended it, and perhaps later than our rules would have
    objection: str = ""  # why it is another game than ours


def read(source: Any, label: str, actions: int) -> list[Record]:
    """`source` is a file, a folder of them, or a list of games that are each a list of moves."""
    if not isinstance(source, str | os.PathLike):
        try:
            return [_listed(f"Game {i + 1}", list(game)) for i, game in enumerate(source)]
        except TypeError:
            raise PlayoutError("Give recorded games as a file, or as lists of moves.") from None
    files = [path := Path(source).expanduser()]
    if path.is_dir():
        found = sorted(path.rglob("*"))
        files = [f for f in found if kind_of_file(f) in FORMATS]  # beside which, text is a README
        files = files or [f for f in found if kind_of_file(f) in LISTS]
    records: list[Record] = []
    for file in files:
        if (suffix := kind_of_file(file)) not in FORMATS:
            records += _lists(file, actions)
        elif label != FORMATS[suffix]:
            raise PlayoutError(f"{file} holds games of {FORMATS[suffix]}, not of {label}.")
        else:
            records += _pgn(file) if suffix == ".pgn" else _sgf(file)
    return records


def _listed(where: str, moves: list[Any]) -> Record:
    ends = bool(moves) and isinstance(moves[-1], str) and moves[-1] in RESULTS
    return Record(where, moves[:-1], RESULTS[moves[-1]]) if ends else Record(where, moves, None)


def _written(where: str, moves: Any, result: Any, actions: int) -> Record:
    """Where every move is one digit, they need nothing between them."""
    if not isinstance(moves, list):
        numbered = re.sub(r"\b\d+\.+", " ", str(moves))  # as in "1. e4"
        moves = re.findall(r"""[^\s,;|\[\]"']+""", numbered)
    record = _listed(where, moves)
    if actions <= 10 and len(record.moves) == 1 and str(record.moves[0]).isdecimal():
        record = record._replace(moves=list(str(record.moves[0])))
    if result is None:
        return record
    if (key := str(result).removesuffix(".0")) not in COLUMN_RESULTS:
        raise PlayoutError(
            f"{where}: the result {result!r} is none of 1-0, 0-1, 1/2-1/2, 1, -1, 0."
        )
    return record._replace(result=COLUMN_RESULTS[key])


def _lists(file: Path, actions: int) -> Iterator[Record]:
    """A game on each line, or in each row under the headings `moves` and perhaps `result`."""
    lines = ["moves"] if kind_of_file(file) in WORKBOOKS else read_text(file).splitlines()
    heading = re.compile(r"""(?i)([^#{].*?[,;|\t])?[\s"]*moves[\s"]*([,;|\t]|$)""")
    if any(map(heading.match, lines[:HEADER_WITHIN])):
        table = Table(file, {"moves": ["moves"]}, {"result": ["result"]})
        results = table.columns.get("result", [None] * len(table))
        for row, moves, result in zip(table.rows, table.text("moves"), results, strict=True):
            yield _written(f"{file}, row {row}", moves, result, actions)
        return
    for number, line in enumerate(map(str.strip, lines), 1):
        where, fields = f"{file}, line {number}", {"moves": line}
        try:
            fields = json.loads(line) if line.startswith("{") else fields
            moves = fields["moves"]
        except (ValueError, KeyError, RecursionError):
            raise PlayoutError(f'{where} is not JSON like {{"moves": [3, 3, 4]}}.') from None
        if not line.startswith("#"):
            yield _written(where, moves, fields.get("result"), actions)


def _parser(module: str) -> Any:
    require_extra("Reading PGN or SGF", "records", module.partition(".")[0])
    return importlib.import_module(module)


def _pgn(file: Path) -> Iterator[Record]:
    pgn, text = _parser("chess.pgn"), io.StringIO(read_text(file), newline=None)

    class MainLine(pgn.GameBuilder):  # type: ignore[name-defined, misc]
        def handle_error(self, error: Exception) -> None:
            raise PlayoutError(f"{where}: {error}")

        def begin_variation(self) -> Any:
            return pgn.SKIP

        def end_variation(self) -> None:
            pass

    for number in itertools.count(1):
        where = f"{file}, game {number}"
        if (game := pgn.read_game(text, Visitor=MainLine)) is None:
            return
        usual = game.board() == pgn.Game().board() and not game.board().chess960
        objection = "" if usual else "is a variant, or starts from a position of its own"
        moves = [move.uci() for move in game.mainline_moves()]
        yield Record(where, moves, RESULTS.get(game.headers["Result"]), True, objection)


def _sgf(file: Path) -> Iterator[Record]:
    sgf, grammar, common = (_parser(f"sgfmill.{name}") for name in ("sgf", "sgf_grammar", "common"))
    where, content = str(file), read_bytes(file)
    try:
        for number, tree in enumerate(grammar.parse_sgf_collection(content), 1):
            where, game = f"{file}, game {number}", sgf.Sgf_game.from_coarse_game_tree(tree)
            nodes, objection = game.get_main_sequence(), ""
            played = [move for node in nodes if (move := node.get_move())[0]]
            if any(colour != "bw"[i % 2] for i, (colour, _) in enumerate(played)):
                objection = "is not played in turns, with Black first"
            if game.get_size() != 9 or any(node.has_setup_stones() for node in nodes):
                objection = "does not start from an empty 9x9 board"
            moves = [common.format_vertex(point).lower() for _, point in played]
            yield Record(
                where, moves, {"b": 1.0, "w": -1.0}.get(game.get_winner()), True, objection
            )
    except ValueError as error:
        raise PlayoutError(f"{where}: {str(error) or 'a move is not on the board'}.") from error
