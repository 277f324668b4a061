"""The one loop. It drives every Job, and owns stopping, signals, progress and checkpoints."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from playout.errors import PlayoutError
from playout.runs import team
from playout.runs.folder import RunFolder
from playout.runs.job import Job, Row, Score, Stopped
from playout.runs.plan import Plan, Position
from playout.runs.progress import Progress
from playout.runs.tracking import Callback

SAVE_EVERY = 5.0  # seconds
SAVING_SHARE = 0.025  # of the run's time, at most
DISK_SPEED = 1e9  # bytes a second: a guess, until the first save has been timed
EVALUATION_SHARE = 0.2  # of training, once under way, when `until` asks for evaluations
ADVANCE_SECONDS = 0.1  # long enough to hide the cost of a call, short enough to answer Ctrl-C
MAX_ROUNDS = 64


def drive(
    job: Job,
    folder: RunFolder,
    plan: Plan,
    at: Position,
    progress: Progress,
    checkpoint_bytes: int = 0,
    callbacks: Sequence[Callback] = (),
) -> tuple[Score | None, int | None]:
    """Moves `at` to the end of the plan or to a signal, and leaves a checkpoint either way.

    Returns the saved policy's score, if there was time for one, and the signal, if there was one.
    """
    with _caught_signals() as caught:
        loop = _Loop(job, folder, plan, at, progress, caught, callbacks)
        loop.save_at += checkpoint_bytes / DISK_SPEED / SAVING_SHARE
        with contextlib.suppress(Stopped):
            loop.train()
        loop.save()
        with contextlib.suppress(Stopped):
            loop.score_finally()
    return loop.score, loop.caught[0] if loop.caught else None


class _Loop:
    def __init__(
        self,
        job: Job,
        folder: RunFolder,
        plan: Plan,
        at: Position,
        progress: Progress,
        caught: list[int],
        callbacks: Sequence[Callback],
    ) -> None:
        self.job, self.folder, self.plan, self.at = job, folder, plan, at
        self.progress, self.callbacks, self.dismissed = progress, callbacks, False
        self.team, self.signals = team.current(), caught
        # In a team, a signal counts once all have heard of it, and never in the middle of a round.
        self.caught = caught if self.team.size == 1 else []
        self.cut_short = self.stop if self.team.size == 1 else bool
        self.score: Score | None = None  # of the policy as it is now
        self.started = time.monotonic() - at.seconds
        self.save_at = at.seconds + SAVE_EVERY
        self.round_seconds = math.inf

    def clock(self) -> float:
        """The lead's, so that a team decides alike. It brings their news too."""
        self.at.seconds = time.monotonic() - self.started
        if self.team.size > 1:
            own = self.at.seconds, self.dismissed, self.signals
            seconds, dismissed, signals = zip(*self.team.each(own), strict=True)
            self.at.seconds, self.dismissed = seconds[0], dismissed[0]
            self.caught = [number for some in signals for number in some]
        return self.at.seconds

    def stop(self) -> bool:
        """Out of time only once there is something to show for it."""
        late = self.clock() >= self.plan.seconds and self.at.step > 0
        return late or self.dismissed or bool(self.caught)

    def train(self) -> None:
        at, plan = self.at, self.plan
        while not (at.reached or self.stop()):
            # Evaluations fall on steps, not seconds, so a resumed run stops where it would have.
            if plan.until is not None and at.step >= at.evaluate_at:
                self.evaluate()
            elif plan.steps_left(at) <= 0:
                break
            else:
                self.advance()
            # Saving now if the next round would end too late keeps slow rounds from adding a gap.
            if self.clock() + min(self.round_seconds, SAVE_EVERY / 2) >= self.save_at:
                self.save()

    def advance(self) -> None:
        at, plan, size = self.at, self.plan, self.job.round_steps
        steps = min(plan.steps_left(at), size * MAX_ROUNDS)
        if plan.until is not None:
            steps = min(steps, at.evaluate_at - at.step)
        snapshot, due = getattr(self.job, "snapshot", None), size * _milestone(at.step // size)
        if snapshot:
            steps = min(steps, due - at.step)
        rounds = min(math.ceil(steps / size), 1 + int(ADVANCE_SECONDS / self.round_seconds))
        began = self.clock()
        schedule = [plan.progress(at.step + size * i, began) for i in range(rounds)]
        with self.saving_on_error():
            rows = self.job.advance(at.step, schedule, self.cut_short)
        rows = [{"step": at.step + size * (i + 1), **row} for i, row in enumerate(rows)]
        self.folder.log(rows)
        at.step, self.score = rows[-1]["step"], None
        took = self.clock() - began
        at.training_seconds += took
        self.round_seconds = max(took / len(rows), 1e-9)
        if plan.steps_left(at) <= 0:
            at.evaluate_at = at.step
        if snapshot and at.step == due:
            self.folder.keep(at, snapshot())
        self.progress.update(rows)
        self.tell(rows)

    def tell(self, rows: Sequence[Row]) -> None:
        try:
            answers = [callback(dict(row)) for row in rows for callback in self.callbacks]
        except Exception:
            if self.team.size == 1:
                self.save()
            raise
        self.dismissed |= any(answer is False or answer is np.False_ for answer in answers)

    def evaluate(self) -> None:
        at = self.at
        with self.saving_on_error():
            verdict = self.job.evaluate(at.step, self.plan.until, self.cut_short)
        self.score, (at.reached, cost) = (
            verdict.score,
            self.team.agreed((verdict.holds, verdict.cost)),
        )
        affordable = min(int(cost / EVALUATION_SHARE), max(at.step, cost))
        at.evaluate_at = at.step + max(1, at.step // 20, affordable)

    def score_finally(self) -> None:
        """A short look at the saved policy, given up if the environment is too slow for one."""
        deadline = time.monotonic() + max(10.0, self.at.seconds / 10)

        def stop() -> bool:
            return bool(self.caught) or time.monotonic() > deadline

        if self.score is None and not self.caught:
            with self.saving_on_error():
                verdict = self.job.evaluate(self.at.step, self.plan.until, stop)
            self.score, self.at.reached = verdict.score, verdict.holds or self.at.reached

    def save(self) -> None:
        began = self.clock()
        self.folder.save(self.at, self.job.save())
        took = self.clock() - began
        self.save_at = began + max(SAVE_EVERY, took / SAVING_SHARE)

    @contextlib.contextmanager
    def saving_on_error(self) -> Iterator[None]:
        """A Job that fails keeps its last whole round, so that much can still be saved."""
        try:
            yield
        except PlayoutError as error:
            if self.at.step == 0 or self.team.size > 1:  # saving would wait for the others
                raise
            self.save()
            raise PlayoutError(
                f"{error}\nThe run is saved as it was at step {self.at.step:,}; "
                f"`playout resume {self.folder.path}` goes on from there."
            ) from error


def _milestone(rounds: int) -> int:
    """The next of 2, 3, 4, 6, 8, 12, ..., which suit a run of any length."""
    half = 2 ** max(rounds.bit_length() - 2, 0)
    return max((rounds // half + 1) * half, 2)


@contextlib.contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM instead of dying of them. A second Ctrl-C does not wait."""
    caught: list[int] = []

    def note(number: int, frame: Any) -> None:
        if caught and number == signal.SIGINT:
            raise KeyboardInterrupt
        caught.append(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
