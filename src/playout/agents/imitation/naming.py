"""What the columns of demonstrations are called, and from any file's columns to checked rows."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from playout.control.answers import faults, illegal
from playout.control.demonstrations import Demonstrations
from playout.envs.parts import Part, Path
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError

# Ours first, then those of D4RL, Minari, Stable-Baselines3 and the imitation library.
NAMES = {
    "observation": ("observation", "observations", "obs", "state", "states"),
    "action": ("action", "actions", "act", "acts"),
    "mask": ("mask", "masks", "action_mask", "action_masks"),
    "episode": ("episode", "episodes", "episode_id", "trajectory"),
    "start": ("episode_start", "episode_starts"),
    "terminated": ("terminated", "terminations", "terminal", "terminals", "done", "dones"),
    "truncated": ("truncated", "truncations", "timeout", "timeouts"),
}


class Found(NamedTuple):
    """A file's contents, whatever its format."""

    label: str
    names: list[str]
    find: Callable[[str, Part | None], Any]  # (role, part) -> its values [rows, ...], or None
    fault: Callable[[int, str], PlayoutError]  # names a row as the user would find it


def key_of(name: Any) -> str:
    return re.sub(r"[\W_]+", "", str(name).casefold())


def spelt(role: str, path: Path = ()) -> str:
    return ".".join(map(str, (role, *path)))


def spellings(role: str, path: Path) -> list[str]:
    """Ours first. A part of a dictionary observation may also go by its bare key."""
    bare = role == "observation" and path and isinstance(path[0], str)
    return [spelt(name, path) for name in NAMES[role]] + (
        [spelt(str(path[0]), path[1:])] if bare else []
    )


def columns_of(shown: Demonstrations, spaces: Spaces) -> dict[tuple[str, Path], np.ndarray]:
    """What is written, by role and by the path of its part, in the environment's own terms."""
    actions, last = spaces.actions, np.append(shown.age[1:] == 0, True)
    seen = zip(spaces.observations, shown.observation, strict=True)
    done = zip(actions.parts, actions.decode_parts(shown.action), strict=True)
    return {
        ("episode", ()): np.cumsum(shown.age == 0) - 1,
        **{("observation", part.path): values for part, values in seen},
        **({("mask", ()): shown.mask} if spaces.masked else {}),
        **{("action", part.path): values for part, values in done},
        ("reward", ()): shown.reward,
        ("terminated", ()): shown.terminated,
        ("truncated", ()): last & ~shown.terminated,
    }


def assembled(found: Found, spaces: Spaces) -> Demonstrations:
    actions = spaces.actions
    done = [_numbers(found, "action", part) for part in actions.parts]
    seen = [_numbers(found, "observation", part) for part in spaces.observations]
    rows = len(done[0])
    if not rows:
        raise PlayoutError(f"{found.label} holds no steps.")
    try:
        done = [part.rows_of(x, rows) for part, x in zip(actions.parts, done, strict=True)]
        seen = [part.rows_of(x, rows) for part, x in zip(spaces.observations, seen, strict=True)]
    except PlayoutError as error:
        raise PlayoutError(f"{found.label} does not fit the environment: {error}.") from None
    for row, cause in faults(spaces.observations, seen, False) + faults(actions.parts, done, True):
        raise found.fault(row, cause)

    mask = np.ones((rows, spaces.mask_size), bool)
    if spaces.masked and (given := _column(found, "mask", rows, spaces.mask_size)) is not None:
        mask = given != 0
    raw = actions.encode(done)
    for row, cause in illegal(actions, raw, mask):
        raise found.fault(row, cause)

    order, starts = _episodes(found, rows)
    index = np.arange(rows)
    age = index - np.maximum.accumulate(index * (True if starts is None else starts))
    parts = zip(spaces.observations, seen, strict=True)
    observation = tuple(x.astype(part.dtype, copy=False)[order] for part, x in parts)
    return Demonstrations(observation, mask[order], raw[order], age, starts is not None)


def _episodes(found: Found, rows: int) -> tuple[Any, np.ndarray | None]:
    """The order that puts each episode's rows together, and then which of them start one."""
    if (episode := _column(found, "episode", rows)) is not None:
        order = np.argsort(episode[:, 0], kind="stable")
        return order, np.append(True, episode[order[1:], 0] != episode[order[:-1], 0])
    if (start := _column(found, "start", rows)) is not None:
        return slice(None), start[:, 0] != 0
    flags = [_column(found, role, rows) for role in ("terminated", "truncated")]
    endings = [flag[:-1, 0] != 0 for flag in flags if flag is not None]
    return slice(None), np.append(True, np.any(endings, axis=0)) if endings else None


def _column(found: Found, role: str, rows: int, width: int = 1) -> np.ndarray | None:
    if (values := found.find(role, None)) is None:
        return None
    if np.size(values) != rows * width:
        raise PlayoutError(
            f"In {found.label}, {role} has shape {np.shape(values)}, but {rows:,} actions need "
            f"{(rows, width)}."
        )
    return np.reshape(values, (rows, width))


def _numbers(found: Found, role: str, part: Part) -> np.ndarray:
    if (values := found.find(role, part)) is None:
        names = ", ".join(map(repr, found.names[:30]))
        raise PlayoutError(f"{found.label} has no {spelt(role, part.path)!r}. It has {names}.")
    try:
        array = np.asarray(values)
        return np.atleast_1d(array if array.dtype.kind in "iuf" else array.astype(float))
    except (TypeError, ValueError):
        raise PlayoutError(f"In {found.label}, {part.name} is not an array of numbers.") from None
