"""The Jobs that train tabular learners: compiled on a known MDP, or on any host environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from playout.agents.tabular import stepping
from playout.agents.tabular.learners import Learners
from playout.agents.tabular.policy import Layout, TablePolicy
from playout.control.evaluation import Episodes, check, put_to_test
from playout.control.host_player import HostPlayer
from playout.control.tally import log_rows
from playout.control.trajectory import CHECKING, TRAINING
from playout.envs.host import EnvFault, HostEnvs
from playout.errors import PlayoutError
from playout.exact.kernels import generators
from playout.exact.mdp import Sampler
from playout.runs.job import Arrays, Row, Stop, Stopped, Verdict


class TabularJob:
    def __init__(self, learners: Learners, layout: Layout, round_steps: int) -> None:
        self.learners, self.layout, self.round_steps = learners, layout, round_steps
        self.longest = 0

    def save(self) -> Arrays:
        return {**self.learners.to_arrays(), "longest_episode": np.array(self.longest)}

    snapshot = save

    def restore(self, step: int, arrays: Arrays | None) -> None:
        if arrays is not None:
            self.learners.restore(arrays)
            self.longest = int(arrays.get("longest_episode", 0))

    def policies(self) -> list[TablePolicy]:
        tables, settings = self.learners.tables, self.learners.settings
        return [
            TablePolicy(self.layout, settings, q, legal, tables.behaviour, self.longest)
            for q, legal in zip(self.learners.q, tables.legal, strict=True)
        ]

    def _rows(self, tally: np.ndarray) -> list[Row]:
        """From [seeds, rounds, 4]."""
        self.longest = max(self.longest, int(tally[..., stepping.LONGEST].max()))
        return log_rows(
            {name: tally[:, None, :, i] for i, name in enumerate(("episodes", "return", "length"))}
        )


class CompiledJob(TabularJob):
    def __init__(
        self, learners: Learners, layout: Layout, round_steps: int, world: Sampler
    ) -> None:
        super().__init__(learners, layout, round_steps)
        self.world = world

    def restore(self, step: int, arrays: Arrays | None) -> None:
        legal = self.learners.tables.legal
        super().restore(step, arrays)
        if not np.array_equal(legal, self.learners.tables.legal):
            raise PlayoutError("The MDP's legal actions are no longer those that the run had.")
        self.learners.run(self.world, [], 0)  # compiles

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        return self._rows(self.learners.run(self.world, progress, self.round_steps))

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        learners = self.learners

        def play(episodes: int, look: int) -> Episodes:
            returns, steps = np.zeros((len(learners.seeds), 8 * episodes)), 0
            for i, seed in enumerate(learners.seeds):
                if stop():
                    raise Stopped
                rng, legal = generators(seed, CHECKING, step, look)[0], learners.tables.legal[i]
                steps += stepping.play(self.world, learners.chances(i), legal, rng, returns[i])
            return Episodes(returns, steps // len(returns), 0)

        seen, holds = put_to_test(play, until, step // 4)
        return Verdict(seen.score(), holds, seen.steps)


class HostJob(TabularJob):
    """A seed's copies share its table, and each updates it after every step."""

    def __init__(
        self,
        learners: Learners,
        layout: Layout,
        round_steps: int,
        envs: HostEnvs,
        max_steps: int | None,
    ) -> None:
        super().__init__(learners, layout, round_steps)
        self.player, self.max_steps = HostPlayer(envs, tuple(learners.seeds), 1, {}), max_steps

    def restore(self, step: int, arrays: Arrays | None) -> None:
        super().restore(step, arrays)
        self._restart(step)
        self._respond(self.learners.knobs(0), self.player.latest, learning=False)  # compiles

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        player, knobs = self.player, self.learners.knobs(progress[0])
        steps = self.round_steps // player.num_envs
        self.learners.make_room(2 * (self.round_steps + player.num_envs))
        path, _ = player.collect(
            lambda records, *_: (self._respond(knobs, records), {}), steps, player.greedy, stop
        )
        ended, total, length = map(player.by_seed, (path.ended, path.total, path.length))
        sums = [(ended * x).sum(axis=(1, 2)) for x in (1, total, length)]
        [row] = self._rows(np.stack([*sums, (ended * length).max(axis=(1, 2))], axis=-1)[:, None])
        if self.learners.settings.filtered:
            row["interventions"] = int(path.notes["intervened"].sum())
        return [row]

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        policies = self.policies()

        def act(records: np.ndarray, memory: Any, noise: np.ndarray) -> Any:
            shares = zip(
                policies, *(np.split(x, len(policies)) for x in (records, noise)), strict=True
            )
            return np.vstack([p.respond(r, memory, n)[0] for p, r, n in shares]), memory

        verdict = check(
            self.player,
            act,
            step,
            until,
            self.max_steps,
            self.longest,
            stop,
            self.learners.predicts,
        )
        self._restart(step)
        return verdict

    def _restart(self, step: int) -> None:
        self.player.restart(TRAINING, step)
        self.learners.forget_episodes()
        # The same records, as the three arrays that `stepping.respond` takes.
        layout: Any = self.player.latest.dtype
        flags = 3 + self.player.envs.spaces.mask_size
        self.flat = np.dtype(
            {
                "names": ["entries", "reward", "flags"],
                "formats": [("i4", (2, len(self.layout.counts))), "f8", ("?", (flags,))],
                "offsets": [
                    layout.fields[name][1] for name in ("observation", "reward", "terminated")
                ],
                "itemsize": layout.itemsize,
            }
        )

    def _respond(self, knobs: Any, records: np.ndarray, learning: bool = True) -> np.ndarray:
        learners, flat = self.learners, np.frombuffer(records.tobytes(), self.flat)
        actions = np.zeros((len(records) * learning, 1), np.float32)
        state, space = (
            (learners.tables, learners.memory, learners.model),
            (self.layout.starts, self.layout.counts),
        )
        step = flat["entries"].copy(), flat["reward"].copy(), flat["flags"].copy()
        if not stepping.respond(knobs, *state, *step, *space, actions):
            raise EnvFault("the environment gave something that cannot be learned from.")
        return actions
