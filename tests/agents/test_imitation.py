"""Cloning, DAgger, recording and fine-tuning."""

import shutil
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import polars as pl
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from judge import Batteries, Boiler, Scheduling
from minari.data_collector import EpisodeBuffer
from toys import Counter, HostCue, OneStep, cli, cli_json, learn, train

import playout
from playout.agents.imitation import files
from playout.envs import sources
from playout.envs.spaces import Spaces

NOTHING = spaces.Discrete(1)
PAIR = Spaces(spaces.Box(-10, 10, (2,)), spaces.Discrete(3, start=5))


def one_state(actions, pay):
    env = OneStep(NOTHING, spaces.Discrete(max(actions) + 1), pay)
    shown = {"observations": [0] * len(actions), "actions": actions}
    return env, playout.clone(shown, env, hidden=(8,), quiet=True)


def test_0_0_0_1_is_cloned_as_three_to_one_and_ppo_starts_from_that():
    env, run = one_state([0, 0, 0, 1], lambda o, a: a)
    np.testing.assert_allclose(run.policy.probabilities(0), [0.75, 0.25], atol=2e-3)
    unmoved = playout.train("ppo", env, init=run, steps=256, learning_rate=0, quiet=True)
    np.testing.assert_allclose(unmoved.policy.probabilities(0), run.policy.probabilities(0))
    with pytest.raises(playout.PlayoutError, match="learned no values"):
        run.policy.value(0)


def test_fine_tuning_with_a_kl_term_finds_the_regularised_optimum():
    env, run = one_state([0] * 4 + [1] * 3 + [2] * 2 + [3], lambda o, a: [1, 2, 0, 3][a])
    settings = {"init": run, "steps": 80_000, "learning_rate": 3e-3, "quiet": True}
    held = playout.train("ppo", env, kl_weight=0.5, **settings)
    right = [0.0494, 0.2735, 0.0033, 0.6738]
    np.testing.assert_allclose(held.policy.probabilities(0), right, atol=0.03)
    assert playout.train("ppo", env, **settings).policy.probabilities(0)[3] > 0.97

    shutil.rmtree(run)  # the reference is in the checkpoint
    more = playout.resume(held, env=env, steps=100_000, quiet=True)
    np.testing.assert_allclose(more.policy.probabilities(0), right, atol=0.03)


def test_ppo_improves_on_a_copy_of_a_wrong_expert():
    env = OneStep(spaces.Discrete(4), spaces.Discrete(3), lambda o, a: a == o % 3)
    copy = playout.train("dagger", env, expert=lambda o: 0, steps=1000, labels=200, quiet=True)
    run = playout.train("ppo", env, init=copy, steps=60_000, quiet=True)
    assert [run.policy.act(o) for o in range(4)] == [0, 1, 2, 0]


def test_sac_is_held_near_its_start():
    def aiming(at):
        return OneStep(NOTHING, spaces.Box(-1, 1, (1,)), lambda o, a: -((a[0] - at) ** 2))

    start = learn("sac", aiming(0.5), 6000)
    ends = [learn("sac", aiming(-0.5), 6000, init=start, kl_weight=k) for k in (0, 20)]
    np.testing.assert_allclose([run.policy.act(0)[0] for run in ends], [-0.5, 0.5], atol=0.1)


def test_action_values_carry_over_between_dqn_and_pqn():
    env = OneStep(NOTHING, spaces.Discrete(3), lambda o, a: 100 * (a == 1))
    start = learn("pqn", env, 6000, rollout_steps=4)
    run = playout.train("dqn", env, init=start, steps=2000, learning_rate=0, quiet=True)
    assert (run.policy.act(0), run.policy.value(0)) == (1, pytest.approx(100, abs=1))


def test_a_run_that_cannot_be_started_from_is_refused():
    run = train(Counter)
    for algorithm, env, settings, message in [
        ("dqn", Counter, {}, "dqn cannot go on from. Use ppo or a2c or reinforce"),
        ("a2c", Counter, {"hidden": (64,)}, r"hidden is \[16\] in"),
        ("ppo", "CartPole-v1", {}, "trained for the observation space"),
    ]:
        with pytest.raises(playout.PlayoutError, match=message):
            playout.train(algorithm, env, init=run, **settings)


def test_record_then_clone_from_the_command_line():
    playout.train("ppo", "CartPole-v1", until=475, out="teacher", quiet=True)
    cli_json("eval", "teacher", "--episodes", 10, "--record", "shown.csv")
    assert cli_json("clone", "shown.csv", "CartPole-v1")["score"]["mean"] >= 475
    again = cli("eval", "teacher", "--record", "shown.csv")
    assert (again.returncode, "never overwritten" in again.stderr) == (2, True)


@pytest.mark.parametrize("make", [Scheduling, Batteries, Boiler, "gambler"])
def test_what_is_recorded_is_what_was_scored_and_reads_back(make):
    policy, space = train(make).policy, sources.resolve(make).spaces
    score = playout.evaluate(policy, make, 21, record="a.npz")
    playout.evaluate(policy, make, 21, record="a.csv")
    saved = np.load("a.npz")
    assert saved["episode"].max() == 20
    assert saved["reward"].sum() / 21 == pytest.approx(score.mean, rel=1e-5)
    one, other = files.read("a.npz", space), files.read("a.csv", space)
    for ours, theirs in zip(
        [*one.observation, one.mask, one.action, one.age],
        [*other.observation, other.mask, other.action, other.age],
        strict=True,
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    greedy = policy.raw_actions(one.observation, one.mask if space.masked else None, None)
    np.testing.assert_allclose(one.action, greedy, atol=1e-5)


def test_steps_spent_on_resets_are_not_recorded():
    uneven = SyncVectorEnv([lambda: Counter(2), lambda: Counter(30)])
    playout.evaluate(train(Counter).policy, uneven, 4, record="a.npz")
    assert np.load("a.npz")["observation"][:, 0].tolist() == [0, 1, 0, 1, *range(30), *range(30)]


@pytest.mark.parametrize(
    "text",
    [
        "observation_0,observation_1,action\n1.5,2,5\n-3,4,7\n",
        "Monday's run\n\nAction;Obs 2;Obs 1\n5;2;1,5\n;;\n7;4;-3\n",
        "obs[0],obs[1],act,reward\n1.5,2,5,0\n-3,4,7.0,1\n",
        ",Speed (m/s),Angle,Action,Reward,next_speed\n0,1.5,2,5,0,1\n1,-3,4,7,1,1\n",
        "Cart,Pole\nspeed,speed,action\n1.5,2,5\n-3,4,7\n",
        'state,action,next_state\n"[1.5, 2]",5,x\n[-3.  4.],7,y\n',
    ],
)
def test_tables_as_people_save_them(text):
    Path("shown.csv").write_text(text)
    shown = files.read("shown.csv", PAIR)
    assert (shown.observation[0].tolist(), shown.action.tolist()) == (
        [[1.5, 2], [-3, 4]],
        [[0], [2]],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("obs_0,obs_1,action\n1,2,5\n1,2,2\n", "row 3: action is outside its space"),
        ("obs_0,obs_1,action\n1,2,5.5\n", "row 2: action is outside its space"),
        ("obs_0,obs_1,action\n1,,5\n", "row 2: obs_1 is empty"),
        ("obs_0,action\n1,5\n", r"observation has shape \(1, 1\)"),
        ("a,b,c,action\n1,2,3,5\n", "has 2 number.*'a', 'b', 'c'"),
        ("obs_0,obs_1\n1,2\n", "no header row with the columns action"),
        ('obs,action\n"[1, 2]",5\n"[1]",5\n', "row 3: obs is '.1.', not a list of 2"),
    ],
)
def test_a_bad_table_is_named_by_its_row(text, message):
    Path("shown.csv").write_text(text)
    with pytest.raises(playout.PlayoutError, match=message):
        files.read("shown.csv", PAIR)


def test_bad_arrays_are_named():
    seen, box = np.zeros((2, 2)), Spaces(PAIR.observation_space, spaces.Box(0, 1, (1,)))
    pixels = Spaces(spaces.Box(0, 255, (2,), np.uint8), PAIR.action_space)
    masked = Spaces(PAIR.observation_space, PAIR.action_space, True)
    for space, arrays, message in [
        (PAIR, {"obs": seen, "acts": np.array([5, {}])}, "Python objects"),
        (PAIR, {"obs": seen[:1], "acts": [5, 5]}, r"shape \(1, 2\), but 2 step"),
        (PAIR, {"frames": seen, "acts": [5, 5]}, "no 'observation'. It has 'frames', 'acts'"),
        (PAIR, {"obs": [[0, 0], [0, np.nan]], "acts": [5, 5]}, "index 1: observation is NaN"),
        (box, {"obs": seen, "acts": [0.5, 40]}, "index 1: action is outside its space"),
        (pixels, {"obs": seen + 0.4, "acts": [5, 5]}, "index 0: observation must be whole"),
        (masked, {"obs": seen, "acts": [5, 6], "masks": [[1, 0, 1]] * 2}, "1: the mask forbids"),
    ]:
        np.savez("shown.npz", **arrays)
        with pytest.raises(playout.PlayoutError, match=message):
            files.read("shown.npz", space)


def test_parts_with_alike_names_stay_apart():
    box = spaces.Box(0, 9, (2,))
    seen = spaces.Dict({"q": box, "Q": box, "q2": box})
    env = OneStep(seen, spaces.Discrete(2), lambda o, a: 0)
    policy, space = train(env).policy, Spaces(seen, env.action_space)
    for name in ("a.npz", "a.csv"):
        playout.evaluate(policy, env, 3, record=name)
        for key, part in zip(("Q", "q", "q2"), files.read(name, space).observation, strict=True):
            np.testing.assert_allclose(part, np.load("a.npz")[f"observation.{key}"])


def test_cloning_resumes_only_on_the_same_demonstrations():
    np.savez("shown.npz", obs=[[0, 0], [1, 1]], acts=[0, 1])
    run = playout.clone("shown.npz", Counter, steps=1, quiet=True)
    assert playout.resume(run, steps=50_000, quiet=True).policy.act([1, 1]) == 1
    np.savez("shown.npz", obs=[[0, 0], [1, 1]], acts=[1, 1])
    with pytest.raises(playout.PlayoutError, match="has changed since"):
        playout.resume(run, steps=100_000)


def test_fine_tuning_can_use_a_number_that_never_varied_in_the_demonstrations():
    env = OneStep(spaces.Box(0, 100, (1,)), spaces.Discrete(2), lambda o, a: a == (o[0] > 50))
    start = playout.clone({"obs": [0, 0], "acts": [0, 1]}, env, steps=1, quiet=True)
    run = playout.train("ppo", env, init=start, steps=30_000, learning_rate=3e-3, quiet=True)
    assert [run.policy.act([x]) for x in (30, 70)] == [0, 1]


def test_the_expert_is_not_asked_about_ended_episodes_or_given_a_mask_unasked():
    def first_waiting(observation, skip=0):
        return np.flatnonzero(observation["waiting"])[skip]

    vector = SyncVectorEnv([Scheduling] * 4)
    run = playout.train("dagger", vector, expert=first_waiting, steps=100, labels=100, quiet=True)
    assert run.policy.act(Scheduling().reset(seed=0)[0], np.ones(6)) == 0


def test_episodes_that_are_interleaved_or_only_flagged():
    rows = {"obs_0": [0, 10, 1, 11], "obs_1": [0] * 4, "action": [5] * 4}
    mixed = files.read(pl.DataFrame(rows | {"episode": list("abab")}), PAIR)
    assert mixed.at(np.arange(4), 2)[0][0][..., 0].tolist() == [[0, 0], [0, 1], [10, 10], [10, 11]]
    flagged = files.read(pl.DataFrame(rows | {"done": [False, False, True, False]}), PAIR)
    assert flagged.age.tolist() == [0, 1, 2, 0]
    with pytest.raises(playout.PlayoutError, match="where episodes start"):
        playout.clone({"obs": [[0, 0]], "action": [1]}, Counter, frame_stack=2)


@pytest.mark.filterwarnings("ignore:.*is set to None|.*env_spec")
@pytest.mark.parametrize("form", ["hdf5", "arrow"])
def test_a_minari_data_set_by_id_or_folder(form, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))
    seen = spaces.Dict(at=spaces.Box(0, 99, (1,)))
    episodes = [
        EpisodeBuffer(
            observations={"at": np.float32([[first], [first + 1], [first + 2]])},
            actions=np.array([1, 0]), rewards=[0, 1], terminations=[0, 1], truncations=[0, 0],
        )
        for first in (0, 10)
    ]  # fmt: skip
    minari.create_dataset_from_buffers(
        "mine/walk-v0",
        episodes,
        observation_space=seen,
        action_space=spaces.Discrete(2),
        data_format=form,
    )
    for where in ("mine/walk-v0", "sets/mine/walk-v0/data"):
        shown = files.read(files.absolute(where), Spaces(seen, spaces.Discrete(2)))
        assert shown.observation[0].ravel().tolist() == [0, 1, 10, 11]
        assert (shown.action.ravel().tolist(), shown.age.tolist()) == ([1, 0, 1, 0], [0, 1, 0, 1])


def test_cloning_continuous_actions_in_their_own_units():
    env = OneStep(spaces.Box(990, 1010, (1,)), spaces.Box(0, 4000, (1,)), lambda o, a: 0)
    pressure = np.linspace(990, 1010, 200)
    run = playout.clone(
        {"obs": pressure, "action": 2000 - 150 * (pressure - 1000)}, env, quiet=True
    )
    np.testing.assert_allclose([run.policy.act([p])[0] for p in (995, 1008)], [2750, 800], atol=25)


def test_cloning_with_stacked_frames():
    cues = np.repeat([1, 0], 4)
    seen = (2 * cues - 1) * (np.arange(8) % 4 == 0)
    shown = {"obs": seen, "action": cues, "episode": 1 - cues}
    assert playout.clone(shown, HostCue, frame_stack=4, quiet=True).score.mean == 1


def test_dagger_learns_smiths_rule_from_asking():
    def smith(observation, mask):
        urgency = observation["penalty"] / observation["minutes"].clip(1)
        return np.argmax(np.where(mask, urgency, -1))

    run = playout.train("dagger", Scheduling, expert=smith, steps=8000, quiet=True)
    assert playout.evaluate(run, episodes=8000).mean == pytest.approx(
        Scheduling().optimum(), rel=0.03
    )


class Ledge(gym.Env):
    """Pays for staying at 0. The start is there, but a policy's own slips lead away from it."""

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.at = self.time = 0
        return 0, {}

    def step(self, action):
        self.at, self.time = int(np.clip(self.at + action, 0, 4)), self.time + 1
        return self.at, float(self.at == 0), False, self.time == 20, {}


def test_dagger_learns_states_that_the_expert_never_visits():
    asked = set()

    def expert(at):
        asked.add(int(at))
        return -1 if at else 0

    settings = {"labels": 200, "updates": 2, "learning_rate": 0.03, "quiet": True}
    playout.train("dagger", Ledge, expert=expert, steps=200, **settings)
    assert asked == {0}
    policy = playout.train("dagger", Ledge, expert=expert, steps=6000, **settings).policy
    assert (policy.act(0), policy.act(1)) == (0, -1)


@pytest.mark.parametrize(
    ("expert", "message"),
    [
        (None, "dagger needs an expert"),
        (lambda o: 1 / 0, "The expert raised ZeroDivisionError"),
        (lambda o: 7, "expert's answer, action is outside its space"),
        (lambda o: (1, None), "In the expert's answer"),
    ],
)
def test_a_bad_expert_is_named(expert, message):
    with pytest.raises(playout.PlayoutError, match=message):
        playout.train("dagger", Counter, expert=expert, quiet=True)
