"""Steps environments that run in Python, under any function that picks actions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from playout.control.tally import Flaws, moment, running_sum
from playout.control.trajectory import GREEDY, Endings, Memory, Trajectory, blank_for, cleared
from playout.envs.host import EnvFault, HostEnvs, parts_in
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.runs.job import Stop, Stopped

PLAY_STEPS = 25

# (records, memory, noise) -> (raw actions, memory)
Act = Callable[[np.ndarray, Memory, np.ndarray], tuple[np.ndarray, Memory]]


class HostPlayer:
    """Copies lie side by side as [seeds * num_envs]."""

    step_cost = 0.8

    def __init__(
        self, envs: HostEnvs, seeds: tuple[int, ...], noise_size: int, blank: Memory
    ) -> None:
        self.blank = blank
        self.envs, self.seeds, self.num_envs = envs, seeds, envs.count // len(seeds)
        self.noise_size, self.flaws = noise_size, Flaws(envs.spaces, envs.source_line)

    def restart(self, *entropy: int) -> None:
        self.rng = np.random.default_rng([*self.seeds, *entropy])
        self.length = np.zeros(self.envs.count, np.int32)
        self.total = np.zeros(self.envs.count)
        self.memory = blank_for((self.envs.count,), self.blank)
        try:
            self.latest = self.envs.reset(int(self.rng.integers(2**30)))
        except EnvFault as fault:
            raise PlayoutError(f"At reset, {fault}") from fault.__cause__

    def play(self, policy: Any, sample: bool, stop: Stop) -> Endings:
        path, _ = self.collect(policy, PLAY_STEPS, self.draws(sample), stop)
        return self.endings(path)

    def draws(self, sample: bool) -> Callable[[int], np.ndarray]:
        return self.noise if sample else self.greedy

    def endings(self, path: Trajectory) -> Endings:
        notes = {name: self.by_seed(x) for name, x in path.notes.items() if not np.isnan(x).all()}
        ended, length, total = map(self.by_seed, (path.ended, path.length, path.total))
        return Endings(ended, length, total, notes)

    def collect(
        self, act: Act, steps: int, draw: Callable[[int], np.ndarray], stop: Stop
    ) -> tuple[Trajectory, np.ndarray]:
        """Steps until every copy has `steps` transitions. Also flags the steps that were none."""
        records, actions, memories = [self.latest], [], []
        missing, continuous = steps, self.envs.spaces.actions.controls > 0
        try:
            while missing > 0:
                for noise in draw(missing):
                    if stop():
                        raise Stopped
                    action, memory = act(self.latest, self.memory, noise)
                    if continuous and np.isnan(action).any():
                        raise EnvFault("the policy's action is NaN. Lower the learning rate.")
                    self.latest = self.envs.step(action)
                    records.append(self.latest)
                    actions.append(action)
                    memories.append(self.memory)
                    if memory:
                        flags = (self.latest[f] for f in ("terminated", "truncated", "skipped"))
                        self.memory = cleared(memory, np.logical_or.reduce(list(flags)))
                joined = _joined(records)
                missing = steps - (~joined["skipped"][1:]).sum(axis=0).min()
        except EnvFault as fault:
            raise self._explained(fault, records, actions) from fault.__cause__
        memory = {name: np.array([one[name] for one in memories]) for name in self.blank}
        path = self._checked(joined, np.array(actions))._replace(memory=memory)
        return path, joined["skipped"][1:]

    def noise(self, steps: int) -> np.ndarray:
        return self.rng.random((steps, self.envs.count, self.noise_size), np.float32)

    def greedy(self, steps: int) -> np.ndarray:
        return np.full((steps, self.envs.count, self.noise_size), GREEDY, np.float32)

    def by_seed(self, array: np.ndarray) -> np.ndarray:
        """[time, seeds * envs, ...] -> [seeds, time, envs, ...]"""
        shape = (len(array), len(self.seeds), self.num_envs, *array.shape[2:])
        return array.reshape(shape).swapaxes(0, 1)

    def _checked(self, records: np.ndarray, actions: np.ndarray) -> Trajectory:
        """The trajectory, with each episode's length and total carried on from the last call."""
        path, real = trajectory_of(records, actions, self.envs.spaces), ~records["skipped"][1:]
        length = running_sum(real, path.ended, self.length)
        total = running_sum(np.where(real, records["reward"][1:], 0), path.ended, self.total)
        self.length, self.total = (np.where(path.ended[-1], 0, x[-1]) for x in (length, total))
        path = path._replace(first=length == 1, length=length.astype(np.int32), total=total)
        self.flaws.refuse(self.flaws.first(path, real))
        return path

    def _explained(self, fault: EnvFault, records: list[Any], actions: list[Any]) -> PlayoutError:
        """An earlier flaw, such as a NaN, is the likelier cause, so it is the one reported."""
        attempt = np.zeros_like(self.latest)  # stands for the step that failed
        attempt["successor"] = self.latest["observation"]
        attempt["skipped"] = self.envs.about_to_skip
        blank = np.zeros((self.envs.count, self.envs.spaces.actions.size), np.float32)
        self._checked(_joined([*records, attempt]), np.array([*actions, blank]))
        step = self.length.max() if fault.copy is None else self.length[fault.copy]
        return PlayoutError(f"{moment(0 if fault.resetting else step)}, {fault}")


def trajectory_of(records: np.ndarray, actions: np.ndarray, spaces: Spaces) -> Trajectory:
    """From [time + 1, envs] records, with what depends on earlier ones left blank."""
    before, after = records[:-1], records[1:]
    ended = (after["terminated"] | after["truncated"]) & ~after["skipped"]
    return Trajectory(
        parts_in(before["observation"]), before["mask"], {}, np.zeros_like(ended), actions,
        after["reward"].astype(np.float32), after["terminated"], after["truncated"],
        parts_in(after["successor"]), after["successor_mask"],
        ended, np.zeros(ended.shape, np.int32), np.zeros(ended.shape),
        {name: after["notes"][..., i] for i, name in enumerate(spaces.notes)},
    )  # fmt: skip


def _joined(records: list[np.ndarray]) -> np.ndarray:
    """np.stack would compare the record types field by field, for every row."""
    joined = np.frombuffer(b"".join(row.view(np.uint8).data for row in records), records[0].dtype)
    return joined.reshape(len(records), -1)
