"""Episode boundaries. In AB, V(B) = 1 means a time limit was taken for an ending; 4/3, a bootstrap
from the reset observation; 0.8, a reset step that was learned from."""

import dataclasses
import types

import gymnasium as gym
import jax
import jax.numpy as jnp
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from toys import AB, A, B, CompiledAB, Counter, ReusingAB, train

import playout
from playout.control import compiled_collector


def values(env, **settings):
    settings = {"rollout_steps": 15, "num_envs": 4, "learning_rate": 0.01, **settings}
    policy = train(env, 4000, gamma=0.5, **settings).policy
    return pytest.approx((policy.value(A), policy.value(B)), abs=0.03)


@pytest.mark.parametrize("env", [AB, ReusingAB, CompiledAB])
def test_ab(env):
    assert values(env) == (1, 2)


def test_ab_through_workers():
    assert values(ReusingAB, workers=1) == (1, 2)


def test_ab_without_scaling():
    assert values(CompiledAB, scale_observations=False, scale_rewards=False) == (1, 2)


def test_ab_with_resets_too_large_to_draw_in_bulk(monkeypatch):
    monkeypatch.setattr(compiled_collector, "BULK_RESET_BYTES", 0)
    assert values(CompiledAB) == (1, 2)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("env", [AB, ReusingAB])
@pytest.mark.parametrize("copy", [True, False])
def test_ab_in_every_autoreset_mode(env, mode, copy):
    vector = SyncVectorEnv([env] * 4, autoreset_mode=mode, copy=copy)
    SyncVectorEnv([env])  # overwrites the mode in the metadata that the two share
    assert values(vector) == (1, 2)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_ab_in_gymnasiums_own_workers(mode):
    vector = AsyncVectorEnv([ReusingAB] * 2, autoreset_mode=mode, context="spawn")
    assert values(vector, num_envs=2, rollout_steps=31) == (1, 2)
    vector.close()


def test_last_observations_that_cannot_be_recovered_are_refused():
    vector = SyncVectorEnv([ReusingAB] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    with pytest.raises(playout.PlayoutError, match="reuses its observation array"):
        train(gym.wrappers.vector.ClipReward(vector, 0, 1))


@dataclasses.dataclass(frozen=True)
class GymnaxParams:
    max_steps_in_episode: int = 2
    ends_at: int = 99


class GymnaxAB:
    default_params = GymnaxParams()

    def observation_space(self, params):
        return types.SimpleNamespace(low=0, high=1, shape=(1,))

    def action_space(self, params):
        return types.SimpleNamespace(n=1)

    def reset_env(self, key, params):
        return jnp.zeros(1), {"time": 0}

    def step_env(self, key, state, action, params):
        time = state["time"] + 1
        done = (time >= params.max_steps_in_episode) | (time >= params.ends_at)
        return jnp.ones(1), {"time": time}, time > 1, done, {}


class SelfResetting:
    """Like a gymnax wrapper: only `step` may be used, and it resets by itself."""

    def __getattr__(self, name):
        return getattr(GymnaxAB(), name)

    def reset(self, key, params):
        return self.reset_env(key, params)

    def step(self, key, state, action, params):
        *after, reward, done, info = self.step_env(key, state, action, params)
        fresh = list(self.reset_env(key, params))
        return (
            *jax.tree.map(lambda a, b: jnp.where(done, a, b), fresh, after),
            2 * reward,
            done,
            info,
        )


def test_ab_in_gymnax_style():
    assert values(GymnaxAB) == (1, 2)
    assert values(SelfResetting()) == (2, 4)


def test_a_true_ending_on_the_last_allowed_step_is_an_ending():
    assert values((GymnaxAB(), GymnaxParams(ends_at=2))) == (0.5, 1)


class CoinStart(AB):
    def reset(self, **options):
        super().reset(**options)
        self.coin = self.np_random.integers(2)
        return self.show(self.coin), {}

    def step(self, action):
        return self.show(0), self.coin, True, False, {}


class CompiledCoinStart(CompiledAB):
    def reset(self, key, params):
        return playout.Step({"key": key}, jnp.zeros(1))

    def step(self, key, state, action, params):
        return playout.Step(state, jnp.zeros(1), jax.random.bernoulli(state["key"]), True)


@pytest.mark.parametrize("env", [CoinStart, CompiledCoinStart])
def test_every_reset_is_a_fresh_draw(env):
    rows = train(env, 1000, num_envs=1, rollout_steps=50).metrics
    assert sum(row["return"] * row["episodes"] for row in rows) == pytest.approx(500, abs=64)
    assert len({row["return"] for row in rows}) > 3


@pytest.mark.parametrize("mode", AutoresetMode)
def test_evaluation_does_not_favour_short_episodes(mode):
    uneven = SyncVectorEnv([lambda: Counter(1), lambda: Counter(10)], autoreset_mode=mode)
    assert playout.evaluate(train(Counter).policy, uneven, episodes=4).mean == 5.5


def test_evaluation_gives_up_on_an_endless_episode_and_says_so():
    score = playout.evaluate(train(Counter).policy, Counter(-1), episodes=3, max_steps=60)
    assert (score.mean, score.episodes, score.unfinished) == (60, 3, 3)


def test_episodes_longer_than_a_round_are_logged_whole():
    rows = train(lambda: Counter(37), 400, num_envs=2, rollout_steps=10).metrics
    assert {(row["return"], row["length"]) for row in rows if row["episodes"]} == {(37, 37)}
    assert sum(row["episodes"] for row in rows) == 10


def test_a_state_that_becomes_a_float_only_later_is_not_rounded():
    class Lagging(CompiledAB):
        max_steps = 3

        def reset(self, key, params):
            return playout.Step((0, 0), jnp.zeros(1))

        def step(self, key, state, action, params):
            return playout.Step((state[0] + 0.5, state[0]), jnp.zeros(1), reward=state[1])

    assert train(Lagging).score.mean == 0.5


@pytest.mark.parametrize("vector", [False, True])
def test_a_counter_may_pass_its_space_in_a_terminal_state(vector):
    class Days(Counter):
        observation_space = gym.spaces.Discrete(5, dtype="int32")

        def reset(self, **options):
            return 0, super().reset(**options)[1]

        def step(self, action):
            return self.time + 1, *super().step(action)[1:]

    env = SyncVectorEnv([Days] * 2) if vector else Days
    assert playout.evaluate(train(env).policy, env).mean == 5
