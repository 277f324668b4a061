import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
from toys import cli, cli_json, command

from playout.cli import main

PPO = "train ppo CartPole-v1"


def test_train_resume_and_eval():
    words = f"{PPO} --steps 1e3 --hidden 8 8 --num-envs 5 --rollout-steps 20 --scale-rewards false"
    trained = cli_json(*words.split())
    assert (trained["run"], trained["steps"]) == ("runs/ppo-CartPole-v1", 1000)
    assert trained["steps_per_second"] > trained["steps"] / trained["seconds"]
    settings = json.loads(Path(trained["run"], "config.json").read_text())["settings"]
    assert (settings["hidden"], settings["scale_rewards"]) == ([8, 8], False)
    assert cli_json("resume", trained["run"], "--steps", 1500)["steps"] == 1500
    score = cli_json("eval", trained["run"], "--episodes", 7)
    assert score["low"] < score["mean"] < score["high"]
    assert score["episodes"] == 7
    assert cli_json("eval", trained["run"], "--episodes", 1)["high"] is None


def test_json_is_alone_on_standard_output_whatever_the_environment_prints():
    Path("noisy.py").write_text(
        "import ctypes, gymnasium\n"
        "def make():\n"
        "    print('from Python'); ctypes.CDLL(None).puts(b'from C')\n"
        "    return gymnasium.make('CartPole-v1')\n"
    )
    done = cli("train", "ppo", "noisy.py:make", "--steps", 64, "--workers", 1, "--json")
    assert json.loads(done.stdout)["steps"] == 64
    assert "step 64 of 64" in done.stderr
    assert "\x1b" not in done.stderr


def test_a_terminal_gets_a_live_curve():
    ours, theirs = pty.openpty()
    variables = {**os.environ, "TERM": "xterm", "PYTHONUTF8": "1"}
    process = subprocess.Popen(
        command(*PPO.split(), "--steps", 20_000), stderr=theirs, env=variables
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError, match="Input/output"):  # how a terminal ends
        while True:
            shown += os.read(ours, 4096)
    assert process.wait() == 0
    assert "█" in shown.decode()
    assert "steps/s" in shown.decode()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian ppo CartPole-v1", "Did you mean train?"),
        ("train pop CartPole-v1", "Did you mean ppo?"),
        ("train ppo cartpole-v1", "Did you mean CartPole-v1?"),
        ("train ppo CartPole", "Did you mean CartPole-v1?"),
        ("train ppo", "required: ENV"),
        (f"{PPO} --learnig-rate 0.1", "Did you mean --learning-rate?"),
        (f"{PPO} --activation tahn", "Did you mean tanh?"),
        (f"{PPO} --gamma 1.5", "gamma must be at most 1"),
        (f"{PPO} --gamma nan", "gamma must be a finite number"),
        (f"{PPO} --gamma high", "--gamma"),
        (f"{PPO} --steps -5", "steps must be at least 1"),
        (f"{PPO} --epochs 2.5", "epochs must be a whole number"),
        (f"{PPO} --num-envs 1e6 --rollout-steps 1e6", "past the limit"),
        (f"{PPO} --out broken.py/run", "Cannot write"),
        ("train ppo nowhere.py:Env", "no file"),
        ("train ppo broken.py", "broken.py:Name"),
        ("train ppo broken.py:Env", "broken.py:1: 1 / 0"),
        ("train ppo toys:Conter", "Did you mean Counter?"),
        ("train ppo toys:SMALL", "not an environment"),
        ("solve nowhere.csv", "Cannot read nowhere.csv"),
        ("solve CartPole-v1", "no table of transitions"),
        ("solve gamblr", "Did you mean gambler?"),
        ("solve cliff --slip 0.1", "only for a map"),
        ("bandit simulte", "Did you mean simulate?"),
        ("bandit simulate --arms 5 9 --strategies thompson", "from 0 to 1"),
        ("demo clif", "Did you mean cliff?"),
        ("eval nowhere", "not a run folder"),
        ("resume nowhere", "not a run folder"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(words, message, capsys):
    Path("broken.py").write_text("1 / 0")
    assert main(words.split()) == 2
    output, errors = capsys.readouterr()
    assert output == ""
    assert message in errors
    assert [path.name for path in Path().iterdir() if path.name != "state"] == ["broken.py"]


def test_help_and_list(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", "ppo", "--help"])
    assert main(["list"]) == 0
    shown = capsys.readouterr().out
    assert "--gae-lambda" in shown
    assert "Pendulum-v1" in shown


def test_solve():
    Path("loop.csv").write_text("state,action,next_state,probability,reward\n=A1,stay,=A1,1,1\n")
    solved = cli_json("solve", "loop.csv", "--gamma", 0.9, "--out", "best.csv")
    assert (solved["values"], solved["policy"]) == (pytest.approx({"=A1": 10}), {"=A1": "stay"})
    assert solved["error_bound"] <= 1e-6
    unfinished = cli("solve", "Taxi-v4", "--max-iterations", 1)
    assert (unfinished.returncode, "NOT converge" in unfinished.stdout) == (1, True)


def test_bandit_commands():
    simulated = cli_json(
        "bandit", "simulate", "--arms", 0.1, 0.9, "--strategies", "thompson", "--runs", 50
    )
    assert simulated["strategies"]["thompson"]["regret"]["high"] < 10
    assert Path(simulated["picture"]).exists()
    Path("log.csv").write_text("Shown;Bought;Propensity\n" + "red;0;0,5\nblue;1;0,5\n" * 100)
    columns = "--action", "shown", "--reward", "bought"
    fitted = cli_json("bandit", "fit", "log.csv", *columns)
    assert fitted["means"] == {"blue": 1, "red": 0}
    valued = cli_json("bandit", "evaluate", "log.csv", *columns, "--policy", fitted["run"])
    assert (valued["ips"]["mean"], valued["supported"]) == (pytest.approx(1), True)
