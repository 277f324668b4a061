"""A finite Markov decision process, in memory proportional to its non-zero entries."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from playout.errors import PlayoutError
from playout.exact import worlds
from playout.runs.settings import build

SUM_TOLERANCE = 1e-6  # admits float32 and 0.3333333; such rows are then scaled to sum to 1


class Outcomes(NamedTuple):
    """Everything that can follow each pair, one by one."""

    first: np.ndarray  # [pairs + 1]: where each pair's outcomes start
    successor: np.ndarray  # [outcomes]
    probability: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray


class Sampler(NamedTuple):
    """An MDP, laid out for drawing episodes."""

    outcomes: np.ndarray  # [states, actions, 2]: where a pair's outcomes start and stop
    cumulative: np.ndarray  # [outcomes]: their chances, added up within the pair
    successor: np.ndarray  # [outcomes]
    reward: np.ndarray
    terminal: np.ndarray  # also where the successor is a terminal state
    starts: np.ndarray  # [states]: the chance of starting there or before
    max_steps: int


class BadPair(PlayoutError):  # noqa: N818
    """An action in a state makes no sense. `entry` is where the input first shows it."""

    def __init__(self, message: str, entry: int) -> None:
        super().__init__(message)
        self.entry = entry


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """Build one with a `from_` method.

    A pair is an action that is legal in a state, and pairs are sorted by state. A state with no
    pair is terminal. What a pair's probabilities lack of 1 is its chance of ending the episode.
    """

    states: Sequence[Any]  # names
    actions: Sequence[Any]
    first_pair: np.ndarray  # [states + 1]
    pair_action: np.ndarray  # [pairs]
    transitions: sparse.csr_array  # [pairs, states]
    rewards: np.ndarray  # [pairs], expected
    can_end: bool  # whether any pair's probabilities lack anything
    start: np.ndarray | None = None  # [states]: the chance of starting there, if that is known
    max_steps: int | None = None  # a time limit for episodes; solvers ignore it
    cells: np.ndarray | None = None  # [rows, columns] for a grid: each cell's state, or -1
    listed: Outcomes | None = None  # where rewards and endings differ between outcomes
    notes: tuple[str, ...] = ()  # what a reader of its solution should know

    @classmethod
    def from_arrays(
        cls,
        P: Any,  # noqa: N803
        R: Any,  # noqa: N803
        *,
        legal: Any = None,
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        start: Any = None,
    ) -> "MDP":
        """`P` is (S, A, S) dense or (S*A, S) sparse, and `R` is (S, A).

        An action is illegal where `legal` (S, A) is false or its reward is -inf. `start` is a
        state's index, or a chance for each state.
        """
        rewards = np.asarray(R, np.float64)
        matrix = P if sparse.issparse(P) else np.asarray(P, np.float64)
        count, width = rewards.shape if rewards.ndim == 2 else (0, 0)
        if not rewards.size or matrix.shape not in ((count, width, count), (count * width, count)):
            raise PlayoutError(
                "P must be (S, A, S) or (S*A, S), and R must be (S, A); "
                f"they are {matrix.shape} and {rewards.shape}."
            )
        if legal is not None and np.shape(legal) != rewards.shape:
            raise PlayoutError(f"legal must be {rewards.shape}, like R, not {np.shape(legal)}.")
        matrix = sparse.csr_array(matrix.reshape(count * width, count), dtype=np.float64)
        allowed = (rewards != -np.inf) & (True if legal is None else np.asarray(legal, bool))
        every = np.broadcast_to(np.arange(width, dtype=np.int32), allowed.shape)
        mdp = cls(
            _names(states, count, "states"),
            _names(actions, width, "actions"),
            np.concatenate([[0], allowed.sum(axis=1).cumsum()]),
            every[allowed],
            compact(matrix if allowed.all() else matrix[allowed.ravel()]),
            rewards[allowed],
            can_end=False,
            start=_start(start, count),
        )
        mdp.transitions.data = mdp._checked(mdp.transitions.indptr, mdp.transitions.data)
        return mdp

    @classmethod
    def from_outcomes(
        cls,
        states: Sequence[Any],
        actions: Sequence[Any],
        columns: Sequence[Any],
        **more: Any,
    ) -> "MDP":
        """`columns` are state, action and successor (as indices), probability, reward, terminal.

        Outcomes may come in any order, and repeated successors add up.
        """
        state, action, successor = (np.asarray(column, np.int64) for column in columns[:3])
        order = np.argsort(key := state * len(actions) + action, kind="stable")
        starts = np.flatnonzero(np.diff(key[order], prepend=-1))
        first, successor = np.append(starts, len(order)), successor[order].astype(np.int32)
        chance, reward = (np.asarray(column, np.float64)[order] for column in columns[3:5])
        terminal, leaders = np.asarray(columns[5], bool)[order], order[starts]
        first_pair = np.searchsorted(state[leaders], np.arange(len(states) + 1))
        named = states, actions, first_pair, action[leaders].astype(np.int32)
        expected = np.add.reduceat(chance * reward, starts)
        try:
            chance = cls(*named, None, expected, False)._checked(first, chance)
        except BadPair as error:
            raise BadPair(str(error), int(order[error.entry])) from None
        entries = np.where(terminal, 0, chance), successor.copy(), first.copy()
        matrix = sparse.csr_array(entries, shape=(len(starts), len(states)))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        # Adding up many equal outcomes loses enough to rounding to pass for a chance of ending.
        going, sums = 1 - np.add.reduceat(chance * terminal, starts), matrix.sum(axis=1)
        drifted = (abs(going - sums) > 2 * np.finfo(float).eps) & (sums > SUM_TOLERANCE)
        scale = np.divide(going, sums, out=np.ones_like(sums), where=drifted)
        matrix.data *= np.repeat(scale, np.diff(matrix.indptr))
        listed = Outcomes(first, successor, chance, reward, terminal)
        expected = np.add.reduceat(chance * reward, starts)
        more["start"] = _start(more.get("start"), len(states))
        return cls(*named, compact(matrix), expected, bool(terminal.any()), listed=listed, **more)

    @classmethod
    def from_table(cls, table: Any) -> "MDP":
        """A file or data frame of state, action, next_state, probability, reward [, terminal]."""
        from playout.exact import listings  # loads the table library

        rows = listings.read_rows(table, log=False)
        try:
            return cls.from_outcomes(**listings.listed(rows, any_case=True))
        except BadPair as error:
            with contextlib.suppress(BadPair):  # names that differ only in case were meant to
                return cls.from_outcomes(**listings.listed(rows, any_case=False))
            cause = str(error).removeprefix("In ").removesuffix(".")
            raise rows.fault(error.entry, f"in {cause}") from None

    @classmethod
    def from_log(cls, table: Any) -> "MDP":
        """Estimated from observed rows of state, action, next_state, reward [, terminal]."""
        from playout.exact import listings

        return cls.from_outcomes(**listings.estimated(listings.read_rows(table, log=True)))

    @classmethod
    def from_gymnasium(cls, env: Any) -> "MDP":
        """A toy-text id, or an environment that has such a table `P`."""
        return cls.from_outcomes(**worlds.toy_text(env))

    @classmethod
    def from_grid(cls, text: str, **settings: Any) -> "MDP":
        """A map such as "S.#\\n..G". `settings` are slip and step_, goal_ and hole_reward."""
        return cls.from_outcomes(**worlds.grid(text, build(worlds.GridSettings, settings)))

    def __repr__(self) -> str:
        sizes = len(self.states), len(self.actions), self.transitions.nnz
        return "MDP({:,} states, {:,} actions, {:,} transitions)".format(*sizes)

    @functools.cached_property
    def terminal(self) -> np.ndarray:
        return self.first_pair[1:] == self.first_pair[:-1]

    @property
    def pair_state(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.states)), np.diff(self.first_pair))

    @functools.cached_property
    def legal(self) -> np.ndarray:
        """bool [states, actions]"""
        legal = np.zeros((len(self.states), len(self.actions)), bool)
        legal[self.pair_state, self.pair_action] = True
        return legal

    @property
    def starts(self) -> np.ndarray:
        """Where episodes begin: if that is not known, anywhere that is not terminal."""
        chances = ~self.terminal * (1.0 if self.start is None else self.start)
        if not chances.any():
            raise PlayoutError("Every episode would start in a terminal state.")
        return chances / chances.sum()

    @property
    def episode_limit(self) -> int:
        """Where a learner's episodes are truncated."""
        can_end = self.can_end or self.terminal.any()
        return self.max_steps or (max(1000, len(self.states)) if can_end else 100)

    @functools.cached_property
    def sampler(self) -> Sampler:
        matrix = self.transitions
        first, successor, chance, reward, terminal = self.listed or Outcomes(
            matrix.indptr.astype(np.int64),
            matrix.indices,
            matrix.data,
            np.repeat(self.rewards, np.diff(matrix.indptr)),
            np.zeros(matrix.nnz, bool),
        )
        spans, added = np.zeros((*self.legal.shape, 2), np.int64), chance.cumsum()
        spans[self.legal] = np.column_stack([first[:-1], first[1:]])
        within = added - np.repeat(np.append(0, added)[first[:-1]], np.diff(first))
        ends, starts = terminal | self.terminal[successor], self.starts.cumsum()
        return Sampler(
            spans, within, successor, reward, ends, starts / starts[-1], self.episode_limit
        )

    def _checked(self, first: np.ndarray, chance: np.ndarray) -> np.ndarray:
        """Each pair's probabilities, scaled to sum to 1 as nearly as floats can."""

        def fault(entry: int, cause: str, pair: int | None = None) -> BadPair:
            pair = int(np.searchsorted(first, entry, "right")) - 1 if pair is None else pair
            state, action = self.states[self.pair_state[pair]], self.actions[self.pair_action[pair]]
            return BadPair(f"In state {state!r}, action {action!r} has {cause}", entry)

        if not len(self.rewards):
            raise PlayoutError("No state has a legal action.")
        if chance.size and not (chance.min() >= 0 and chance.max() <= 1 + SUM_TOLERANCE):
            entry = int(np.argmin((chance >= 0) & (chance <= 1 + SUM_TOLERANCE)))
            raise fault(entry, f"a probability of {chance[entry]:g}, outside 0 to 1.")
        lengths = np.diff(first)
        sums = np.add.reduceat(chance, first[:-1]) if lengths.all() else 1.0 * (lengths > 0)
        worst = max(sums.max() - 1, 1 - sums.min())
        if worst > SUM_TOLERANCE:
            pair = int(np.argmax(abs(sums - 1) > SUM_TOLERANCE))
            raise fault(first[pair], f"probabilities that sum to {sums[pair]:.9g}, not 1.", pair)
        for pair in np.flatnonzero(~np.isfinite(self.rewards))[:1].tolist():
            raise fault(first[pair], f"a reward of {self.rewards[pair]}.", pair)
        if worst > (lengths.max() + 1) * np.finfo(float).eps:
            return chance / np.repeat(sums, lengths)
        return chance


def compact(matrix: sparse.csr_array) -> sparse.csr_array:
    """Sweeps wait on memory, so indices are 32 bits."""
    if max(matrix.nnz, *matrix.shape) >= 2**31:
        raise PlayoutError(f"An MDP is limited to {2**31 - 1:,} transitions.")
    indices = (np.ascontiguousarray(x, np.int32) for x in (matrix.indices, matrix.indptr))
    small = sparse.csr_array((np.ascontiguousarray(matrix.data), *indices), shape=matrix.shape)
    if small.nnz and not 0 <= small.indices.min() <= small.indices.max() < matrix.shape[1]:
        raise PlayoutError(f"A successor is not one of the {matrix.shape[1]:,} states.")
    return small


def _names(names: Sequence[Any] | None, count: int, kind: str) -> Sequence[Any]:
    if names is None:
        return range(count)
    texts = [str(name) for name in names]
    if not len(set(texts)) == len(texts) == count:
        raise PlayoutError(f"{kind} must be {count:,} different names.")
    return texts


def _start(start: Any, count: int) -> np.ndarray | None:
    if start is None:
        return None
    chances = np.asarray(start if np.ndim(start) else np.arange(count) == start, np.float64)
    if chances.shape != (count,) or not (chances.min() >= 0 and abs(chances.sum() - 1) < 1e-6):
        raise PlayoutError("start must be a state's index, or a chance for each state.")
    return chances / chances.sum()
