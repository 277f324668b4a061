"""Scoring a policy on whole episodes."""

import math
from typing import Any, NamedTuple

import numpy as np

from playout.control.collector import Collector
from playout.maths.intervals import mean_interval
from playout.runs.job import Score, Stop

UNDECLARED_LIMIT = 10_000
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
    collector: Collector,
    weights: Any,
    episodes: int,
    limit: int,
    entropy: tuple[int, ...],
    stop: Stop = lambda: False,
    sample: bool = False,
) -> Episodes:
    """Each copy owes a fixed number. Taking the first to finish would favour short episodes."""
    seeds, copies = len(collector.seeds), collector.num_envs
    owed = np.tile((episodes + np.arange(copies)[::-1]) // copies, (seeds, 1))  # [seeds, envs]
    returns: list[list[float]] = [[] for _ in range(seeds)]
    steps = unfinished = restarts = 0
    while owed.any():
        collector.restart(*entropy, restarts)
        restarts, stuck = restarts + 1, np.zeros_like(owed, bool)
        while owed[~stuck].any():
            ended, length, total = collector.play(weights, sample, stop)
            steps += ended[0].size
            for seed, time, env in np.argwhere(ended | (length == limit)):
                if owed[seed, env] and not stuck[seed, env]:
                    returns[seed].append(float(total[seed, time, env]))
                    owed[seed, env] -= 1
                    stuck[seed, env] = not ended[seed, time, env]
        unfinished += int(stuck.sum())
    return Episodes(np.array(returns), steps, unfinished)


def put_to_test(
    collector: Collector,
    weights: Any,
    until: float | None,
    limit: int,
    entropy: tuple[int, ...],
    allowance: int,
    stop: Stop,
) -> tuple[Episodes, bool]:
    """Whether every seed's mean is confidently at least `until`, from as few episodes as tell.

    A close call gets more episodes while they take fewer than `allowance` steps.
    """

    def play(episodes: int, look: int) -> Episodes:
        whole = math.ceil(episodes / collector.num_envs) * collector.num_envs
        return play_episodes(collector, weights, whole, limit, (*entropy, look), stop)

    seen, look = play(SCREEN_EPISODES, 0), 0
    while until is not None and seen.returns.mean(axis=1).min() >= until:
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
