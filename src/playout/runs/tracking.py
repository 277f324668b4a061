"""Passing a run's log on as it is written: to TensorBoard, or to a user's function."""

import contextlib
import numbers
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from playout.runs.folder import RunFolder
from playout.runs.job import Row

Callback = Callable[[Row], Any]  # returns False to end the run
SUFFIX = ".playout"


def own_events(folder: RunFolder) -> list[Path]:
    return list(folder.path.glob(f"tensorboard/events.out.tfevents.*{SUFFIX}"))


@contextlib.contextmanager
def tensorboard(folder: RunFolder, earlier: Sequence[Row]) -> Iterator[Callback]:
    """Written anew from the log, so that it has no gap, and nothing that a resume has cut off."""
    from tensorboardX import SummaryWriter

    with folder.writing():
        for old in own_events(folder):
            old.unlink()
        # A path with a colon before its first slash would be taken for a bucket.
        home = str(folder.path.absolute() / "tensorboard")
        writer = SummaryWriter(home, flush_secs=5, filename_suffix=SUFFIX)

    def write(row: Row) -> None:
        for name, value in row.items():
            if name != "step" and isinstance(value, numbers.Real):
                writer.add_scalar(name, value, row["step"])

    with contextlib.closing(writer):
        for row in earlier:
            write(row)
        yield write
