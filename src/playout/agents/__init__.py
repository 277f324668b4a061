"""The algorithms by name, and their presets. Listing them imports none of them."""

import importlib
import tomllib
from importlib.resources import files
from typing import Any

from playout.errors import unknown

# name -> (module:class, what it is)
ALGORITHMS = {
    "ppo": ("ppo:PPO", "proximal policy optimisation, for any observation and action space"),
}


def agent_class(algorithm: str) -> Any:
    if algorithm not in ALGORITHMS:
        raise unknown("algorithm", str(algorithm), ALGORITHMS)
    module, name = ALGORITHMS[algorithm][0].split(":")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def presets(algorithm: str) -> dict[str, dict[str, Any]]:
    """Settings, and perhaps `steps`, by environment id."""
    table = tomllib.loads(files(__name__).joinpath("presets.toml").read_text("utf-8"))
    return table.get(algorithm, {})
