"""The processes that train one run together. Usually there is one.

All of them run the same loop and take its decisions together. Only the first, the lead, writes.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from playout.errors import PlayoutError
from playout.runs.settings import setting

# JAX and PyTorch raise plain errors for a lost peer, with the transport's own words.
TRANSPORT = re.compile(r"gloo|nccl|connection (closed|reset)|coordination|heartbeat", re.IGNORECASE)
PIECE = 2**24  # bytes at a time, since they may pass through a GPU


@dataclass(frozen=True)
class Launch:
    """How this process finds the others, for control and games."""

    coordinator: str | None = setting(None, "HOST:PORT of the process of rank 0")
    processes: int | None = setting(None, "how many there are", low=1)
    rank: int | None = setting(None, "this one's, from 0", low=0)
    slurm: bool = setting(False, "take those three from srun")


@dataclass(frozen=True)
class Team:
    """Its methods wait for every process to call them."""

    rank: int = 0
    size: int = 1
    gather: Callable[[np.ndarray], np.ndarray] = np.atleast_2d  # bytes [n] -> [size, n]

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share_of(self, count: int) -> range:
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def each(self, value: Any) -> list[Any]:
        """Every process's, in order of rank, as JSON carries it."""
        if self.size == 1:
            return [value]
        return list(map(json.loads, self._exchanged(json.dumps(value).encode())))

    def agreed(self, value: Any) -> Any:
        return self.each(value)[0]

    def merged(self, arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Every process's arrays. Of those with one name, the lowest rank's."""
        if self.size == 1:
            return dict(arrays)
        own = safetensors.numpy.save({name: np.asarray(x, order="C") for name, x in arrays.items()})
        found = map(safetensors.numpy.load, self._exchanged(own)[::-1])
        return {name: x for one in found for name, x in one.items()}

    def _exchanged(self, data: bytes) -> list[bytes]:
        lengths = self.gather(np.array([len(data)], np.int64).view(np.uint8)).view(np.int64)[:, 0]
        room = min(1 << int(lengths.max()).bit_length(), PIECE)  # JAX compiles for each size
        pieces = (data[start : start + room] for start in range(0, max(lengths.max(), 1), room))
        parts = [self.gather(np.frombuffer(bytearray(x.ljust(room)), np.uint8)) for x in pieces]
        rows = zip(np.hstack(parts), lengths, strict=True)
        return [row[:length].tobytes() for row, length in rows]


_working = [Team()]
joined, abandoned = Team(), False  # the last that this process was in, and whether it failed there


def current() -> Team:
    return _working[-1]


@contextlib.contextmanager
def working(team: Team) -> Iterator[None]:
    global joined, abandoned
    _working.append(joined := team)
    try:
        yield
    except BaseException as error:
        abandoned = team.size > 1 and not hasattr(error, "signal_number")  # which all have heard
        if not abandoned or isinstance(error, PlayoutError) or not TRANSPORT.search(str(error)):
            raise
        raise PlayoutError(
            f"Process {team.rank} of {team.size} has lost touch with another, which was killed or "
            "failed: see its output. The last checkpoint is whole. Go on with "
            "`playout resume RUN`, on any number of processes."
        ) from error
    finally:
        _working.pop()
