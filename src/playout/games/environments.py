"""Environments as tables: Gymnasium's for MuZero, and PettingZoo's for a league."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from playout.control.host_player import HostPlayer
from playout.envs.host import HostEnvs, parts_in
from playout.envs.parts import width_of
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.games.rules.batched import STAY, Boards, user_code
from playout.games.tables import Cut, Outcome
from playout.runs.job import Arrays

MAX_MOVES = 10_000  # of a PettingZoo game that neither ends nor is cut off


def require_one_choice(spaces: Spaces) -> None:
    if spaces.actions.controls or len(spaces.actions.counts) != 1:
        raise PlayoutError(
            f"Games need one discrete action, not {spaces.action_space}. For one agent, use ppo."
        )


class Unsaved:
    def save(self) -> Arrays:
        return {}

    def restore(self, arrays: Arrays) -> None:
        pass


def boards_of(observation: np.ndarray, mover: np.ndarray, legal: np.ndarray) -> Boards:
    nothing = np.zeros((len(mover), 0), np.float32)
    return Boards(nothing, mover, legal, nothing, nothing, observation)


class EnvTables(Unsaved):
    """One player, who must move at every table."""

    def __init__(self, envs: HostEnvs) -> None:
        self.player, self.spaces = HostPlayer(envs, (0,), 0, {}), envs.spaces

    def restart(self, rng: np.random.Generator) -> None:
        self.player.restart(int(rng.integers(2**32)))
        self._look()

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        raw = actions[:, None].astype(np.float32)
        path, skipped = self.player.collect(lambda *_: (raw, {}), 1, self.player.greedy, bool)
        if skipped.any():
            raise PlayoutError(
                "This vector environment spends a step on resetting. Give muzero a single one."
            )
        self._look()
        cut = None
        if len(rows := np.flatnonzero(path.truncated[0] & ~path.terminated[0])):
            seen = self.spaces.features([x[0, rows] for x in path.successor])
            boards = self.now.rows(rows)._replace(observation=seen)
            cut = Cut(rows, boards, seen[:, None], np.ones((len(rows), 1), bool))
        return Outcome(path.reward.T, path.ended[0], cut)

    def _look(self) -> None:
        records, self.length = self.player.latest, self.player.length
        everything = np.ones((len(records), *self.spaces.actions.counts), bool)
        self.now = boards_of(
            self.spaces.features(parts_in(records["observation"])),
            np.zeros(len(records), np.int32),
            records["mask"] if self.spaces.masked else everything,
        )


class Seats:
    """A PettingZoo game's agents. One network plays for all of them, and is told which it is."""

    def __init__(self, spaces: dict[str, Spaces]) -> None:
        self.names, self.spaces = list(spaces), list(spaces.values())
        for one in self.spaces:
            require_one_choice(one)
        self.actions = max(one.actions.counts[0] for one in self.spaces)
        self.width = len(spaces) + max(width_of(one.observations) for one in self.spaces)

    @classmethod
    def of(cls, env: Any) -> "Seats":
        def seen(space: Any) -> Any:
            if not (isinstance(space, gymnasium.spaces.Dict) and "action_mask" in space.keys()):  # noqa: SIM118
                return space
            return gymnasium.spaces.Dict({k: v for k, v in space.items() if k != "action_mask"})

        agents = env.possible_agents
        return cls(
            {str(a): Spaces(seen(env.observation_space(a)), env.action_space(a)) for a in agents}
        )

    def to_json(self) -> list[Any]:
        return [[name, one.to_json()] for name, one in zip(self.names, self.spaces, strict=True)]

    def read(self, seat: int, observation: Any, mask: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The network's input, and the legal actions."""
        spaces, row = self.spaces[seat], np.zeros(self.width, np.float32)
        parts: list[Any] = [
            np.asarray(part.pick(observation), part.dtype)[None] for part in spaces.observations
        ]
        for part, values in zip(spaces.observations, parts, strict=True):
            if part.invalid(values).any():
                raise PlayoutError(f"For {self.names[seat]}, {part.complaint}: {values[0]}")
        flat, seats = spaces.features(parts)[0], len(self.names)
        row[seat], row[seats : seats + len(flat)] = 1, flat
        if mask is None and isinstance(observation, Mapping):
            mask = observation.get("action_mask")
        legal = np.zeros(self.actions, bool)
        legal[: spaces.actions.counts[0]] = True if mask is None else spaces.actions.flat_mask(mask)
        return row, legal

    def action(self, seat: int, number: int) -> Any:
        return self.spaces[seat].actions.decode_each(np.array([[number]], np.float32))[0]


def turn_by_turn(env: Any) -> Any:
    """Agents who act at once take turns instead, each unaware of the others' choices."""
    if hasattr(env, "agent_iter"):
        return env
    from pettingzoo.utils.conversions import parallel_to_aec

    return parallel_to_aec(env)


class ZooTables(Unsaved):
    def __init__(self, make: Callable[[], Any], seats: Seats, count: int) -> None:
        with user_code():
            self.envs, self.seats = [turn_by_turn(make()) for _ in range(count)], seats
        self.seat_of = {agent: i for i, agent in enumerate(self.envs[0].possible_agents)}
        self.length = np.zeros(count, np.int32)
        seen, legal = (
            np.zeros((count, seats.width), np.float32),
            np.zeros((count, seats.actions), bool),
        )
        self.now = boards_of(seen, np.zeros(count, np.int32), legal)

    def restart(self, rng: np.random.Generator) -> None:
        with user_code():
            for row in range(len(self.envs)):
                self._reset(row, rng)

    def step(self, actions: np.ndarray, rng: np.random.Generator) -> Outcome:
        reward = np.zeros((len(self.envs), len(self.seat_of)), np.float32)
        ended, cuts = np.zeros(len(self.envs), bool), []
        with user_code():
            for row in np.flatnonzero(actions != STAY).tolist():
                env, seats = self.envs[row], self.seats
                env.step(seats.action(self.now.mover[row], actions[row]))
                self.length[row] += 1
                for agent, amount in env.rewards.items():
                    reward[row, self.seat_of[agent]] = amount
                alive = [agent for agent in env.agents if not env.terminations[agent]]
                spent = self.length[row] >= MAX_MOVES or all(env.truncations[a] for a in alive)
                if not spent:
                    self._look(row)
                    continue
                if alive:
                    cuts.append((row, None, *self._last_look(env, alive)))
                ended[row] = True
                self._reset(row, rng)
        if not np.isfinite(reward).all():
            raise PlayoutError("The environment gave a reward that is NaN or infinite.")
        return Outcome(
            reward, ended, Cut(*map(np.array, zip(*cuts, strict=True))) if cuts else None
        )

    def _reset(self, row: int, rng: np.random.Generator) -> None:
        self.envs[row].reset(seed=int(rng.integers(2**31)))
        self.length[row] = 0
        self._look(row)

    def _look(self, row: int) -> None:
        env, now = self.envs[row], self.now
        while env.terminations[agent := env.agent_selection] or env.truncations[agent]:
            env.step(None)  # an agent that is out must be stepped once more, to leave
        now.mover[row] = seat = self.seat_of[agent]
        mask = env.infos[agent].get("action_mask")
        now.observation[row], now.legal[row] = self.seats.read(seat, env.observe(agent), mask)
        if not now.legal[row].any():
            raise PlayoutError(f"The action mask leaves {agent} no legal action.")

    def _last_look(self, env: Any, alive: list[Any]) -> tuple[np.ndarray, np.ndarray]:
        seen = np.zeros((len(self.seat_of), self.seats.width), np.float32)
        for agent in alive:
            seen[self.seat_of[agent]] = self.seats.read(self.seat_of[agent], env.observe(agent))[0]
        return seen, np.array([agent in alive for agent in self.seat_of])
