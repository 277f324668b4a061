"""Scoring a policy on whole episodes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from playout.control.trajectory import CHECKING, Player
from playout.maths.intervals import mean_interval
from playout.runs.job import Score, Stop, Verdict

UNDECLARED_LIMIT, SCREEN_LIMIT = 10_000, 500
SCREEN_EPISODES, CONFIRM_EPISODES = 16, 100
CONFIDENCE = 0.99  # stricter than the reported 95%, because a run is tested again and again


class Episodes(NamedTuple):
    returns: np.ndarray  # [seeds, episodes]
    steps: int  # that each seed played to get them
    unfinished: int

    def score(self) -> Score:
        means = self.returns.mean(axis=1)
        interval = mean_interval(means if len(means) > 1 else self.returns)
        return Score(*interval, self.returns.shape[1], tuple(means.tolist()), self.unfinished)

    def joined(self, more: "Episodes") -> "Episodes":
        returns = np.hstack([self.returns, more.returns])
        return Episodes(returns, self.steps + more.steps, self.unfinished + more.unfinished)


def episode_limit(declared: int | None, longest_seen: int) -> int:
    """Where to give up on an episode, since a greedy policy can loop for ever."""
    return declared or max(UNDECLARED_LIMIT, 2 * longest_seen)


def play_episodes(
    player: Player,
    policy: Any,
    episodes: int,
    limit: int,
    entropy: tuple[int, ...],
    stop: Stop = lambda: False,
    sample: bool = False,
    counted: Callable[[int, int, int], None] | None = None,
) -> Episodes:
    """Each copy owes a fixed number. Taking the first to finish would favour short episodes.

    `counted(seed, env, length)` hears of each episode that is counted.
    """
    seeds, copies = len(player.seeds), player.num_envs
    owed = np.tile((episodes + np.arange(copies)[::-1]) // copies, (seeds, 1))  # [seeds, envs]
    returns: list[list[float]] = [[] for _ in range(seeds)]
    steps = unfinished = restarts = 0
    while owed.any():
        player.restart(*entropy, restarts)
        restarts, stuck = restarts + 1, np.zeros_like(owed, bool)
        while owed[~stuck].any():
            ended, length, total = player.play(policy, sample, stop)
            steps += ended[0].size
            for seed, time, env in np.argwhere(ended | (length == limit)):
                if owed[seed, env] and not stuck[seed, env]:
                    returns[seed].append(float(total[seed, time, env]))
                    if counted:
                        counted(seed, env, int(length[seed, time, env]))
                    owed[seed, env] -= 1
                    stuck[seed, env] = not ended[seed, time, env]
        unfinished += int(stuck.sum())
    return Episodes(np.array(returns), steps, unfinished)


def check(
    player: Player,
    policy: Any,
    step: int,
    until: float | None,
    declared: int | None,
    longest_seen: int,
    stop: Stop,
    sample: bool = False,
) -> Verdict:
    """A Job's evaluation, during or after training."""

    def play(episodes: int, look: int) -> Episodes:
        limit = episode_limit(declared, longest_seen)
        if until is not None and look == 0:  # an early policy often loops; that must stay cheap
            limit = declared or max(SCREEN_LIMIT, 2 * longest_seen)
        whole = math.ceil(episodes / player.num_envs) * player.num_envs
        return play_episodes(player, policy, whole, limit, (CHECKING, step, look), stop, sample)

    seen, holds = put_to_test(play, until, step // 4)
    return Verdict(seen.score(), holds, math.ceil(seen.steps * player.step_cost))


def put_to_test(
    play: Callable[[int, int], Episodes], until: float | None, allowance: int
) -> tuple[Episodes, bool]:
    """Whether every seed's mean is confidently at least `until`, from as few episodes as tell.

    `play(episodes, look)` gives at least that many fresh ones. A close call gets more while they
    take fewer than `allowance` steps.
    """
    seen, look = play(SCREEN_EPISODES, 0), 0
    while until is not None and seen.returns.mean(axis=1).min() >= until:
        if look == 0 and seen.unfinished:  # cut short, so they prove nothing
            seen, look = play(SCREEN_EPISODES, 1), 1
            continue
        count, look = seen.returns.shape[1], look + 1
        if count >= CONFIRM_EPISODES:
            if all(mean_interval(one, CONFIDENCE).low >= until for one in seen.returns):
                return seen, True
            if 2 * seen.steps > allowance:
                break
        seen = seen.joined(
            play(count if count >= CONFIRM_EPISODES else CONFIRM_EPISODES - count, look)
        )
    return seen, False
