"""What random play has shown, as findings with their fixes."""

import numpy as np

from playout.auditing.findings import Audit
from playout.checking.probe import STEPS, Probe

HOUR_A_MILLION = 3.6e-3  # seconds a step
ENOUGH = 100  # steps, from which to say that something never happens
SOUND = {
    "interface": "reset and step return what they should",
    "spaces": "observations lie within their space",
    "dtypes": "they have its type",
    "reused arrays": "none was overwritten",
}


def audit(probe: Probe, max_steps: int | None, compiled: bool) -> Audit:
    found = Audit()
    for kind, (fault, fix) in probe.faults.items():
        _find(found, kind, fault, fix)
    if probe.broke:
        found.unchecked["the rest"] = "mend that first, then check again"
        return found
    sound = SOUND | ({"masks": "each leaves a legal action"} if probe.spaces.masked else {})
    found.passed |= {kind: text for kind, text in sound.items() if kind not in probe.faults}
    for test in (_seeding, _variety):
        test(found, probe)
    _endings(found, probe, max_steps)
    if probe.step_seconds > HOUR_A_MILLION and not compiled:
        fault = f"A step takes {1e3 * probe.step_seconds:,.0f} ms, so a million take "
        fault += f"{probe.step_seconds / HOUR_A_MILLION:,.1f} hours on one core."
        fix = (
            "Profile step, draw nothing in it, and train with replay on a machine with more cores."
        )
        _find(found, "speed", fault, fix)
    else:
        found.passed["speed"] = "compiled" if compiled else f"{1 / probe.step_seconds:,.0f} steps/s"
    return found


def _find(found: Audit, kind: str, fault: str, fix: str) -> None:
    found.note(kind, True, f"{fault}\n  Fix: {fix}", fix=fix)


def _seeding(found: Audit, probe: Probe) -> None:
    again, fresh, beside = probe.repeats()
    if len(set(probe.seeds)) == 1 < len(probe.seeds):
        fault = f"reset always seeds with {probe.seeds[0]}, so every episode has the same luck."
        _find(
            found, "seeding", fault, "Pass on the seed that it is given: super().reset(seed=seed)."
        )
    elif not fresh:
        fix = "Call super().reset(seed=seed), and draw all chance from self.np_random."
        _find(found, "seeding", "The same seed and actions gave two different episodes.", fix)
    elif not again:
        fault = "New copies agree on a seed, but one copy does not repeat it."
        fix = "Have reset set every attribute that step changes, and use self.np_random."
        _find(found, "seeding", fault, fix)
    elif not beside:
        fault = "Resetting one copy changed another's episode, so they share something."
        fix = "Keep state on the instance, and use self.np_random, not np.random.seed."
        _find(found, "seeding", fault, fix)
    else:
        found.passed["seeding"] = "one seed gives one episode"


def _variety(found: Audit, probe: Probe) -> None:
    steps, totals = len(probe.rewards), {episode.total for episode in probe.episodes}
    if len(set(probe.rewards)) > 1 or len(totals) > 1:
        found.passed["rewards"] = f"from {min(probe.rewards):,.4g} to {max(probe.rewards):,.4g}"
    elif steps < ENOUGH:
        found.unchecked["rewards"] = f"only {steps} steps could be played"
    else:
        fault = f"All {steps:,} rewards were {probe.rewards[0]:g}, and no episode beat another."
        fix = "Look for a bug in the reward. If it is only rare, add one for progress."
        _find(found, "rewards", fault, fix)
    if not probe.varied and max((len(e.seen) for e in probe.episodes), default=steps) > 1:
        fix = "Build it from the state in both reset and step."
        _find(found, "observations", f"The observation never changed in {steps:,} steps.", fix)


def _endings(found: Audit, probe: Probe, max_steps: int | None) -> None:
    episodes, steps = probe.episodes, len(probe.rewards)
    lengths = [len(episode.seen) for episode in episodes]
    if not episodes and not max_steps and steps >= STEPS:
        fix = "Return truncated=True after a set number of steps, or wrap it in TimeLimit."
        _find(
            found, "endings", f"No episode ended in {steps:,} steps, and it declares no limit.", fix
        )
    elif not episodes:
        limit = f"its limit is {max_steps:,}" if max_steps else "make sure that it has a limit"
        found.unchecked["endings"] = f"no episode ended in {steps:,} steps; {limit}"
    elif _ends_by_a_hidden_clock(probe):
        fault = (
            f"Every episode was terminated at step {lengths[0]:,}, by a clock that it cannot see."
        )
        fix = "Return truncated=True for a time limit, or put the time left in the observation."
        _find(found, "endings", fault, fix)
    else:
        found.passed["endings"] = f"episodes take {min(lengths):,} to {max(lengths):,} steps"


def _ends_by_a_hidden_clock(probe: Probe) -> bool:
    """A number that changes alike in every episode would tell the time."""
    episodes = probe.episodes
    lengths = {len(episode.seen) if episode.terminated else 0 for episode in episodes}
    if len(episodes) < 3 or len(lengths) > 1 or min(lengths) < 20:
        return False
    if any(part.discrete or part.size > 1000 for part in probe.spaces.observations):
        return False
    seen = np.array([episode.seen for episode in episodes], float)
    return not ((seen == seen[0]).all(axis=(0, 1)) & np.ptp(seen[0], axis=0).astype(bool)).any()
