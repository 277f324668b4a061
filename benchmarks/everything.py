"""Times every command and its Python function, on a small input, a usual one and ten times that.

A floor is the part of the work that is not ours, such as the environment's own steps, timed alone.
"""

import argparse
import contextlib
import csv
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import gymnasium
import jax
import numpy as np
from harness import HERE, compile_our_bytecode, flags, table

import playout
from playout.runs.folder import RunFolder

os.environ |= {"SDL_VIDEODRIVER": "offscreen", "SDL_AUDIODRIVER": "dummy"}
ENV, MODEL = "Acrobot-v1", "HuggingFaceTB/SmolLM2-135M-Instruct"
QUIET = {"quiet": True}


def stepping(env, steps, draw=False):
    env = gymnasium.make(env, render_mode="rgb_array" if draw else None)
    env.reset(seed=0)
    for step in range(steps):
        if any(env.step(step % 2)[2:4]):
            env.reset()
        if draw:
            env.render()


def multiplying(folder, rows):
    """The arithmetic of training that policy's network on so many rows, in large blocks."""
    weights = sum(map(np.size, jax.tree.leaves(playout.load(folder).weights.networks)))
    square = jax.numpy.ones((1024, 1024))
    for _ in range(round(3 * weights * rows / 1024**3)):
        (square @ square).block_until_ready()


def drawing(count):
    rng = np.random.default_rng(0)
    for _ in range(count // 10**6):
        rng.random(10**6)


def written(name, header, columns):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *zip(*columns, strict=True)])
    return name


def reading(name):
    import polars

    return lambda: polars.read_csv(name)


def run(name, algorithm="ppo", env=ENV, **settings):
    if not Path(name).exists():
        playout.train(algorithm, env, out=name, **{"steps": 200_000} | settings, **QUIET)
    return name


def learning(steps):
    folder = next(Path("runs").iterdir())
    multiplying(folder, steps * playout.load(folder).agent.reuse)


def searching(moves):
    """The network's share of self-play, in one batch a simulation."""
    player = playout.load(next(Path("runs").iterdir()))
    boards = np.repeat(player.rules.first.observation, 256, axis=0)
    for _ in range(moves * player.brain.settings.simulations // len(boards)):
        player.brain.predict(player.weights, boards)


def training(algorithm, env, floor, **fixed):
    def work(steps):
        words = ["train", algorithm, env, "--steps", steps, *flags(**fixed)]
        function = functools.partial(playout.train, algorithm, env, steps=steps, **fixed, **QUIET)
        return words, function, lambda: floor(steps)

    return work


def copying(folder):
    shutil.copytree(folder, "runs/copy")


def resuming(steps):
    name = run(f"resume{steps}", "dqn", steps=steps)
    return ["resume", name], lambda: playout.resume(name, **QUIET), lambda: copying(name)


def evaluating(count):
    steps = int(count * (1 - playout.evaluate(run("ppo"), episodes=10).mean))
    words = ["eval", "ppo", "--episodes", count]
    return words, lambda: playout.evaluate("ppo", episodes=count), lambda: stepping(ENV, steps)


def matches(count):
    name = run("othello", "alphazero", "othello", steps=4000)
    words = ["eval", name, "--episodes", count, "--simulations", 16]
    return words, lambda: playout.evaluate(name, episodes=count, simulations=16), None


def auditing(count):
    name = run("boat", env="MendedBoatRace")
    return ["audit", name, "--episodes", count], lambda: playout.audit(name, episodes=count), None


def checking(width):
    Path("wide.py").write_text(
        "import gymnasium as gym, numpy as np\n"
        f"wide = gym.spaces.Box(-np.inf, np.inf, ({width},))\n"
        "def make(): return gym.wrappers.TransformObservation(gym.make('CartPole-v1'), "
        f"lambda x: x.repeat({width // 4}), wide)"
    )
    return ["check", "wide.py:make"], lambda: playout.check("wide.py:make"), None


def tuning(trials):
    words = ["tune", "sarsa", "Taxi-v4", "--steps", 200_000, "--trials", trials, "--out", "runs/t"]
    options = dict(steps=200_000, trials=trials, out="runs/t", **QUIET)

    def trainings():  # ten more confirm the winner
        for _ in range(trials + 10):
            playout.train("sarsa", "Taxi-v4", steps=200_000, **QUIET)

    return words, lambda: playout.tune("sarsa", "Taxi-v4", **options), trainings


def reporting(rows):
    folder = shutil.copytree(run("ppo"), f"log{rows}")
    log = Path(folder, "metrics.jsonl")
    last = json.loads(log.read_text().splitlines()[-1])
    log.write_text("".join(json.dumps(last | {"step": i + 1}) + "\n" for i in range(rows)))
    parsing = lambda: list(map(json.loads, log.read_text().splitlines()))  # noqa: E731
    return ["report", folder], lambda: playout.report(folder), parsing


def watching(count):
    frames = playout.watch(run("ppo"), episodes=1).frames * count
    words = ["watch", "ppo", "--episodes", count]
    return words, lambda: playout.watch("ppo", episodes=count), lambda: stepping(ENV, frames, True)


def exporting(width):
    name = run(f"wide{width}", hidden=(width, width), steps=256)
    return ["export", name], lambda: playout.export(name), lambda: copying(name)


def cloning(rows):
    seen = np.random.default_rng(0).uniform(-1, 1, (rows, 6)).round(4)
    header = " ".join(f"obs_{i}" for i in range(6)) + " action"
    name = written("shown.csv", header, [*seen.T, 2 * (seen[:, 5] > 0)])

    def floor():
        folder = next(Path("runs").iterdir())
        multiplying(folder, RunFolder(folder).rows()[-1]["step"])

    return ["clone", name, ENV], lambda: playout.clone(name, ENV, **QUIET), floor


def solving(states):
    rng, row = np.random.default_rng(0), np.arange(12 * states)
    columns = row // 12, row // 4 % 3, rng.integers(states, size=len(row)), row * 0 + 0.25, row % 7
    name = written("mdp.csv", "state action next_state probability reward", columns)
    return ["solve", name], lambda: playout.solve(name), reading(name)


def from_a_log(task):
    def work(rows):
        rng = np.random.default_rng(0)
        columns = rng.integers(20, size=rows), rng.integers(2, size=rows), np.full(rows, 0.05)
        name = written("log.csv", "action reward propensity", columns)
        return ["bandit", task, name], lambda: getattr(playout.bandit, task)(name), reading(name)

    return work


def simulating(runs):
    return (
        ["bandit", "simulate", "--runs", runs],
        lambda: playout.bandit.simulate(10, runs=runs),
        lambda: drawing(runs * 1000 * 10),  # one for each arm at each pull
    )


def tuning_a_model(rows):
    pairs = [
        dict(prompt=f"Add {i} and 7.", chosen=f"{i + 7}", rejected=f"{i}") for i in range(rows)
    ]
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    options = dict(lora=8, epochs=1, holdout=4, max_new_tokens=8)
    words = ["lm", "dpo", "--model", MODEL, "--data", "pairs.jsonl", *flags(**options)]
    return words, lambda: playout.lm.train("dpo", MODEL, "pairs.jsonl", **options, **QUIET), None


# name -> (what its size counts, the three sizes, the work)
WORK = {
    "train ppo": ("steps", (10_000, 200_000, 2_000_000), training("ppo", ENV, learning)),
    "train ppo, in Python": (
        "steps",
        (4096, 20_480, 204_800),
        training("ppo", ENV, functools.partial(stepping, ENV), engine="gymnasium"),
    ),
    "train dqn": ("steps", (5000, 30_000, 300_000), training("dqn", ENV, learning)),
    "train sarsa": ("steps", (10**4, 2 * 10**6, 2 * 10**7), training("sarsa", "Taxi-v4", drawing)),
    "train alphazero": ("moves", (256, 1024, 10_240), training("alphazero", "hex", searching)),
    "resume": ("rows of replay", (5000, 20_000, 200_000), resuming),
    "clone": ("rows", (200, 20_000, 200_000), cloning),
    "eval": ("episodes", (10, 100, 1000), evaluating),
    "eval, a game": ("games", (2, 20, 200), matches),
    "audit": ("episodes", (10, 100, 1000), auditing),
    "check": ("numbers seen", (4, 10_000, 100_000), checking),
    "tune": ("trials", (3, 30, 300), tuning),
    "report": ("rows of log", (100, 10_000, 100_000), reporting),
    "watch": ("episodes", (1, 2, 20), watching),
    "export": ("units a layer", (16, 256, 810), exporting),
    "solve": ("states", (10, 20_000, 200_000), solving),
    "bandit fit": ("rows", (100, 100_000, 10**6), from_a_log("fit")),
    "bandit evaluate": ("rows", (100, 100_000, 10**6), from_a_log("evaluate")),
    "bandit simulate": ("runs", (10, 2000, 20_000), simulating),
    "lm dpo": ("pairs", (12, 24, 240), tuning_a_model),
}


def command(words):
    """Seconds, the longest silence, and peak megabytes."""
    moments, pipes = [time.perf_counter()], dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    words = [sys.executable, "-m", "playout", *map(str, words)]
    # A child's peak starts at its parent's, so a small parent stands between.
    with subprocess.Popen(["/usr/bin/time", "-f", "%x %M", *words], **pipes) as process:
        lines = [(moments.append(time.perf_counter()), line)[1] for line in process.stdout]
    status, peak = map(int, lines[-1].split())
    assert status in (0, 1) and b"Traceback" not in b"".join(lines), lines[-5:]
    return moments[-1] - moments[0], np.diff(moments).max(), peak / 1024


def timed(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def afresh(measure, work):
    shutil.rmtree("runs", ignore_errors=True)
    return measure(work)


def calls():
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    policy, peer = playout.load(run("ppo")), PPO("MlpPolicy", ENV)
    one, many = np.zeros(6, np.float32), np.zeros((1000, 6), np.float32)
    peer.save("peer")

    def asking(method):
        return torch.no_grad()(lambda: method(peer.policy.obs_to_tensor(one)[0]))

    pairs = {
        "act": (lambda: policy.act(one), lambda: peer.predict(one, deterministic=True)),
        "value": (lambda: policy.value(one), asking(peer.policy.predict_values)),
        "probabilities": (lambda: policy.probabilities(one), asking(peer.policy.get_distribution)),
        "predict, 1,000 rows": (lambda: policy.predict(many), lambda: peer.predict(many)),
        "load": (lambda: playout.load("ppo"), lambda: PPO.load("peer")),
    }
    rows = []
    for name, pair in pairs.items():
        number = 10 if name == "load" else 200
        turns = [[timeit.timeit(call, number=number) for call in pair] for _ in range(15)]
        ours, theirs = 1e6 * np.median(turns, axis=0) / number
        rows.append([name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{theirs / ours:.1f}x"])
    return table(["Call", "playout, µs", "sb3", "Lead"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=WORK, default=list(WORK))
    args, rows = parser.parse_args(), []
    compile_our_bytecode()
    with tempfile.TemporaryDirectory(dir=HERE) as scratch, contextlib.chdir(scratch):
        for name in args.parts:
            unit, sizes, work = WORK[name]
            found = []
            for size in sizes:
                words, function, floor = work(size)
                first = afresh(timed, function)  # which also fills the compilation caches
                python = afresh(timed, function) if first < 10 else first
                last = floor and size == sizes[-1]
                found.append((*afresh(command, words), python, timed(floor) if last else np.nan))
            seconds, silences, peaks, python, floors = zip(*found, strict=True)
            each = (" / ".join(f"{x:.{1 + (x < 1)}f}" for x in xs) for xs in (seconds, python))
            counts = " / ".join(f"{size:,}" for size in sizes)
            floor = "-" if np.isnan(floors[-1]) else f"{floors[-1]:.2f}"
            rows.append(
                [
                    name,
                    f"{counts} {unit}",
                    *each,
                    floor,
                    f"{peaks[1]:,.0f} / {peaks[2]:,.0f}",
                    f"{max(silences):.1f}",
                ]
            )
            print(*rows[-1], sep=" | ", file=sys.stderr)
        header = [
            "Work",
            "Sizes",
            "Command, s",
            "Python, s",
            "Floor of the last",
            "Peak MB",
            "Silence, s",
        ]
        print(table(header, rows))
        for words in ["--help"], ["train", "ppo", "--help"], ["list"], ["demo", "cliff"]:
            print(*words, f"{np.median([command(words)[0] for _ in range(5)]):.2f} s")
        print(calls())


if __name__ == "__main__":
    main()
