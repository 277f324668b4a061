"""Kills every kind of run at random moments, resumes it, and compares it with an unbroken one."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from harness import HERE, table
from safetensors.numpy import load_file

sys.path.insert(0, str(HERE.parent / "tests"))
# The command, with checkpoints so frequent that a kill often lands inside one.
EAGER = "from playout.runs import loop; loop.SAVE_EVERY = 0.02; loop.SAVING_SHARE = 0.5;"
EAGER += "import playout.__main__"
TINY = "--model {model} --data {pairs} --holdout 0 --max-new-tokens 6"
# name -> (its words, whether it must repeat bit for bit)
KINDS = {
    "ppo": ("train ppo CartPole-v1 --steps 1e6", True),
    "ppo, with a worker": (
        "train ppo CartPole-v1 --engine gymnasium --workers 1 --steps 1e5",
        False,
    ),
    "pqn, recurrent": ("train pqn CartPole-v1 --recurrent --steps 1e5", True),
    "dqn": ("train dqn CartPole-v1 --steps 1e5", True),
    "sac": ("train sac Pendulum-v1 --steps 2e4", True),
    "q-learning": ("train q-learning Taxi-v4 --steps 3e7", True),
    "clone": ("clone {shown} CartPole-v1 --steps 2e6", True),
    "dagger": ("train dagger CartPole-v1 --expert {expert}:lean --steps 2e4", False),
    "alphazero": ("train alphazero tic-tac-toe --steps 4e4", True),
    "muzero": ("train muzero tic-tac-toe --steps 2e4", True),
    "td-gammon": ("train td-gammon tic-tac-toe --steps 1e5", True),
    "league": ("train league kuhn --steps 4e5", True),
    "lm sft": (f"lm sft {TINY} --steps 150", True),
    "lm reward": (f"lm reward {TINY} --steps 150", True),
    "lm dpo": (f"lm dpo {TINY} --steps 150", True),
    "lm ppo": (f"lm ppo {TINY} --reward tiny:lengths --steps 50", True),
    "lm grpo": (f"lm grpo {TINY} --reward tiny:lengths --steps 50", True),
}


def started(*words):
    command = [sys.executable, "-c", EAGER, *map(str, words), "--quiet"]
    return psutil.Popen(command, stdout=subprocess.DEVNULL, cwd=HERE.parent / "tests")


def logged(run):
    return (run / "metrics.jsonl").stat().st_size if (run / "metrics.jsonl").exists() else 0


def steps(run):
    return [json.loads(x)["step"] for x in (run / "metrics.jsonl").read_text().splitlines()]


def tried(words, exact, kills, home, rng):
    """Kills that landed, processes left behind, and whether the run ended as the unbroken one."""
    whole, run, landed, strays = home / "whole", home / "run", 0, 0
    assert started(*words, "--out", whole).wait() == 0
    # The first comes before any checkpoint, and the others at random places in the log.
    for mark in [0, *sorted(rng.uniform(0, 0.9 * logged(whole)) for _ in range(kills - 1))]:
        process = started("resume", run) if mark else started(*words, "--out", run)
        before = logged(run)
        while process.poll() is None and not (
            (run / "config.json").exists()
            and logged(run) >= mark
            and (logged(run) != before or not mark)
        ):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.02))
        if process.poll() is None:
            family = process.children(recursive=True)
            process.kill()
            alive = psutil.wait_procs(family, 3)[1]
            landed, strays = landed + 1, strays + sum(x.status() != "zombie" for x in alive)
        assert process.wait() in (0, -9)
    assert started("resume", run).wait() == 0
    same = steps(run) == steps(whole)
    if exact:
        ours, theirs = (load_file(x / "checkpoint.safetensors") for x in (run, whole))
        same &= all(ours[name].tobytes() == x.tobytes() for name, x in theirs.items())
    return landed, strays, ("bit for bit" if exact else "the same steps") if same else "DIFFERENT"


def main():
    import tiny

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=KINDS, default=list(KINDS))
    parser.add_argument("--kills", type=int, default=6, help="of each kind")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        names = dict(pairs="pairs.jsonl", shown="shown.csv", expert="expert.py")
        files = {name: Path(scratch, x) for name, x in names.items()} | {"model": tiny.folder()}
        files["expert"].write_text("def lean(seen): return int(seen[2] + seen[3] > 0)")
        files["pairs"].write_text("\n".join(map(json.dumps, tiny.PAIRS)))
        shown = (f"0,0,{i / 1000},0,{int(i > 0)}" for i in range(-99, 100))
        files["shown"].write_text("\n".join(["obs_0,obs_1,obs_2,obs_3,action", *shown]))

        def row(name):
            words, exact = KINDS[name]
            words, home = [x.format(**files) for x in words.split()], Path(scratch, name)
            found = [name, *map(str, tried(words, exact, args.kills, home, random.Random(name)))]
            print(*found, file=sys.stderr)
            return found

        with ThreadPoolExecutor(2) as pool:
            rows = list(pool.map(row, args.parts))
    print(table(["Run", "Kills", "Stray processes", "Beside the unbroken run"], rows))


if __name__ == "__main__":
    main()
