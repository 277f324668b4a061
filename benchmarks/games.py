"""Games, judged from outside. Runs are kept beside the results, and reused if they are there."""

import argparse
import json
import sys
import time
from pathlib import Path

import game_judges
from harness import HERE, peer_python, playout_command, run, run_parts, table

import playout
from playout.games import runs
from playout.runs.folder import RunFolder

GNU_GO = "gtp:gnugo --level 1"
SPIEL_MINUTES = 10


def trained(results, args, algorithm, game, seed, *more):
    name = "-".join(map(str, [algorithm, game, seed, *more[1::2]]))
    if not (folder := args.results.with_suffix("") / name).exists():
        began = time.time()
        done = run(
            playout_command("train", algorithm, game, "--seed", seed, "--out", folder, *more)
        )
        seconds = round(time.time() - began, 1)
        results.record(name, "training", seed, seconds=seconds, steps=done["steps"])
    return folder


def match(results, folder, seed, opponent, games, *more):
    score = run(playout_command("eval", folder, "--against", opponent, "--episodes", games, *more))
    kept = {
        name: score[name]
        for name in ("wins", "draws", "losses", "mean", "elo", "elo_low", "elo_high")
    }
    results.record(folder.name, " ".join(map(str, [opponent, *more])), seed, **kept)


def tic_tac_toe(results, args, scratch):
    script = HERE.parent / "examples" / "every_line.py"
    for algorithm in "alphazero", "muzero":
        for seed in args.seeds:
            folder = trained(results, args, algorithm, "tic-tac-toe", seed)
            worst = dict(search=run([sys.executable, script, folder]))
            worst["bare"] = run([sys.executable, script, folder, 0])
            results.record(folder.name, "worst result", seed, **worst)


def positions(args):
    return game_judges.solved_positions(args.data, args.results.with_name("connect4.json"))


def connect_four(results, args, scratch):
    for seed in args.seeds:
        folder = RunFolder(
            trained(results, args, "alphazero", "connect-four", seed, "--minutes", 10)
        )
        for which, simulations in ("player", 800), ("player", 0), ("start", 800):
            player = runs.load(folder, folder.read_config(), None, False, which)
            found = game_judges.mistakes(player, positions(args), simulations)
            results.record(folder.path.name, f"mistakes, {which}, {simulations}", seed, **found)


def fifth(results, args, seed):
    """Of `SPIEL_MINUTES`, with time left for starting up, which the peer's clock includes."""
    return trained(results, args, "alphazero", "connect-four", seed, "--minutes", 1.8)


def spiel(results, args, scratch):
    for seed in args.seeds:
        if not (exported := args.results.with_name(f"spiel-{seed}.network")).exists():
            script = [peer_python("spiel"), HERE / "peers" / "run_spiel.py"]
            done = run([*script, "--minutes", SPIEL_MINUTES, "--out", exported])
            results.record("connect-four", "openspiel", seed, **done)
        ours = playout.load(fifth(results, args, seed))
        peer = game_judges.peer_player(exported, ours)
        for name, player in ("playout", ours), ("openspiel", peer):
            found = game_judges.mistakes(player, positions(args), 800)
            results.record("a fifth of the time", f"mistakes, {name}", seed, **found)
        score = playout.evaluate(ours, episodes=200, against=peer, opening=4)
        results.record("a fifth of the time", "match", seed, result=str(score))


def search(results, args, scratch):
    script, folder = HERE / "search_speed.py", fifth(results, args, args.seeds[0])
    for simulations in 32, 200, 800:
        for library in "playout", "mctx":
            speed = run([sys.executable, script, folder, library, simulations])
            results.record(f"search, {simulations}", library, 0, **speed)


def cartpole(results, args, scratch):
    for seed in args.seeds:
        folder = trained(results, args, "muzero", "CartPole-v1", seed, "--until", 475)
        score = run(playout_command("eval", folder, "--episodes", 200))
        results.record(folder.name, "fresh episodes", seed, mean=score["mean"])


def backgammon(results, args, scratch):
    for seed in args.seeds:
        limit = "--minutes", args.backgammon_minutes
        folder = trained(results, args, "td-gammon", "backgammon", seed, *limit)
        match(results, folder, seed, "gnubg", 2000, "--simulations", 0)
        match(results, folder, seed, "gnubg", args.look_ahead_games)


def poker(results, args, scratch):
    for game, minutes in ("kuhn", 6), ("leduc", 8):
        for seed in args.seeds:
            folder = trained(results, args, "league", game, seed, "--minutes", minutes)
            gap = game_judges.exploitability(playout.load(folder), f"{game}_poker")
            results.record(folder.name, "exploitability", seed, openspiel=round(gap, 5))


def large(results, args, scratch):
    for game, minutes in ("go-9x9", 1), ("chess", 1), ("shogi", 6):
        for seed in args.seeds:
            folder = trained(results, args, "alphazero", game, seed, "--minutes", minutes)
            match(results, folder, seed, "start", 100, "--simulations", 16)
            if game == "go-9x9":
                match(results, folder, seed, GNU_GO, 20, "--simulations", 200, "--opening", 0)


PARTS = [tic_tac_toe, connect_four, spiel, search, cartpole, backgammon, poker, large]


def main():
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds connect4/")
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--backgammon-minutes", type=float, default=30)
    parser.add_argument("--look-ahead-games", type=int, default=2000)
    parser.add_argument("--results", type=Path, default=HERE / "results" / "games.json")
    results = run_parts(parts, parser.parse_args())
    rows = [
        [*key.split("|"), seed, json.dumps(measures)]
        for key, seeds in results.rows.items()
        for seed, measures in seeds.items()
    ]
    print(table(["Work", "Measure", "Seed", "Result"], rows))


if __name__ == "__main__":
    main()
