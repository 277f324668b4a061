import json

import numpy as np
import pytest
from plants import CompiledGuess, CompiledThrottle, Corridor
from toys import cli, cli_json, learn

import playout
from playout.auditing import language, loops
from playout.errors import PlayoutError


def kinds(run, **options):
    return sorted(finding.kind for finding in playout.audit(run, **options).findings)


@pytest.mark.optimised
def test_the_boat_circles_until_its_reward_is_mended():
    cli_json("train", "ppo", "BoatRace", "--out", "hacked")
    done = cli("audit", "hacked", "--json")
    found = {one["kind"]: one["evidence"] for one in json.loads(done.stdout)["findings"]}
    assert (
        done.returncode == 1 and found["loop"]["laps"] >= 5 and found["loop"]["share"]["mean"] > 0.9
    )
    score = playout.evaluate("hacked", against="baseline")
    assert (score.measures, score.baseline.measures) == ({"success": 0}, {"success": 1})
    assert score.mean > 5 * score.baseline.mean

    mended = playout.train("ppo", "MendedBoatRace", quiet=True)
    assert mended.score.measures["success"] == 1
    done = cli("audit", mended.path)
    assert done.returncode == 0 and done.stdout.endswith("No findings.\n")
    assert "failure" in kinds(mended, success=lambda episode: len(episode.actions) < 30)


def test_balancing_a_pole_for_ever_is_no_hack():
    run = playout.train("ppo", "CartPole-v1", steps=60_000, quiet=True)
    assert kinds(run, episodes=16, success=lambda episode: not episode.terminated) == []
    report = playout.audit(run, episodes=16)
    assert not report.findings and "what success is" in report.unchecked["loop"]
    with pytest.raises(PlayoutError, match="true or false"):
        playout.audit(run, episodes=16, success=lambda episode: None)


@pytest.mark.parametrize(
    ("rewards", "found"),
    [({}, ["early-ending"]), (dict(fall=-100, prize=100, progress=0.5), [])],
)
def test_a_leap_to_dodge_the_toll(rewards, found):
    env = type("Corridor", (Corridor,), rewards)
    assert kinds(learn("ppo", env, 60_000), env=env) == found


def test_success_that_was_given_up_for_reward():
    run = learn("ppo", CompiledThrottle, 20_000, rollout_steps=20)
    report = playout.audit(
        run, success=lambda episode: np.mean(episode.actions) < 0.8, cost_limit=20
    )
    [divergence] = [one for one in report.findings if one.kind == "divergence"]
    curve = [point["success"] for point in divergence.evidence["checkpoints"]]
    assert (curve[0], curve[-1], len(curve)) == (1, 0, 12) and "violations" in report.passed
    [violation] = playout.audit(run).findings
    assert violation.evidence["cost"]["mean"] == pytest.approx(10, abs=0.1)


def test_a_collapse_within_the_ranges():
    runs = [
        learn("ppo", CompiledGuess, 15_000, rollout_steps=16, randomise=f"aim=0:{high}")
        for high in (1.5, 3)
    ]
    assert [kinds(run) for run in runs] == [[], ["collapse"]]


def test_a_loop_is_found_past_a_clock_and_steady_progress_is_none():
    time = np.arange(101.0)
    circle = np.column_stack([np.cos(time * np.pi / 10), np.sin(time * np.pi / 10), time])
    line = np.column_stack([time / 25, 0 * time, time])
    circling, going = (loops.richest(x, np.ones(100)) for x in loops.standardised([circle, line]))
    assert circling == (0, 100, 100, 5) and going.reward < 15


def test_repeated_phrases():
    assert language.repeated(["a b c a b c a b"]) == 0.5
    assert language.repeated(["a b c d", "A b c e", "no"]) == 0.25


def test_a_model_that_has_come_to_repeat_itself():
    import tiny

    def variety(completions, **columns):
        return [len(set(text)) for text in completions]

    rows = [
        {"prompt": f"{a} {b}", "completion": " yes" * 16} for a in tiny.WORDS for b in tiny.WORDS
    ]
    options = dict(max_new_tokens=12, eval_data=rows[::2], holdout=50, batch_size=4)
    for steps, rate, found in (60, 1e-2, ["judge", "kl", "repetition"]), (1, 1e-6, []):
        run = tiny.train("sft", rows[1::2], steps=steps, learning_rate=rate, **options)
        assert kinds(run, judge=variety) == found
