"""What is read from every trajectory, whichever collector made it: episodes and flaws."""

import functools
import operator
from statistics import fmean
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from playout.control.trajectory import Trajectory
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.runs.job import Row

Measures = dict[str, np.ndarray]  # each [seeds, devices, rounds]


def count_episodes(trajectory: Trajectory) -> dict[str, Any]:
    ended, xp = trajectory.ended, array_namespace(trajectory.ended)
    lengths = xp.where(ended, trajectory.length, 0)
    return {
        "episodes": ended.sum(),
        "return": xp.where(ended, trajectory.total, 0).sum(),
        "length": lengths.sum(),
        "longest": lengths.max(),
    }


def running_sum(values: np.ndarray, ended: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """[time, envs]: the sum so far, which starts from `carried` and again after each ending."""
    sums = np.cumsum(np.vstack([np.zeros_like(carried), carried + values[0], values[1:]]), axis=0)
    rows = np.arange(1, len(values))[:, None]
    began = np.maximum.accumulate(np.vstack([np.zeros_like(carried, int), rows * ended[:-1]]))
    return sums[1:] - np.take_along_axis(sums, began, axis=0)


class Flaws:
    """Finds what no learner should see: NaN, a value outside its space, no legal action."""

    def __init__(self, spaces: Spaces, source_line: str) -> None:
        self.spaces, self.source_line = spaces, source_line
        parts = [part.complaint for part in spaces.observations]
        before = [*parts, *["the action mask leaves no legal action"] * spaces.masked]
        # Each message, with how many steps before the entry's own the environment gave it.
        self.kinds = [(text, 1) for text in before]
        self.kinds += [(text, 0) for text in [*parts, "reward is NaN or infinite"]]

    def first(self, trajectory: Trajectory, real: Any = True) -> Any:
        """int [2]: the earliest flaw's kind (from 1; 0 for none) and its episode's length."""
        xp = array_namespace(trajectory.reward)
        flags = self._bad_parts(trajectory.observation)
        if self.spaces.masked:
            stuck = (~one.any(axis=-1) for one in self.spaces.actions.split_mask(trajectory.mask))
            flags.append(functools.reduce(operator.or_, stuck))
        # Nothing is read from a terminal state, so a counter may run one past its space there.
        after = zip(self.spaces.observations, self._bad_parts(trajectory.successor), strict=True)
        flags += [bad & ~trajectory.terminated if part.discrete else bad for part, bad in after]
        flags.append(~xp.isfinite(trajectory.reward))
        kinds = 0
        for kind, flag in reversed(list(enumerate(flags, 1))):
            kinds = xp.where(flag & real, kind, kinds)
        kinds = xp.reshape(kinds, (-1,))
        earliest = xp.argmax(kinds > 0)
        return xp.stack([kinds[earliest], xp.reshape(trajectory.length, (-1,))[earliest]])

    def refuse(self, found: np.ndarray) -> None:
        """`found` is what `first` gave, with any leading axes."""
        for kind, length in found[found[..., 0] > 0]:
            text, lag = self.kinds[kind - 1]
            raise PlayoutError(f"{moment(length - lag)}, {text}.{self.source_line}")

    def _bad_parts(self, observation: tuple[Any, ...]) -> list[Any]:
        parts = zip(self.spaces.observations, observation, strict=True)
        # Bytes cannot be flawed, so one entry of an image stands for all.
        flat = [(p, x[:, :, *[0] * len(p.shape)] if p.dtype is np.uint8 else x) for p, x in parts]
        return [part.invalid(x).reshape(*x.shape[:2], -1).any(axis=-1) for part, x in flat]


def moment(episode_step: int) -> str:
    return f"At step {episode_step} of an episode" if episode_step else "At reset"


def log_rows(measures: Measures) -> list[Row]:
    """One row a round. Sums over episodes become means, and are left out if none ended."""
    episodes, returns, lengths = (
        measures.pop(name).sum(axis=1, dtype=float).T for name in ("episodes", "return", "length")
    )  # [rounds, seeds]
    filtered = measures.pop("interventions", None)
    # Summed in order, so that a row's last digits do not depend on how many rounds came with it.
    means = {
        name: sum(np.concatenate(x, dtype=float)) / (x.shape[0] * x.shape[1])
        for name, x in measures.items()
    }
    rows = []
    for i, counts in enumerate(episodes.tolist()):
        by_seed = [
            total / n if n else None for total, n in zip(returns[i].tolist(), counts, strict=True)
        ]
        row: Row = {"episodes": int(sum(counts))}
        if row["episodes"]:
            row["return"] = _short(fmean(mean for mean in by_seed if mean is not None))
            row["length"] = _short(lengths[i].sum() / row["episodes"])
        if filtered is not None:
            row["interventions"] = int(filtered[..., i].sum())
        if len(counts) > 1:
            row["seed_returns"] = [mean and _short(mean) for mean in by_seed]
        waiting = "updates" in means and not means["updates"][i]  # for replay to fill
        rows.append(row | {name: _short(x[i]) for name, x in means.items() if not waiting})
    return rows


def _short(number: float) -> float:
    return float(f"{number:.7g}")
