"""Real runs, really interrupted."""

import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from toys import Counter, assert_same_run, cli_json, command, logged_rows, train, wait_for

import playout

TRAIN = ("train", "ppo", "CartPole-v1", "--no-preset", "--epochs", 4, "--steps", 2048 * 250)
# The command, with checkpoints so frequent that a kill often lands inside one.
EAGER = (
    "from playout.runs import loop; loop.SAVE_EVERY = 0.05; loop.SAVING_SHARE = 0.5;"
    "import playout.__main__"
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("XLA_FLAGS")
        return cli_json(*TRAIN, "--out", tmp_path_factory.mktemp("unbroken"))["run"]


def interrupt(words, rows, number):
    process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    wait_for(lambda: Path("run/config.json").exists() and logged_rows("run") >= rows)
    family = psutil.Process(process.pid).children()
    process.send_signal(number)
    output = process.communicate(timeout=60)[0]
    wait_for(lambda: all(not p.is_running() or p.status() == "zombie" for p in family))
    return process.returncode, output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.optimised
def test_a_signal_saves_and_resuming_gives_the_unbroken_run(unbroken, number):
    status, output = interrupt(command(*TRAIN, "--out", "run", "--json"), 20, number)
    assert status == 128 + number
    assert json.loads(output)["steps"] == 2048 * logged_rows("run") < 2048 * 250
    cli_json("resume", "run")
    assert_same_run("run", unbroken)


@pytest.mark.optimised
def test_kills_at_any_moment_lose_nothing(unbroken):
    interrupt(command(*TRAIN, "--out", "run"), 0, signal.SIGKILL)  # before any checkpoint
    for rows in (1, 60, 150):
        interrupt([sys.executable, "-c", EAGER, "resume", "run"], rows, signal.SIGKILL)
    with Path("run/metrics.jsonl").open("a") as log:
        log.write('{"step": 12')
    cli_json("resume", "run")
    assert_same_run("run", unbroken)
    files = [file for file in Path("run").rglob("*") if file.is_file() and file.name != ".lock"]
    modes = {file.relative_to("run").as_posix(): file.stat().st_mode for file in files}
    kept = [f"snapshots/{file.name}" for file in Path(unbroken, "snapshots").iterdir()]
    kept.append("evaluation.json")
    assert set(modes) == {"checkpoint.safetensors", "config.json", "metrics.jsonl", *kept}
    assert len(set(modes.values())) == 1


def test_a_host_run_goes_on_from_fresh_episodes_and_leaves_no_worker():
    words = (*TRAIN[:-1], 2048 * 40, "--engine", "gymnasium", "--workers", 1, "--out", "run")
    interrupt([sys.executable, "-c", EAGER, *map(str, words)], 10, signal.SIGKILL)
    steps = [row["step"] for row in playout.resume("run", quiet=True).metrics]
    assert steps == list(range(2048, 2048 * 41, 2048))


@pytest.mark.optimised
def test_a_second_process_is_turned_away(unbroken):
    first = subprocess.Popen(command(*TRAIN, "--out", "run", "--quiet"))
    wait_for(lambda: logged_rows("run"))
    first.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(playout.PlayoutError, match="in use by another process"):
            playout.resume("run")
        with pytest.raises(playout.PlayoutError, match="never overwritten"):
            train(Counter, out="run")
    finally:
        first.send_signal(signal.SIGCONT)
    assert first.wait(120) == 0
    assert_same_run("run", unbroken)


@pytest.mark.parametrize("room", [8_000, 100_000], ids=["log", "checkpoint"])
@pytest.mark.optimised
def test_a_full_disk_loses_nothing(unbroken, room):
    interrupt(command(*TRAIN, "--out", "run"), 1, signal.SIGTERM)
    before = Path("run/checkpoint.safetensors").read_bytes()
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}));"
    words = [sys.executable, "-c", limit + "import playout.__main__", "resume", "run"]
    full = subprocess.run(words, capture_output=True, text=True)
    assert full.returncode == 2
    assert "Cannot write to run" in full.stderr
    assert "Traceback" not in full.stderr
    assert Path("run/checkpoint.safetensors").read_bytes() == before
    cli_json("resume", "run")
    assert_same_run("run", unbroken)


def test_a_finished_run_learns_on_when_given_more_steps():
    before = train("CartPole-v1", 2048, preset=False, out="run").policy.probabilities(
        [0, 0, 0.1, 1]
    )[1]
    assert playout.resume("run", quiet=True).steps == 2048
    run = playout.resume("run", steps=2048 * 30, quiet=True)
    assert run.policy.probabilities([0, 0, 0.1, 1])[1] > before + 0.05  # push under a falling pole


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


@pytest.mark.parametrize(
    ("file", "spoil", "message"),
    [
        ("checkpoint.safetensors", lambda whole: pickle.dumps(Trap()), "it is a pickle"),
        ("checkpoint.safetensors", lambda whole: whole[: len(whole) // 2], "incomplete"),
        ("config.json", lambda whole: whole.replace(b'"format": 1', b'"format": 2'), "newer"),
        ("config.json", lambda whole: whole[:50], "damaged"),
        ("config.json", lambda whole: whole.replace(b"      16\n", b"      17\n"), "does not fit"),
    ],
)
def test_a_spoiled_run_is_refused_and_left_as_it_is(file, spoil, message):
    path = Path(train(Counter), file)
    path.write_bytes(spoil(path.read_bytes()))
    before = {one: one.read_bytes() for one in path.parent.iterdir()}
    for opening in (playout.load, playout.resume):
        with pytest.raises(playout.PlayoutError, match=message):
            opening(path.parent)
    assert before == {one: one.read_bytes() for one in path.parent.iterdir()}
    assert not Path("sprung").exists()


def test_someone_elses_run_loads_no_code_without_trust(monkeypatch, tmp_path):
    Path("mine.py").write_text(
        "import gymnasium, pathlib\n"
        "pathlib.Path('ran').touch()\n"
        "def make(): return gymnasium.make('CartPole-v1')\n"
    )
    cli_json("train", "ppo", "mine.py:make", "--steps", 64, "--out", "run")
    cli_json("eval", "run", "--episodes", 2)
    Path("ran").unlink()

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
    for opening in (playout.evaluate, playout.resume):
        with pytest.raises(playout.PlayoutError, match="--trust"):
            opening("run")
    assert playout.load("run").act([0, 0, 0, 0]) in (0, 1)
    assert not Path("ran").exists()
    playout.evaluate("run", episodes=2, trust=True)
    assert Path("ran").exists()


def test_a_name_edited_into_my_own_run_is_not_trusted():
    config = Path(train(Counter), "config.json")
    config.write_text(config.read_text().replace("toys.py:Counter", "toys.py:AB"))
    with pytest.raises(playout.PlayoutError, match="--trust"):
        playout.evaluate(config.parent)
