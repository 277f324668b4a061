"""The textbook's experiments, each computed afresh and drawn."""

import importlib
from typing import Any, NamedTuple

from playout.errors import unknown

# name -> its module, in which a function has the same name
DEMOS = {
    **dict.fromkeys(("three-arms", "testbed"), "bandits"),
    **dict.fromkeys(
        ("gridworld", "small-gridworld", "gambler", "car-rental", "kl-optimum"), "planning"
    ),
    **dict.fromkeys(
        ("random-walk", "blackjack", "cliff", "windy-gridworld", "dyna-maze"), "learning"
    ),
}


class Demo(NamedTuple):
    text: str
    results: dict[str, Any]
    figure: Any


def run(name: str) -> Demo:
    if name not in DEMOS:
        raise unknown("demo", name, DEMOS)
    return getattr(importlib.import_module(f"{__name__}.{DEMOS[name]}"), name.replace("-", "_"))()


def listed(numbers: Any, digits: int) -> str:
    return " ".join(f"{number:z.{digits}f}" for number in numbers)
