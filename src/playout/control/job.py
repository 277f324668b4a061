"""The Job that trains any Agent through either collector."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from playout.control import trees
from playout.control.agent import Agent
from playout.control.backend import SHARED, Grid
from playout.control.collector import Collector
from playout.control.evaluation import check
from playout.control.tally import log_rows
from playout.control.trajectory import TRAINING
from playout.errors import PlayoutError
from playout.runs.job import Arrays, Row, Stop, Verdict


class ControlJob:
    """`judge` plays the evaluation episodes. On the host it is `collector` itself."""

    def __init__(
        self,
        agent: Agent,
        collector: Collector,
        judge: Collector,
        grid: Grid,
        max_steps: int | None,
    ) -> None:
        self.collector, self.judge, self.grid, self.max_steps = collector, judge, grid, max_steps
        self.round_steps: int = agent.settings.num_envs * agent.settings.rollout_steps
        states = [agent.init(np.random.default_rng(seed)) for seed in collector.seeds]
        self.state = grid.put(trees.stack(states), SHARED)
        self.longest = 0  # of the episodes seen in training

    def restore(self, step: int, arrays: Arrays | None) -> None:
        self.collector.restart(TRAINING, step)
        if arrays is not None:
            saved = trees.from_arrays(self._saved(), arrays)
            self.state = self.grid.put(saved["agent"], SHARED)
            self.collector.carry, self.longest = saved["envs"], int(saved["longest_episode"])
        self.collector.compile(self.state)

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        first, carry = step // self.round_steps, self.collector.carry
        state, measures = self.collector.train(self.state, first, np.array(progress, "f"), stop)
        broken = [name for name, values in measures.items() if not np.isfinite(values).all()]
        if broken:
            self.collector.carry = carry
            raise PlayoutError(
                f"Training diverged: {broken[0]} is no longer finite. Lower the learning rate, "
                "or bring observations and rewards within about 1e15."
            )
        self.state, self.longest = state, max(self.longest, int(measures.pop("longest").max()))
        return log_rows(measures)

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        weights = jax.device_get(self.state.weights)
        verdict = check(self.judge, weights, step, until, self.max_steps, self.longest, stop)
        if self.judge is self.collector:
            self.collector.restart(TRAINING, step)
        return verdict

    def save(self) -> Arrays:
        return trees.to_arrays(self._saved())

    def _saved(self) -> dict[str, Any]:
        longest = np.int64(self.longest)
        return {"agent": self.state, "envs": self.collector.carry, "longest_episode": longest}
