"""Seeded, so that they always try the same cases."""

import contextlib
import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from boards import Graph, searched
from gymnasium.spaces import Box, Discrete
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import playout
from playout import PlayoutError, bandit
from playout.agents.imitation import files
from playout.envs import ranges
from playout.envs.spaces import Spaces
from playout.games import records as game_records
from playout.games.rules.host import HostRules
from playout.lm import records
from playout.runs import settings_file
from playout.runs.numbers import NumberStyle

quickly = settings(
    derandomize=True,
    max_examples=120,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
SPACES = Spaces(Box(-9, 9, (2,)), Discrete(3))


def npz():
    np.savez(stream := io.BytesIO(), observations=np.zeros((3, 2)), actions=np.arange(3))
    return stream.getvalue()


def played(label):
    return lambda name: game_records.read(name, label, 9)


# A file's name -> what is in a sound one, and its reader
READERS = {
    "mdp.csv": (
        b"state,action,next_state,probability,reward\na,x,b,0.5,1\na,x,a,0.5,2\nb,y,c,1,3\n",
        playout.solve,
    ),
    "seen.csv": (
        b"state,action,next_state,reward\na,x,b,1\nb,y,c,3\n",
        lambda x: playout.solve(x, log=True),
    ),
    "map.txt": (b"S..\n.#H\n..G\n", playout.solve),
    "log.csv": (
        b"action,reward,propensity,age\na,1,0.5,3\nb,0,0.5,4\na,0,0.5,5\n",
        lambda x: bandit.evaluate(x, context=["age"]),
    ),
    "shown.csv": (b"obs_0,obs_1,action\n0.5,1,2\n0,0.25,1\n", lambda x: files.read(x, SPACES)),
    "shown.npz": (npz(), lambda x: files.read(x, SPACES)),
    "rows.jsonl": (
        b'{"prompt": "a", "completion": ["b"]}\n{"prompt": 1}\n',
        lambda x: records.read(x, ["prompt"]),
    ),
    "rows.csv": (
        b'prompt,completion\n"[{""role"": ""user""}]",b\n',
        lambda x: records.read(x, ["prompt"]),
    ),
    "moves.txt": (b"0 1 2 1-0\n4,5\n", played("tic-tac-toe")),
    "moves.jsonl": (b'{"moves": [0, 1], "result": 1}\n[3, 4]\n', played("tic-tac-toe")),
    "game.pgn": (b'[Result "1-0"]\n\n1. e4 e5 2. Nf3 1-0\n', played("chess")),
    "game.sgf": (b"(;GM[1]SZ[9]KM[7.5]RE[B+R];B[aa];W[bb];B[])", played("go-9x9")),
    "settings.toml": (
        b'algorithm = "ppo"\nhidden = [1, 2]\n',
        lambda x: settings_file.with_file(x, "ppo", {}),
    ),
}
PIECES = st.sampled_from(
    [
        *(bytes([x]) for x in b"\0\n\r\t,;\"'[]{}()-.=%\xff"),
        b"",
        b"nan",
        b"inf",
        b"1e999",
        b"null",
        b"9" * 30,
    ]
)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(name):
    sound, read = READERS[name]
    Path(name).write_bytes(sound)
    assert read(name) is not None

    @quickly
    @given(
        st.lists(
            st.tuples(st.integers(0, len(sound)), st.integers(0, 6), PIECES), min_size=1, max_size=3
        )
    )
    def survives(edits):
        content = sound
        for start, length, piece in edits:
            content = content[:start] + piece + content[start + length :]
        Path(name).write_bytes(content)
        with contextlib.suppress(PlayoutError):
            read(name)

    survives()


@quickly
@given(st.integers(-(10**11), 10**11), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_a_number_reads_back_in_any_countrys_style(cents, marks):
    cell = f"{cents / 100:,.2f}".translate(str.maketrans(".,", marks))
    assert NumberStyle([cell], True).read(cell) == pytest.approx(cents / 100)


@quickly
@given(
    st.lists(st.text("ab ,;\t\"'\n=é{", min_size=1).filter(str.strip), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_text_reads_back_from_a_table_or_from_json(texts, separator):
    rows = [{"prompt": "p", "completion": text} for text in texts]
    with Path("rows.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([rows[0], *(x.values() for x in rows)])
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for name in "rows.csv", "rows.jsonl":
        assert [row for _, row in records.read(name, ["prompt"])] == rows


@quickly
@given(st.text("m=:%-.019e ", max_size=12))
def test_a_range_is_read_or_refused(text):
    with contextlib.suppress(PlayoutError):
        assert len(ranges.parsed([f"mass={text}"])) == 1


TREES = st.recursive(
    st.sampled_from([-1, 0, 0.5, 1]),
    lambda inner: st.tuples(st.integers(0, 1), st.lists(inner, min_size=1, max_size=3)),
    max_leaves=12,
)


@quickly
@given(st.integers(0, 1), st.lists(TREES, min_size=1, max_size=3), st.booleans())
def test_the_search_finds_the_minimax_move_of_any_small_game(mover, children, gumbel):
    nodes = {}

    def minimax(name, tree):
        if not isinstance(tree, tuple):
            nodes[name] = tree
            return tree
        nodes[name] = tree[0], {i: f"{name}{i}" for i in range(len(tree[1]))}
        values[name] = [minimax(f"{name}{i}", child) for i, child in enumerate(tree[1])]
        return (min if tree[0] else max)(values[name])

    values = {}
    best = minimax("top", (mover, children))
    thought = searched(HostRules(Graph(nodes)), [], 300, gumbel).thought()
    assert values["top"][thought.action[0]] == best
