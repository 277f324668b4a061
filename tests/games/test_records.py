import gzip
from pathlib import Path
from types import SimpleNamespace

import pytest
from boards import rules_of

from playout.errors import PlayoutError
from playout.games import cloning, records
from playout.games.arena import resolve

PGN = """[Event "A"]
[Result "0-1"]

1. e4 {a comment} e5 (1... c5 2. Nf3) 2. Nf3 Nc6 $1 3. Bc4 Bc5 4. O-O 0-1

[Event "B"]
[Result "*"]

1. a4 h5 2. a5 h4 3. a6 h3 4. axb7 hxg2 5. bxa8=N *
"""
SGF = "(;GM[1]SZ[9]RE[W+R];B[ai](;W[ia]C[a \\] comment];B[])(;W[bb]))(;SZ[9];B[ee])"


def played(content, name, game):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    rules = rules_of(game)
    return [
        (" ".join(rules.names(b)[m] for b, m in rules.follow(one.moves) if m >= 0), one.result)
        for one in cloning._games(name, resolve(game), SimpleNamespace(settings={}, details={}))
    ]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (PGN, "games.pgn"),
        (PGN.replace("\n", "\r\n").encode("utf-16"), "GAMES.PGN"),
        (gzip.compress(PGN.encode()), "games.pgn.gz"),
    ],
)
def test_pgn(content, name):
    assert played(content, name, "chess") == [
        ("e4 e5 Nf3 Nc6 Bc4 Bc5 O-O", -1),
        ("a4 h5 a5 h4 a6 h3 axb7 hxg2 bxa8=N", None),
    ]


def test_sgf():
    assert played(SGF, "games.sgf", "go-9x9") == [("a1 j9 pass", -1), ("e5", None)]


@pytest.mark.parametrize(
    "content",
    ["3 3 4 1-0", "3,3,4,1-0\r\n\r\n", "\ufeff# games\n3;3;4;1-0;;", '[3, 3, 4, "1-0"]', "334\t1-0",
     "1. 3 3 2. 4 1-0",
     "Moves,Result\n334,1-0", "My games\n\ngame;MOVES;result\n1;3 3 4;1", "1.3 3 2.4 1-0",
     '{"moves": [3, 3, 4], "result": 1}'],
)  # fmt: skip
def test_lists_of_moves_as_people_write_them(content):
    assert played(content, "games.txt", "connect-four") == [("3 3 4", 1)]


@pytest.mark.parametrize(
    ("content", "name", "game", "complaint"),
    [
        (PGN.replace("Bc5", "Bc3"), "a.pgn", "chess", "game 1: illegal"),
        (
            '[FEN "8/8/8/8/8/k7/8/KQ6 w - - 0 1"]\n\n1. Qb2+ *',
            "a.pgn",
            "chess",
            "position of its own",
        ),
        (PGN, "a.pgn", "shogi", "games of chess"),
        ("(;SZ[19];B[aa])", "a.sgf", "go-9x9", "empty 9x9"),
        ("(;SZ[9];B[aa];B[bb])", "a.sgf", "go-9x9", "in turns"),
        ("(;SZ[9];B[zz])", "a.sgf", "go-9x9", "not on the board"),
        ("(;SZ[9];B[aa", "a.sgf", "go-9x9", "a.sgf"),
    ],
)
def test_a_record_that_cannot_be_used_says_why(content, name, game, complaint):
    with pytest.raises(PlayoutError, match=complaint):
        played(content, name, game)


def test_people_may_play_on_and_their_result_stands():
    """OpenSpiel stops at a third repetition. A game from another position is left out."""
    odd = '[FEN "8/8/8/8/8/k7/8/KQ6 w - - 0 1"]\n\n1. Qb2+ *\n\n'
    Path("games").mkdir()
    Path("games/README.txt").write_text("Played at the club.")
    Path("games/a.pgn").write_text(odd + '[Result "1-0"]\n\n' + "Nf3 Nf6 Ng1 Ng8 " * 2 + "e4 1-0")
    place = resolve("chess")
    with pytest.warns(match="1 of 2 games are left out"):
        games = cloning._games("games", place, SimpleNamespace(settings={}, details={}))
    assert cloning._replayed(games, place.rules, place.survey())["target"].tolist() == [1, -1] * 4


def test_values_come_from_the_rules_or_else_from_the_record():
    place = resolve("tic-tac-toe")
    games = records.read([[0, 3, 1, 4, 2], [4, 0, "0-1"], [4]], "tic-tac-toe", 9)
    rows = cloning._replayed(games, place.rules, place.survey())
    targets = [rows["target"][(rows["game"] == i) & rows["scored"]].tolist() for i in range(3)]
    assert targets == [[1, -1, 1, -1, 1], [-1, 1], []]
