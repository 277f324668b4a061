"""DQN, SAC, pixels and memory beside their peers. Prints the tables of docs/benchmarks.md."""

import argparse
import json
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from harness import (
    HERE,
    flags,
    our_seconds_to_score,
    peer_command,
    peer_seconds_to_score,
    playout_command,
    run,
    run_parts,
    table,
    train_command,
)

SEEDS = range(3)
ALL, HOST = ("rejax", "sbx", "sb3"), ("sbx", "sb3")  # Rejax runs no Python environment
BLIND_POLE = f"{HERE.parent / 'examples' / 'blind_pole.py'}:BlindPole"
# The peer has the Zoo's settings for this very task, so ours are tuned for it too.
MEMORY = flags(
    recurrent="true",
    memory_size=32,
    hidden=64,
    sequence_length=8,
    rollout_steps=32,
    batch_size=256,
    epochs=6,
    learning_rate=4e-3,
)


class Race(NamedTuple):
    algorithm: str
    env: str
    score: float
    steps: int  # the Zoo's, over which the peers' schedules run
    patience: float  # seconds after which a peer is stopped, and counts as taking that long
    peers: tuple[str, ...]
    ours: Sequence[object] = ()

    @property
    def name(self):
        return f"{self.algorithm} {self.env.rpartition(':')[2]}"


RACES = [
    Race("dqn", "CartPole-v1", 475, 50_000, 25, ALL),
    Race("dqn", "Acrobot-v1", -100, 100_000, 25, ALL),
    Race("dqn", "MountainCar-v0", -110, 120_000, 25, ALL),
    Race("sac", "Pendulum-v1", -200, 20_000, 25, ALL),
    Race("sac", "MountainCarContinuous-v0", 90, 50_000, 25, ALL),
    Race("ppo", BLIND_POLE, 475, 100_000, 75, ("sb3-contrib",), MEMORY),
    Race("dqn", "LunarLander-v3", 200, 100_000, 40, HOST),
    Race("sac", "LunarLanderContinuous-v3", 200, 500_000, 40, HOST),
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


# Each library's own defaults, such as layer norm and double Q-learning, are turned off.
PLAIN = flags(layer_norm="false", learning_starts=0, buffer_size=100_000)
PLAIN_DQN = [*PLAIN, *flags(double="false", dueling="false")]
WIDE = flags(hidden=(256, 256), num_envs=32, rollout_steps=1, train_every=1)
# (algorithm, environment) -> steps to time, the peers, and our form of the peers' shared settings
SPEEDS = {
    ("dqn", "CartPole-v1"): (8000, ALL, [*PLAIN_DQN, *WIDE, *flags(target_every=1024)]),
    ("sac", "Pendulum-v1"): (1600, ALL, [*PLAIN, *WIDE, *flags(batch_size=256)]),
    ("ppo", "ALE/Pong-v5"): (2048, ("sb3",), []),
    ("dqn", "ALE/Pong-v5"): (
        1024,
        ("sb3",),
        [*PLAIN_DQN, *flags(num_envs=8, rollout_steps=4, target_every=1000, optimiser="adam")],
    ),
}
FEATS = {
    ("dqn", "minatar-breakout"): 10,
    ("ppo", "minatar-breakout"): 40,
    ("sac", "HalfCheetah-v5"): 5000,
}  # the score to reach within the preset's steps


def speeds(results, args, scratch):
    for (algorithm, env), (steps, peers, settings) in SPEEDS.items():
        for seed in SEEDS if args.only in f"{algorithm} {env}" else ():
            # Libraries take turns, so that a noisy minute falls on all of them.
            for library in (name for name in ("playout", *peers) if name in args.libraries):
                if library == "playout":
                    command = train_command(
                        algorithm, env, seed, scratch, *settings, "--steps", steps
                    )
                else:  # with networks this large, PyTorch is faster on two threads
                    command = peer_command(library, algorithm, env, seed, steps, "--threads", 2)
                speed = run(command, scratch / "cache")["steps_per_second"]
                results.record(f"speed {algorithm} {env}", library, seed, speed=speed)


def feats(results, args, scratch):
    for (algorithm, env), score in FEATS.items():
        for seed in SEEDS if args.only in f"{algorithm} {env}" else ():
            command = train_command(algorithm, env, seed, scratch)
            seconds = our_seconds_to_score(command, score, scratch / "cache")
            results.record(f"feat {algorithm} {env}", "playout", seed, seconds=seconds)


def pong(results, args, scratch):
    """The first part of the preset's run, at its first learning rate."""
    start = flags(steps=600_000, final_rate=1)
    trained = run(train_command("ppo", "PongNoFrameskip-v4", 0, scratch, *start), scratch / "cache")
    log = Path(trained["run"], "metrics.jsonl").read_text().splitlines()
    fifths = [[] for _ in range(5)]
    for row in map(json.loads, log):
        fifths[5 * (row["step"] - 1) // trained["steps"]] += [row.get("return")] * row["episodes"]
    judged = run(playout_command("eval", trained["run"], "--episodes", 16), scratch / "cache")
    curve = [mean(returns) for returns in fifths]
    measured = {name: trained[name] for name in ("steps", "seconds")}
    results.record("pong", "playout", 0, curve=curve, final=judged["mean"], **measured)


def race_table(results):
    def middle(race, library):
        """A seed that missed counts as slower than any other."""
        runs = results.of(f"race {race.name}", library, "seconds")
        return median(seconds or math.inf for seconds in runs) if runs else None

    rows = []
    for race in RACES:
        times = {name: middle(race, name) for name in ("playout", *race.peers)}
        if None in times.values():
            continue
        cells = {
            n: f"{t:.1f} s" if t < math.inf else f"over {race.patience} s" for n, t in times.items()
        }
        ours, best = times.pop("playout"), min(times.values())
        lead = f"{'over ' * (best == math.inf)}{min(best, race.patience) / ours:.1f}x"
        cold = results.of(f"cold {race.name}", "playout", "seconds")[0] or math.inf
        cells["sb3"] = cells.get("sb3") or cells["sb3-contrib"]
        peers = [cells.get(name, "-") for name in ALL]
        rows.append([f"{race.name} {race.score}", f"{ours:.1f} s ({cold:.1f} s)", *peers, lead])
    return table(["To the score", "playout (cold)", *ALL, "Lead"], rows)


def speed_table(results):
    rows = []
    for algorithm, env in SPEEDS:
        found = {n: results.of(f"speed {algorithm} {env}", n, "speed") for n in ("playout", *ALL)}
        speed = {name: median(values) for name, values in found.items() if values}
        cells = [f"{speed[name]:,.0f}" if name in speed else "-" for name in found]
        if (ours := speed.pop("playout", None)) and "sb3" in speed:
            leads = (f"{ours / other:.2f}x" for other in (max(speed.values()), speed["sb3"]))
            rows.append([f"{algorithm} {env}", *cells, *leads])
    return table(["Steps/s", "playout", *ALL, "Over the fastest", "Over sb3"], rows)


def feat_table(results):
    rows = []
    for (algorithm, env), score in FEATS.items():
        runs = results.of(f"feat {algorithm} {env}", "playout", "seconds")
        cells = (f"{seconds:.0f} s" if seconds else "missed" for seconds in runs)
        rows.append([f"{algorithm} {env} {score:,}", ", ".join(cells)])
    return table(["To the score", "Each seed"], rows)


def main():
    parts = {part.__name__: part for part in (races, speeds, feats, pong)}
    libraries = ["playout", *ALL, "sb3-contrib"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--libraries", nargs="+", choices=libraries, default=libraries)
    parser.add_argument("--only", default="", help="the work whose name holds this text")
    parser.add_argument("--results", type=Path, default=HERE / "results" / "deep.json")
    args = parser.parse_args()

    results = run_parts(parts, args)
    print(race_table(results))
    print(speed_table(results))
    print(feat_table(results))
    print("Pong:", *results.rows.get("pong|playout", {}).values())


if __name__ == "__main__":
    main()
