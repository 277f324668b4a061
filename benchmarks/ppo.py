"""PPO beside Stable-Baselines3, SBX and Rejax. Prints the tables of docs/benchmarks.md."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import mean, median

import psutil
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

PEERS = ("sb3", "sbx", "rejax")
SHARED = flags(
    num_envs=16, rollout_steps=128, batch_size=512, epochs=4, hidden=(64, 64), activation="tanh"
)
# The score to reach, the steps after which a run has missed it, and the number of seeds.
RACES = {
    "CartPole-v1": (475, 500_000, 5),
    "Acrobot-v1": (-100, 1_000_000, 5),
    "Pendulum-v1": (-200, 1_000_000, 5),
    "MountainCar-v0": (-110, 1_000_000, 3),
    "LunarLander-v3": (200, 2_000_000, 3),
}
ZOO_SCORES = {
    "CartPole-v1": 500,
    "Acrobot-v1": -74,
    "MountainCar-v0": -110,
    "Pendulum-v1": -172,
    "LunarLander-v3": 242,
    "HalfCheetah-v5": 5819,
}


def throughput(results, args, scratch):
    for seed in range(5):  # libraries take turns, so that a noisy minute falls on all of them
        commands = {
            library: peer_command(library, "ppo", "CartPole-v1", seed, steps)
            for library, steps in (("sb3", 200_000), ("sbx", 200_000), ("rejax", 2_000_000))
            if library in args.libraries
        }
        if "playout" in args.libraries:
            for name, more in (
                ("playout", ["--steps", 2_000_000]),
                ("playout-gymnasium", ["--steps", 500_000, "--engine", "gymnasium"]),
            ):
                commands[name] = train_command("ppo", "CartPole-v1", seed, scratch, *SHARED, *more)
        for name, command in commands.items():
            speed = run(command, scratch / "cache")["steps_per_second"]
            results.record("throughput", name, seed, speed=speed)


def seconds_to_score(library, env, seed, scratch, cache):
    score, steps, _ = RACES[env]
    if library == "playout":
        return our_seconds_to_score(train_command("ppo", env, seed, scratch), score, cache)
    return peer_seconds_to_score(peer_command(library, "ppo", env, seed, steps), score, cache)


def races(results, args, scratch):
    for env in (env for env in RACES if env in args.envs):
        for seed in range(RACES[env][2]):
            for library in args.libraries:
                lander = env == "LunarLander-v3"
                if library == "rejax" and lander:  # it runs no host environment
                    continue
                if args.keep and str(seed) in results.rows.get(f"race {env}|{library}", {}):
                    continue
                cache = Path(tempfile.mkdtemp(dir=scratch))
                # Its runs here take minutes, so one that is warmed first stands for both.
                warmed = library == "sbx" and lander
                if warmed:
                    run(
                        peer_command(
                            library, "ppo", env, seed, 20_000, "--until", 1e9, "--launched", 0
                        ),
                        cache,
                    )
                cold = warm = seconds_to_score(library, env, seed, scratch, cache)
                if cold is not None and library != "sb3" and not warmed:  # PyTorch compiles nothing
                    warm = seconds_to_score(library, env, seed, scratch, cache)
                results.record(f"race {env}", library, seed, cold=cold, warm=warm)


def peak_megabytes(command):
    """The highest sum of resident memory over a process and its workers."""
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        try:
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children()]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return peak / 1e6


def memory(results, args, scratch):
    for env in (env for env in RACES if env in args.envs):
        peaks = {}
        for name, steps in (("short", 300_000), ("long", 3_000_000)):
            cold = ["env", f"JAX_COMPILATION_CACHE_DIR={tempfile.mkdtemp(dir=scratch)}"]
            peaks[name] = peak_megabytes(
                cold + train_command("ppo", env, 0, scratch, "--steps", steps)
            )
        results.record(f"memory {env}", "playout", 0, **peaks)


def scores(results, args, scratch):
    for env in (env for env in ZOO_SCORES if env in args.envs):
        for seed in range(3):
            for name, more in (("preset", []), ("defaults", ["--no-preset"])):
                trained = run(train_command("ppo", env, seed, scratch, *more), scratch / "cache")
                command = playout_command("eval", trained["run"], "--episodes", 200)
                score = run(command, scratch / "cache")["mean"]
                results.record(f"score {env}", name, seed, score=score, steps=trained["steps"])


def throughput_table(results):
    names = ("playout", "playout-gymnasium", *PEERS)
    speeds = {n: median(s) for n in names if (s := results.of("throughput", n, "speed"))}
    rows = [
        [name, f"{speed:,.0f}", *(f"{speed / speeds[p]:.2f}x" for p in PEERS if p in speeds)]
        for name, speed in speeds.items()
    ]
    return table(["Library", "Steps/s", *(f"over {p}" for p in PEERS if p in speeds)], rows)


def race_table(results, cache):
    rows = []
    for env, (score, _, _) in RACES.items():
        cells, medians = [], {}
        for library in ("playout", *PEERS):
            runs = results.of(f"race {env}", library, cache)
            reached = [seconds for seconds in runs if seconds is not None]
            if reached:
                medians[library] = median(reached)
            cell = f"{medians[library]:.2f} s" if reached else "-"
            misses = len(runs) - len(reached)
            cells.append(cell + (f" ({misses} of {len(runs)} missed)" if misses else ""))
        ours = medians.pop("playout", None)
        lead = f"{min(medians.values()) / ours:.2f}x" if ours and medians else "-"
        rows.append([f"{env} {score}", *cells, lead])
    return table([f"Cache {cache}", "playout", *PEERS, "Lead"], rows)


def memory_table(results):
    rows = [
        [env, f"{short:.0f} MB", f"{long:.0f} MB"]
        for env in RACES
        for short in results.of(f"memory {env}", "playout", "short")
        for long in results.of(f"memory {env}", "playout", "long")
    ]
    return table(["Peak memory", "300,000 steps", "3,000,000 steps"], rows)


def score_table(results):
    def cell(env, name):
        found, steps = (results.of(f"score {env}", name, m) for m in ("score", "steps"))
        if not found:
            return "-"
        return f"{mean(found):.1f} ({min(found):.0f} to {max(found):.0f}), {steps[0] / 1e6:.1f}M"

    rows = [[e, str(zoo), cell(e, "preset"), cell(e, "defaults")] for e, zoo in ZOO_SCORES.items()]
    return table(["Final score", "Zoo", "playout", "playout --no-preset"], rows)


def main():
    parts = {part.__name__: part for part in (throughput, races, memory, scores)}
    libraries = ["playout", *PEERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    parser.add_argument("--libraries", nargs="+", choices=libraries, default=libraries)
    parser.add_argument("--envs", nargs="+", choices=ZOO_SCORES, default=list(ZOO_SCORES))
    parser.add_argument("--keep", action="store_true", help="skip the races already measured")
    parser.add_argument("--results", type=Path, default=HERE / "results" / "ppo.json")
    args = parser.parse_args()

    results = run_parts(parts, args)
    print(throughput_table(results))
    print(race_table(results, "warm"))
    print(race_table(results, "cold"))
    print(memory_table(results))
    print(score_table(results))


if __name__ == "__main__":
    main()
