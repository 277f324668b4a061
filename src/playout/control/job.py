"""The Job that trains any Agent through either collector."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from playout.control import trees
from playout.control.agent import Agent
from playout.control.backend import PER_STEP, SHARED, Grid, on_one_device
from playout.control.collector import Collector
from playout.control.evaluation import check
from playout.control.replay import Replay
from playout.control.tally import log_rows
from playout.control.trajectory import TRAINING
from playout.errors import PlayoutError
from playout.runs import team
from playout.runs.job import Arrays, Row, Stop, Verdict


class AgentJob:
    """Holds an Agent's state for each seed, saves it, and has `judge` play its policy."""

    def __init__(
        self, agent: Agent, judge: Collector, grid: Grid, max_steps: int | None, starts: Any
    ) -> None:
        """`starts` has, for each seed, the weights to start from or None."""
        self.agent, self.judge, self.grid, self.max_steps = agent, judge, grid, max_steps
        seeded = zip(map(np.random.default_rng, judge.seeds), starts, strict=True)
        self.state = grid.put(trees.stack([agent.init(*one) for one in seeded]), SHARED)
        self.longest = 0  # of the episodes seen in training

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        return check(self.judge, self._judged(), step, until, self.max_steps, self.longest, stop)

    def save(self) -> Arrays:
        return trees.to_arrays(self._saved())

    def snapshot(self) -> Arrays:
        policy = {"agent": {"weights": self.state.weights}}
        return trees.to_arrays(policy | {"longest_episode": np.int64(self.longest)})

    def _judged(self) -> Any:
        """The weights that a user would load."""
        return on_one_device(self.state.weights)

    def _saved(self) -> dict[str, Any]:
        return {"agent": self.state, "longest_episode": np.int64(self.longest)}

    def _load(self, arrays: Arrays) -> dict[str, Any]:
        """Restores its own part of `_saved`, and gives all of it."""
        saved = trees.from_arrays(self._saved(), arrays)
        self.state = self.grid.put(saved["agent"], SHARED)
        self.longest = int(saved["longest_episode"])
        return saved

    def _accept(self, state: Any, measures: dict[str, Any]) -> None:
        for name, values in measures.items():
            if not np.isfinite(values).all():
                raise PlayoutError(
                    f"Training diverged: {name} is no longer finite. Lower the learning rate, "
                    "or bring observations and rewards within about 1e15."
                )
        self.state = state


class ControlJob(AgentJob):
    """On the host, `judge` may be `collector` itself."""

    def __init__(self, agent: Agent, collector: Collector, *others: Any) -> None:
        super().__init__(agent, *others)
        self.collector, self.replay = collector, agent.replay
        self.round_steps: int = agent.settings.num_envs * agent.settings.rollout_steps

    def restore(self, step: int, arrays: Arrays | None) -> None:
        self.collector.restart(TRAINING, step)
        if arrays is not None:
            self.collector.carry = self._load(arrays)["envs"]
        if self.replay:
            self.collector.replay = self._replay_from(self.replay, arrays)
        self.collector.compile(self.state)

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        first, carry = step // self.round_steps, self.collector.carry
        state, measures = self.collector.train(self.state, first, np.array(progress, "f"), stop)
        try:
            self._accept(state, measures)
        except PlayoutError:
            self.collector.carry = carry
            raise
        self.longest = max(self.longest, int(measures.pop("longest").max()))
        return log_rows(measures)

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        verdict = super().evaluate(step, until, stop)
        if self.judge is self.collector:
            self.collector.restart(TRAINING, step)
        return verdict

    def save(self) -> Arrays:
        used = self.replay.rows_in_use(self.state.own.marks) if self.replay else 0
        replay = jax.tree.map(lambda x: _first_rows(x, used), self.collector.replay)
        return trees.to_arrays(self._saved() | {"replay": replay})

    def _saved(self) -> dict[str, Any]:
        return super()._saved() | {"envs": self.collector.carry}

    def _replay_from(self, replay: Replay, arrays: Arrays | None) -> Any:
        """A checkpoint holds only the rows that have been in use."""
        seeds, used = len(self.collector.seeds), replay.rows_in_use(self.state.own.marks)

        saved = jax.tree.map(
            lambda x: np.zeros((seeds, used, *x.shape[1:]), x.dtype), replay.layout()
        )
        if arrays is not None:
            saved = trees.from_arrays({"replay": saved}, arrays)["replay"]
        return jax.tree.map(lambda x: _padded(x, replay.rows, self.grid), saved)


# Both go a device's share at a time, so as never to copy the unused rows of a large ring.
def _first_rows(column: jax.Array, rows: int) -> np.ndarray:
    shares = [np.asarray(shard.data)[:, :rows] for shard in column.addressable_shards]
    own = np.concatenate(shares, axis=2) if len(shares) > 1 else shares[0]
    if column.is_fully_addressable:
        return own
    each = team.current().merged({str(jax.process_index()): own})
    return np.concatenate([each[str(rank)] for rank in range(len(each))], axis=2)


def _padded(column: np.ndarray, rows: int, grid: Grid) -> jax.Array:
    seeds, used, *rest = column.shape

    def share(index: Any) -> np.ndarray:
        own = column[:, :, index[2]]
        if used == rows:
            return own
        whole = np.zeros((seeds, rows, *own.shape[2:]), own.dtype)
        whole[:, :used] = own
        return whole

    layout = NamedSharding(grid.mesh, PER_STEP)
    return jax.make_array_from_callback((seeds, rows, *rest), layout, share)
