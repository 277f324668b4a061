"""When a run stops, how far it has come, and where that puts its schedules."""

import math
from dataclasses import dataclass, replace

from playout.errors import PlayoutError
from playout.runs.settings import setting


@dataclass
class Position:
    """The loop's own part of a checkpoint."""

    step: int = 0
    seconds: float = 0.0  # in the loop, over all of the run's sittings
    training_seconds: float = 0.0  # the part spent in Job.advance
    log_bytes: int = 0
    evaluate_at: int = 1
    reached: bool = False

    @property
    def steps_per_second(self) -> float:
        return self.step / self.training_seconds if self.training_seconds else 0.0


@dataclass(frozen=True)
class Plan:
    """A run stops at whichever of its limits comes first."""

    steps: int | None = setting(None, "steps to train, rounded up to whole rounds", low=1)
    minutes: float | None = setting(None, "minutes to train", positive=True)
    until: float | None = setting(None, "stop once the policy holds this mean return")
    # The (step, seconds, progress) from which schedules run to the end; moved by `extended`.
    anchor: tuple[int, float, float] = (0, 0.0, 0.0)

    def progress(self, step: int, seconds: float) -> float:
        """From 0 to 1, by the steps if any are planned and otherwise by the clock."""
        from_step, from_seconds, start = self.anchor
        if self.steps is not None:
            done, span = float(step - from_step), float(self.steps - from_step)
        else:
            done, span = seconds - from_seconds, self.seconds - from_seconds
        return start + (1 - start) * done / span if done < span else 1.0

    @property
    def seconds(self) -> float:
        return math.inf if self.minutes is None else 60 * self.minutes

    def or_steps(self, steps: int | None) -> "Plan":
        """With `steps` as its limit, if it has none."""
        return replace(self, steps=steps) if self.steps is None and self.minutes is None else self

    def steps_left(self, at: Position) -> float:
        return math.inf if self.steps is None else self.steps - at.step

    def extended(self, asked: "Plan", at: Position) -> "Plan":
        """The plan to resume with: new totals replace old ones, and limits already met lapse."""
        if asked.steps not in (None, self.steps) and asked.steps_left(at) < 0:
            raise PlayoutError(
                f"The run has already taken {at.step:,} steps, and steps is the new total: "
                f"for {asked.steps:,} more, ask for {at.step + (asked.steps or 0):,}."
            )
        if at.seconds >= asked.seconds:
            raise PlayoutError(
                f"The run has already trained for {at.seconds / 60:.2f} minutes, "
                "and minutes is the new total."
            )
        steps, minutes, until = asked.steps or self.steps, self.minutes, self.until
        if asked.minutes and not asked.steps and self.steps_left(at) <= 0:
            steps = None
        if asked.minutes or (steps and at.seconds >= self.seconds):
            minutes = asked.minutes
        if asked.until is not None or (at.reached and (asked.steps or asked.minutes)):
            until = asked.until
        plan = replace(self, steps=steps, minutes=minutes, until=until)
        if (steps or plan.seconds) == (self.steps or self.seconds):
            return plan
        return replace(plan, anchor=(at.step, at.seconds, self.progress(at.step, at.seconds)))
