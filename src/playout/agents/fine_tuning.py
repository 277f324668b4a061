"""Starting a run from another run's policy."""

import dataclasses
from typing import Any

import jax
import numpy as np

from playout import agents
from playout.control import trees
from playout.control.agent import Agent
from playout.control.settings import NetworkSettings
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.runs.config import Config
from playout.runs.folder import RunFolder
from playout.runs.sitting import earlier_run, given_again

SHAPE = [field.name for field in dataclasses.fields(NetworkSettings)] + ["dueling"]


def inherited(algorithm: str, spaces: Spaces, given: dict[str, Any]) -> dict[str, Any]:
    """The settings that the run in `given["init"]` fixes."""
    folder = earlier_run(given["init"])
    config = folder.read_config()
    networks = agents.DEEP | agents.IMITATION
    if config.algorithm not in networks:
        raise PlayoutError(f"{folder.path} is a run of {config.algorithm}, which has no network.")
    kind = agents.named_class(config.algorithm).Model
    if kind is not agents.named_class(algorithm).Model:
        able = [name for name in agents.DEEP if agents.named_class(name).Model is kind]
        raise PlayoutError(
            f"{folder.path} holds a policy of {config.algorithm}, which {algorithm} cannot go on "
            f"from. Use {' or '.join(able)}."
        )
    with folder.reading(folder.config_file):
        Spaces.from_json(config.details["spaces"]).require_match(spaces)
    fixed = {name: config.settings[name] for name in SHAPE if name in config.settings}
    if fixed.pop("network", None) is not None:
        again = given_again(given["init"], network=given.get("network"))["network"]
        fixed["network"] = config.code("network", again, trust=None)
    elif "network" in given:
        raise PlayoutError(f"The policy in {folder.path} has no network of your own. Leave it out.")
    for name in fixed.keys() & given.keys() - {"network"}:
        if np.ravel(given[name]).tolist() != np.ravel(fixed[name]).tolist():
            raise PlayoutError(f"{name} is {fixed[name]} in {folder.path}, and cannot change.")
    return fixed | {"init": str(folder.path.resolve())}


def is_copy(init: str) -> bool:
    return RunFolder(init).read_config().algorithm in agents.IMITATION


def starts(agent: Agent, seeds: int, resuming: bool) -> list[Any]:
    """Weights for each seed, or None. When resuming, the checkpoint will replace them."""
    if agent.settings.init is None:
        return [None] * seeds
    if resuming:
        return [agent.model.init(np.random.default_rng(0))] * seeds
    folder = RunFolder(agent.settings.init)
    saved = saved_weights(folder, folder.read_config(), agent)[0]
    widened = agent.model.torso.senses.widened
    saved = [one._replace(observations=widened(one.observations)) for one in saved]
    return [saved[i % len(saved)] for i in range(seeds)]


def saved_weights(folder: RunFolder, config: Config, agent: Agent) -> tuple[list[Any], int]:
    """Each seed's, and the longest episode that training saw."""
    seeds = config.setup.seeds
    weights = trees.stack([agent.model.init(np.random.default_rng(0))] * seeds)
    arrays = folder.load(("agent.weights.", "chosen.", "longest_episode"))[1]
    whose = "chosen" if any(name.startswith("chosen.") for name in arrays) else "agent"
    like = {whose: {"weights": weights}, "longest_episode": np.int64(0)}
    saved = trees.from_arrays(like, arrays)
    each = [jax.tree.map(lambda x, i=i: x[i], saved[whose]["weights"]) for i in range(seeds)]
    return each, int(saved["longest_episode"])
