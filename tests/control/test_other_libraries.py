import gymnasium as gym
import numpy as np
import plants
import pytest
import toys
from gymnasium.utils.env_checker import check_env

import playout
import playout.gym


def test_stable_baselines3_evaluates_a_policy_with_memory():
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    run = toys.learn("ppo", toys.HostCue, 30_000, frame_stack=4, rollout_steps=32)
    returns, _ = evaluate_policy(run.policy, make_vec_env(toys.HostCue, 3, seed=0), 30)
    assert returns == 1  # guessing gets 0.5

    policy, env = playout.load(run), toys.HostCue()
    for seed in range(6):  # as users write it, with the state dropped
        observation, ended = env.reset(seed=seed)[0], False
        policy.reset()
        while not ended:
            observation, reward, ended, *_ = env.step(
                policy.predict(observation, deterministic=True)[0]
            )
        assert reward == 1


def test_predict_keeps_masks_and_each_copys_filters():
    table = playout.train("q-learning", "Taxi-v4", steps=1000, quiet=True).policy
    masks = np.eye(6)[[4, 1, 5]]
    assert table.predict(np.array([1, 2, 3]), action_masks=masks)[0].tolist() == [4, 1, 5]
    assert table.predict(7, action_masks=masks[0])[0].shape == ()

    limits = dict(action_low=0.1, max_change=0.05, residual=0.01, controller=lambda _: [0.3])
    policy, seen = (
        toys.train(plants.Echo, **limits).policy,
        np.zeros((2, *plants.Echo.observation_space.shape)),
    )
    _, state = policy.predict(seen)
    actions, _ = policy.predict(seen, state, np.array([False, True]))
    assert actions[:, 0] == pytest.approx([0.2, 0.15])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["BoatRace", "cliff", "gambler", "minatar-breakout"])
def test_built_in_environments_pass_gymnasiums_checker(name):
    check_env(
        gym.make(f"playout.gym:playout/{name}-v0").unwrapped, skip_render_check=name != "BoatRace"
    )


def test_a_registered_environment_is_the_built_in_one():
    env = gym.make("playout/MendedBoatRace-v0")
    observation, total, ended = env.reset(seed=0)[0], 0, False
    while not ended:
        observation, reward, ended, _, info = env.step(
            env.unwrapped.source.env.env.baseline(observation)
        )
        total += reward
    assert (total, info["success"], observation[0]) == (pytest.approx(20), 1, 30)
