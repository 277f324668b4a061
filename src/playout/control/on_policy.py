"""Agents that learn from each round's own transitions, and can do so in sequences."""

from typing import Any

from playout.control.agent import Agent
from playout.control.optimiser import Epochs
from playout.envs.spaces import Spaces

MIN_ROWS_A_CORE = 512  # its part of a minibatch must outweigh the cost of averaging gradients


class OnPolicy(Agent):
    """Without `batch_size` and `epochs` among its settings, it takes one step on a whole round."""

    RECURRENT = True

    def __init__(self, spaces: Spaces, settings: Any) -> None:
        super().__init__(spaces, settings)
        time, least = settings.rollout_steps, settings.sequence_length if settings.recurrent else 1
        steps = next((n for n in range(least, time) if time % n == 0), time)
        self.model = self.Model(spaces, settings, steps)
        self.batch_size = getattr(settings, "batch_size", settings.num_envs * time)
        self.reuse = epochs = getattr(settings, "epochs", 1)
        self.optimiser = Epochs(self.batch_size, epochs, settings.max_grad_norm, steps)

    @property
    def busy_cores(self) -> int:
        sequences = max(self.batch_size // self.optimiser.sequence, 1)
        return min(max(self.batch_size // MIN_ROWS_A_CORE, 2), sequences)
