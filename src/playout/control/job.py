"""The Job that trains any Agent through either collector."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import jax
import numpy as np

from playout.control import trees
from playout.control.agent import Agent
from playout.control.backend import SHARED, Grid
from playout.control.collector import CHECKING, TRAINING, Collector, Measures
from playout.control.evaluation import episode_limit, put_to_test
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
        return _rows(measures)

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        weights, limit = (
            jax.device_get(self.state.weights),
            episode_limit(self.max_steps, self.longest),
        )
        seen, holds = put_to_test(
            self.judge, weights, until, limit, (CHECKING, step), step // 4, stop
        )
        if self.judge is self.collector:
            self.collector.restart(TRAINING, step)
        return Verdict(seen.score(), holds, math.ceil(seen.steps * self.judge.step_cost))

    def save(self) -> Arrays:
        return trees.to_arrays(self._saved())

    def _saved(self) -> dict[str, Any]:
        longest = np.int64(self.longest)
        return {"agent": self.state, "envs": self.collector.carry, "longest_episode": longest}


def _rows(measures: Measures) -> list[Row]:
    """One row a round. Sums over episodes become means, and are left out if none ended."""
    episodes, returns, lengths = (
        measures.pop(name).sum(axis=1, dtype=float).T for name in ("episodes", "return", "length")
    )  # [rounds, seeds]
    # Summed in order, so that a row's last digits do not depend on how many rounds came with it.
    means = {
        name: sum(np.concatenate(x, dtype=float)) / (x.shape[0] * x.shape[1])
        for name, x in measures.items()
    }
    rows = []
    for i, counts in enumerate(episodes.tolist()):
        by_seed = [
            total / n if n else None for total, n in zip(returns[i].tolist(), counts, strict=True)
        ]
        row: Row = {"episodes": int(sum(counts))}
        if row["episodes"]:
            row["return"] = _short(fmean(mean for mean in by_seed if mean is not None))
            row["length"] = _short(lengths[i].sum() / row["episodes"])
        if len(counts) > 1:
            row["seed_returns"] = [mean and _short(mean) for mean in by_seed]
        rows.append(row | {name: _short(values[i]) for name, values in means.items()})
    return rows


def _short(number: float) -> float:
    return float(f"{number:.7g}")
