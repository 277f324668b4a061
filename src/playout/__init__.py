"""Reinforcement learning with one command and one kind of run folder."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "Env",
    "PlayoutError",
    "Policy",
    "Run",
    "Score",
    "Step",
    "evaluate",
    "load",
    "resume",
    "train",
]

if TYPE_CHECKING:
    from playout.api import Run, evaluate, load, resume, train
    from playout.control.policy import Policy
    from playout.envs.contract import Env, Step
    from playout.errors import PlayoutError
    from playout.runs.job import Score

# Loaded on first use, so that a command or a worker imports only the framework that it needs.
_HOMES = {
    "Env": "envs.contract",
    "Step": "envs.contract",
    "PlayoutError": "errors",
    "Policy": "control.policy",
    "Score": "runs.job",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'playout' has no attribute {name!r}")
    return getattr(importlib.import_module(f"playout.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
