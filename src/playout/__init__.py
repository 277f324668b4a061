"""Reinforcement learning with one command and one kind of run folder."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from playout import bandit, lm
    from playout.api import audit, check, clone, evaluate, load, resume, solve, train
    from playout.control.policy import Policy
    from playout.envs.contract import Env, Step
    from playout.errors import PlayoutError
    from playout.exact.bandits.live import Bandit
    from playout.exact.mdp import MDP
    from playout.exact.planning import Solution
    from playout.games.player import Player
    from playout.games.rules.contract import Game, JaxGame
    from playout.results import export, report, watch
    from playout.runs.job import Score
    from playout.runs.sitting import Run
    from playout.tuning import tune

__all__ = [
    "MDP", "Bandit", "Env", "Game", "JaxGame", "Player", "PlayoutError", "Policy", "Run", "Score",
    "Solution", "Step", "audit", "bandit", "check", "clone", "evaluate", "export", "lm", "load",
    "report", "resume", "solve", "train", "tune", "watch",
]  # fmt: skip
# Loaded on first use, so that a command or a worker imports only the framework that it needs.
_HOMES = {
    "Bandit": "exact.bandits.live",
    "Env": "envs.contract",
    "Game": "games.rules.contract",
    "JaxGame": "games.rules.contract",
    "MDP": "exact.mdp",
    "Player": "games.player",
    "PlayoutError": "errors",
    "Policy": "control.policy",
    "Run": "runs.sitting",
    "Score": "runs.job",
    "Solution": "exact.planning",
    "Step": "envs.contract",
    "tune": "tuning",
    **dict.fromkeys(("export", "report", "watch"), "results"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'playout' has no attribute {name!r}")
    if name in ("bandit", "lm"):
        return importlib.import_module(f"playout.{name}")
    return getattr(importlib.import_module(f"playout.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
