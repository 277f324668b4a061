"""Importing this registers the built-in environments with Gymnasium, as playout/NAME-v0."""

from typing import Any

import gymnasium

from playout.envs import applications, sources
from playout.envs.single import single
from playout.errors import PlayoutError
from playout.exact.names import PROBLEMS

IDS = {f"playout/{name}-v0": name for name in (*applications.NAMES, *PROBLEMS, *sources.MINATAR)}


def make(name: str, render_mode: str | None = None) -> Any:
    """An application comes as it is judged, not as the stand-in that it may train on."""
    env = single(sources.resolve(name, twins=False))
    if render_mode not in (None, *env.metadata["render_modes"]):
        raise PlayoutError(f"{name} has no render_mode {render_mode!r}.")
    env.render_mode = render_mode
    return env


for env_id, name in IDS.items():
    gymnasium.register(env_id, f"{__name__}:make", kwargs={"name": name})
