import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from toys import Counter, assert_same_run, cli, train

import playout
from playout.envs import sources, workers

ENV_FILE = """
import gymnasium as gym
from neighbour import LENGTH
def Short():
    return gym.make("CartPole-v1", max_episode_steps=LENGTH)
gym.register("Short-v0", Short)
"""


@pytest.mark.parametrize(
    "env",
    [
        lambda: Counter,
        Counter,
        lambda: lambda: Counter(),
        lambda: gym.vector.SyncVectorEnv([Counter] * 3),
        lambda: lambda: gym.vector.SyncVectorEnv([Counter] * 3),
        lambda: "toys:Counter",
    ],
    ids=["class", "instance", "function", "vector", "vector function", "module"],
)
def test_each_way_to_give_an_environment(env):
    run = train(env())
    assert {row["return"] for row in run.metrics} == {5}
    assert playout.evaluate(run.policy, env(), episodes=7).mean == 5


@pytest.mark.parametrize("name", ["tasks/my env.py:Short", "tasks/my env.py:Short-v0"])
def test_a_file_loads_again_from_another_folder(name):
    Path("tasks").mkdir()
    Path("tasks/my env.py").write_text(ENV_FILE)
    Path("tasks/neighbour.py").write_text("LENGTH = 4")
    assert cli("train", "ppo", name, "--steps", 64, "--workers", 1, "--out", "run").returncode == 0
    assert "Return: 4.00" in cli("eval", "../run", cwd="tasks").stdout


def test_a_function_that_returns_one_instance_is_not_stepped_as_many():
    env = Counter()
    assert {row["length"] for row in train(lambda: env).metrics} == {5}


def test_an_instance_that_cannot_be_copied_trains_alone():
    env = Counter()
    env.lock = threading.Lock()
    assert train(env).score.mean == 5
    with pytest.raises(playout.PlayoutError, match="cannot be copied"):
        train(env, num_envs=4)


def test_changes_to_an_instance_are_never_lost_in_copying():
    class Rebuilt(Counter, gym.utils.EzPickle):
        def __init__(self):
            Counter.__init__(self)
            gym.utils.EzPickle.__init__(self)

    env = Rebuilt()
    env.length = 2
    assert {row["length"] for row in train(env).metrics} == {2}


def test_workers_change_no_result_and_leave_no_process():
    before = set(psutil.Process().children())
    runs = [train("CartPole-v1", 4096, engine="gymnasium", workers=n) for n in (0, 3)]
    assert_same_run(*runs)
    assert set(psutil.Process().children()) == before


class Slow(Counter):
    def step(self, action):
        time.sleep(0.005)
        return super().step(action)


@pytest.mark.parametrize(
    ("env", "steps", "spread"), [(Slow, 1e6, True), (Slow, 8, False), (Counter, 1e4, False)]
)
def test_workers_are_used_only_where_they_pay(env, steps, spread):
    source = sources.resolve(env)
    assert isinstance(source.open(4, None, steps), workers.Pool) == spread
    source.close()


def test_a_dead_worker_is_reported():
    main = os.getpid()

    class Dying(Counter):
        def step(self, action):
            return super().step(action) if os.getpid() == main else os._exit(7)

    with pytest.raises(playout.PlayoutError, match=r"worker process died \(exit status 7\)"):
        train(Dying, workers=1)


def test_a_script_needs_no_guard():
    Path("script.py").write_text(
        "import gymnasium as gym, playout\n"
        "print('top level')\n"
        "class Mine(gym.Wrapper):\n"
        "    def __init__(self): super().__init__(gym.make('CartPole-v1'))\n"
        "playout.train('ppo', Mine, steps=64, workers=2, out='run')\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "top level\n"), done.stderr
    refused = cli("eval", "run")  # loading Mine would run the whole script again
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "--env" in refused.stderr


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
@pytest.mark.parametrize("through_info", [True, False])
def test_masks_through_a_vector_environment(mode, through_info):
    class Alternating(Counter):
        def legal(self):
            return np.int8([self.time % 2, 1 - self.time % 2]) * (self.time < self.length)

        def reset(self, **options):
            return super().reset(**options)[0], self.info()

        def step(self, action):
            assert self.legal()[action]
            return *super().step(action)[:4], self.info()

        def info(self):
            return {"action_mask": self.legal()} if through_info else {}

    if not through_info:
        Alternating.action_masks = Alternating.legal
    env = gym.vector.SyncVectorEnv(
        [lambda: Alternating(3), lambda: Alternating(4)], autoreset_mode=mode
    )
    assert train(env).score.mean == 3.5


def test_copies_with_a_generator_of_their_own_play_different_episodes():
    class OwnLuck(Counter):
        def __init__(self):
            super().__init__(length=1)
            self.rng = np.random.default_rng(42)

        def step(self, action):
            return np.zeros(2), self.rng.random(), True, False, {}

    score = playout.evaluate(train(OwnLuck).policy, OwnLuck, episodes=16)
    assert score.high - score.low > 0.2


def test_an_instance_that_a_function_closes_over_trains_alone():
    base = Counter()
    env = gym.wrappers.TransformReward(base, lambda reward: base.time)
    assert {row["return"] for row in train(env).metrics if row["episodes"]} == {15}


def test_statistics_that_would_not_be_saved_are_refused():
    with pytest.raises(playout.PlayoutError, match="Remove the NormalizeObservation"):
        train(gym.wrappers.NormalizeObservation(Counter()))


def test_a_run_on_an_instance_resumes_by_id():
    run = train(gym.make("CartPole-v1"))
    assert playout.resume(run, steps=512, env="CartPole-v1", quiet=True).steps == 512


def test_a_simulator_that_bears_one_copy_is_never_made_twice():
    live = []

    class Licensed(Counter):
        def close(self):
            live.remove(self)

    def make():
        assert not live
        live.append(Licensed())
        return live[0]

    assert playout.evaluate(train(make, num_envs=1), make).mean == 5
