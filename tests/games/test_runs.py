"""Games through the commands and the run folder."""

import functools
import io
import json
import math
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from boards import Graph, Hands, Tosses, nim, rules_of
from nim import Nim
from pig import Pig
from toys import assert_same_run, cli_json

import playout
from playout.cli import main
from playout.errors import PlayoutError
from playout.games import arena, engines, league, match, opponents
from playout.games.self_play import SelfPlay
from playout.runs.job import Stopped

train = functools.partial(playout.train, quiet=True)
NIM = f"{sys.modules[Nim.__module__].__file__}:Nim"
TINY = dict(width=16, num_envs=8, rollout_steps=4, batch_size=16)


@pytest.fixture(scope="module")
def nim_run(tmp_path_factory):
    settings = dict(width=32, batch_size=64, num_envs=32, rollout_steps=8)
    return train("alphazero", NIM, steps=12_000, out=tmp_path_factory.mktemp("nim"), **settings)


@pytest.fixture(scope="module")
def kuhn_run(tmp_path_factory):
    return train("league", "kuhn", steps=64, out=tmp_path_factory.mktemp("kuhn"), **TINY)


@pytest.mark.parametrize(
    ("method", "game", "settings"),
    [
        (
            "alphazero",
            "tic-tac-toe",
            dict(num_envs=256, simulations=4, steps=6144, buffer_size=2048),
        ),
        ("alphazero", Pig, dict(simulations=4, search="puct")),
        ("muzero", Nim, dict(simulations=4)),
        ("td-gammon", "openspiel/pig(winscore=8)", {}),
        ("league", "leduc", dict(steps=1280, pool_size=2)),
    ],
)
def test_a_stopped_run_resumes_bit_for_bit(method, game, settings, monkeypatch):
    settings, advance = {**TINY, "steps": 320, **settings}, SelfPlay.advance
    monkeypatch.setattr(league, "SEASON", 2)
    train(method, game, out="whole", **settings)

    def halted(job, step, progress, stop):
        """After two moves of a round, half way through the run."""
        asked = iter(range(10**6))
        return advance(
            job, step, progress, lambda: step >= settings["steps"] / 2 and next(asked) > 2
        )

    with monkeypatch.context() as patch:
        patch.setattr(SelfPlay, "advance", halted)
        broken = train(method, game, out="broken", **settings)
    assert 0 < broken.steps < settings["steps"]
    playout.resume(broken, quiet=True)
    assert_same_run("broken", "whole")


@pytest.mark.parametrize(("method", "env"), [("muzero", "CartPole-v1"), ("league", Hands)])
def test_a_run_in_an_environment_resumes_and_is_scored(method, env):
    run = playout.resume(train(method, env, steps=96, **TINY), steps=192, quiet=True)
    assert run.steps == 192 and playout.evaluate(run, episodes=4).episodes == 4


@pytest.mark.parametrize("game", ["go-9x9", "chess", "shogi", "backgammon", "othello"])
@pytest.mark.long
def test_the_large_games_train_resume_and_play(game, monkeypatch, capsys):
    monkeypatch.setattr(SelfPlay, "_rated", lambda job, state, *_: (state["ladder"], {}))
    monkeypatch.setattr(SelfPlay, "evaluate", lambda *_: (_ for _ in ()).throw(Stopped))
    small = (
        dict(simulations=2, channels=4) if game in ("go-9x9", "othello") else dict(simulations=2)
    )
    run = train(
        "td-gammon" if game == "backgammon" else "alphazero", game, steps=32, **TINY, **small
    )
    assert playout.resume(run, steps=64, quiet=True).steps == 64
    monkeypatch.setattr("sys.stdin", io.StringIO("hint\n"))
    assert main(["play", str(run.path), "--seat", "1", "--simulations", "2", "--seed", "1"]) == 0
    assert "You can expect" in capsys.readouterr().out


def test_resuming_under_changed_rules_is_refused():
    run = train("alphazero", Nim, steps=64, **TINY)
    with pytest.raises(PlayoutError, match="rules have changed"):
        playout.resume(run, steps=128, env=type("Ones", (Nim,), {"legal": lambda *_: [0]}))
    with pytest.raises(PlayoutError, match=r"observations \(11,\), but this game has .*\(6,\)"):
        playout.resume(run, steps=128, env=nim(5))


def test_a_game_that_fails_in_training_leaves_a_run_that_resumes(monkeypatch):
    class Fragile(Nim):
        budget = math.inf

        def play(self, state, action):
            Fragile.budget -= 1
            return super().play(state, action) if Fragile.budget > 0 else 1 / 0

    train("alphazero", Fragile, steps=320, out="whole", **TINY)
    Fragile.budget = 6000
    with pytest.raises(PlayoutError, match=r"(?s)ZeroDivisionError.*saved as it was at step"):
        train("alphazero", Fragile, steps=320, out="broken", **TINY)
    Fragile.budget = math.inf
    playout.resume("broken", env=Fragile, quiet=True)
    assert_same_run("broken", "whole")


@pytest.mark.parametrize(
    ("method", "game", "settings", "complaint"),
    [
        ("alphazero", "leduc", {}, "would see what is hidden.*league"),
        ("alphazero", "CartPole-v1", {}, "Use muzero or ppo"),
        ("league", "CartPole-v1", {}, "two players"),
        ("muzero", "Pendulum-v1", {}, "one discrete action"),
        ("ppo", "connect-four", {}, "is a game"),
        ("ppo", Nim, {}, "is a game"),
        ("alphazero", "connect4", {}, "Did you mean connect-four"),
        ("muzero", "CartPole-v2", {}, "Did you mean CartPole-v"),
        ("alphazero", "chess.py", {}, "chess.py:Name"),
        ("alphazro", "hex", {}, "Did you mean alphazero"),
        ("alphazero", "openspiel/breakthru", {}, "Did you mean breakthrough"),
        ("muzero", "openspiel/crossword", {}, "no numbered moves"),
        ("alphazero", "pgx/backgammon", {}, "without chance"),
        ("alphazero", "hex", dict(simulation=3), "Did you mean simulations"),
        ("alphazero", "hex", dict(seeds=2), "one seed at a time"),
        ("alphazero", Nim, dict(channels=8), "rows, columns, planes"),
        ("alphazero", Nim, dict(buffer_size=10**12), "Lower the buffer_size"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_nothing(method, game, settings, complaint):
    with pytest.raises(PlayoutError, match=complaint):
        train(method, game, out="run", **settings)
    assert not Path("run").exists()


def test_best_move_takes_numbers_and_names(nim_run):
    player = playout.load(nim_run, trust=True)
    assert player.best_move([1], simulations=800) == player.best_move(["Two"]) == 1
    assert player.best_move(np.array([1, 0])) == 0 and type(player.best_move()) is int
    assert player.legal_moves([1, 1, 1, 1, 0]) == {0: "one"}
    assert player.act(np.arange(11) == 8, [True, True]) == 1
    for moves, complaint in [
        ([0, 2], "Move 2: 2 is not among the legal moves"), ([-1], "not among"),
        (["tow"], "mean two"), ([1] * 5, "game is over"), ([1] * 6, "after the end"),
        ([0.5], "whole number"), ("01", "a list"),
    ]:  # fmt: skip
        with pytest.raises(PlayoutError, match=complaint):
            player.best_move(moves)


def test_best_move_asks_for_the_cards(kuhn_run):
    with pytest.raises(PlayoutError, match=r"Chance is to move.* 1 \(Q\), 2 \(K\)"):
        kuhn_run.policy.best_move([0])


def test_someone_elses_game_needs_trust_but_their_network_does_not(nim_run):
    player = playout.load(nim_run.path)  # each test is another user
    assert player.value(np.arange(11) == 9) < 0
    with pytest.raises(PlayoutError, match="--trust"):
        player.best_move([])
    assert playout.load(nim_run.path, trust=True).best_move([]) == 0


def test_play_with_a_hint_a_mistake_and_undo(nim_run, monkeypatch, capsys):
    monkeypatch.setattr(
        "sys.stdin", io.StringIO("undo\nhint\nthree\ntwo\nundo\n" + "one\ntwo\n" * 9)
    )
    assert main(["play", str(nim_run.path), "--trust"]) == 0
    said = capsys.readouterr().out
    assert "not moved yet" in said and "Try one (100%). You can expect +1.00" in said
    assert "illegal move 'three'" in said and said.count("o " * 10) == 2
    assert said.endswith(("You win. You scored 1.\n", "You lose. You scored -1.\n"))


def test_play_shows_no_hidden_card(kuhn_run, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("quit\n"))
    main(["play", str(kuhn_run.path)])
    said = capsys.readouterr().out
    assert "Your card" in said and "Chance" not in said and "other card" not in said


def test_a_card_is_shown_only_at_a_showdown(kuhn_run):
    endings = [0, 0], [1, 1], [1, 0], [0, 1, 0]
    shown = ["other card: K" in kuhn_run.policy.draw([0, 2, *bets], 0) for bets in endings]
    assert shown == [True, True, False, False]


def test_eval_swaps_seats(nim_run):
    """The first player wins with best play, so two perfect ones win half each."""
    words = ["eval", nim_run.path, "--trust", "--episodes", 20, "--against", nim_run.path]
    score = cli_json(*words, "--opening", 0)
    assert (score["wins"], score["losses"], score["mean"], score["elo"]) == (10, 10, 0, 0)
    assert score["elo_low"] == pytest.approx(-147.8, abs=0.1) == -score["elo_high"]


def test_opponents_come_in_order_of_strength(nim_run):
    def against(opponent, opening=0):
        return playout.evaluate(
            nim_run, against=opponent, simulations=0, opening=opening, trust=True
        ).mean

    assert against("random") > 0.7 and against("start", 3) > 0.1 and against("mcts:2000") == 0
    with pytest.raises(PlayoutError, match="Did you mean random"):
        against("randon")
    with pytest.raises(PlayoutError, match="uci plays chess"):
        against("uci:stockfish")


def test_both_seats_get_the_same_opening_and_the_same_cards():
    def first_option(tables, rows, rng):
        return tables.now.legal[rows].argmax(axis=1)

    for game, opening in ("connect-four", 4), ("kuhn", 0):
        rng = np.random.default_rng(0)
        score = match.play(arena.resolve(game), first_option, first_option, 60, opening, rng)[0]
        assert (score.low, score.high) == (0, 0) and score.wins == score.losses > 10


def test_elo():
    assert (match.elo(0.5), match.elo(10 / 11), match.elo(0)) == (0, pytest.approx(400), -math.inf)


def against_random(game, engine, games=2):
    place, rng = arena.resolve(game), np.random.default_rng(0)
    with engines.opened(engine, game, place.rules, 0.001) as contestant:
        return match.play(place, contestant, opponents.random, games, 0, rng)[0]


@pytest.mark.parametrize(
    ("game", "engine"),
    [
        ("go-9x9", "gtp:gnugo --level 0"),
        ("chess", "uci:stockfish 'Skill Level=20'"),
        ("shogi", "usi:fairy-stockfish"),
        ("connect-four", "bitbully"),
        ("backgammon", "gnubg"),
        ("backgammon", "pubeval"),
    ],
)
def test_real_engines_beat_the_random_player(game, engine, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/games", prepend=":")
    if ":" in engine and not shutil.which(engine.split(":")[1].split()[0]):
        pytest.skip("the engine is not installed")
    assert against_random(game, engine).wins == 2


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [("print('= z99')", "played 'z99'"), ("print('? no')", "refused"), ("exit()", "quit when"),
     ("pass", "did not answer"), ("print('= resign')", None)],
)  # fmt: skip
def test_an_engine_that_misbehaves(answer, complaint, monkeypatch):
    monkeypatch.setattr(engines, "PATIENCE", 2.0)
    Path("engine.py").write_text(
        f"import sys\nfor line in sys.stdin:\n if 'genmove' in line: {answer}\n else: print('=\\n')"
    )
    engine = f"gtp:{sys.executable} -u engine.py"
    if complaint is None:
        assert against_random("go-9x9", engine).losses == 2
    else:
        with pytest.raises(PlayoutError, match=complaint):
            against_random("go-9x9", engine)


def test_an_engine_that_is_missing():
    with pytest.raises(PlayoutError, match="Cannot start the engine"):
        against_random("chess", "uci:no-such-engine")


def test_cloning_learns_the_records_odds_and_self_play_starts_from_it():
    Path("games.txt").write_text("4 0 1-0\n4 0 1-0\n4 0 1-0\n4 1 1-0\n" * 2)
    words = ["clone", "games.txt", "tic-tac-toe", "--steps", 40_000, "--batch-size", 128]
    cloned = cli_json(*words, "--width", 32)["run"]
    _, value, odds = playout.load(cloned).analyse([4], simulations=0)
    corners, edges = (sum(odds[cell] for cell in cells) for cells in ([0, 2, 6, 8], [1, 3, 5, 7]))
    assert (corners, edges, value) == pytest.approx((0.75, 0.25, -1), abs=0.07)

    run = train("alphazero", "tic-tac-toe", init=cloned, steps=1)  # a first round only plays
    assert run.policy.analyse([4], simulations=0).probabilities == pytest.approx(odds)
    assert json.loads((run.path / "config.json").read_text())["settings"]["width"] == 32
    with pytest.raises(PlayoutError, match="muzero cannot go on from"):
        train("muzero", "tic-tac-toe", init=cloned)
    Path("games.txt").write_text("4 1\n")
    with pytest.raises(PlayoutError, match="has changed"):
        playout.resume(cloned, steps=80_000)


def test_a_record_with_an_illegal_move_says_where():
    Path("games.txt").write_text("0 1 2\n\n4 4\n")
    with pytest.raises(PlayoutError, match=r"games.txt, line 3, move 2: 4 is not among"):
        playout.clone("games.txt", "tic-tac-toe")
    assert rules_of("tic-tac-toe").read_move(rules_of("tic-tac-toe").first, "B2") == 4


def test_a_match_counts_games_that_the_deal_decides():
    table = arena.resolve(type("Tosses", (Tosses,), {"sudden": True}))
    seen = []

    def takes_one(tables, rows, rng):
        seen.extend(tables.now.mover[rows])
        return 0 * rows

    score = match.play(table, takes_one, takes_one, 400, 0, np.random.default_rng(0))[0]
    assert (score.wins, score.losses, score.mean) == (200, 200, 0)
    assert len(seen) == pytest.approx(2 * 100, abs=60)  # a quarter of them are played


def test_rivals_who_score_one_and_nothing_are_rivals_though_a_game_is_cut_off():
    game = Graph({"top": (0, {0: "top", 1: "top", 2: "won"}), "won": 1})
    game.max_moves, game.scores = 3, lambda state: [state == "won", 0]
    assert arena.resolve(game).survey().total == 1


def test_a_costly_game_ends_with_fewer_games(monkeypatch):
    def games(**limits):
        return train("alphazero", NIM, steps=32, simulations=2, **TINY, **limits).score.episodes

    assert games() == 100
    monkeypatch.setattr("playout.games.job.COSTLY", 1)
    assert (games(), games(until=2)) == (20, 100)
