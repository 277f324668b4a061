"""A tabular learner for each of many seeds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from playout.agents.tabular import state as s
from playout.agents.tabular import stepping
from playout.agents.tabular.policy import greedy_chances
from playout.agents.tabular.settings import Common
from playout.agents.tabular.state import Knobs, Memory, Model, Tables
from playout.errors import PlayoutError
from playout.exact.kernels import generators
from playout.exact.mdp import Sampler
from playout.runs.job import Arrays
from playout.runs.machine import in_threads, require_memory

FAINTEST_TRACE, LONGEST_TRACE = 1e-3, 1000
LONGEST_EPISODE = 10_000  # that Monte Carlo waits for; past this it bootstraps
LAST_EPSILON = 0.01
LINE = 16  # numbers between two seeds' hottest ones, so that cores share no cache line


class Learners:
    def __init__(
        self,
        settings: Common,
        legal: np.ndarray,
        seeds: Sequence[int],
        copies: int = 1,
        behaviour: np.ndarray | None = None,
    ) -> None:
        """`legal` and, when predicting, `behaviour` are [states, actions]."""
        self.settings, self.rule, self.seeds = settings, settings.rule, seeds
        self.predicts = self.rule <= s.TD_LAMBDA
        count, (states, actions), window = len(seeds), legal.shape, self._window()
        pairs = states * actions * (self.rule >= s.DYNA_Q)
        require_memory(
            count * (50 * legal.size + 112 * pairs + 24 * copies * window), "The tables", "seeds"
        )
        q = np.full((count, states, 1 if self.predicts else actions), settings.initial_value)
        self.tables = Tables(
            q,
            q.copy() if self.rule == s.DOUBLE_Q else np.zeros((count, 0, 0)),
            np.zeros_like(q),
            np.tile(legal, (count, 1, 1)),
            np.zeros((0, 0)) if behaviour is None else np.array(behaviour, float, order="C"),
            np.array([generators(seed)[0].repeat(LINE) for seed in seeds]),
        )

        def zeros(*shape: int, kind: type = int) -> np.ndarray:
            return np.zeros((count, *shape), kind)

        self.memory = Memory(
            at=zeros(copies, LINE),
            total=zeros(copies, LINE, kind=float),
            steps=zeros(copies, window, 2),
            rewards=zeros(copies, window, kind=float),
        )
        self.model = Model(
            sizes=zeros(LINE),
            pairs=zeros(pairs, 4, kind=float),
            values=zeros(states if pairs else 0, kind=float),
            first_out=zeros(pairs),
            first_in=zeros(states if pairs else 0),
            links=zeros(1, 4),
            weights=zeros(1, kind=float),
            known=zeros(pairs),
            queue=zeros(2 * pairs, kind=float),
        )
        self.forget_episodes()

    @property
    def q(self) -> np.ndarray:
        """[seeds, states, actions], or [seeds, states, 1] when predicting."""
        return (self.tables.q + self.tables.other) / 2 if self.rule == s.DOUBLE_Q else self.tables.q

    def chances(self, seed_index: int) -> np.ndarray:
        """[states, actions]: the policy being predicted, or else the greedy one."""
        if self.predicts:
            return self.tables.behaviour
        own = self.tables.q[seed_index]
        values = own + self.tables.other[seed_index] if self.rule == s.DOUBLE_Q else own
        return greedy_chances(values, self.tables.legal[seed_index])

    def forget_episodes(self) -> None:
        self.memory.at[...], self.memory.total[...] = 0, 0
        self.memory.at[..., [s.STATE, s.ACTION]] = -1

    def schedule(self, progress: Sequence[float]) -> np.ndarray:
        """[rounds, 3]: epsilon, cooling and the bonus."""
        left = 1 - np.asarray(progress, float)
        fixed = getattr(self.settings, "epsilon", 0.0)
        epsilon = np.maximum(left**3, LAST_EPSILON) if fixed is None else np.full_like(left, fixed)
        bonus = getattr(self.settings, "bonus", 0.0) * np.maximum(1.25 * left - 0.25, 0)
        return np.column_stack([epsilon, left**2, bonus])

    def knobs(self, progress: float) -> Knobs:
        own: Any = vars(self.settings).get
        epsilon, cooling, bonus = self.schedule([progress])[0].tolist()
        return Knobs(
            rule=self.rule,
            gamma=float(own("gamma")),
            epsilon=epsilon,
            learning_rate=float(own("learning_rate") or 0),
            cooling=cooling,
            trace_decay=float(own("trace_decay", 0)),
            planning_steps=own("planning_steps", 0),
            bonus=bonus,
            threshold=float(own("threshold", 0)),
        )

    def run(
        self, world: Sampler, progress: Sequence[float], steps: int, episodes: int = 0
    ) -> np.ndarray:
        """Rounds of `steps` steps, or `episodes` episodes if sooner. Gives [seeds, rounds, 4]."""
        count, tally = len(self.seeds), np.zeros((len(self.seeds), len(progress), 4))
        self.make_room(min(steps * len(progress), len(world.successor)))
        state = self.tables, self.memory, self.model
        inputs = self.knobs(0), self.schedule(progress), *state, world, steps, episodes, tally
        in_threads(stepping.run, count, 20 * count * steps * len(progress), *inputs)
        return tally

    def make_room(self, links: int) -> None:
        """Kernels cannot allocate, so the model grows before they run."""
        model = self.model
        lacking = model.sizes[:, s.LINKS].max() + links + 1 - model.weights.shape[1]
        if self.rule >= s.DYNA_Q and lacking > 0:
            room = len(self.seeds) * (model.weights.shape[1] + 2 * lacking)
            require_memory(80 * room, "The learned models", "seeds")
            self.model = model._replace(
                links=np.pad(model.links, [(0, 0), (0, 2 * lacking), (0, 0)]),
                weights=np.pad(model.weights, [(0, 0), (0, 2 * lacking)]),
            )

    def to_arrays(self) -> Arrays:
        """Without the model's spare room, which depends on how rounds were grouped."""
        used = self.model.sizes[:, s.LINKS].max() + 1
        model = self.model._replace(
            links=self.model.links[:, :used], weights=self.model.weights[:, :used]
        )
        parts: Any = {"tables": self.tables, "memory": self.memory, "model": model}
        return {f"{name}.{k}": x for name, part in parts.items() for k, x in part._asdict().items()}

    def restore(self, arrays: Arrays) -> None:
        """Kernels do not check their indices, so those from a file are checked here."""
        for name, own in self.to_arrays().items():
            saved, grows = arrays.get(name, np.zeros(())), name in ("model.links", "model.weights")
            fits = saved.ndim == own.ndim and saved.dtype == own.dtype
            if not (
                fits
                and saved.shape
                == ((len(own), saved.shape[1], *own.shape[2:]) if grows else own.shape)
            ):
                raise PlayoutError(
                    f"The checkpoint's {name} does not fit this run's settings and environment."
                )
        for name, kind in ("tables", Tables), ("memory", Memory), ("model", Model):
            setattr(self, name, kind(*(np.array(arrays[f"{name}.{f}"]) for f in kind._fields)))
        if not self._indices_are_sound():
            raise PlayoutError("The checkpoint is damaged: it points outside its own tables.")

    def _indices_are_sound(self) -> bool:
        (states, actions), m, model = self.tables.legal.shape[1:], self.memory, self.model
        room, pairs, earlier = (
            model.weights.shape[1],
            max(model.known.shape[1], 1),
            np.arange(model.links.shape[1]),
        )
        ranges = [
            (m.at[..., s.STATE], -1, states), (m.at[..., s.ACTION], -1, actions),
            (m.at[..., s.LENGTH], 0, math.inf), (m.at[..., s.HELD], 0, m.rewards.shape[-1] + 1),
            (m.steps[..., 0], -1, states), (m.steps[..., 1], 0, self.tables.q.shape[-1]),
            (model.sizes[:, s.LINKS], 0, min(room, len(earlier))),
            (model.sizes[:, s.KNOWN], 0, pairs + 1),
            (model.first_out, 0, room), (model.first_in, 0, room), (model.known, 0, pairs),
            (model.links[..., s.PAIR], 0, pairs), (model.links[..., s.SUCCESSOR], 0, states),
            (model.links[..., s.NEXT_OUT :], 0, np.maximum(earlier, 1)[:, None]),
        ]  # fmt: skip
        return all(((low <= values) & (values < high)).all() for values, low, high in ranges)

    def _window(self) -> int:
        """How many recent steps the rule needs."""
        if self.rule in (s.TD_LAMBDA, s.SARSA_LAMBDA):
            decay = self.settings.gamma * vars(self.settings)["trace_decay"]
            return max(1, int(np.sum(decay ** np.arange(LONGEST_TRACE) >= FAINTEST_TRACE)))
        return (
            LONGEST_EPISODE if self.rule == s.MONTE_CARLO else vars(self.settings).get("n_steps", 1)
        )
