"""The settings of all that stands between a policy and its plant. Every learner's include them."""

from dataclasses import dataclass
from typing import Any

from playout.runs.settings import setting


@dataclass(frozen=True, kw_only=True)
class Safety:
    """These stay with the policy."""

    action_low: tuple[float, ...] = setting((), "a limit, for all controls or for each")
    action_high: tuple[float, ...] = setting((), "the same from above")
    max_change: tuple[float, ...] = setting((), "of a control in one step", positive=True)
    controller: Any = setting(None, "file.py:Name of a classical one, for veto or residual")
    residual: float = setting(0.0, "the share of its range that it adds to that", low=0, high=2)
    veto: Any = setting(None, "file.py:name(observation, action); if true, the controller acts")
    barrier: Any = setting(None, "file.py:name(observation) of margins, to be kept above 0")
    dynamics: Any = setting(None, "file.py:name(observation, action) of the next observation")
    barrier_rate: float = setting(0.2, "of a margin may go in one step", positive=True, high=1)

    @property
    def limited(self) -> bool:
        return bool(self.action_low or self.action_high or self.max_change)

    @property
    def coded(self) -> bool:
        """Whether a user's Python is in the loop."""
        parts = self.controller, self.veto, self.barrier, self.dynamics
        return bool(self.residual) or any(part is not None for part in parts)

    @property
    def filtered(self) -> bool:
        return self.limited or self.coded


@dataclass(frozen=True, kw_only=True)
class Rig(Safety):
    randomise: tuple[str, ...] = setting(
        (), "NAME=LOW:HIGH of a parameter, or of sensor_noise, action_delay or push"
    )
