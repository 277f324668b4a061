"""A trained policy, as a user's program calls it."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from playout.control.safety import Filter, filter_for
from playout.control.trajectory import Memory, blank_for, cleared
from playout.envs.host import parts_in
from playout.envs.parts import Named, nest
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError

Parts = tuple[np.ndarray, ...]  # of observations, each [rows, ...]


class Remembered(NamedTuple):
    """The `state` of `predict`, for a batch."""

    memory: Memory
    filters: list[Filter | None]


class Policy(ABC):
    """Takes one raw observation at a time, and answers in the environment's own terms."""

    noise_size: int
    predicts = False  # its values, not its actions, are what was learned

    def __init__(self, spaces: Spaces, settings: Any, longest_episode: int) -> None:
        self.spaces, self.settings, self.longest_episode = spaces, settings, longest_episode
        self.observation_space, self.action_space = spaces.observation_space, spaces.action_space
        self._rng = np.random.default_rng()
        self.blank: Memory = {}  # what it remembers for one copy, before an episode
        self.filter, self.interventions = filter_for(settings, spaces), 0
        self._batch: Remembered | None = None

    def reset(self, seed: int | None = None) -> None:
        """Call at the start of each episode, to clear its memory. A `seed` repeats its draws."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._batch = None
        if self.filter:
            self.filter.reset()

    def act(self, observation: Any, mask: Any = None, sample: bool = False) -> Any:
        """The greedy action, or one drawn from the policy, ready for `env.step`.

        It has been through the safety filters that it trained with, which count `interventions`.
        Asked about an MDP's state by name, it answers with the action's name.
        """
        noise = self._rng.random((1, self.noise_size), np.float32) if sample else None
        raw = self.raw_actions(parts := self._parts(observation), self._mask(mask), noise)
        action = self.spaces.actions.decode_each(raw)[0]
        if self.filter:
            action, stepped_in = self.filter(self.spaces.each_observation(parts)[0], action)
            self.interventions += stepped_in
        by_name = isinstance(observation, str) and isinstance(self.action_space, Named)
        return self.action_space.names[action] if by_name else action

    def predict(
        self,
        observation: Any,
        state: Remembered | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, Remembered | None]:
        """As in Stable-Baselines3 and sb3-contrib: actions and state, for one observation or many.

        Much code drops the state, so without one it goes on from its own last call.
        """
        spaces, first = self.spaces, self.spaces.observations[0]
        single = np.ndim(first.find(observation)) <= len(first.shape)
        parts = self._parts(observation, single)
        rows, state = len(parts[0]), state or self._batch
        if state is None or len(state.filters) != rows:
            filters = [filter_for(self.settings, spaces) for _ in range(rows)]
            state = Remembered(blank_for((rows,), self.blank), filters)
        starts = np.broadcast_to(np.asarray(episode_start, bool), rows)
        each = [action_masks] * rows if rows == 1 or action_masks is None else action_masks
        if len(each) != rows:
            raise PlayoutError(f"There are {rows} observations, but {len(each)} action masks.")
        masks: Any = [self._mask(mask) for mask in each]
        raw, memory = self.step(
            parts,
            None if action_masks is None else np.vstack(masks),
            cleared(state.memory, starts),
            None if deterministic else self._rng.random((rows, self.noise_size), np.float32),
        )
        columns = spaces.actions.decode_parts(raw)
        if self.filter:
            seen, taken = spaces.each_observation(parts), spaces.actions.decode_each(raw)
            for row, own in enumerate(state.filters):
                assert own
                if starts[row]:
                    own.reset()
                taken[row], stepped_in = own(seen[row], taken[row])
                self.interventions += stepped_in
            columns = [np.array([p.find(one) for one in taken]) for p in spaces.actions.parts]
        self._batch = Remembered(memory, state.filters)
        columns = [column[0, ...] if single else column for column in columns]
        action = nest(self.action_space, spaces.actions.parts, columns)
        return action, self._batch if memory or self.filter else None

    def probabilities(self, observation: Any, mask: Any = None) -> np.ndarray:
        """Of each discrete option, laid out like a mask."""
        if not self.spaces.actions.counts:
            raise PlayoutError("This policy's actions are continuous; use act(..., sample=True).")
        flat = self.chances(self._parts(observation), self._mask(mask))[0].astype(float)
        return np.concatenate([p / p.sum() for p in self.spaces.actions.split_mask(flat)])

    def value(self, observation: Any, mask: Any = None) -> float:
        """The expected discounted return, in the environment's reward units."""
        return float(
            self.values(self._parts(observation), None if mask is None else self._mask(mask))[0]
        )

    def respond(
        self, records: np.ndarray, memory: Memory, noise: np.ndarray
    ) -> tuple[np.ndarray, Memory]:
        """Acts for a batch of host environments, whose memory the caller keeps."""
        mask = records["mask"] if records["mask"].size else None
        return self.step(parts_in(records["observation"]), mask, memory, noise)

    def step(
        self, parts: Parts, mask: Any, memory: Memory, noise: Any
    ) -> tuple[np.ndarray, Memory]:
        return self.raw_actions(parts, mask, noise), memory

    @abstractmethod
    def raw_actions(self, parts: Parts, mask: Any, noise: np.ndarray | None) -> np.ndarray:
        """[rows, size], greedy without `noise`. `mask` is [rows, options] or None."""

    @abstractmethod
    def chances(self, parts: Parts, mask: Any) -> np.ndarray:
        """[rows, options]"""

    @abstractmethod
    def values(self, parts: Parts, mask: Any = None) -> np.ndarray:
        """[rows]"""

    def _parts(self, observation: Any, single: bool = True) -> Parts:
        if isinstance(observation, str) and isinstance(self.observation_space, Named):
            observation = self.observation_space.index(observation)
        arrays: list[np.ndarray] = []
        for part in self.spaces.observations:
            picked = part.pick(observation) if single else part.find(observation)
            try:
                array: np.ndarray = np.asarray(picked, part.dtype)
            except (TypeError, ValueError, OverflowError):
                raise PlayoutError(f"{part.name} is not numbers of its space: {picked!r}") from None
            array = array[None] if single else part.rows_of(array, len((arrays or [array])[0]))
            if part.invalid(array).any():
                raise PlayoutError(f"{part.complaint}: {array[0] if single else array}")
            arrays.append(array)
        return tuple(arrays)

    def _mask(self, mask: Any) -> np.ndarray | None:
        if mask is None:
            return None
        flat = self.spaces.actions.flat_mask(mask)
        if not all(one.any() for one in self.spaces.actions.split_mask(flat)):
            raise PlayoutError("The action mask leaves no legal action.")
        return flat[None]
