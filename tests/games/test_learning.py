import functools

import numpy as np
import pytest
from boards import GAMBLE, Endless, Graph, Hands, Relay, Tosses, nim
from every_line import worst_result
from pig import HOLD, ROLL, Pig
from toys import AB

import playout
from playout.games.replay import Replay
from playout.games.seats import advantages, nobody_waiting
from playout.maths.returns import mixed_returns, squashed, unsquashed

train = functools.partial(playout.train, quiet=True)
SMALL = dict(width=32, batch_size=64, num_envs=32, rollout_steps=8)


def test_targets_are_the_movers():
    sides, ended = np.array([1.0, -1, 1]), np.array([False, False, True])
    targets, _ = mixed_returns(
        sides * [1, 3, 4], np.full(3, 7.0), np.zeros(3), ended, 0.5, np.ones(3)
    )
    assert (sides * targets).tolist() == [0.5, 1, 4]


def test_a_game_that_is_cut_off_counts_at_its_estimate():
    ended, rest = np.array([False, True, False]), np.array([9.0, 6, 2])
    targets, after = mixed_returns(np.ones(3), np.zeros(3), rest, ended, 0.5, np.ones(3))
    assert (targets.tolist(), after.tolist()) == ([3, 4, 2], [4, 6, 2])


def test_value_squashing():
    values = np.array([3, -99, 0, 1e-3], np.float32)
    assert squashed(values)[:2] == pytest.approx([1.003, -9.099])
    assert unsquashed(squashed(values)) == pytest.approx(values, rel=1e-4)


@pytest.mark.parametrize("split", [1, 2, 3, 4])
def test_each_seats_move_is_learned_from_once_wherever_a_round_ends(split):
    """A, B, A, A, B. The second move pays A 2, and the last pays A 1 and B 8."""
    path = {
        "mover": np.array([0, 1, 0, 0, 1]), "action": np.arange(5), "ended": np.arange(5) == 4,
        "reward": np.array([[0, 0], [2, 0], [0, 0], [0, 0], [1, 8]], "f"),
        "rest": np.zeros((5, 2), "f"),
        **{name: np.zeros(5, "f") for name in ("observation", "legal", "log_prob")},
        "value": np.array([0, 0, 4, 2, 6], "f"),
    }  # fmt: skip
    waiting = nobody_waiting({name: x[:, None] for name, x in path.items()})
    found = []
    for part in slice(split), slice(split, None):
        rows, waiting = advantages(waiting, {k: x[part, None] for k, x in path.items()}, 0.5, 0.0)
        found += zip(rows["action"], rows["advantage"], strict=True)
    assert sorted(found) == [(0, 4), (1, 3), (2, -3), (3, -1), (4, 2)]


def test_replay_never_runs_on_into_another_game_or_the_future():
    rounds = [
        {"n": np.arange(4)[:, None] + 4 * i, "ended": np.arange(4)[:, None] == 1} for i in range(3)
    ]
    replay = Replay(rounds[0], 8)
    for rows in rounds:
        replay.add(rows)
    sample = replay.sample(np.random.default_rng(0), (200,), 3)
    runs = {tuple(n[real]) for n, real in zip(sample["n"], sample["real"], strict=True)}
    assert runs == {(4, 5), (5,), (6, 7, 8), (7, 8, 9), (8, 9), (9,), (10, 11), (11,)}


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("alphazero", {}),
        ("alphazero", dict(search="puct")),
        ("muzero", dict(gamma=1, reuse=6)),
        ("td-gammon", {}),
    ],
)
def test_the_bare_network_learns_nim_from_both_seats(method, settings):
    player = train(method, nim(7), steps=12_000, **SMALL, **settings).policy
    for moves, take in ([], 1), ([1], 2), ([0, 0], 2), ([0, 1], 1), ([0, 0, 0], 1):
        assert player.best_move(moves, simulations=0) + 1 == take
    assert player.analyse([0], simulations=0).value == pytest.approx(-1, abs=0.25)


@pytest.mark.parametrize("method", ["alphazero", "td-gammon"])
def test_chance_is_learned_at_its_odds(method):
    game = Graph({"deal": (-1, {0: "top"}), **GAMBLE})
    game.chances = lambda state: [1, 0, 0] if state == "deal" else [0.6, 0.4, 0]
    extra = {"epsilon": 0.3} if method == "td-gammon" else {}
    analysis = train(method, game, steps=12_000, **SMALL, **extra).policy.analyse([0], 0)
    assert (analysis.move, analysis.value) == (0, pytest.approx(0.8, abs=0.12))


@pytest.mark.parametrize(("method", "coins"), [("alphazero", 1), ("td-gammon", 40)])
def test_dice_take_no_time_and_the_deal_is_no_moves_reward(method, coins):
    game = type("Tosses", (Tosses,), {"coins": coins})
    settings = {"epsilon": 0.3} if method == "td-gammon" else {}
    player = train(method, game, steps=5_000, gamma=0.5, **SMALL, **settings).policy
    for simulations in 0, 100:
        analysis = player.analyse([1], simulations)
        assert (analysis.move, analysis.value) == (1, pytest.approx(1.5 + 0.5, abs=0.15))


def test_the_league_values_a_cut_off_game_for_the_seat_that_waits():
    player = train("league", Endless, steps=80_000, gamma=0.5).policy
    assert [player.analyse(m).value for m in ([], [0])] == pytest.approx([4, -3], abs=0.3)


@pytest.mark.parametrize("method", ["alphazero", "muzero", "td-gammon"])
def test_a_cut_off_game_is_no_draw(method):
    shallow = {} if method == "td-gammon" else dict(simulations=2, opening=0)
    game = type("Endless", (Endless,), {"max_moves": 3})  # a model must see each move go on
    player = train(method, game, steps=12_000, gamma=0.5, **SMALL, **shallow).policy
    assert [player.analyse(m, 0).value for m in ([], [0])] == pytest.approx([2, -2], abs=0.1)


def test_muzero_does_not_take_a_time_limit_for_an_ending():
    policy = train("muzero", AB, steps=12_000, gamma=0.5, simulations=4, **SMALL).policy
    assert [policy.value([state]) for state in (0, 1)] == pytest.approx([1, 2], abs=0.1)


def test_muzero_learns_whose_turn_is_next():
    nodes = {"top": (0, {0: "again", 1: "theirs"}), "again": (0, {0: "won", 1: "lost"})}
    game = Graph(nodes | {"theirs": (1, {0: "won", 1: "lost"}), "won": 1, "lost": -1})
    game.outcomes = 0
    analysis = train("muzero", game, steps=12_000, **SMALL).policy.analyse([], 50)
    assert (analysis.move, analysis.value) == (0, pytest.approx(1, abs=0.1))


@pytest.mark.long
def test_alphazero_never_loses_tic_tac_toe():
    run = train("alphazero", "tic-tac-toe", steps=60_000)
    assert worst_result(run.policy, 32) == 0
    curve = [row["elo"] for row in run.metrics if "elo" in row]
    assert curve[-1] > curve[0] + 200


def test_td_gammon_plays_pig_as_value_iteration_does():
    goal, wins = Pig.goal, np.full((20, 20, 26), 0.5)  # [own, other's, at risk]
    own, other, risked = np.indices((20, 20, 20))
    for _ in range(200):
        wins[own[..., :1] + np.arange(26) >= goal] = 1
        roll = (
            1 - wins[other, own, 0] + sum(wins[own, other, risked + d] for d in range(2, 7))
        ) / 6
        hold = np.where(risked > 0, 1 - wins[other, np.minimum(own + risked, 19), 0], 0)
        wins[..., :20] = np.maximum(roll, hold)
    player = train("td-gammon", Pig, steps=200_000, width=32, depth=1, epsilon=0.1).policy
    for simulations in 0, 2:
        assert player.analyse([], simulations).value == pytest.approx(
            2 * wins[0, 0, 0] - 1, abs=0.06
        )
        assert player.best_move([ROLL, 3], simulations) == ROLL != HOLD


@pytest.mark.optimised
def test_the_league_finds_kuhn_pokers_equilibrium():
    run = train("league", "kuhn", steps=2_000_000)
    assert run.score.exploitability < 0.02 and run.metrics[0]["exploitability"] > 0.4
    assert playout.evaluate(run, episodes=10).exploitability == pytest.approx(
        run.score.exploitability
    )
    assert run.policy.analyse([2, 0, 0, 1]).probabilities[1] > 0.98  # a king calls
    bluffs = [
        run.policy.best_move([1, 0, 0]) for _ in range(300)
    ]  # a jack bets a third of the time
    assert np.mean(bluffs) == pytest.approx(1 / 3, abs=0.15)


@pytest.mark.long
def test_the_league_settles_on_a_mixed_strategy_in_pettingzoo():
    player = train("league", Hands, steps=80_000, rollout_steps=8, final_exploration=0.02).policy
    for agent in Hands.possible_agents:
        assert player.probabilities(0, agent=agent) == pytest.approx([0.25, 0.5, 0.25], abs=0.08)
    assert {player.act(0, agent="left") for _ in range(50)} == {1, 2, 3}


def test_the_league_keeps_to_masks_and_bootstraps_at_a_time_limit():
    run = train("league", Relay, steps=40_000, gamma=0.5, rollout_steps=5)
    seen = Relay().observe("a")
    assert run.policy.probabilities(seen, agent="b") == pytest.approx([0, 0, 1], abs=0.02)
    assert run.policy.value(seen, agent="a") == pytest.approx(2, abs=0.15)
    assert run.score.mean == pytest.approx(2, abs=0.1)


@pytest.mark.long
def test_a_finished_run_learns_more_when_it_is_resumed():
    run = playout.train("alphazero", "tic-tac-toe", steps=500, num_envs=256, quiet=True)
    before = playout.evaluate(run, episodes=400, simulations=0)
    playout.resume(run, steps=80_000, quiet=True)
    assert playout.evaluate(run, episodes=400, simulations=0).low > before.high
