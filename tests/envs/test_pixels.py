"""Atari and MinAtar, as their own packages have them."""

import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

import playout
from playout.control.host_player import HostPlayer
from playout.envs import sources, vector


def random_path(envs, steps):
    player, count = HostPlayer(envs, (0,), 1, {}), envs.spaces.actions.counts[0]
    player.restart(0)
    return player.collect(
        lambda records, memory, noise: (np.floor(noise * count), memory), steps, player.noise, bool
    )


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_each_successor_is_the_stack_moved_on_a_frame_even_at_the_end_of_a_game(mode):
    env = AtariVectorEnv("breakout", 3, autoreset_mode=mode)
    path, skipped = random_path(vector.adapt(env, borrowed=False), 400)
    assert path.ended.sum() >= 3
    assert (path.successor[0][:, :, :-1] == path.observation[0][:, :, 1:])[~skipped].all()


def test_an_id_gives_the_standard_preprocessing_and_the_true_score():
    with contextlib.closing(sources.resolve("ALE/SpaceInvaders-v5")) as source:
        path, _ = random_path(source.open(2, None, 0), 300)
        assert (source.spaces.stacked, source.max_steps) == (4, 27_000)
    assert path.observation[0].shape == (300, 2, 4, 84, 84)
    assert path.reward.max() >= 5


def test_a_misspelt_game():
    with pytest.raises(playout.PlayoutError, match="Did you mean ALE/Pong-v5"):
        playout.train("dqn", "ALE/Ping-v5")


@pytest.mark.optimised
def test_the_2015_preset_trains_saves_and_acts():
    settings = {"buffer_size": 2000, "learning_starts": 128}
    run = playout.train("dqn", "ALE/Breakout-v5", steps=256, minutes=5, quiet=True, **settings)
    saved = json.loads(Path(run, "config.json").read_text())["settings"]
    assert (saved["optimiser"], saved["hidden"], saved["double"]) == ("rmsprop", [], False)
    assert ["value_loss" in row for row in run.metrics] == [False, True, True, True]
    assert run.policy.act(AtariVectorEnv("breakout", 1).reset()[0][0]) in range(4)


@pytest.mark.optimised
def test_minatar_breakout_is_learned_from_its_pixels():
    run = playout.train("pqn", "minatar-breakout", steps=200_000, rollout_steps=8, quiet=True)
    assert run.score.mean > 4  # random play gets about 0.5
