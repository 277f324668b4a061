from dataclasses import dataclass

from playout.runs.config import Evaluation
from playout.runs.settings import changed, setting


@dataclass(frozen=True)
class Watching:
    episodes: int = setting(1, "or games, one after another", low=1, high=100)
    seed: int = changed(Evaluation, "seed", 0)
    sample: bool = changed(Evaluation, "sample", False)
    max_steps: int = setting(1000, "of an episode that are shown", low=1, high=20_000)
    fps: float | None = setting(
        None, "steps a second; else the environment's own", low=0.1, high=1000
    )
    simulations: int = setting(32, "a move, in a game", low=0, high=10**6)
