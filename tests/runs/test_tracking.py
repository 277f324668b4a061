from pathlib import Path

import jax
import numpy as np
import pytest
from toys import cli_json, wait_for

import playout
from playout import PlayoutError
from playout.runs import progress


def train(**options):
    return playout.train("q-learning", "cliff", **{"steps": 10_000, "quiet": True} | options)


def test_a_callback_hears_every_row_and_may_end_the_run():
    rows = []
    assert train(callback=rows.append).metrics == rows
    stopped = train(steps=10**7, callback=lambda row: np.int64(row["step"]) < 500_000)
    assert 500_000 <= stopped.steps < 10**7
    assert stopped.score.mean == -13


def test_a_callback_that_raises_loses_nothing():
    with pytest.raises(ZeroDivisionError):
        train(out="run", callback=lambda row: 1 / (row["step"] < 5000))
    rows = []
    assert playout.resume("run", callback=rows.append, quiet=True).metrics == train().metrics
    assert all(row["step"] > 5000 for row in rows)


def test_tensorboard_has_the_whole_log_once_after_a_resume():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (theirs := Path("run/tensorboard/events.out.tfevents.1.mine")).parent.mkdir(parents=True)
    theirs.touch()
    cli_json("train", "q-learning", "cliff", "--steps", 10_000, "--tensorboard", "--out", "run")
    rows = [
        row for row in playout.resume("run", steps=20_000, quiet=True).metrics if "return" in row
    ]
    assert theirs.exists()
    events = EventAccumulator("run/tensorboard").Reload().Scalars("return")
    assert [event.step for event in events] == [row["step"] for row in rows]
    assert [event.value for event in events] == pytest.approx([row["return"] for row in rows])


def test_a_notebook_shows_the_curve_and_names_as_text():
    shown = train(out="<i>run")._repr_html_()
    assert ("<polyline" in shown, "<i>" in shown, "&lt;i&gt;run" in shown) == (True, False, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_settings_file_gives_way_to_what_is_typed(encoding):
    text = 'algorithm = "Q-Learning"\r\n\r\nSteps = 3e3\r\nlearning-rate = 0.5\r\ngamma = 0.5\r\n'
    Path("s.toml").write_text(text, encoding)
    run = train(config="s.toml", gamma=0.9, steps=None)
    assert (run.steps, run.policy.settings.learning_rate, run.policy.settings.gamma) == (
        3000,
        0.5,
        0.9,
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("gamma: 0.5", "not TOML"),
        ("", "no settings"),
        ("gama = 0.5", "Did you mean gamma"),
        ("gamma = 2", "at most 1"),
        ("gamma = 0.5\nGamma = 0.6", "twice"),
        ('algorithm = "ppo"', "for 'ppo'"),
        ("x = " + "[" * 10**5, "not TOML"),
        ("#" * 2**21, "limit"),
    ],
    ids=range(8),
)
def test_a_bad_settings_file_is_refused(text, words):
    Path("s.toml").write_text(text)
    with pytest.raises(PlayoutError, match=words):
        train(config="s.toml")


@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("ppo", "CartPole-v1", dict(steps=100_000)),
        ("dqn", "CartPole-v1", dict(steps=4000, engine="gymnasium")),
        ("alphazero", "tic-tac-toe", dict(steps=20_000)),
    ],
)
def test_nothing_compiles_once_a_run_is_under_way(algorithm, env, settings):
    compiled, counts = [], []

    def heard(event, seconds, **details):
        compiled.extend([details] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(heard)
    try:
        playout.train(algorithm, env, callback=lambda _: counts.append(len(compiled)), **settings)
    finally:
        jax.monitoring.unregister_event_duration_listener(heard)
    assert counts[0] > 0
    assert compiled[counts[0] : counts[-1]] == []


def test_only_the_innermost_voice_speaks(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PLAIN_EVERY", 0)
    with progress.waiting("outer", False), progress.waiting("hushed", True):
        wait_for(lambda: "outer" in capsys.readouterr().err)
        with progress.waiting("inner", False):
            wait_for(lambda: "inner" in capsys.readouterr().err)
            said = []
            wait_for(lambda: said.append(capsys.readouterr().err) or "".join(said).count("|") > 2)
    assert set("".join(said).split()) & {"outer", "inner", "hushed"} == {"inner"}
