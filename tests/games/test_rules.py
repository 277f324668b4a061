import random

import jax.numpy as jnp
import numpy as np
import pyspiel
import pytest
from boards import GAMBLE, Graph, rules_of
from nim import Nim
from pig import Pig

import playout
from playout import games
from playout.errors import PlayoutError
from playout.games import arena, exploitability
from playout.games.rules import checker
from playout.games.rules.batched import STAY
from playout.games.rules.contract import OVER
from playout.games.tables import RulesTables


@pytest.mark.parametrize(
    "name", [*games.NAMES, "openspiel/pig(winscore=10)", "openspiel/goofspiel(num_cards=4)"]
)
def test_built_in_games_pass_the_checker_and_can_be_shown(name, monkeypatch):
    monkeypatch.setattr(checker, "GAMES", 8)
    rules, rng = rules_of(name), np.random.default_rng(0)
    checker.check(rules)
    boards = rules.first
    for _ in range(6):
        if boards.mover[0] >= 0:
            names = rules.names(boards)
            assert rules.draw(boards, 0).strip()
            # Two of backgammon's numbers can be one move, with the dice in either order.
            assert all(names[rules.read_move(boards, n)] == n for n in names.values())
        boards = rules.step(boards.state, checker.random_moves(boards, rng))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("kuhn", "kuhn_poker"), ("leduc", "leduc_poker"), ("tic-tac-toe", "tic_tac_toe"),
     ("connect-four", "connect_four")],
)  # fmt: skip
def test_pgx_and_openspiel_agree_move_for_move(ours, theirs):
    rules, rng = rules_of(ours), np.random.default_rng(0)
    boards = rules.start(256)
    states = [pyspiel.load_game(theirs).new_initial_state() for _ in boards.mover]
    while (boards.mover != OVER).any():
        listed = [(row, a) for row, state in enumerate(states) for a in state.legal_actions()]
        assert list(zip(*boards.options(), strict=True)) == listed
        assert boards.mover.tolist() == [max(state.current_player(), OVER) for state in states]
        actions = checker.random_moves(boards, rng)
        boards = rules.step(boards.state, actions)
        states = [s if a == STAY else s.child(a) for s, a in zip(states, actions, strict=True)]
    assert boards.score.tolist() == [state.returns() for state in states]


def test_a_poker_player_cannot_see_the_other_card():
    rules = rules_of("leduc")
    seen = [list(rules.follow([0, other]))[-1][0] for other in (2, 4)]
    assert np.array_equal(*(x.observation for x in seen))
    assert [rules.draw(x, 0) for x in seen] == ["Your card: Js\nBets: none"] * 2


@pytest.mark.parametrize(
    ("name", "moves", "turn_plane"),
    [("chess", ["e4", "e5", "Nf3", "Nf6", "Rg1"], 14), ("shogi", ["7g7f", "3c3d", "8h2b+"], 30)],
)
def test_each_player_sees_the_board_from_their_own_side(name, moves, turn_plane):
    rules = rules_of(name)
    first, second = (rules.game.observe(rules.game.start(), player) for player in (0, 1))
    assert np.array_equal(first, second) and rules.first.mover == 0
    state = rules.unpacked(list(rules.follow(moves))[-1][0].state[0])
    first, second = (rules.game.observe(state, player).sum(axis=(0, 1)) for player in (0, 1))
    rest = len(first) - (4 if name == "chess" else 14)  # castling rights, or pieces in hand
    assert np.array_equal(np.roll(first[rest:], (len(first) - rest) // 2), second[rest:])
    assert (
        not np.array_equal(first[rest:], second[rest:]) and first[turn_plane] == second[turn_plane]
    )


def test_a_games_own_numbering_is_never_taken_for_ours():
    rules = rules_of(type("Counted", (Nim,), {"name": lambda _, state, action: str(action + 1)}))
    assert [rules.read_move(rules.first, move) for move in ("1", "2", 1)] == [0, 1, 1]
    with pytest.raises(PlayoutError, match="illegal move '0'"):
        rules.read_move(rules.first, "0")


def test_backgammon_moves_as_players_write_them():
    rules = rules_of("backgammon")
    *_, (boards, _) = rules.follow([0])  # the first player rolls 2 and 1
    found = [rules.names(boards)[rules.read_move(boards, m)] for m in ("8/5", "6/5 13/11")]
    assert found[0] in ("8/7/5", "8/6/5", "8/6 6/5") and found[1] == "13/11 6/5"


def test_white_wins_by_mating():
    *_, (boards, _) = rules_of("chess").follow("e4 e5 Bc4 Nc6 Qh5 Nf6 Qxf7#".split())  # noqa: SIM905
    assert boards.score.tolist() == [[1, -1]]


def test_backgammon_has_tesauros_inputs_from_both_sides():
    game = rules_of("backgammon").game
    first, second = (game.observe(game.start(), player) for player in (0, 1))
    assert np.array_equal(first, second)
    assert first[:96].reshape(24, 4)[[0, 11, 16]].tolist() == [
        [1, 1, 0, 0],
        [1, 1, 1, 2],
        [1, 1, 1, 0],
    ]


@pytest.mark.parametrize(("name", "nash_conv"), [("kuhn", 11 / 12), ("leduc", 4.747222)])
def test_nash_conv_of_uniform_play(name, nash_conv):
    tree = exploitability.tree_of(rules_of(name), 10**5)
    values, best = tree.values(np.array(tree.legal) / np.sum(tree.legal, axis=1, keepdims=True))
    assert (best - values).sum() == pytest.approx(nash_conv, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "theirs", "value"),
    [("kuhn", "kuhn_poker", -1 / 18), ("leduc", "leduc_poker", -0.085606)],
)
def test_the_value_and_exploitability_of_openspiels_solution(name, theirs, value):
    game, rules = pyspiel.load_game(theirs), rules_of(name)
    solver = pyspiel.CFRPlusSolver(game)
    for _ in range(300):
        solver.evaluate_and_update_policy()
    solution, found = solver.average_policy(), {}
    boards, states = rules.first, [game.new_initial_state()]
    while len((options := boards.options())[0]):
        for row in np.flatnonzero(boards.mover >= 0):
            odds = solution.action_probabilities(states[row])
            found[boards.observation[row].tobytes()] = [
                odds.get(a, 0) for a in range(rules.game.actions)
            ]
        boards = rules.step(boards.state[options[0]], options[1])
        states = [states[row].child(action) for row, action in zip(*options, strict=True)]
    tree = exploitability.tree_of(rules, 10**5)
    values, best = tree.values(np.array([found[seen.tobytes()] for seen in tree.observations]))
    assert values[0] == pytest.approx(value, abs=3e-4)
    assert (best - values).mean() == pytest.approx(pyspiel.exploitability(game, solution), abs=3e-4)


def test_a_large_game_has_no_tree():
    assert exploitability.tree_of(rules_of("chess"), 10**6) is None


def test_tables_roll_fair_dice_and_restart():
    tables, rng = (
        RulesTables(rules_of(Graph(GAMBLE, [0.2, 0.8, 0])), 1000),
        np.random.default_rng(0),
    )
    tables.restart(rng)
    reward, ended, cut, _ = tables.step(np.zeros(1000, int), rng)
    assert (reward[:, 0] == 2).sum() == pytest.approx(200, abs=50)
    assert ended.all() and cut is None and set(tables.now.state) == {"top"}


def mutating(self, state, action):
    state[0] -= 1 + action
    return state


@pytest.mark.parametrize(
    ("base", "changes", "complaint"),
    [
        (Nim, dict(actions=None), "`actions` must be a whole number"),
        (Nim, dict(start=lambda _: [10, 0], play=mutating), "changed the state"),
        (Nim, dict(play=lambda _, s, a: (random.randrange(s[0]), 1 - s[1])), "CHANCE"),
        (Nim, dict(legal=lambda _, s: []), "no move"),
        (Nim, dict(legal=lambda _, s: [1, 1]), "booleans, not 0 and 1"),
        (Nim, dict(legal=lambda _, s: [0, 2]), "gave 2, but `actions` is 2"),
        (Nim, dict(mover=lambda _, s: 2), "not a player below 2"),
        (Nim, dict(mover=lambda _, s: -1), "probabilities that add up to 1"),
        (Nim, dict(scores=lambda _, s: 0), r"shape \(2,\)"),
        (Nim, dict(scores=lambda _, s: [np.nan, 0]), "NaN"),
        (Nim, dict(best_score=0.5), "above `best_score`"),
        (Nim, dict(observe=lambda _, s, p: [True] * s[0]), r"shape \(10,\) in every state"),
        (Nim, dict(play=lambda _, s, a: s, max_moves=30), "never gave OVER"),
        (Nim, dict(play=lambda _, s, a: 1 / 0), r"ZeroDivisionError.*\n.*test_rules.py"),
        (Nim, dict(symmetries=lambda _, o, p: [(o, p[::-1])]), "plays differently"),
        (Nim, dict(symmetries=lambda _, o, p: [(0 * o, p)]), "only reorder"),
        (Pig, dict(chances=lambda _, s: jnp.full(6, 0.15)), "add up to 1"),
        (Pig, dict(legal=lambda _, s: jnp.ones(3)), r"shape \(3,\)"),
        (Pig, dict(play=lambda _, s, a: s._replace(turn=jnp.zeros(2))), "state of shape"),
        (Pig, dict(mover=lambda _, s: 0 if s.turn else 1), "TracerBoolConversionError"),
    ],
)  # fmt: skip
def test_the_checker_names_the_broken_rule(base, changes, complaint):
    with pytest.raises(PlayoutError, match=complaint):
        playout.check(type("Broken", (base,), changes))


def test_a_mask_and_a_list_are_the_same_moves():
    masked = type("Masked", (Nim,), dict(legal=lambda _, s: np.array([True, s[0] > 1])))
    assert arena.resolve(masked).survey() == arena.resolve(Nim).survey()


@pytest.mark.parametrize(
    ("game", "methods"),
    [
        (Pig, ["alphazero", "td-gammon", "league", "clone"]),
        ("kuhn", ["league"]),
        ("openspiel/blackjack", ["muzero"]),
        ("openspiel/pig(players=3,winscore=10)", ["league"]),
        (
            type("Friends", (Nim,), dict(best_score=None, scores=lambda _, s: [s[1], s[1]])),
            ["league"],
        ),
    ],
)
def test_check_says_which_methods_are_sound(game, methods):
    assert playout.check(game)["methods"] == methods
