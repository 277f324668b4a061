"""Scores saved policies of any kind: on episodes, and exactly where the model is known."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from playout.agents import sweeps
from playout.agents.ground import Ground, baseline_of
from playout.agents.imitation import files
from playout.control.policy import Policy
from playout.runs.config import Evaluation
from playout.runs.job import Exact, Score


@dataclass(frozen=True)
class PolicyScore(Score):
    baseline: Score | None = None  # a classical controller's, from the same starts
    sweep: dict[str, list[sweeps.Point]] = field(default_factory=dict)

    def report(self) -> str:
        parts = [super().report()]
        if self.baseline:
            parts.append(f"The baseline's return: {self.baseline}")
        return "\n\n".join(parts + [sweeps.table(*item) for item in self.sweep.items()])


def score(
    policies: list[Policy], ground: Ground, how: Evaluation, record: Any = None, against: Any = None
) -> Score:
    first, file = policies[0], None if record is None else files.require_free(record)
    ground = ground.varied(how.randomise)
    swept = sweeps.ranges_to_sweep(how.sweep, ground.ranges)
    with ground.opened(first, how, len(policies), recording=file is not None) as court:
        controller = None if against is None else baseline_of(court.source, first, against)
        played = court.play_all(policies)
        if file is not None:
            files.write(file, court.player.demonstrations(0), court.source.spaces)
        model = court.source.model if _has_table(first) else None
        exact = _exact(policies, model, how.sample or first.predicts) if model else None
    more: dict[str, Any] = {"exact": exact}
    if controller:
        with ground.opened(first, how, controller=controller) as court:
            more["baseline"] = court.play_at_random().score()  # the controller overrules it
    if swept:
        more["sweep"] = sweeps.sweep(policies, ground, how, swept, played)
    return PolicyScore(**vars(played.score()) | more)


def _has_table(policy: Policy) -> bool:
    """Whether its action depends on the state alone, and it has a discount to be valued at."""
    return not policy.blank and hasattr(policy.settings, "gamma")


def _exact(policies: list[Policy], mdp: Any, sample: bool) -> Exact:
    from playout.exact.judging import judge

    states, legal = (np.arange(len(mdp.states), dtype=np.int32),), mdp.legal | mdp.terminal[:, None]
    if sample:
        chances = [policy.chances(states, legal).astype(float) for policy in policies]
    else:
        chances = [
            p.raw_actions(states, legal, None) == np.arange(len(mdp.actions)) for p in policies
        ]
    predictions = [policy.values(states) for policy in policies if policy.predicts]
    return judge(mdp, policies[0].settings.gamma, chances, predictions)
