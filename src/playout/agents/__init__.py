"""The algorithms by name, and their presets. Listing them imports none of them."""

import importlib
import tomllib
from importlib.resources import files
from typing import Any

from playout.errors import unknown

# name -> (its Agent, what it is)
DEEP = {"ppo": ("ppo:PPO", "proximal policy optimisation, for any spaces")}
# name -> (its settings in tabular/settings.py, what it is)
TABULAR = {
    "q-learning": ("QLearning", "learns the best policy while exploring"),
    "double-q-learning": ("DoubleQLearning", "Q-learning without its optimism about noise"),
    "sarsa": ("Sarsa", "learns the policy that it follows, exploration included"),
    "expected-sarsa": ("ExpectedSarsa", "SARSA averaged over the next action"),
    "sarsa-lambda": ("SarsaLambda", "SARSA with eligibility traces"),
    "monte-carlo": ("MonteCarlo", "control from whole returns"),
    "dyna-q": ("DynaQ", "Q-learning that also plans with a learned model"),
    "dyna-q-plus": ("DynaQPlus", "Dyna-Q for a world that changes"),
    "prioritised-sweeping": ("PrioritisedSweeping", "plans first where values moved most"),
    "td": ("TD", "predicts a policy's values by TD(0)"),
    "n-step-td": ("NStepTD", "predicts from n rewards at a time"),
    "td-lambda": ("TDLambda", "predicts with eligibility traces"),
}
ALGORITHMS = DEEP | {
    name: (f"tabular.settings:{cls}", text) for name, (cls, text) in TABULAR.items()
}


def named_class(algorithm: str) -> Any:
    if algorithm not in ALGORITHMS:
        raise unknown("algorithm", str(algorithm), ALGORITHMS)
    module, name = ALGORITHMS[algorithm][0].split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def settings_class(algorithm: str) -> Any:
    cls = named_class(algorithm)
    return cls.Settings if algorithm in DEEP else cls


def family(algorithm: str) -> Any:
    """The module that builds this algorithm's Jobs and policies."""
    named_class(algorithm)
    return importlib.import_module(f"{__name__}.{'deep' if algorithm in DEEP else 'tabular.runs'}")


def presets(algorithm: str) -> dict[str, dict[str, Any]]:
    """Settings, and perhaps `steps`, by environment id."""
    table = tomllib.loads(files(__name__).joinpath("presets.toml").read_text("utf-8"))
    return table.get(algorithm, {})
