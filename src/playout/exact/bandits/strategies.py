"""The strategies by name, and their settings."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from playout.errors import PlayoutError, unknown
from playout.exact.bandits import rules
from playout.runs.settings import build, declared, setting


@dataclass(frozen=True)
class Settings:
    epsilon: float = setting(0.0, "chance of a uniformly random arm", low=0, high=1)
    half_life: float = setting(0.0, "updates after which epsilon is halved; 0 keeps it", low=0)
    initial: float = setting(0.0, "every arm's value before it is played")
    initial_weight: float = setting(0.0, "how many pulls that first value counts for", low=0)
    temperature: float = setting(1.0, "of the softmax, in reward units", positive=True)
    step_size: float = setting(0.1, "of the gradient bandit's preferences", positive=True)
    exploration: float = setting(1.0, "multiplies the bonus or the posterior's spread", low=0)
    ridge: float = setting(1.0, "pulls linear weights towards 0", positive=True)
    discount: float = setting(
        1.0, "old evidence fades by this at each update", positive=True, high=1
    )
    ties: str = setting("random", "which of equal arms is taken", choices=("random", "first"))


VALUES = {"initial": 0.0, "ties": "random"}
# name -> its rule, and the settings that it takes beside `discount`, with their defaults
STRATEGIES: dict[str, tuple[int, dict[str, Any]]] = {
    "greedy": (rules.GREEDY, VALUES),
    "epsilon-greedy": (rules.GREEDY, {**VALUES, "epsilon": 0.1}),
    "epsilon-decay": (rules.GREEDY, {**VALUES, "epsilon": 1.0, "half_life": 20.0}),
    "optimistic": (rules.GREEDY, {**VALUES, "initial": 5.0, "initial_weight": 1.0}),
    "softmax": (rules.SOFTMAX, {"temperature": 0.1, "initial": 0.0}),
    "gradient": (rules.GRADIENT, {"step_size": 0.1}),
    "ucb1": (rules.UCB, {"exploration": 1.0, "ties": "random"}),
    "thompson": (rules.BETA, {}),
    "gaussian-thompson": (rules.GAUSSIAN, {"exploration": 1.0}),
    "exp3": (rules.EXP3, {"epsilon": 0.1}),
    "linucb": (rules.LINEAR_UCB, {"exploration": 1.0, "ridge": 1.0, "ties": "random"}),
    "linear-thompson": (rules.LINEAR_THOMPSON, {"exploration": 0.5, "ridge": 1.0}),
}


class Strategy:
    """From a name and settings, or one text such as "epsilon-greedy:epsilon=0.01,ties=first"."""

    def __init__(self, text: str, **given: Any) -> None:
        self.name, _, written = str(text).partition(":")
        if self.name not in STRATEGIES:
            raise unknown("strategy", self.name, STRATEGIES)
        self.rule, defaults = STRATEGIES[self.name]
        defaults = {**defaults, "discount": 1.0}
        for name, _, value in (item.partition("=") for item in written.split(",") if item):
            given[name.strip().replace("-", "_")] = _number_or_word(value)
        for name in given.keys() - defaults.keys():
            if name in declared(Settings):
                raise PlayoutError(f"{self.name} has no {name}. It takes: {', '.join(defaults)}.")
            raise unknown("setting", name, defaults)
        settings = dataclasses.asdict(build(Settings, defaults | given))
        self.settings = {name: settings[name] for name in defaults}
        settings |= {"rule": self.rule, "first_of_ties": settings["ties"] == "first"}
        self.packed = np.array([settings[name] for name in rules.Knobs._fields], np.float64)
        self.linear = self.rule in (rules.LINEAR_UCB, rules.LINEAR_THOMPSON)
        self.needs_unit_rewards = self.rule in (rules.BETA, rules.EXP3)

    def reward_complaint(self) -> str:
        return f"{self.name} needs rewards from 0 to 1; gaussian-thompson and ucb1 take any"


def _number_or_word(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return text.strip()
