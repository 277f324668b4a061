"""Games: their names and their methods. Listing them imports no framework."""

import importlib
import inspect
from typing import Any

from playout.errors import PlayoutError
from playout.games import settings
from playout.runs import code
from playout.runs.config import Config

# name -> (its module, its settings, what it is)
METHODS = {
    "alphazero": ("alphazero", settings.AlphaZero, "self-play with search, from a game's rules"),
    "muzero": ("muzero", settings.MuZero, "the same with learned rules; also for environments"),
    "td-gammon": ("td_gammon", settings.TDGammon, "self-play over afterstates, for games of dice"),
    "league": ("league", settings.League, "PPO self-play for hidden information, and PettingZoo"),
    "clone": ("cloning", settings.Clone, "copies recorded games"),
}
NAMES = {
    "tic-tac-toe": "from_pgx:TicTacToe",
    "connect-four": "from_pgx:ConnectFour",
    "othello": "from_pgx:Othello",
    "hex": "from_pgx:Hex",
    "kuhn": "from_pgx:Kuhn",
    "leduc": "from_pgx:Leduc",
    "go-9x9": "from_spiel:Go",
    "chess": "from_spiel:Chess",
    "shogi": "from_spiel:Shogi",
    "backgammon": "from_spiel:Backgammon",
}
LIBRARIES = {"pgx": "from_pgx:named", "openspiel": "from_spiel:Spiel"}  # as LIBRARY/NAME


def is_named(env: str) -> bool:
    return env in NAMES or (env.partition("/")[0] in LIBRARIES and not code.is_code(env))


def serves(algorithm: str, env: Any) -> bool:
    """Whether this training is a game's. Only `clone` is for both games and environments."""
    if algorithm == "clone":
        return is_game(env)
    if algorithm not in METHODS and isinstance(env, str) and is_named(env):
        raise PlayoutError(
            f"{env} is a game, so {algorithm!r} cannot train on it. "
            f"Choose from: {', '.join(METHODS)}."
        )
    return algorithm in METHODS


def made(config: Config) -> bool:
    return "game" in config.details


def settings_class(algorithm: str) -> Any:
    return METHODS[algorithm][1]


def method(algorithm: str) -> Any:
    """Its module, which has a Brain and a Job."""
    return importlib.import_module(f"{__name__}.{METHODS[algorithm][0]}")


def loaded(env: Any) -> Any:
    """What `file.py:Name` names. All else stays as it is, such as an id that the file registers."""
    import gymnasium

    from playout.control import backend

    if not (isinstance(env, str) and code.is_code(env)):
        return env
    backend.configure()  # before the user's code can start JAX
    return env if isinstance(thing := code.load(env, gymnasium.registry), str) else thing


def has_rules(made: Any) -> bool:
    """Whether it is meant as a Game, even if it lacks the base class."""
    return hasattr(made, "play") and not hasattr(made, "step")


def is_game(env: Any, or_made: bool = False) -> bool:
    """With `or_made`, also a PettingZoo game, or a function that turns out to make a game."""
    from playout.envs.sources import is_recipe
    from playout.games.rules.contract import Game

    if isinstance(env := loaded(env), str):
        return is_named(env)
    if or_made:
        made = code.call(env) if is_recipe(env) else env
        if made is not env and hasattr(made, "close"):
            made.close()
        return hasattr(made, "possible_agents") or has_rules(made)
    return issubclass(env if inspect.isclass(env) else type(env), Game)
