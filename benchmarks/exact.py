"""Planning, bandits and tabular learning beside peers. Prints tables of docs/benchmarks.md."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from harness import HERE, compile_our_bytecode, peer_python, playout_command, run, table
from mdps import MDPS

from playout.demos import DEMOS

SEEDS = range(3)
QUANTECON = ("mpi-20", "mpi-200", "vi", "pi")  # mpi with that many sweeps
PATIENCE = 12  # seconds for a process, after which a method is not the peer's best


def case(*words, peer=False, timeout=None):
    python = peer_python("exact") if peer else sys.executable
    return run([python, HERE / "exact_cases.py", *words], timeout=timeout)


def planning(args):
    rows = []
    for name in MDPS:
        tried = {}
        for method in QUANTECON:
            try:
                tried[method] = case("plan", name, method, 0, peer=True, timeout=PATIENCE)
            except subprocess.TimeoutExpired:
                continue
        best = min(tried, key=lambda method: tried[method]["solving"])
        theirs = [tried[best], *(case("plan", name, best, seed, peer=True) for seed in SEEDS[1:])]
        ours = [case("plan", name, "playout", seed) for seed in SEEDS]
        for one, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(one["values"], other["values"], atol=2e-6, rtol=0)
        solving = [median(r["solving"] for r in runs) for runs in (ours, theirs)]
        whole = [median(r["solving"] + r["building"] for r in runs) for runs in (ours, theirs)]
        times = f"{solving[0]:.3f} s", f"{solving[1]:.3f} s ({best})"
        rows.append(
            [name, *times, f"{solving[1] / solving[0]:.1f}x", f"{whole[1] / whole[0]:.1f}x"]
        )
    return table(["MDP", "playout", "QuantEcon's best", "Lead", "With building"], rows)


def memory(args):
    line = "10 million states: {gigabytes:.1f} GB, {seconds:.0f} s, within {error_bound:.1g}.\n"
    return line.format(**case("largest", 0))


def bandits(args):
    rows = []
    for work, peer, strategies in (
        ("live", "MABWiser", ("thompson", "ucb1", "epsilon-greedy", "linucb")),
        ("simulate", "Python loop", ("thompson", "ucb1", "epsilon-greedy")),
    ):
        for strategy in strategies:
            ours, theirs = (
                median(case(work, strategy, who, s, peer=who == "MABWiser")["rate"] for s in SEEDS)
                for who in ("playout", peer)
            )
            rates = f"{ours:,.0f}", f"{theirs:,.0f} ({peer})"
            rows.append([f"{work}, {strategy}", *rates, f"{ours / theirs:.0f}x"])
    return table(["Decisions/s", "playout", "Peer", "Lead"], rows)


def tabular(args):
    def speed(env, seed, steps, seeds=1, *more):
        with tempfile.TemporaryDirectory() as out:
            words = "--seed", seed, "--steps", steps, "--seeds", seeds, "--out", out, *more
            return (
                seeds * run(playout_command("train", "q-learning", env, *words))["steps_per_second"]
            )

    rows = []
    for env in ("FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4", "Blackjack-v1"):
        loop = median(case("numpy_q_learning", env, seed)["steps_per_second"] for seed in SEEDS)
        host = env == "Blackjack-v1"
        for steps, seeds in [(200_000, 1)] if host else [(20_000_000, 1), (500_000, 200)]:
            ours = median(speed(env, seed, steps, seeds) for seed in SEEDS)
            work = f"{env}, {'on the host' if host else f'{seeds} seed(s)'}"
            rows.append([work, f"{ours:,.0f}", f"{loop:,.0f}", f"{ours / loop:.3g}x"])
    return table(["Q-learning steps/s", "playout", "NumPy loop", "Lead"], rows)


def demos(args):
    def seconds(name, out, *variables):
        began = time.perf_counter()
        run(["env", *variables, *playout_command("demo", name, "--out", Path(out, "demo.png"))])
        return f"{time.perf_counter() - began:.1f} s"

    rows = []
    for name in DEMOS:
        with tempfile.TemporaryDirectory() as out:
            rows.append([name, *(seconds(name, out, f"NUMBA_CACHE_DIR={out}") for _ in range(2))])
    return table(["Demo", "First ever run", "Later"], rows)


def logs(args):
    if args.data is None:
        return (
            "Give --data DIR, holding obd/men_bts.csv and obd/men_random.csv, to value a policy.\n"
        )
    rows = []
    for log in ("men_bts.csv", "men_random.csv"):
        found = run(playout_command("bandit", "evaluate", args.data / "obd" / log))
        cell = "{mean:.7f} ({low:.4f} to {high:.4f})".format
        estimates = [cell(**found[name]) for name in ("ips", "self_normalised", "doubly_robust")]
        rows.append([log, *estimates, "yes" if found["supported"] else "no"])
    return table(["Uniform policy", "IPS", "Self-normalised", "Doubly robust", "Supported"], rows)


def main():
    parts = {part.__name__: part for part in (planning, memory, bandits, tabular, demos, logs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--data", type=Path, help="a folder of public data")
    args = parser.parse_args()
    compile_our_bytecode()
    for part in args.parts:
        print(parts[part](args), flush=True)


if __name__ == "__main__":
    main()
