"""The algorithms by name, and their presets. Listing them imports none of them."""

import importlib
import tomllib
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any

from playout.errors import unknown

# name -> (its Agent, what it is)
DEEP = {
    "ppo": ("ppo:PPO", "proximal policy optimisation, for any spaces"),
    "a2c": ("a2c:A2C", "advantage actor-critic: one step on each short round"),
    "reinforce": ("reinforce:Reinforce", "the policy gradient from whole returns"),
    "dqn": ("dqn:DQN", "deep Q-learning from replay, for discrete actions"),
    "pqn": ("pqn:PQN", "deep Q-learning without replay, for discrete actions"),
    "sac": ("sac:SAC", "soft actor-critic from replay, for continuous actions"),
}
IMITATION = {
    "clone": ("imitation.cloning:Clone", "copies recorded demonstrations"),
    "dagger": ("imitation.cloning:Dagger", "copies an expert function, where the policy goes"),
}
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
ALGORITHMS = (
    DEEP
    | IMITATION
    | {name: (f"tabular.settings:{cls}", text) for name, (cls, text) in TABULAR.items()}
)


def named_class(algorithm: str) -> Any:
    if algorithm not in ALGORITHMS:
        raise unknown("algorithm", str(algorithm), ALGORITHMS)
    module, name = ALGORITHMS[algorithm][0].split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def settings_class(algorithm: str) -> Any:
    cls = named_class(algorithm)
    return cls if algorithm in TABULAR else cls.Settings


def family(algorithm: str) -> Any:
    """The module that builds this algorithm's Jobs and policies."""
    named_class(algorithm)
    homes = {"deep": DEEP, "imitation.runs": IMITATION, "tabular.runs": TABULAR}
    home = next(home for home, names in homes.items() if algorithm in names)
    return importlib.import_module(f"{__name__}.{home}")


def presets(algorithm: str) -> dict[str, dict[str, Any]]:
    """Settings, and perhaps `steps`, by a pattern of environment ids."""
    table = tomllib.loads(files(__name__).joinpath("presets.toml").read_text("utf-8"))
    return table.get(algorithm, {})


def preset_for(algorithm: str, env_id: str) -> dict[str, Any]:
    """Where several patterns match, later ones add to earlier ones."""
    found = [(p.split(" | "), settings) for p, settings in presets(algorithm).items()]
    matching = [s for patterns, s in found if any(fnmatchcase(env_id, p) for p in patterns)]
    return {name: value for settings in matching for name, value in settings.items()}
