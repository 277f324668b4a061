"""The loop alone, driving a Job that only counts."""

import itertools
import types

import numpy as np
import pytest

from playout.runs import loop
from playout.runs.folder import RunFolder
from playout.runs.job import Score, Verdict
from playout.runs.plan import Plan, Position
from playout.runs.progress import CURVE_WIDTH, Curve, Progress


class Counting:
    """A round takes a second of a clock that moves for nothing else but saving."""

    round_steps = 1

    def __init__(self, monkeypatch, saving_takes=0.0):
        self.now, self.saving_takes, self.saves = 0.0, saving_takes, []
        monkeypatch.setattr(loop, "time", types.SimpleNamespace(monotonic=lambda: self.now))

    def advance(self, step, progress, stop):
        self.now += len(progress)
        return [{"progress": fraction} for fraction in progress]

    def evaluate(self, step, until, stop):
        return Verdict(Score(step, step, step, 1, (step,)), until is not None and step >= until, 0)

    def save(self):
        self.saves.append(self.now)
        self.now += self.saving_takes
        return {"x": np.zeros(1)}


def drive(job, plan, at=None):
    folder, at = RunFolder("run"), at or Position()
    with folder.locked():
        loop.drive(job, folder, plan, at, Progress("", plan, at, quiet=True))
    return folder


def test_steps_count_past_32_bits(monkeypatch):
    folder = drive(Counting(monkeypatch), Plan(2_147_483_650), Position(2_147_483_646))
    assert folder.load()[0].step == folder.rows()[-1]["step"] == 2_147_483_650


def test_cheap_checkpoints_come_at_least_every_ten_seconds(monkeypatch):
    job = Counting(monkeypatch, saving_takes=0.01)
    drive(job, Plan(100))
    assert max(b - a for a, b in itertools.pairwise([0, *job.saves])) <= 10


def test_dear_checkpoints_take_under_three_percent(monkeypatch):
    job = Counting(monkeypatch, saving_takes=2)
    drive(job, Plan(2000))
    assert 10 < len(job.saves) < 0.03 * job.now / 2


def test_minutes_stop_a_run_and_move_its_schedule(monkeypatch):
    rows = drive(Counting(monkeypatch), Plan(minutes=0.5)).rows()
    assert [row["progress"] for row in rows] == pytest.approx(np.arange(30) / 30)


@pytest.mark.parametrize(
    ("until", "step", "reached"), [(7, 7, True), (101, 101, True), (102, 101, False)]
)
def test_until_stops_early_and_looks_once_more_at_the_end(monkeypatch, until, step, reached):
    at = drive(Counting(monkeypatch), Plan(101, until=until)).load()[0]
    assert (at.step, at.reached) == (step, reached)


def test_the_curve_covers_a_long_run_in_bounded_space():
    curve = Curve()
    for i in range(10_000):
        curve.add({"episodes": 1, "return": float(i)})
    assert len(curve.points) <= CURVE_WIDTH
    assert curve.means()[0] < 200 < 9800 < curve.means()[-1]
    assert curve.draw()[0].endswith("█")
