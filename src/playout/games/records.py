"""Recorded games, from lists of moves, PGN or SGF."""

import importlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from playout.errors import PlayoutError
from playout.runs.reading import read_bytes, read_text

RESULTS = {"1-0": 1.0, "0-1": -1.0, "1/2-1/2": 0.0, "½-½": 0.0, "*": None}
HEADINGS = {"moves", "game", "result"}
SUFFIXES = (".pgn", ".sgf", ".txt", ".csv", ".tsv", ".jsonl")


class Record(NamedTuple):
    where: str
    moves: list[Any]  # numbers or names
    result: float | None  # for the first player, where the record gives one


def read(source: Any, label: str, actions: int) -> list[Record]:
    """`source` is a file, a folder of them, or a list of games that are each a list of moves."""
    if not isinstance(source, str | os.PathLike):
        try:
            return [_listed(f"Game {i + 1}", list(game)) for i, game in enumerate(source)]
        except TypeError:
            raise PlayoutError("Give recorded games as a file, or as lists of moves.") from None
    path = Path(source).expanduser()
    files = (
        sorted(f for f in path.rglob("*") if _suffix(f) in SUFFIXES) if path.is_dir() else [path]
    )
    records: list[Record] = []
    for file in files:
        if (suffix := _suffix(file)) not in (".pgn", ".sgf"):
            records += _lines(file, actions)
        elif label != (game := "chess" if suffix == ".pgn" else "go-9x9"):
            raise PlayoutError(f"{file} holds games of {game}, not of {label}.")
        else:
            records += _pgn(file) if suffix == ".pgn" else _sgf(file)
    return records


def _suffix(file: Path) -> str:
    return Path(file.name.lower().removesuffix(".gz")).suffix


def _listed(where: str, moves: list[Any]) -> Record:
    ends = bool(moves) and isinstance(moves[-1], str) and moves[-1] in RESULTS
    return Record(where, moves[:-1], RESULTS[moves[-1]]) if ends else Record(where, moves, None)


def _lines(file: Path, actions: int) -> Iterator[Record]:
    """A game on each line. Where every move is one digit, they need nothing between them."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        words = re.findall(r"""[^\s,;|\[\]"']+""", line)
        if not words or words[0].startswith("#") or set(map(str.lower, words)) <= HEADINGS:
            continue
        moves = [word for word in words if not re.fullmatch(r"\d+\.+", word)]  # as in "1. e4"
        where, moves, result = _listed(f"{file}, line {number}", moves)
        if actions <= 10 and len(moves) == 1 and moves[0].isdecimal():
            moves = list(moves[0])
        yield Record(where, moves, result)


def _parser(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PlayoutError(
            'PGN and SGF need an extra. In a clone: pip install ".[records]"'
        ) from error


def _pgn(file: Path) -> Iterator[Record]:
    pgn, text = _parser("chess.pgn"), io.StringIO(read_text(file), newline=None)

    class Strict(pgn.GameBuilder):  # type: ignore[name-defined, misc]
        def handle_error(self, error: Exception) -> None:
            raise PlayoutError(f"{where}: {error}")

        def begin_variation(self) -> Any:
            return pgn.SKIP

        def end_variation(self) -> None:
            pass

    for number in range(1, 10**9):
        where = f"{file}, game {number}"
        if (game := pgn.read_game(text, Visitor=Strict)) is None:
            return
        if game.board() != type(game)().board():
            raise PlayoutError(f"{where} is a variant, or starts from a position of its own.")
        moves = [move.uci() for move in game.mainline_moves()]
        yield Record(where, moves, RESULTS.get(game.headers["Result"]))


def _sgf(file: Path) -> Iterator[Record]:
    sgf, grammar, common = (_parser(f"sgfmill.{name}") for name in ("sgf", "sgf_grammar", "common"))
    where = str(file)
    try:
        for number, tree in enumerate(grammar.parse_sgf_collection(read_bytes(file)), 1):
            where, game = f"{file}, game {number}", sgf.Sgf_game.from_coarse_game_tree(tree)
            nodes = game.get_main_sequence()
            if game.get_size() != 9 or any(node.has_setup_stones() for node in nodes):
                raise ValueError("it must start from an empty 9x9 board")
            played = [move for node in nodes if (move := node.get_move())[0]]
            if any(colour != "bw"[i % 2] for i, (colour, _) in enumerate(played)):
                raise ValueError("Black must start, and the players must take turns")
            moves = [common.format_vertex(point).lower() for _, point in played]
            yield Record(where, moves, {"b": 1.0, "w": -1.0}.get(game.get_winner()))
    except ValueError as error:
        raise PlayoutError(f"{where}: {str(error) or 'a move is not on the board'}.") from error
