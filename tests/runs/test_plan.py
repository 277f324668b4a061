import pytest

from playout import PlayoutError
from playout.runs.plan import Plan, Position


def test_schedules_follow_planned_steps_or_else_the_clock():
    assert Plan(steps=100, minutes=1).progress(25, 59) == 0.25
    assert Plan(minutes=1).progress(25, 45) == 0.75


def test_an_interruption_changes_no_schedule():
    plan = Plan(steps=100)
    assert plan.extended(Plan(), Position(50)) == plan.extended(Plan(100), Position(50)) == plan


def test_a_larger_total_stretches_what_is_left():
    longer = Plan(steps=100).extended(Plan(steps=250), Position(50))
    assert [longer.progress(step, 0) for step in (50, 150, 250)] == [0.5, 0.75, 1]


def test_a_timed_run_can_go_on_by_steps():
    plan = Plan(minutes=1).extended(Plan(steps=300), Position(100, seconds=61))
    assert (plan.steps, plan.minutes, plan.progress(200, 99)) == (300, None, 1)


def test_limits_that_were_met_lapse():
    at = Position(50, seconds=61, reached=True)
    assert Plan(100, minutes=1).extended(Plan(), at) == Plan(100)
    assert Plan(100, until=5).extended(Plan(), at).until == 5
    assert Plan(100, until=5).extended(Plan(200), at).until is None


def test_a_smaller_total_is_refused_with_the_likely_meaning():
    with pytest.raises(PlayoutError, match="for 20 more, ask for 70"):
        Plan(100).extended(Plan(20), Position(50))
