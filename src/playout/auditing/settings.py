from dataclasses import dataclass
from typing import Any

from playout.runs.config import Evaluation
from playout.runs.settings import changed, setting


@dataclass(frozen=True)
class Auditing:
    success: Any = setting(
        None, 'file.py:name(episode), true if the task was done; else info["success"]'
    )
    cost_limit: float | None = setting(
        None, "on an episode's mean cost; else the run's, or 0", low=0
    )
    episodes: int = setting(100, "of the final policy, or a model's prompts", low=10, high=10**6)
    seed: int = changed(Evaluation, "seed", 0)
    max_steps: int | None = changed(Evaluation, "max_steps", None)
    judge: Any = setting(None, "a language model's: a reward that it did not train on")
    data: Any = setting(None, "its prompts; else those that it held out")
    max_kl: float = setting(0.25, "nats a token that it may have moved from its start", low=0)
