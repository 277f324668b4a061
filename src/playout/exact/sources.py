"""Turns whatever a user calls an MDP into one."""

import os
from pathlib import Path
from typing import Any

from playout.errors import PlayoutError, unknown
from playout.exact import textbook
from playout.exact.mdp import MDP
from playout.exact.names import PROBLEMS, is_file
from playout.runs import code


def resolve(problem: Any, log: bool = False, **grid: Any) -> MDP:
    """An MDP, a table, a map, a textbook problem, a toy-text environment, or `file.py:Name`."""
    if isinstance(problem, os.PathLike) or (isinstance(problem, str) and is_file(problem)):
        text = None if log else _map_in(Path(problem).expanduser())
        if text is not None:
            return MDP.from_grid(text, **grid)
    elif isinstance(problem, str):
        problem = _named(problem)
    if grid:
        raise PlayoutError(f"{next(iter(grid))} is only for a map of a grid.")
    if isinstance(problem, MDP):
        return problem
    if hasattr(problem, "action_space"):
        return MDP.from_gymnasium(problem)
    return MDP.from_log(problem) if log else MDP.from_table(problem)


def _named(name: str) -> Any:
    if name in PROBLEMS:
        return getattr(textbook, name.replace("-", "_"))()
    if code.is_code(name):
        thing = code.load(name)
        return code.call(thing) if callable(thing) else thing
    import gymnasium

    if name not in gymnasium.registry:
        hint = "Give a file, a toy-text id such as FrozenLake-v1, or a name from `playout list`."
        raise unknown("MDP", name, [*PROBLEMS, *gymnasium.registry], hint)
    return MDP.from_gymnasium(name)


def _map_in(path: Path) -> str | None:
    """A text file is a map unless it has a table's heading."""
    if path.suffix.lower() not in (".txt", ".map", ""):
        return None
    from playout.runs.reading import read_text

    text = read_text(path)
    return None if "state" in text[: 2**16].lower() else text
