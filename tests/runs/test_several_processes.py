"""Two processes on loopback, with explicit addresses."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from toys import cli, cli_json, command, logged_rows, wait_for

import playout
from playout import PlayoutError

pytestmark = pytest.mark.long
TESTS = Path(__file__).parents[1]
SMALL = "--num-envs 8 --rollout-steps 16 --batch-size 64 --hidden 16"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def pair(program, torch=False):
    port, started = free_port(), []
    env = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "JAX_NUM_CPU_DEVICES": "1",
        "PYTHONPATH": str(TESTS),
    }
    for rank in "01":
        flags = ["--coordinator", f"127.0.0.1:{port}", "--processes", "2", "--rank", rank]
        own = dict(
            MASTER_ADDR="127.0.0.1",
            MASTER_PORT=str(port),
            WORLD_SIZE="2",
            RANK=rank,
            LOCAL_RANK=rank,
        )
        with Path(f"out{rank}").open("w") as out, Path(f"errors{rank}").open("w") as errors:
            words = program if torch else program + flags
            started.append(
                subprocess.Popen(words, env=env | own if torch else env, stdout=out, stderr=errors)
            )
    try:
        yield started
    finally:
        for one in started:
            one.kill()
            one.wait()


def together(program, torch=False):
    with pair(program, torch) as started:
        wait_for(lambda: any(x.poll() for x in started) or all(x.poll() == 0 for x in started), 400)
        assert [x.poll() for x in started] == [0, 0], [
            Path(f"errors{i}").read_text()[-3000:] for i in "01"
        ]
    assert "run" not in Path("out1").read_text()  # only the lead reports
    return Path("out0").read_text()


def assert_alike(one, other, prefix="", tolerance=1e-4):
    """Adam's running means are among the arrays, so the gradients are alike too."""
    ours, theirs = (load_file(Path(run, "checkpoint.safetensors")) for run in (one, other))
    assert ours.keys() == theirs.keys()
    names = [name for name in ours if name.startswith(prefix)]
    assert len(names) > 1
    for name in names:
        scale = np.abs(np.nan_to_num(theirs[name].astype(float))).max(initial=0)
        np.testing.assert_allclose(
            ours[name], theirs[name], 0, tolerance * scale + 1e-7, err_msg=name
        )
    assert logged_rows(one) == logged_rows(other)  # one writer


@pytest.mark.parametrize("words", ["ppo CartPole-v1", "sac Pendulum-v1 --learning-starts 64"])
def test_two_processes_train_as_one_with_two_devices_does(words):
    words = f"train {words} {SMALL} --steps 512".split()
    assert json.loads(together(command(*words, "--out", "two", "--json")))["steps"] == 512
    assert json.loads(Path("two/config.json").read_text())["details"]["devices"] == 2
    Path("one").mkdir()
    Path("one/config.json").write_text(Path("two/config.json").read_text())
    assert cli("resume", "one", env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"}).returncode == 0
    assert_alike("one", "two")


def test_self_play_is_shared_out_and_gives_the_same_gradient():
    words = "train alphazero tic-tac-toe --steps 512 --num-envs 32 --simulations 4 --reuse 1"
    together(command(*words.split(), "--out", "two"))
    Path("one").mkdir()
    Path("one/config.json").write_text(Path("two/config.json").read_text())
    cli_json("resume", "one")
    assert_alike("one", "two", ("optimiser", "replay", "tables"))


def test_python_environments_are_shared_out_and_all_stop_together():
    words = "train ppo CartPole-v1 --engine gymnasium --until 150 --workers 0 --json"
    found = json.loads(together(command(*words.split())))
    assert (found["reached"], found["run"]) == (True, "runs/ppo-CartPole-v1")
    assert [x.name for x in Path("runs").iterdir()] == ["ppo-CartPole-v1"]
    assert playout.evaluate(found["run"]).mean > 150


def survives_a_kill(program, victim, torch=False):
    with pair(program, torch) as started:
        wait_for(lambda: Path("run/checkpoint.safetensors").exists() or started[0].poll(), 400)
        started[victim].send_signal(signal.SIGKILL)
        assert started[1 - victim].wait(120) == 2, Path(f"errors{1 - victim}").read_text()
    errors = Path(f"errors{1 - victim}").read_text()
    assert ("lost touch" in errors, "Traceback" in errors) == (True, False)
    rows = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().split("\n")[:-1]]
    total = rows[-1]["step"] + 2 * rows[0]["step"]
    together(command("resume", "run", "--steps", total), torch)
    steps = [
        json.loads(line)["step"] for line in Path("run/metrics.jsonl").read_text().splitlines()
    ]
    assert steps == list(range(steps[0], total + 1, steps[0]))


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_process_gives_a_clear_error_and_a_run_that_resumes(victim):
    survives_a_kill(
        command(*f"train ppo CartPole-v1 {SMALL} --steps 1e9 --out run".split()), victim
    )


def test_a_signal_to_one_stops_and_saves_all():
    with pair(command(*f"train ppo CartPole-v1 {SMALL} --steps 1e9 --out run".split())) as started:
        wait_for(lambda: logged_rows("run"), 400)
        started[1].terminate()
        assert [one.wait(120) for one in started] == [143, 143]
    assert f"saved at step {128 * logged_rows('run'):,}" in Path("out0").read_text()


@pytest.mark.parametrize(
    ("algorithm", "launch", "words"),
    [
        ("ppo", dict(rank=0), "together"),
        ("ppo", dict(coordinator="here", processes=2, rank=0), "HOST:PORT"),
        ("ppo", dict(coordinator="127.0.0.1:1", processes=2, rank=2), "below 2"),
        ("ppo", dict(slurm=True), "srun"),
        ("q-learning", dict(slurm=True), "one process"),
    ],
)
def test_a_wrong_launch_is_refused_before_any_connection(algorithm, launch, words, monkeypatch):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    with pytest.raises(PlayoutError, match=words):
        playout.train(algorithm, "cliff", **launch)


METHODS = """
import sys, tiny
PROMPTS = [{"prompt": word} for word in tiny.WORDS]
ONLINE = dict(reward=tiny.lengths, beta=0.1)
for name, method, rows, more in [
    ("sft", "sft", [{"prompt": a, "completion": a * 3} for a in tiny.WORDS], dict(micro_tokens=4)),
    ("reward", "reward", tiny.PAIRS, {}),
    ("dpo", "dpo", tiny.PAIRS, dict(batch_size=1)),
    ("lora", "dpo", tiny.PAIRS, dict(lora=3)),
    ("grpo", "grpo", PROMPTS, ONLINE),
    ("ppo", "ppo", PROMPTS, ONLINE),
]:
    for parallel in sys.argv[2:]:
        how = dict(steps=2, batch_size=3, learning_rate=1e-5, parallel=parallel) | more
        tiny.train(method, rows, sys.argv[1], out=f"{name}-{parallel}", **how)
"""


def test_language_models_get_the_same_gradient_copied_or_sharded(monkeypatch):
    import tiny

    model = str(tiny.folder())
    together([sys.executable, "-c", METHODS, model, "ddp", "fsdp"], torch=True)
    monkeypatch.setattr(sys, "argv", ["", model, "auto"])
    exec(METHODS, {})
    for alone in Path().glob("*-auto"):
        for parallel in "ddp", "fsdp":
            shared = Path(alone.name.replace("auto", parallel))
            assert_alike(alone, shared, "means/", 2e-3)
            hardware = json.loads((shared / "config.json").read_text())["details"]["hardware"]
            assert (hardware["processes"], hardware["sharded"]) == (2, parallel == "fsdp")


def test_a_sharded_model_in_bf16_survives_a_kill():
    import tiny

    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, tiny.PAIRS)))
    words = "--data pairs.jsonl --parallel fsdp --precision bf16 --steps 1e6 --holdout 0 --out run"
    survives_a_kill(command("lm", "dpo", "--model", tiny.folder(), *words.split()), 1, torch=True)
    assert playout.load("run").reply("one", max_new_tokens=2) is not None
