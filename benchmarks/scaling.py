"""Steps a second of one process on one core, and of two on a core each, joined on loopback."""

import argparse
import json
import os
import socket
import statistics
import subprocess
import tempfile
from pathlib import Path

from harness import HERE, playout_command, run_parts, table

LEARNING = "--num-envs 1024 --rollout-steps 32 --batch-size 8192 --epochs 4 --hidden 128 128"
WORK = {
    "PPO, 1,024 compiled copies": f"train ppo CartPole-v1 {LEARNING} --steps 2e6",
    "PPO, 64 Python copies": "train ppo Acrobot-v1 --engine gymnasium --workers 0 --num-envs 64 "
    "--batch-size 2048 --steps 2e5",
    "AlphaZero, Connect Four": "train alphazero connect-four --num-envs 512 --steps 6e4",
    "DPO, ddp": "lm dpo --parallel ddp",
    "DPO, fsdp": "lm dpo --parallel fsdp",
}


def speed(words, count, scratch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port, out, started = server.getsockname()[1], tempfile.mkdtemp(dir=scratch), []
    for rank, core in enumerate(sorted(os.sched_getaffinity(0))[:count]):
        own = dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, WORLD_SIZE=count, RANK=rank)
        own |= dict(LOCAL_RANK=rank, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS=1)
        joining = ["--coordinator", f"127.0.0.1:{port}", "--processes", count, "--rank", rank]
        joining *= words[0] == "train" and count > 1
        command = ["taskset", "-c", str(core), *playout_command(*words, *joining, "--out", out)]
        env = os.environ | {name: str(x) for name, x in own.items()}
        started.append(subprocess.Popen([*command, "--quiet"], env=env, stdout=subprocess.PIPE))
    return json.loads([one.communicate()[0] for one in started][0])["steps_per_second"]  # noqa: RUF015


def part(name):
    def measure(results, args, scratch):
        words = WORK[name].split()
        if words[0] == "lm":
            words += ["--model", args.model, "--data", args.pairs, "--steps", 2, "--holdout", 0]
        for seed in range(args.seeds):
            for count in 1, 2:
                found = speed([*words, "--seed", seed], count, scratch)
                results.record(name, str(count), seed, speed=found)

    return measure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=WORK)
    parser.add_argument("--pairs", type=Path, help="a file of preferences, for DPO")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--results", type=Path, default=HERE / "results" / "scaling.json")
    args = parser.parse_args()
    args.parts = args.parts or [name for name in WORK if args.pairs or "DPO" not in name]
    results, rows = run_parts({name: part(name) for name in WORK}, args), []
    for name in args.parts:
        one, two = (statistics.median(results.of(name, count, "speed")) for count in "12")
        rows.append(
            [name, f"{one:,.{3 * (one < 9)}f}", f"{two:,.{3 * (one < 9)}f}", f"{two / one:.2f}x"]
        )
    print(table(["Steps a second", "One process", "Two", "Gain"], rows))


if __name__ == "__main__":
    main()
