"""Bandits from Python: `Bandit` for live use, and `simulate`, `fit` and `evaluate`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playout.errors import PlayoutError
from playout.exact.bandits import simulation
from playout.exact.bandits.live import Bandit, Choice
from playout.exact.bandits.simulation import Simulation, SimulationSettings
from playout.runs.settings import build

if TYPE_CHECKING:
    from playout.exact.bandits.off_policy import Estimates

__all__ = ["Bandit", "Choice", "evaluate", "fit", "simulate"]


def simulate(
    arms: int | Sequence[float], strategies: Sequence[str] | None = None, **settings: Any
) -> Simulation:
    """Runs each strategy, such as "ucb1" or "epsilon-greedy:epsilon=0.01", or all that apply.

    `arms` are their means, or how many to draw for each run. `settings` are `runs`, `steps`,
    `rewards`, `drift`, `features` and `seed`.
    """
    return simulation.simulate(arms, strategies, build(SimulationSettings, settings))


def fit(
    log: Any,
    strategy: str | None = None,
    *,
    action: str | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    context: Sequence[str] = (),
    categories: Sequence[str] = (),
    seed: int | None = None,
    **settings: Any,
) -> Bandit:
    """A bandit that has learned from every row of a file or data frame, in order.

    `action`, `reward` and `propensity` name columns with unusual headings. `context` names the
    columns that describe each decision, and `categories` those whose numbers are only labels.
    """
    from playout.exact.bandits import logs

    context, categories = _names(context), _names(categories)
    headings = {"action": action, "reward": reward, "propensity": propensity}
    rows = logs.Log(log, headings, [*context, *categories], needs_propensity=False)
    return logs.fit(rows, strategy, rows.features(context, categories), seed, **settings)


def evaluate(
    log: Any,
    policy: Any = "uniform",
    *,
    action: str | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    context: Sequence[str] = (),
    categories: Sequence[str] = (),
    arms: int | None = None,
) -> "Estimates":
    """What `policy` would have earned a decision, by IPS, self-normalised IPS and doubly robust.

    `policy` is "uniform" (over `arms`, or those in the log), "arm:NAME", "column:NAME" (the arm
    that it would take in each row), {arm: chance}, a Bandit, or a bandit's folder.
    """
    from playout.exact.bandits import logs, off_policy

    written = isinstance(policy, str) and (
        policy == "uniform" or policy.startswith(("arm:", "column:"))
    )
    if not written and not isinstance(policy, Bandit | dict):
        if not (isinstance(policy, str | os.PathLike) and Path(policy).exists()):
            raise PlayoutError(
                f"A policy is uniform, arm:NAME, column:NAME or a bandit's folder, not {policy!r}."
            )
        policy = Bandit.load(policy)
    own = policy.features if isinstance(policy, Bandit) else []
    context, categories = _names(context), _names(categories)
    columns = [*context, *categories, *dict(own)]
    columns += [policy.partition(":")[2]] if written and policy.startswith("column") else []
    headings = {"action": action, "reward": reward, "propensity": propensity}
    rows = logs.Log(log, headings, columns, needs_propensity=True)
    contexts = rows.contexts(rows.features(context, categories) or own)
    return off_policy.evaluate(rows, off_policy.policy_chances(rows, policy, arms), contexts)


def _names(columns: Sequence[str]) -> Sequence[str]:
    return [columns] if isinstance(columns, str) else columns
