"""Telling an MDP's name from an environment's, without loading anything slow."""

from pathlib import Path

FILE_ENDINGS = (".csv", ".tsv", ".txt", ".map", ".xlsx", ".xlsm", ".xls", ".ods")
# Each is a function in textbook.py.
PROBLEMS = (
    "blackjack", "car-rental", "cliff", "dyna-maze", "gambler", "gridworld", "random-walk",
    "small-gridworld", "windy-gridworld",
)  # fmt: skip


def is_file(name: str) -> bool:
    if name.lower().endswith(FILE_ENDINGS):
        return True
    return bool(Path(name).suffix not in ("", ".py") and ":" not in name and Path(name).is_file())
