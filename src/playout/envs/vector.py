"""A user's own Gymnasium vector environment, in any of its three auto-reset modes."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import DictInfoToList

from playout.envs.copying import reseed_own_generators
from playout.envs.host import (
    Copies,
    EnvFault,
    HostEnvs,
    note_columns,
    number,
    parts_in,
    record_type,
    spaces_of,
)
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError, describe, where_defined
from playout.runs.job import Stopped


def adapt(env: Any, borrowed: bool) -> HostEnvs:
    env = env.env if isinstance(env, DictInfoToList) else env  # which is always outermost
    base = env.unwrapped
    # In this mode a reset comes before anyone can read a reused array, or ask for the last mask.
    if _mode(env) is AutoresetMode.SAME_STEP and (
        _reuses_its_arrays(base) or (env is base and _has_mask_methods(base))
    ):
        if env is not base:
            raise PlayoutError(
                "This environment reuses its observation array, so a vector environment in "
                "same-step mode loses the last observation of each episode. Return a copy from "
                "step, or use another autoreset_mode."
            )
        own = getattr(base, "envs", [])
        envs = own or [make() for make in base.env_fns]
        return Copies(envs, spaces_of(envs[0]), own if borrowed else ())
    return Vector(env, borrowed)


def _mode(env: Any) -> AutoresetMode:
    # `metadata` is shared by a class's instances, so the attribute is the one to believe.
    stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated))


def _has_mask_methods(base: Any) -> bool:
    return hasattr(base, "env_fns") and all(base.call("has_wrapper_attr", "action_masks"))


def _reuses_its_arrays(base: Any) -> bool:
    if not hasattr(base, "env_fns"):
        return False
    own = getattr(base, "envs", [])
    env = own[0] if own else base.env_fns[0]()
    with contextlib.closing(Copies([env], spaces_of(env), own)) as one:
        first, second = env.reset(seed=0)[0], env.reset(seed=0)[0]
        return any(np.shares_memory(p.pick(first), p.pick(second)) for p in one.spaces.observations)


class Vector:
    def __init__(self, env: Any, borrowed: bool) -> None:
        self.env, self.borrowed, self.count, self.mode = env, borrowed, env.num_envs, _mode(env)
        self.base = env.unwrapped
        stepping = getattr(self.base, "envs", [self.base])[0]
        self.source_line = where_defined(stepping.unwrapped.step)
        self.mask_method: Any = getattr(self.base, "action_masks", None)
        if _has_mask_methods(self.base):
            self.mask_method = functools.partial(self.base.call, "action_masks")
        self.about_to_skip = np.zeros(self.count, bool)
        try:
            _, info = env.reset(seed=0)
        except Exception as error:
            raise PlayoutError(f"At reset, the environment raised {describe(error)}") from error
        masked = "action_mask" in info or self.mask_method is not None
        self.spaces = Spaces(env.single_observation_space, env.single_action_space, masked)
        self.spaces.noting(getattr(stepping.unwrapped, "measures", None))
        self.record_type = record_type(self.spaces)

    def reset(self, seed: int) -> np.ndarray:
        records = np.zeros(self.count, self.record_type)
        self.about_to_skip[:] = False
        with self._reporting(resetting=True):
            for i, inner in enumerate(getattr(self.base, "envs", [])):
                reseed_own_generators(inner, seed + i)
            observations, info = self.env.reset(seed=seed)
            self._write(records["observation"], observations)
            self._write_masks(records, info, ~self.about_to_skip)
        return records

    def step(self, actions: np.ndarray) -> np.ndarray:
        records = np.zeros(self.count, self.record_type)
        with self._reporting(resetting=False):
            observations, reward, terminated, truncated, info = self.env.step(
                self.spaces.actions.decode(actions)
            )
            for field, value in (
                ("reward", reward),
                ("terminated", terminated),
                ("truncated", truncated),
            ):
                records[field] = self._shaped(field, value, ())
            ended = records["terminated"] | records["truncated"]
            self._write(records["observation"], observations)
            records["successor"] = records["observation"]
            restarted = self.mode is AutoresetMode.SAME_STEP
            self._write_masks(records, info, ~ended | restarted)
            if self.spaces.masked:
                self._write_last_masks(records, info.get("final_info", {}) if restarted else info)

            self._write_notes(records["notes"], info, ended & restarted)

            if self.mode is AutoresetMode.NEXT_STEP:
                records["skipped"], self.about_to_skip = self.about_to_skip, ended
            elif restarted:
                self._write_last_observations(records["successor"], info, ended)
            elif ended.any():
                observations, info = self.env.reset(options={"reset_mask": ended.copy()})
                self._write(records["observation"], observations, ended)
                self._write_masks(records, info, ended)
        return records

    def close(self) -> None:
        if not self.borrowed:
            self.env.close()

    def _write(self, field: np.ndarray, observations: Any, rows: Any = ...) -> None:
        for part, column in zip(self.spaces.observations, parts_in(field), strict=True):
            column[rows] = self._shaped(part.name, part.find(observations), part.shape)[rows]

    def _write_notes(self, notes: np.ndarray, info: Any, restarted: np.ndarray) -> None:
        """Where a copy has restarted already, `info` is the new episode's."""
        notes[:], going = np.nan, ~(restarted | self.about_to_skip)
        for source, rows in (info, going), (info.get("final_info", {}), restarted):
            for name, place in note_columns(self.spaces):
                if name in source and np.shape(source[name])[:1] == (self.count,):
                    for i in np.flatnonzero(rows & source.get(f"_{name}", True)):
                        notes[i, place] = number(source[name][i])

    def _write_last_observations(self, field: np.ndarray, info: Any, ended: np.ndarray) -> None:
        if ended.any() and "final_obs" not in info:
            raise PlayoutError('info["final_obs"] is missing, which same-step mode must give')
        for i in np.flatnonzero(ended):
            for part, column in zip(self.spaces.observations, parts_in(field), strict=True):
                column[i] = part.pick(info["final_obs"][i])

    def _write_masks(self, records: np.ndarray, info: Any, live: np.ndarray) -> None:
        if not (self.spaces.masked and live.any()):
            return
        if self.mask_method:
            masks = self.mask_method()
        elif "action_mask" in info:
            masks = info["action_mask"]
        else:
            raise PlayoutError('info["action_mask"] is missing, though reset gave one before')
        for i in np.flatnonzero(live):
            records["mask"][i] = self.spaces.actions.flat_mask(masks[i])

    def _write_last_masks(self, records: np.ndarray, info: Any) -> None:
        """Only a truncated episode's is used, and it may be left out: then all counts as legal."""
        ended = records["terminated"] | records["truncated"]
        records["successor_mask"] = records["mask"] | ended[:, None]
        cut = ended & ~records["terminated"]
        asks = self.mask_method and self.mode is not AutoresetMode.SAME_STEP
        if cut.any():
            with contextlib.suppress(Exception):  # as when it would look past the end of its data
                masks = self.mask_method() if asks else info["action_mask"]
                for i in np.flatnonzero(cut if asks else cut & info.get("_action_mask", True)):
                    records["successor_mask"][i] = self.spaces.actions.flat_mask(masks[i])

    def _shaped(self, name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
        array, wanted = np.asarray(value), (self.count, *shape)
        if array.shape != wanted:
            raise PlayoutError(f"{name} has shape {array.shape}, but must have {wanted}")
        return array

    @contextlib.contextmanager
    def _reporting(self, resetting: bool) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:  # Gymnasium's own workers get Ctrl-C too, and pass it on
            raise Stopped from None
        except PlayoutError as error:
            raise EnvFault(f"{error}.{self.source_line}", None, resetting) from error
        except Exception as error:
            raise EnvFault(f"the environment raised {describe(error)}", None, resetting) from error
