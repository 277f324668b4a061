"""DQN, SAC, pixels and memory beside their peers. Prints the tables of docs/benchmarks.md."""

import argparse
import math
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness import (
    HERE,
    Results,
    compile_our_bytecode,
    flags,
    our_seconds_to_score,
    peer_command,
    peer_seconds_to_score,
    run,
    table,
    train_command,
)

SEEDS = range(3)
ALL, HOST = ("rejax", "sbx", "sb3"), ("sbx", "sb3")  # Rejax runs no Python environment
BLIND_POLE = f"{HERE.parent / 'examples' / 'blind_pole.py'}:BlindPole"


class Race(NamedTuple):
    algorithm: str
    env: str
    score: float
    steps: int  # the Zoo's, over which the peers' schedules run
    patience: float  # seconds after which a peer is stopped, and counts as taking that long
    peers: tuple[str, ...]
    ours: tuple[str, ...] = ()

    @property
    def name(self):
        return f"{self.algorithm} {self.env.rpartition(':')[2]}"


RACES = [
    Race("dqn", "CartPole-v1", 475, 50_000, 25, ALL),
    Race("dqn", "Acrobot-v1", -100, 100_000, 25, ALL),
    Race("dqn", "MountainCar-v0", -110, 120_000, 25, ALL),
    Race("sac", "Pendulum-v1", -200, 20_000, 25, ALL),
    Race("sac", "MountainCarContinuous-v0", 90, 50_000, 25, ALL),
    Race("ppo", BLIND_POLE, 475, 100_000, 75, ("sb3-contrib",), ("--recurrent",)),
    Race("dqn", "LunarLander-v3", 200, 100_000, 60, HOST),
    Race("sac", "LunarLanderContinuous-v3", 200, 500_000, 60, HOST),
]


def seconds_to_score(race, library, seed, scratch, cache):
    if library == "playout":
        command = train_command(race.algorithm, race.env, seed, scratch, *race.ours)
        return our_seconds_to_score(command, race.score, cache)
    steps = 100_000 if library == "rejax" else race.steps
    command = peer_command(library, race.algorithm, race.env, seed, steps)
    return peer_seconds_to_score([*command, "--patience", race.patience], race.score, cache)


def races(results, args, scratch):
    for race in (race for race in RACES if args.only in race.name):
        for library in (name for name in ("playout", *race.peers) if name in args.libraries):
            cache = Path(tempfile.mkdtemp(dir=scratch))
            if library == "playout":
                cold = seconds_to_score(race, library, len(SEEDS), scratch, cache)
                results.record(f"cold {race.name}", library, len(SEEDS), seconds=cold)
            elif library in ("rejax", "sbx"):  # long enough to fill the cache
                seconds_to_score(race._replace(patience=8), library, len(SEEDS), scratch, cache)
            for seed in SEEDS:
                seconds = seconds_to_score(race, library, seed, scratch, cache)
                results.record(f"race {race.name}", library, seed, seconds=seconds)


def main():
    parts = {part.__name__: part for part in (races,)}
    libraries = ["playout", *ALL, "sb3-contrib"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--libraries", nargs="+", choices=libraries, default=libraries)
    parser.add_argument("--only", default="", help="the work whose name holds this text")
    parser.add_argument("--results", type=Path, default=HERE / "results" / "deep.json")
    args = parser.parse_args()

    compile_our_bytecode()
    results = Results(args.results)
    with tempfile.TemporaryDirectory() as scratch:
        for part in args.parts:
            parts[part](results, args, Path(scratch))


if __name__ == "__main__":
    main()
