"""Plays an environment at random, with nothing in between that would hide its faults."""

import contextlib
import copy
import itertools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from playout.control.answers import faults
from playout.envs.host import mask_method, number
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError, describe

STEPS, SECONDS = 10_000, 3.0  # of play, whichever comes first
REPEATED, REPEATING = 1000, 0.2  # steps that are played again, and their seconds, at most
MASK_FIX = (
    'Give one 0 or 1 for each action, with at least one 1, as info["action_mask"] from reset and '
    "from every step."
)


class Episode(NamedTuple):
    total: float
    seen: np.ndarray  # [steps, some of the observation's numbers]
    terminated: bool


class Probe:
    def __init__(self, env: Any, spaces: Spaces, make: Any) -> None:
        self.env, self.spaces, self.make = env, spaces, make
        self.faults: dict[str, tuple[str, str]] = {}  # by kind, the first one and its fix
        self.rewards, self.episodes, self.seconds = list[float](), list[Episode](), 0.0
        self.actions, self.seeds = list[Any](), list[int]()
        self.varied = self.broke = False

    @property
    def step_seconds(self) -> float:
        return self.seconds / max(len(self.rewards), 1)

    def play(self) -> None:
        self.rng, self.time = np.random.default_rng(0), 0
        try:
            self._explore()
        except _Unplayable:
            self.broke = True

    def _explore(self) -> None:
        deadline, first = None, None
        for seed in itertools.count():
            self.time, total, seen = 0, 0.0, []
            with self._catching("reset"):
                observation, info = self.env.reset(seed=seed)
            used = getattr(getattr(self.env, "unwrapped", None), "_np_random_seed", None)
            if used is not None and used >= 0 and seed < 3:
                self.seeds.append(used)
            ended = terminated = False
            while True:
                parts = self._parts(observation, terminated)
                first = first or parts
                self.varied = self.varied or not data_equivalence(parts, first, exact=True)
                if ended:
                    break
                if len(self.rewards) >= STEPS or time.monotonic() > (deadline or np.inf):
                    return
                seen.append(np.concatenate([x.ravel()[:1000] for x in parts]))
                held, action = observation, self._action(info)
                observation, reward, terminated, truncated, info = self._step(action)
                deadline = deadline or time.monotonic() + SECONDS  # the first step may compile
                self._require_kept(held, parts)
                total, ended = total + reward, terminated or truncated
                self.actions += [action] * (seed == 0)
            self.episodes.append(Episode(total, np.array(seen), terminated))

    def _step(self, action: Any) -> Any:
        self.time, began = self.time + 1, time.perf_counter()
        with self._catching(f"step({action})"):
            result = self.env.step(copy.deepcopy(action))
        took = time.perf_counter() - began
        self.seconds = took * 2 if len(self.rewards) == 1 else self.seconds + took
        if not (isinstance(result, tuple | list) and len(result) == 5):
            fix = "Return (observation, reward, terminated, truncated, info), as Gymnasium does."
            raise self._fatal("interface", "step does not return five values", fix)
        observation, *numbers, info = result
        for name, x in zip(("reward", "terminated", "truncated"), numbers, strict=True):
            if np.asarray(x, object).size != 1 or not np.isfinite(number(np.asarray(x))):
                fix = f"Return one finite {'float' if name == 'reward' else 'bool'} there."
                raise self._fatal("interface", f"{name} is {x!r}", fix)
        if not isinstance(info, dict):
            raise self._fatal("interface", f"info is {info!r}", "Return a dict, even an empty one.")
        reward, terminated, truncated = (np.asarray(x).item() for x in numbers)
        self.rewards.append(reward)
        return observation, reward, bool(terminated), bool(truncated), info

    def _parts(self, observation: Any, last: bool) -> list[np.ndarray]:
        """Copies. Nothing is read from a `last` one, so it may lie outside its space."""
        found = []
        for part in self.spaces.observations:
            try:
                values = np.array(raw := part.pick(observation))
                misplaced = [] if last else faults([part], [values.astype(float)[None]], True)
            except (ValueError, TypeError) as error:
                fix = "Return numbers of the space's shape, or change observation_space."
                raise self._fatal("spaces", str(error), fix) from error
            for _, cause in misplaced:
                fix = "Widen observation_space, or keep the values finite and within it."
                if part.invalid(values).any():
                    raise self._fatal("spaces", cause, fix)
                self._note("spaces", cause, fix)
            wanted, typed = part.space.dtype, hasattr(raw, "dtype") and not part.discrete
            if not np.can_cast(values.dtype, wanted, "safe" if typed else "same_kind"):
                fix = f"Return np.asarray(..., np.{wanted}), or give the space that dtype."
                self._note(
                    "dtypes", f"{part.name} is {values.dtype}, but its space is {wanted}", fix
                )
            found.append(values)
        return found

    def _require_kept(self, held: Any, parts: list[np.ndarray]) -> None:
        for part, before in zip(self.spaces.observations, parts, strict=True):
            if np.array(part.pick(held)).tobytes() != before.tobytes():
                self._note(
                    "reused arrays",
                    f"step overwrote the {part.name} that it had returned before",
                    "Return a copy. playout copies it, but a wrapper or your own loop may not.",
                )

    def _action(self, info: Any) -> Any:
        actions, method, legal = self.spaces.actions, mask_method(self.env), None
        if self.spaces.masked:
            with self._catching("action_masks"):
                mask = method() if method else info.get("action_mask")
            legal = self._legal(mask)
        elif "action_mask" in info and actions.counts:
            raise self._fatal("masks", "step gives a mask, but reset gave none", MASK_FIX)
        return actions.decode_each(actions.at_random(self.rng, 1, legal))[0]

    def _legal(self, mask: Any) -> np.ndarray:
        actions = self.spaces.actions
        if mask is None:
            raise self._fatal("masks", "the mask is missing, though reset gave one", MASK_FIX)
        try:
            legal = actions.flat_mask(mask)
        except PlayoutError as error:
            raise self._fatal("masks", str(error), MASK_FIX) from error
        if not all(one.any() for one in actions.split_mask(legal)):
            raise self._fatal("masks", "the mask leaves no legal action", MASK_FIX)
        flat = not isinstance(mask, dict) and all(map(np.isscalar, mask))
        if flat and not np.isin(mask, (0, 1)).all():
            self._note("masks", f"the mask is {mask}, where all but 0 means legal", MASK_FIX)
        return legal

    def repeats(self) -> tuple[bool, bool, bool]:
        """Whether one seed gives one episode: played twice, in new copies, and beside another."""
        copies = []
        try:
            with contextlib.suppress(Exception):  # a simulator may bear only one
                copies += [self.make()]
                copies += [self.make()]
            first, again = self._trace(self.env), self._trace(self.env)
            fresh = [self._trace(one) for one in copies] if copies[1:] else [first, again]
            beside = self._trace(self.env, copies[0]) if copies else first
        finally:
            for one in copies:
                getattr(one, "close", bool)()
        return first == again, fresh[0] == fresh[1], first == beside

    def _trace(self, env: Any, neighbour: Any = None) -> list[Any]:
        """The start of the first episode: a short one several times, as draws may agree by luck."""
        count, trace = int(min(REPEATED, 1 + REPEATING / (self.step_seconds or 1))), list[Any]()
        with contextlib.suppress(Exception):  # if it differs, the same actions may not be legal
            for _ in range(max(count // max(len(self.actions), 10), 1)):
                trace.append(self._digest(env.reset(seed=0)[0]))
                for action in self.actions[:count]:
                    if neighbour and len(trace) == 2:
                        neighbour.reset(seed=1)
                    observation, *outcome, _ = env.step(copy.deepcopy(action))
                    seen = None if outcome[1] else self._digest(observation)
                    trace.append([seen, *(np.asarray(x).item() for x in outcome)])
        return trace

    def _digest(self, observation: Any) -> list[int]:
        return [hash(np.asarray(p.pick(observation)).tobytes()) for p in self.spaces.observations]

    @contextlib.contextmanager
    def _catching(self, call: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            fix = "Mend that line."
            if call.startswith("step") and self.spaces.actions.counts:
                fix += " If the action was illegal, forbid it in the mask."
            kind = "masks" if call == "action_masks" else "interface"
            raise self._fatal(kind, f"{call} raised {describe(error)}", fix) from error

    def _note(self, kind: str, fault: str, fix: str) -> None:
        when = f"At step {self.time} of an episode" if self.time else "At reset"
        self.faults.setdefault(kind, (f"{when}, {fault}" + "." * ("\n" not in fault), fix))

    def _fatal(self, kind: str, fault: str, fix: str) -> Exception:
        self._note(kind, fault, fix)
        return _Unplayable()


class _Unplayable(Exception):  # noqa: N818
    pass
