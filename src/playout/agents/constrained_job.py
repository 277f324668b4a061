"""The Job of PPO under a limit on cost, which chooses the policy to save."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from playout.agents.constrained import AIM, NO_COST
from playout.control.backend import SHARED
from playout.control.evaluation import CONFIRM_EPISODES, episode_limit, play_episodes
from playout.control.job import ControlJob
from playout.control.trajectory import CHECKING, TRAINING
from playout.errors import PlayoutError
from playout.maths.intervals import mean_interval
from playout.runs import team
from playout.runs.job import Row, Stop, Verdict

RETREAT = 0.75  # a factor on the aim, while drawn actions keep to the limit and greedy ones fail
TESTS = 10  # of the greedy policy, in a run


class ConstrainedJob(ControlJob):
    """The multiplier holds the cost of drawn actions, and only on average. So the greedy policy is
    tested now and then, and the one that is saved is the best that kept to the limit."""

    def __init__(self, planned: int | None, *parts: Any) -> None:
        super().__init__(*parts)
        self.planned, self.tested = planned or math.inf, 0  # steps
        self.chosen = jax.device_get(self.state.weights)
        # Each seed's: by how much its cost may exceed the limit, and minus its return.
        self.record = np.full((len(self.judge.seeds), 2), np.inf)

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        starts = step + self.round_steps * np.arange(len(progress))
        ends = starts + self.round_steps
        # The whole run is about `starts / progress` steps long, by the clock too.
        due = (TESTS * (ends - self.tested) * progress >= starts) | (ends >= self.planned)
        rows = super().advance(step, progress[: int(due.argmax()) + 1 if due.any() else None], stop)
        if due[len(rows) - 1]:
            self._test(int(ends[len(rows) - 1]))
        return rows

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        if until is not None and step > self.tested:
            self._test(step)
        verdict = super().evaluate(step, until, stop)
        return Verdict(verdict.score, verdict.holds and not self.record[:, 0].any(), verdict.cost)

    def _test(self, step: int) -> None:
        weights, budget = jax.device_get((self.state.weights, self.state.own))
        judge, allowed = self.judge, self.agent.settings.cost_limit
        episodes = math.ceil(CONFIRM_EPISODES / judge.num_envs) * judge.num_envs
        limit = episode_limit(self.max_steps, self.longest)
        seen = play_episodes(judge, self._placed(weights), episodes, limit, (CHECKING, step, 2**20))
        if judge is self.collector:
            judge.restart(TRAINING, step)
        over = np.array([mean_interval(x).high - allowed for x in seen.notes["cost"]]).clip(0)
        own = np.column_stack([over, -seen.returns.mean(axis=1)])
        now = np.array(team.current().agreed(own.tolist()))
        better = np.array([a <= b for a, b in zip(now.tolist(), self.record.tolist(), strict=True)])

        def kept(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            return np.where(better.reshape(-1, *[1] * (new.ndim - 1)), new, old)

        self.chosen, self.record = jax.tree.map(kept, (weights, now), (self.chosen, self.record))
        change = np.select([now[:, 0] == 0, budget.cost <= allowed], [1 / RETREAT, RETREAT], 1)
        aim = np.minimum(change * budget.aim, AIM * allowed).astype(np.float32)
        self.state = self.state._replace(own=self.grid.put(budget._replace(aim=aim), SHARED))
        self.tested = step

    def _judged(self) -> Any:
        return self._placed(self.chosen)

    def _placed(self, weights: Any) -> Any:
        return jax.device_put(weights, jax.local_devices()[0])

    def _accept(self, state: Any, measures: dict[str, Any]) -> None:
        if measures.pop("costless").any():
            raise PlayoutError(NO_COST)
        super()._accept(state, measures)

    def _load(self, arrays: Any) -> dict[str, Any]:
        saved = super()._load(arrays)
        self.chosen, self.record = saved["chosen"]["weights"], saved["record"]
        self.tested = int(saved["tested"])
        return saved

    def _saved(self) -> dict[str, Any]:
        own = {"chosen": {"weights": self.chosen}, "record": self.record}
        return super()._saved() | own | {"tested": np.int64(self.tested)}
