"""The Job that trains any Agent through either collector."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from playout.control import trees
from playout.control.agent import Agent
from playout.control.backend import PER_STEP, SHARED, Grid
from playout.control.collector import Collector
from playout.control.evaluation import check
from playout.control.replay import Replay
from playout.control.tally import log_rows
from playout.control.trajectory import TRAINING
from playout.errors import PlayoutError
from playout.runs.job import Arrays, Row, Stop, Verdict


def require_finite(measures: dict[str, Any]) -> None:
    for name, values in measures.items():
        if not np.isfinite(values).all():
            raise PlayoutError(
                f"Training diverged: {name} is no longer finite. Lower the learning rate, "
                "or bring observations and rewards within about 1e15."
            )


class ControlJob:
    """`judge` plays the evaluation episodes. On the host it may be `collector` itself."""

    def __init__(
        self,
        agent: Agent,
        collector: Collector,
        judge: Collector,
        grid: Grid,
        max_steps: int | None,
        starts: Sequence[Any],
    ) -> None:
        """`starts` has, for each seed, the weights to start from or None."""
        self.replay = agent.replay
        self.collector, self.judge, self.grid, self.max_steps = collector, judge, grid, max_steps
        self.round_steps: int = agent.settings.num_envs * agent.settings.rollout_steps
        states = [
            agent.init(np.random.default_rng(seed), start)
            for seed, start in zip(collector.seeds, starts, strict=True)
        ]
        self.state = grid.put(trees.stack(states), SHARED)
        self.longest = 0  # of the episodes seen in training

    def restore(self, step: int, arrays: Arrays | None) -> None:
        self.collector.restart(TRAINING, step)
        if arrays is not None:
            saved = trees.from_arrays(self._saved(), arrays)
            self.state = self.grid.put(saved["agent"], SHARED)
            self.collector.carry, self.longest = saved["envs"], int(saved["longest_episode"])
        if self.replay:
            self.collector.replay = self._replay_from(self.replay, arrays)
        self.collector.compile(self.state)

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        first, carry = step // self.round_steps, self.collector.carry
        state, measures = self.collector.train(self.state, first, np.array(progress, "f"), stop)
        try:
            require_finite(measures)
        except PlayoutError:
            self.collector.carry = carry
            raise
        self.state, self.longest = state, max(self.longest, int(measures.pop("longest").max()))
        return log_rows(measures)

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        weights = jax.tree.map(lambda x: x.addressable_data(0), self.state.weights)
        verdict = check(self.judge, weights, step, until, self.max_steps, self.longest, stop)
        if self.judge is self.collector:
            self.collector.restart(TRAINING, step)
        return verdict

    def save(self) -> Arrays:
        used = self.replay.rows_in_use(self.state.own.marks) if self.replay else 0
        replay = jax.tree.map(lambda x: np.asarray(x)[:, :used], self.collector.replay)
        return trees.to_arrays(self._saved() | {"replay": replay})

    def _replay_from(self, replay: Replay, arrays: Arrays | None) -> Any:
        """A checkpoint holds only the rows that have been in use."""
        seeds, used = len(self.collector.seeds), replay.rows_in_use(self.state.own.marks)

        def of(rows: int) -> Any:
            return jax.tree.map(
                lambda x: np.zeros((seeds, rows, *x.shape[1:]), x.dtype), replay.layout()
            )

        ring = of(replay.rows)
        if arrays is not None:
            saved = trees.from_arrays({"replay": of(used)}, arrays)["replay"]
            if used == replay.rows:
                return self.grid.put(saved, PER_STEP)
            jax.tree.map(lambda whole, part: np.copyto(whole[:, :used], part), ring, saved)
        return self.grid.put(ring, PER_STEP)

    def _saved(self) -> dict[str, Any]:
        longest = np.int64(self.longest)
        return {"agent": self.state, "envs": self.collector.carry, "longest_episode": longest}
