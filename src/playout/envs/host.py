"""Environments that run in Python, behind one interface that hides how they reset.

A step of a batch is a NumPy record per copy, so that it crosses a process boundary as plain bytes.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from playout.envs.copying import reseed_own_generators
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError, describe, where_defined


class EnvFault(PlayoutError):  # noqa: N818
    """A copy misbehaved. The collector, which counts steps, says when."""

    def __init__(self, message: str, copy: int | None = None, resetting: bool = False) -> None:
        super().__init__(message)
        self.copy, self.resetting = copy, resetting


class HostEnvs(Protocol):
    count: int
    spaces: Spaces
    source_line: str  # where the user's `step` is defined
    about_to_skip: Any  # for each copy or for all: whether its next step is spent on resetting

    def reset(self, seed: int) -> np.ndarray:
        """Starts every copy afresh, copy i from `seed + i`: records [count]."""

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Raw actions [count, size] -> new records [count]."""

    def close(self) -> None: ...


def record_type(spaces: Spaces) -> np.dtype[Any]:
    observation = [(f"part{i}", p.dtype, p.shape) for i, p in enumerate(spaces.observations)]
    fields = [
        ("observation", observation),  # to act on next: a new episode's first, after an ending
        ("successor", observation),  # where the step really led
        ("reward", np.float64),
        ("terminated", bool),
        ("truncated", bool),
        ("skipped", bool),  # the copy spent this step on resetting: it is no transition
        ("mask", bool, (spaces.mask_size,)),  # of `observation`
        ("successor_mask", bool, (spaces.mask_size,)),
        ("notes", np.float32, (len(spaces.notes),)),  # NaN where the step gave no such number
    ]
    return np.dtype(fields, align=True)


def parts_in(observation: np.ndarray) -> tuple[np.ndarray, ...]:
    """Views of the arrays in a record's "observation" or "successor"."""
    return tuple(observation[name] for name in observation.dtype.names or ())


def mask_method(env: Any) -> Callable[[], Any] | None:
    if hasattr(env, "has_wrapper_attr") and env.has_wrapper_attr("action_masks"):
        return env.get_wrapper_attr("action_masks")
    return getattr(env, "action_masks", None)


def spaces_of(env: Any) -> Spaces:
    """Resets the environment once, since only that shows whether it gives masks."""
    unmasked = Spaces(env.observation_space, env.action_space)
    try:
        _, info = _reset(env, 0)
    except Exception as error:
        raise PlayoutError(f"At reset, {_fault(error, env.reset)}") from error
    masked = "action_mask" in info or mask_method(env) is not None
    spaces = Spaces(env.observation_space, env.action_space, True) if masked else unmasked
    return spaces.noting(getattr(getattr(env, "unwrapped", env), "measures", None))


def note_columns(spaces: Spaces) -> list[tuple[str, int]]:
    """The keys of `info` that are read. Gymnasium's robots call success `is_success`."""
    return [
        ("is_success", spaces.notes.index("success")),
        *((x, i) for i, x in enumerate(spaces.notes)),
    ]


def number(value: Any) -> float:
    """NaN for anything else, since `info` is the environment's own to fill."""
    if isinstance(value, int | float | np.number | np.bool_):
        return float(value)
    array = value if isinstance(value, np.ndarray) else np.zeros(0)
    return float(array.item()) if array.size == 1 and array.dtype.kind in "biuf" else np.nan


class Copies:
    """Plain environments, stepped in turn and reset as soon as they end."""

    about_to_skip = False

    def __init__(self, envs: Sequence[Any], spaces: Spaces, borrowed: Sequence[Any] = ()) -> None:
        self.envs, self.spaces, self.count = envs, spaces, len(envs)
        self.borrowed = borrowed  # the user's own, and theirs to close
        self.source_line = where_defined(getattr(envs[0], "unwrapped", envs[0]).step)
        self.mask_methods = [mask_method(env) for env in envs]
        self.records = np.zeros(self.count, record_type(spaces))
        self.notes, self.note_columns = self.records["notes"], note_columns(spaces)
        self.observations, self.successors = (
            list(zip(spaces.observations, parts_in(self.records[field]), strict=True))
            for field in ("observation", "successor")
        )

    def reset(self, seed: int) -> np.ndarray:
        for i in range(self.count):
            reseed_own_generators(self.envs[i], seed + i)
            self._restart(i, seed + i)
        return self._snapshot()

    def step(self, actions: np.ndarray) -> np.ndarray:
        records, masked = self.records, self.spaces.masked
        rewards, terminations, truncations = (
            records[f] for f in ("reward", "terminated", "truncated")
        )
        ended, self.notes[:] = [], np.nan
        for i, action in enumerate(self.spaces.actions.decode_each(actions)):
            result = None
            try:
                result = self.envs[i].step(action)
                observation, reward, terminated, truncated, info = result
                # Copied at once: an environment may reuse its array, or share it between copies.
                for part, column in self.successors:
                    column[i] = part.pick(observation)
                rewards[i] = reward if isinstance(reward, float) else _single("reward", reward)
                terminations[i] = (
                    terminated if terminated is False else _single("terminated", terminated)
                )
                truncations[i] = (
                    truncated if truncated is False else _single("truncated", truncated)
                )
                for name, place in self.note_columns if info else ():
                    if name in info:
                        self.notes[i, place] = number(info[name])
                if terminated or truncated:
                    ended.append(i)
                    if masked:
                        self._read_last_mask(i, info, terminated)
                elif masked:
                    self._read_mask(i, info)
                elif info and "action_mask" in info and self.spaces.actions.counts:
                    raise PlayoutError('info["action_mask"] is there, but reset gave none')
            except Exception as error:
                raise EnvFault(self._step_fault(error, i, result), i) from error
        for (_, observation), (_, successor) in zip(
            self.observations, self.successors, strict=True
        ):
            observation[...] = successor
        if masked:
            records["successor_mask"] = records["mask"]
        for i in ended:
            self._restart(i, None)
        return self._snapshot()

    def close(self) -> None:
        for env in self.envs:
            if not any(env is own for own in self.borrowed):
                with contextlib.suppress(Exception):  # never hide what went wrong before
                    env.close()

    def _snapshot(self) -> np.ndarray:
        """NumPy copies records field by field, which is far slower than as bytes."""
        return np.frombuffer(self.records.data.tobytes(), self.records.dtype)

    def _restart(self, i: int, seed: int | None) -> None:
        try:
            observation, info = _reset(self.envs[i], seed)
            for part, column in self.observations:
                column[i] = part.pick(observation)
            if self.spaces.masked:
                self._read_mask(i, info)
        except Exception as error:
            env = getattr(self.envs[i], "unwrapped", self.envs[i])
            raise EnvFault(_fault(error, env.reset), i, resetting=True) from error

    def _read_mask(self, i: int, info: Any) -> None:
        method = self.mask_methods[i]
        if method is None and "action_mask" not in info:
            raise PlayoutError('info["action_mask"] is missing, though reset gave one before')
        mask = method() if method else info["action_mask"]
        self.records["mask"][i] = self.spaces.actions.flat_mask(mask)

    def _read_last_mask(self, i: int, info: Any, terminated: bool) -> None:
        """Only a truncated episode's is used, and it may be left out: then all counts as legal."""
        self.records["mask"][i] = True
        if not terminated:
            with contextlib.suppress(Exception):  # as when it would look past the end of its data
                self._read_mask(i, info)

    def _step_fault(self, error: Exception, i: int, result: Any) -> str:
        if not (isinstance(result, tuple | list) and len(result) == 5) and _is_ours(error):
            error = PlayoutError(
                "the result is not (observation, reward, terminated, truncated, info)"
            )
        return _fault(error, getattr(self.envs[i], "unwrapped", self.envs[i]).step)


def _reset(env: Any, seed: int | None) -> tuple[Any, Any]:
    result = env.reset() if seed is None else env.reset(seed=seed)
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict)):
        raise PlayoutError("the result is not (observation, info)")
    return result[0], result[1]


def _single(field: str, value: Any) -> Any:
    if isinstance(value, int | np.generic):
        return value
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise PlayoutError(
            f"{field} must be a single number, but is {value!r} of shape {array.shape}"
        )
    return array.item()


def _is_ours(error: Exception) -> bool:
    """Whether the error arose in reading a result, after the user's code had returned."""
    return "\n" not in describe(error)


def _fault(error: Exception, method: Callable[..., Any]) -> str:
    if not _is_ours(error):
        return f"the environment raised {describe(error)}"
    return f"{describe(error)}.{where_defined(method)}"
