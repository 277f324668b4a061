"""Scoring a policy on whole episodes."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from playout.control.tally import running_sum
from playout.control.trajectory import CHECKING, Player
from playout.envs.ranges import DRAWN
from playout.maths.intervals import Interval, mean_interval, share_interval
from playout.runs.job import Score, Stop, Verdict

UNDECLARED_LIMIT, SCREEN_LIMIT = 10_000, 500
SCREEN_EPISODES, CONFIRM_EPISODES = 16, 100
CONFIDENCE = 0.99  # stricter than the reported 95%, because a run is tested again and again
SUMMED = {"cost": "cost", "intervened": "interventions"}  # any other note is an episode's last
ZERO_IF_MISSING = ("success", *SUMMED.values())  # once any episode has given it


class Episodes(NamedTuple):
    returns: np.ndarray  # [seeds, episodes]
    steps: int  # that each seed played to get them
    unfinished: int
    notes: Mapping[str, np.ndarray] = {}  # each like `returns`, and NaN where there is none

    def score(self) -> Score:
        means = self.returns.mean(axis=1)
        interval = mean_interval(means if len(means) > 1 else self.returns)
        found = {name: self.measure(name) for name in self.notes if not name.startswith(DRAWN)}
        return Score(
            *interval, self.returns.shape[1], tuple(means.tolist()), self.unfinished,
            measures={name: one.mean for name, one in found.items()},
            intervals={name: one[1:] for name, one in found.items()},
        )  # fmt: skip

    def measure(self, name: str) -> Interval:
        """Over the episodes that gave it. A total is never taken for a share."""
        known = (values := self.notes[name])[~np.isnan(values)]
        shares = name not in SUMMED.values() and np.isin(known, (0, 1)).all()
        return share_interval(known) if shares else mean_interval(known)

    def joined(self, more: "Episodes", axis: int = 1) -> "Episodes":
        """With more episodes or, along axis 0, more seeds."""
        both, notes = (self, more), {}
        for name in {**self.notes, **more.notes}:
            blank = 0 if name in ZERO_IF_MISSING else np.nan
            each = [x.notes.get(name, np.full(x.returns.shape, blank)) for x in both]
            notes[name] = np.concatenate(each, axis)
        returns = np.concatenate([x.returns for x in both], axis)
        return Episodes(returns, self.steps + more.steps, self.unfinished + more.unfinished, notes)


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
    noted: list[list[dict[str, float]]] = [[] for _ in range(seeds)]
    steps = unfinished = restarts = 0
    while owed.any():
        player.restart(*entropy, restarts)
        restarts, stuck = restarts + 1, np.zeros_like(owed, bool)
        carried: dict[str, np.ndarray] = {}
        while owed[~stuck].any():
            ended, length, total, notes = player.play(policy, sample, stop)
            notes = _so_far(notes, ended, carried)
            steps += ended[0].size
            for seed, time, env in np.argwhere(ended | (length == limit)):
                if owed[seed, env] and not stuck[seed, env]:
                    returns[seed].append(float(total[seed, time, env]))
                    noted[seed].append({name: x[seed, time, env] for name, x in notes.items()})
                    if counted:
                        counted(seed, env, int(length[seed, time, env]))
                    owed[seed, env] -= 1
                    stuck[seed, env] = not ended[seed, time, env]
        unfinished += int(stuck.sum())
    return Episodes(np.array(returns), steps, unfinished, _columns(noted))


def _so_far(notes: Any, ended: np.ndarray, carried: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """With each episode's totals in place of its steps' costs. It moves `carried` on."""
    notes = dict(notes)
    for name in SUMMED.keys() & {*notes, *carried}:
        steps = np.nan_to_num(notes.pop(name, np.zeros(ended.shape))).astype(float)
        start = carried.get(name, np.zeros_like(steps[:, 0]))
        sums = notes[SUMMED[name]] = np.array(list(map(running_sum, steps, ended, start)))
        carried[name] = np.where(ended[:, -1], 0, sums[:, -1])
    return notes


def _columns(noted: list[list[dict[str, float]]]) -> dict[str, np.ndarray]:
    columns = {}
    for name in sorted({name for seed in noted for episode in seed for name in episode}):
        column = np.array(
            [[episode.get(name, np.nan) for episode in seed] for seed in noted], float
        )
        if not np.isnan(column).all():
            columns[name] = np.nan_to_num(column) if name in ZERO_IF_MISSING else column
    return columns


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
