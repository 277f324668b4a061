"""One sitting of a run, from where it stands until it is finished or interrupted."""

import contextlib
import functools
import os
import signal
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from playout.errors import PlayoutError, require_extra
from playout.runs import team, tracking
from playout.runs.card import card
from playout.runs.config import Config
from playout.runs.folder import EVALUATION, RunFolder
from playout.runs.job import Job, Score
from playout.runs.loop import drive
from playout.runs.plan import Position
from playout.runs.progress import Progress

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A run folder as `train` or `resume` left it. It can stand wherever a path can."""

    path: Path
    steps: int  # for each seed
    seconds: float  # that this call took
    steps_per_second: float  # without compilation and evaluation
    score: Score | None  # a short evaluation; None if that was interrupted or too slow
    reached: bool | None  # whether `until` was reached; None if it was not asked for
    load: Callable[["Run"], Any] = field(repr=False, compare=False)
    # The user's objects, which a folder cannot hold.
    given: dict[str, Any] = field(repr=False, compare=False)

    @functools.cached_property
    def policy(self) -> Any:
        return self.load(self)

    @property
    def seconds_per_step(self) -> float | None:
        return 1 / self.steps_per_second if self.steps_per_second else None

    @property
    def metrics(self) -> list[dict[str, Any]]:
        return RunFolder(self).rows()

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def _repr_html_(self) -> str:
        title = f"{self.path}: {self.steps:,} steps, {self.seconds:.1f} s"
        return card(title, self.score.report() if self.score else "Not scored.", self.metrics)


def given_again(run: Folder, **objects: Any) -> dict[str, Any]:
    """Each object as it is given now, or else as a Run remembers it."""
    earlier = run.given if isinstance(run, Run) else {}
    return {name: earlier.get(name) if now is None else now for name, now in objects.items()}


def earlier_run(init: Any) -> RunFolder:
    if not isinstance(init, str | os.PathLike):
        raise PlayoutError(f"init must be a run's folder, not {init!r}.")
    return RunFolder(init)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended training, and the run has been saved."""

    def __init__(self, run: Run, signal_number: int) -> None:
        super().__init__(
            f"Stopped by {signal.Signals(signal_number).name} and saved at step {run.steps:,}. "
            f"Go on with `playout resume {run.path}`."
        )
        self.run, self.signal_number = run, signal_number


@dataclass
class Sitting:
    quiet: bool
    load: Callable[[Run], Any]
    given: dict[str, Any]
    tensorboard: bool = False
    callback: tracking.Callback | None = None
    began: float = field(default_factory=time.monotonic)
    at: Position = field(default_factory=Position)
    arrays: dict[str, Any] | None = None  # the checkpoint's, if there is one

    def __post_init__(self) -> None:
        if self.tensorboard:
            require_extra("TensorBoard", "tensorboard", "tensorboardX")
        if not (self.callback is None or callable(self.callback)):
            raise PlayoutError(f"callback must be a function of a row, not {self.callback!r}.")
        if not team.current().leads:
            self.quiet, self.tensorboard, self.callback = True, False, None

    def train(
        self, job: Job, folder: RunFolder, config: Config, checkpoint_bytes: int = 0
    ) -> tuple[Score | None, int | None]:
        """Returns the score, if there was time for one, and the signal, if there was one."""
        at, arrays, follow = self.at, self.arrays, getattr(job, "follow", "return")
        title = f"{config.algorithm} on {config.environment.label} -> {folder.path}"
        with Progress(title, config.plan, at, self.quiet, follow) as progress:
            job.restore(at.step, arrays)  # first: a checkpoint that does not fit changes nothing
            folder.rewind_log(at)
            if arrays is not None:  # before the plan, which may have made `at.reached` false
                folder.save(at, arrays)
                arrays.clear()  # replay may be gigabytes
            folder.write_config(config)
            progress.update(rows := folder.rows() if team.current().leads else [])
            with contextlib.ExitStack() as stack:
                callbacks = [self.callback] if self.callback else []
                if self.tensorboard:
                    callbacks.append(stack.enter_context(tracking.tensorboard(folder, rows)))
                return drive(job, folder, config.plan, at, progress, checkpoint_bytes, callbacks)

    def end(
        self, folder: RunFolder, config: Config, score: Score | None, caught: int | None
    ) -> Run:
        at, seconds = self.at, time.monotonic() - self.began
        if score:
            folder.note(EVALUATION, asdict(score) | {"step": at.step})
        reached = None if config.plan.until is None else at.reached
        run = Run(
            folder.path,
            at.step,
            seconds,
            at.steps_per_second,
            score,
            reached,
            self.load,
            self.given,
        )
        if caught:
            raise Interrupted(run, caught)
        return run
