"""The ring against a plain list of what happened."""

import functools
import types

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium import spaces
from toys import learn

import playout
from playout.control.backend import SHARED, Grid
from playout.control.replay import Replay
from playout.control.trajectory import Trajectory
from playout.envs import sources
from playout.envs.spaces import Spaces

NUMBERS = Spaces(spaces.Box(-np.inf, np.inf, ()), spaces.Discrete(2))


def replay_for(spaces=NUMBERS, prioritised=False, **settings):
    usual = {"num_envs": 1, "gamma": 0.5, "n_steps": 1, "frame_stack": 1, "buffer_size": 100}
    return Replay(spaces, types.SimpleNamespace(**usual | settings), prioritised)


def path_of(entries):
    """From [time][env] of (observation, successor, first, terminated). The reward is the frame."""
    seen, later, first, terminated = (
        np.array([[entry[i] for entry in row] for row in entries]) for i in range(4)
    )
    seen, later = np.float32(seen), np.float32(later)
    reward = seen.reshape(*first.shape, -1)[..., -1]
    blank = Trajectory(*[None] * len(Trajectory._fields))
    return blank._replace(
        observation=(seen,), successor=(later,), first=first, terminated=terminated, reward=reward,
        action=np.zeros((*first.shape, 1), "f"),
    )  # fmt: skip


def filled(replay, rounds):
    add = Grid().spread(replay.add, SHARED, SHARED)
    ring = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), replay.layout())
    return functools.reduce(lambda held, path: add(*held, path), rounds, (ring, replay.start()))


def drawn(replay, ring, marks, progress=1.0):
    def sample(ring, marks):
        draws = replay.draw(ring, marks, jax.random.key(0), (1, 4000), progress)
        return replay.batch(ring, jax.tree.map(lambda x: x[0], draws))

    batch = jax.device_get(Grid().spread(sample, SHARED, SHARED)(ring, marks))
    return jax.tree.map(lambda x: x[batch.weight > 0], batch)


TWO_EPISODES = [[(0, 1, True, False)], [(1, 2, False, False)]]
TWO_EPISODES += [[(10, 11, True, False)], [(11, 12, False, False)]]


@pytest.mark.parametrize("steps", [1, 4])
def test_truncated_episodes_give_exactly_their_own_transitions(steps):
    replay = replay_for(rollout_steps=steps)
    rounds = [path_of(TWO_EPISODES[i : i + steps]) for i in range(0, 4, steps)]
    batch = drawn(replay, *filled(replay, rounds))
    pairs, counts = np.unique(
        np.c_[batch.observation[0], batch.successor[0]], axis=0, return_counts=True
    )
    assert pairs.tolist() == [[0, 1], [1, 2], [10, 11], [11, 12]]
    np.testing.assert_allclose(counts / counts.sum(), 0.25, atol=0.03)
    assert set(batch.discount) == {0.5}


def random_episodes(rng, count, frames, start):
    entries, number = [], start
    while len(entries) < count:
        stack = list(range(number, number + frames))  # nothing is assumed of the padding
        length, terminates = rng.integers(1, 8), rng.random() < 0.5
        for t in range(length):
            later = [*stack[1:], stack[-1] + 1]
            entries.append((stack, later, t == 0, terminates and t == length - 1))
            stack = later
        number = stack[-1] + 1
    return entries[:count]


@pytest.mark.parametrize(
    ("frames", "n_steps", "steps", "prioritised"),
    [(1, 3, 5, False), (3, 1, 1, True), (4, 4, 6, False)],
)
def test_every_draw_is_something_that_happened(frames, n_steps, steps, prioritised):
    rng, total = np.random.default_rng(frames), 300
    histories = [random_episodes(rng, total, frames, start) for start in (1, 10_001)]
    right = {}
    for history in histories:
        for t, entry in enumerate(history):
            run = [entry]
            while len(run) < n_steps and t + len(run) < total and not history[t + len(run)][2]:
                run.append(history[t + len(run)])
            reward = sum(0.5**i * one[0][-1] for i, one in enumerate(run))
            discount = 0 if run[-1][3] else 0.5 ** len(run)
            right[tuple(entry[0])] = (t, reward, discount, run[-1][1] if discount else None)

    replay = replay_for(
        num_envs=2,
        frame_stack=frames,
        n_steps=n_steps,
        rollout_steps=steps,
        prioritised=prioritised,
    )
    rounds = [
        path_of(list(zip(*histories, strict=True))[i : i + steps]) for i in range(0, total, steps)
    ]
    if frames == 1:
        rounds = [
            p._replace(observation=(p.reward,), successor=(p.successor[0][..., 0],)) for p in rounds
        ]
    batch, times = drawn(replay, *filled(replay, rounds)), set()
    for seen, reward, discount, later in zip(
        batch.observation[0], batch.reward, batch.discount, batch.successor[0], strict=True
    ):
        time, *rest = right[tuple(np.ravel(seen))]
        assert rest == [reward, discount, np.ravel(later).tolist() if discount else None]
        times.add(time)
    assert times == set(range(min(times), total))  # the latest, with no holes
    assert 50 // (frames + 1) <= len(times) <= 50


def test_priorities_tilt_the_draws_and_the_weights_undo_it():
    replay = replay_for(rollout_steps=4, prioritised=True)
    ring, marks = filled(replay, [path_of(TWO_EPISODES)])
    row = np.flatnonzero(np.asarray(ring.frame[0]) == 10)
    place = types.SimpleNamespace(row=row, env=0 * row)
    batch = drawn(replay, replay.reprioritised(ring, place, np.float32([7 ** (1 / 0.6)])), marks)
    favoured = batch.observation[0] == 10
    assert favoured.mean() == pytest.approx(0.7, abs=0.01)
    assert np.average(favoured, weights=batch.weight) == pytest.approx(0.25, abs=0.01)


class Screen(gym.Env):
    observation_space, action_space = spaces.Box(0, 255, (84, 84), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros((84, 84), np.uint8), {}


def stacked_screen():
    return gym.wrappers.TimeLimit(gym.wrappers.FrameStackObservation(Screen(), 4), 100)


@pytest.mark.parametrize(("env", "frames"), [(Screen, 4), (stacked_screen, 1), ("ALE/Pong-v5", 1)])
def test_a_million_stacks_of_frames_take_7_gb(env, frames):
    settings = {"num_envs": 4, "rollout_steps": 16, "frame_stack": frames, "buffer_size": 10**6}
    assert 7.0e9 < replay_for(sources.resolve(env).spaces, **settings).bytes < 7.15e9


def test_a_wrapper_that_might_skip_frames_is_not_taken_for_a_stack():
    assert sources.resolve(gym.wrappers.MaxAndSkipObservation(stacked_screen())).spaces.stacked == 1


def test_replay_too_big_for_the_machine_is_refused():
    with pytest.raises(playout.PlayoutError, match=r"Replay.* Lower the buffer_size"):
        learn("dqn", Screen, 1000, buffer_size=10**9, workers=0)
