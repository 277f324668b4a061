"""One copy of any environment, as a plain Gymnasium environment."""

import math
from typing import Any

import gymnasium
import numpy as np

from playout.envs import sources
from playout.envs.host import parts_in


def single(source: sources.Source) -> Any:
    """The user's own object, where it is one already."""
    plain = isinstance(source, sources.HostSource)
    return source.env if plain and not hasattr(source.env, "num_envs") else Single(source)


class Single(gymnasium.Env[Any, Any]):
    def __init__(self, source: sources.Source) -> None:
        self.source, self.spaces = source, source.spaces
        self.envs: Any = source.open(1, 0, 0)
        self.observation_space = self.spaces.observation_space
        self.action_space = self.spaces.action_space
        self.draw: Any = getattr(getattr(source.env, "env", None), "render", None)
        drawn = isinstance(source, sources.CompiledSource) and self.draw
        self.metadata = {"render_modes": ["rgb_array"] * bool(drawn), "render_fps": 25}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        records, self.ended = self.envs.reset(int(self.np_random.integers(2**30))), False
        return self._seen(records["observation"]), self._info(records[0], "mask")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions, self.before = self.spaces.actions, getattr(self.envs, "state", None)
        columns = [np.reshape(p.find(action), (1, *p.shape)) for p in actions.parts]
        records = self.envs.step(actions.encode(columns).repeat(self.envs.count, axis=0))
        own = records[0]
        ends = bool(own["terminated"]), bool(own["truncated"])
        self.ended, info = any(ends), self._info(own, "successor_mask")
        return self._seen(records["successor"]), float(own["reward"]), *ends, info

    def render(self) -> Any:
        """The copy has begun anew after an ending, so then it draws the step before."""
        if not self.metadata["render_modes"]:
            return None
        state: Any = self.before if self.ended else self.envs.state
        return self.draw(self.source.env.unpacked([np.asarray(x)[0] for x in state]))

    def close(self) -> None:
        self.source.close()

    def _seen(self, observation: np.ndarray) -> Any:
        return self.spaces.each_observation(parts_in(observation))[0]

    def _info(self, record: Any, mask: str) -> dict[str, Any]:
        notes = zip(self.spaces.notes, record["notes"].tolist(), strict=True)
        info: dict[str, Any] = {name: x for name, x in notes if not math.isnan(x)}
        return info | ({"action_mask": record[mask].astype(np.int8)} if self.spaces.masked else {})
