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
from playout.control.collector import as_key, round_keys
from playout.control.demonstrations import Demonstrations, Recorder
from playout.control.evaluation import check, episode_limit, play_episodes
from playout.control.host_collector import HostCollector
from playout.control.job import require_finite
from playout.control.trajectory import TRAINING
from playout.runs.job import Arrays, Row, Stop, Verdict


class CloneJob:
    """A step is one example drawn."""

    def __init__(
        self,
        agent: Clone,
        player: Any,
        max_steps: int | None,
        starts: Sequence[Any],
        shown: Demonstrations | None = None,
    ) -> None:
        self.agent, self.player, self.max_steps, self.shown = agent, player, max_steps, shown
        self.seeds, self.grid = player.seeds, Grid()
        self.round_steps = self.drawn = agent.settings.batch_size * agent.settings.updates
        states = [
            agent.init(np.random.default_rng(seed), start)
            for seed, start in zip(self.seeds, starts, strict=True)
        ]
        self.state = self.grid.put(trees.stack(states), SHARED)
        self.longest = int(shown.age.max()) + 1 if shown else 0
        self._fit = self.grid.spread(over_seeds(self._learn), SHARED, SHARED)

    def restore(self, step: int, arrays: Arrays | None) -> None:
        if arrays is not None:
            saved = trees.from_arrays(self._saved(), arrays)
            self.state = self.grid.put(saved["agent"], SHARED)
            self.longest = int(saved["longest_episode"])

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        assert self.shown is not None
        shown, frames = self.shown, self.agent.settings.frame_stack
        batches = [shown.at(self._rows(len(shown), seed, step), frames) for seed in self.seeds]
        return [self._train([Examples(*batch) for batch in batches], step, progress[0])]

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        weights = self.state.weights
        return check(self.player, weights, step, until, self.max_steps, self.longest, stop)

    def save(self) -> Arrays:
        return trees.to_arrays(self._saved())

    def _saved(self) -> dict[str, Any]:
        return {"agent": self.state, "longest_episode": np.int64(self.longest)}

    def _rows(self, count: int, seed: int, step: int) -> np.ndarray:
        """One from each equal stretch of the rows, so that every minibatch spans them all."""
        jitter = np.random.default_rng([seed, step]).random(self.drawn)
        return (
            ((np.arange(self.drawn) + jitter) * (count / self.drawn)).astype(int).clip(0, count - 1)
        )

    def _train(self, batches: list[Examples], step: int, progress: float) -> Row:
        keys = round_keys(self.seeds, step // self.round_steps, 1)[:, 0]
        state, measures = self._fit(
            self.state, trees.stack(batches), keys, np.full(len(keys), progress, "f")
        )
        require_finite(measures)
        self.state = state
        return {name: float(np.mean(values)) for name, values in measures.items()}

    def _learn(self, state: Any, examples: Examples, key: Any, progress: Any) -> Any:
        return self.agent.learn(state, examples, as_key(key), progress)


class DaggerJob(CloneJob):
    """A step is one question to the expert.

    Each round plays whole, fresh episodes, at first under the expert and then under the policy, and
    asks about a sample of their states. So a long episode's end is covered like its start.
    """

    def __init__(
        self, agent: Clone, player: HostCollector, max_steps: int | None, starts: Sequence[Any]
    ) -> None:
        super().__init__(agent, player, max_steps, starts)
        self.round_steps = agent.settings.labels
        self.expert = Expert(agent.settings.expert.thing, agent.model.spaces)
        blank = Demonstrations.none(agent.model.spaces)
        nothing = Examples(*blank.at(np.zeros(0, int), agent.settings.frame_stack))
        self.answers = trees.stack([nothing] * len(self.seeds))  # [seeds, rows, ...]

    def restore(self, step: int, arrays: Arrays | None) -> None:
        self.answers = jax.tree.map(
            lambda x: np.zeros((len(x), step, *x.shape[2:]), x.dtype), self.answers
        )
        super().restore(step, arrays)
        if arrays is not None:
            self.answers = trees.from_arrays(self._saved(), arrays)["answers"]

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        player, wanted = self.player, self.round_steps
        driver = player.actor(self.state.weights) if step else self.expert.respond
        recorder, limit, played = Recorder(player), episode_limit(self.max_steps, self.longest), []
        while min(recorder.steps) < wanted:
            episodes = player.num_envs * 2 ** len(played)
            entropy = (TRAINING, step, len(played))
            played.append(
                play_episodes(recorder, driver, episodes, limit, entropy, stop, True, recorder.keep)
            )
        seen = [recorder.demonstrations(i) for i in range(len(self.seeds))]
        new = trees.stack(
            [self._asked(one, seed, step) for one, seed in zip(seen, self.seeds, strict=True)]
        )
        answers = jax.tree.map(lambda a, b: np.concatenate([a, b], axis=1), self.answers, new)
        picks = [(i, self._rows(step + wanted, seed, step)) for i, seed in enumerate(self.seeds)]
        batches = [jax.tree.map(operator.itemgetter(pick), answers) for pick in picks]
        row = self._train(batches, step, progress[0])
        self.answers = answers
        self.longest = max(
            self.longest, *(int(one.age.max()) + 1 for one in seen if one.terminated.any()), 0
        )
        returns = np.hstack([one.returns for one in played])
        scored = {"episodes": returns.size, "return": float(returns.mean())} if step else {}
        return [scored | row]

    def _asked(self, seen: Demonstrations, seed: int, step: int) -> Examples:
        rows = np.random.default_rng([seed, step, 1]).permutation(len(seen))[: self.round_steps]
        observation, mask, _ = seen.at(rows, self.agent.settings.frame_stack)
        return Examples(observation, mask, self.expert.actions(seen.at(rows, 1)[0], mask))

    def _saved(self) -> dict[str, Any]:
        return super()._saved() | {"answers": self.answers}
