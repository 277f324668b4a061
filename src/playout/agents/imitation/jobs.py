"""The Jobs that draw examples on the host and fit a policy to them."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from playout.agents.imitation.cloning import Clone, Examples
from playout.agents.imitation.expert import Expert
from playout.control import trees
from playout.control.backend import SHARED, Grid, over_seeds
from playout.control.collector import Collector, as_key, round_keys
from playout.control.demonstrations import Demonstrations, Recorder
from playout.control.evaluation import episode_limit, play_episodes
from playout.control.host_collector import HostCollector
from playout.control.job import AgentJob
from playout.control.trajectory import TRAINING
from playout.runs.job import Arrays, Row, Stop


class ImitationJob(AgentJob):
    round_steps: int

    def __init__(self, agent: Clone, judge: Collector, max_steps: int | None, starts: Any) -> None:
        super().__init__(agent, judge, Grid(), max_steps, starts)
        self.seeds, self.frames = judge.seeds, agent.settings.frame_stack
        self.drawn: int = agent.settings.batch_size * agent.settings.updates  # in a round
        self._fit = self.grid.spread(over_seeds(self._learn), SHARED, SHARED)

    def _rows(self, count: int, seed: int, step: int) -> np.ndarray:
        """One from each equal stretch of the rows, so that every minibatch spans them all."""
        jitter = np.random.default_rng([seed, step]).integers(count, size=self.drawn)
        return (np.arange(self.drawn) * count + jitter) // self.drawn

    def _train(self, batches: list[Examples], step: int, progress: float) -> Row:
        keys = round_keys(self.seeds, step // self.round_steps, 1)[:, 0]
        each = np.full(len(keys), progress, np.float32)
        state, measures = self._fit(self.state, trees.stack(batches), keys, each)
        self._accept(state, measures)
        return {name: float(np.mean(values)) for name, values in jax.device_get(measures).items()}

    def _learn(self, state: Any, examples: Any, key: Any, progress: Any) -> Any:
        return self.agent.learn(state, examples, as_key(key), progress)


class CloneJob(ImitationJob):
    """A step is one example drawn."""

    def __init__(self, shown: Demonstrations, *others: Any) -> None:
        super().__init__(*others)
        self.shown, self.round_steps, self.longest = shown, self.drawn, int(shown.age.max()) + 1

    def restore(self, step: int, arrays: Arrays | None) -> None:
        if arrays is not None:
            self._load(arrays)

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        picks = [self._rows(len(self.shown), seed, step) for seed in self.seeds]
        batches = [Examples(*self.shown.at(rows, self.frames)) for rows in picks]
        return [self._train(batches, step, progress[0])]


class DaggerJob(ImitationJob):
    """A step is one state labelled by the expert.

    Each round plays whole, fresh episodes, at first under the expert and then under the policy, and
    asks about a sample of their states. So a long episode's end is covered like its start.
    """

    def __init__(self, agent: Clone, player: HostCollector, *others: Any) -> None:
        super().__init__(agent, player, *others)
        self.player, self.round_steps = player, agent.settings.labels
        self.expert = Expert(agent.settings.expert.thing, player.envs)

    def restore(self, step: int, arrays: Arrays | None) -> None:
        none = Demonstrations.none(self.player.envs.spaces).at(np.zeros(0, int), self.frames)
        self.answers = jax.tree.map(
            lambda x: np.zeros((len(self.seeds), step, *x.shape[1:]), x.dtype), Examples(*none)
        )
        if arrays is not None:
            self.answers = self._load(arrays)["answers"]

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        seen, returns = self._play(step, stop)
        new = trees.stack([self._label(*pair, step) for pair in zip(seen, self.seeds, strict=True)])
        answers = jax.tree.map(lambda old, more: np.hstack([old, more]), self.answers, new)
        count = step + self.round_steps
        picks = [(i, self._rows(count, seed, step)) for i, seed in enumerate(self.seeds)]
        batches = [jax.tree.map(operator.itemgetter(pick), answers) for pick in picks]
        row, self.answers = self._train(batches, step, progress[0]), answers
        ends = (one.age[one.terminated].max(initial=-1) + 1 for one in seen)
        self.longest = int(max(self.longest, *ends))
        return [{"episodes": returns.size, "return": float(returns.mean()), **row} if step else row]

    def _play(self, step: int, stop: Stop) -> tuple[list[Demonstrations], np.ndarray]:
        """Enough episodes for each seed to have a round's states, and their returns."""
        driver = self.player.actor(self.state.weights) if step else self.expert.respond
        tape, limit = Recorder(self.player), episode_limit(self.max_steps, self.longest)
        returns: list[np.ndarray] = []
        while min(tape.steps) < self.round_steps:
            episodes, entropy = tape.num_envs * 2 ** len(returns), (TRAINING, step, len(returns))
            played = play_episodes(tape, driver, episodes, limit, entropy, stop, True, tape.keep)
            returns.append(played.returns)
        return list(map(tape.demonstrations, range(len(self.seeds)))), np.hstack(returns)

    def _label(self, seen: Demonstrations, seed: int, step: int) -> Examples:
        rows = np.random.default_rng([seed, step, 1]).permutation(len(seen))[: self.round_steps]
        observation, mask, action = seen.at(rows, self.frames)
        if step:
            action = self.expert.actions(seen.at(rows, 1)[0], mask)
        return Examples(observation, mask, action)

    def _saved(self) -> dict[str, Any]:
        return super()._saved() | {"answers": self.answers}
