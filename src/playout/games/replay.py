"""The latest positions of self-play, table by table in the order that they were played."""

from collections.abc import Mapping

import numpy as np

from playout.errors import PlayoutError
from playout.runs.job import Arrays
from playout.runs.machine import require_memory

Rows = dict[str, np.ndarray]
RECENT = 0.3  # of all that was ever played is learned from, since early games are poor ones


class Replay:
    def __init__(self, like: Rows, size: int) -> None:
        """`like` is one round, [time, tables, ...]. The ring holds whole rounds."""
        self.round, self.tables = next(iter(like.values())).shape[:2]
        self.length, self.written = max(size // (self.round * self.tables), 1) * self.round, 0
        each = sum(x[0].nbytes for x in like.values())
        require_memory(2 * self.length * each, "Replay, with a copy to save,", "buffer_size")
        self.ring = {k: np.zeros((self.length, *x.shape[1:]), x.dtype) for k, x in like.items()}

    def add(self, rows: Rows) -> None:
        start = self.written % self.length
        for name, column in self.ring.items():
            column[start : start + self.round] = rows[name]
        self.written += self.round

    def break_off(self) -> None:
        """What is added next does not follow on from what is there."""
        self.ring["ended"][(self.written - 1) % self.length] = True

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], span: int | None) -> Rows:
        """[*shape, ...] or, with a `span`, [*shape, span, ...] of moves that follow each other.

        `real` flags those that were played in the same game as the first.
        """
        window = min(self.written, self.length, max(int(RECENT * self.written), 2 * self.round))
        times = self.written - 1 - rng.integers(window, size=shape)
        tables = rng.integers(self.tables, size=shape)
        if span:
            times, tables = times[..., None] + np.arange(span), tables[..., None]
        places = times % self.length * self.tables + tables
        rows = {k: x.reshape(-1, *x.shape[2:]).take(places, axis=0) for k, x in self.ring.items()}
        if span:
            rows["real"] = (times < self.written) & (rows["ended"].cumsum(axis=-1) == rows["ended"])
        return rows

    def save(self) -> Arrays:
        return {k: x[: self.written] for k, x in self.ring.items()}

    def restore(self, arrays: Mapping[str, np.ndarray], written: int) -> None:
        self.written = written
        for name, column in self.ring.items():
            if name not in arrays or arrays[name].shape != column[:written].shape:
                raise PlayoutError(f"The checkpoint's replay ({name}) does not fit this run.")
            column[:written] = arrays[name]
