"""The settings that deep agents share. Each algorithm adds its own and changes some defaults."""

from dataclasses import dataclass
from typing import Any

from playout.envs.rig import Rig
from playout.runs.settings import setting

ACTIVATIONS = ("tanh", "relu", "elu", "swish")  # as jax.nn names them


@dataclass(frozen=True)
class NetworkSettings:
    """All that gives a policy its shape."""

    hidden: tuple[int, ...] = setting((64, 64), "widths of the dense layers", low=1, high=2**14)
    activation: str = setting("tanh", "of the dense layers", choices=ACTIVATIONS)
    layer_norm: bool = setting(False, "standardise each layer's outputs")
    network: Any = setting(None, "file.py:Name of your own, which feeds the dense layers")
    frame_stack: int = setting(1, "how many of the latest observations it sees", low=1, high=256)
    recurrent: bool = setting(False, "give it memory: for ppo, a2c, reinforce and pqn")
    memory_size: int = setting(64, "units of that memory", low=1, high=2**12)


@dataclass(frozen=True)
class Descent(NetworkSettings, Rig):
    learning_rate: float = setting(1e-3, "at the start; it falls linearly", low=0)
    final_rate: float = setting(0.1, "the share of it that is left at the end", low=0, high=1)
    max_grad_norm: float = setting(0.5, "gradients are clipped to this norm", positive=True)
    scale_observations: bool = setting(True, "standardise observations")
    init: Any = setting(None, "a run whose policy to start from")

    def rate(self, progress: Any) -> Any:
        return self.learning_rate * (1 - (1 - self.final_rate) * progress)


@dataclass(frozen=True)
class Settings(Descent):
    """For agents that learn from rewards."""

    gamma: float = setting(0.99, "discount", low=0, high=1)
    num_envs: int = setting(16, "copies of the environment for each seed", low=1, high=2**20)
    rollout_steps: int = setting(128, "steps of each copy in a round", low=1, high=2**20)
    noise_hold: int = setting(1, "steps that a draw of noise lasts at first, to explore", low=1)
    scale_rewards: bool = setting(True, "standardise the returns that a critic learns")
    clip_rewards: bool = setting(False, "learn from rewards clipped to 1 and -1, as on Atari")


@dataclass(frozen=True)
class Sequences(Settings):
    """For agents that learn from each round's own transitions."""

    sequence_length: int = setting(32, "steps that a gradient follows memory back", low=1)


@dataclass(frozen=True)
class Minibatches:
    """This and those below are added to a class of settings, before it."""

    batch_size: int = setting(512, "transitions in a gradient step, at most", low=1)
    epochs: int = setting(10, "passes over each round's transitions", low=1, high=1000)


@dataclass(frozen=True)
class Anchored:
    kl_weight: float = setting(0.0, "reward it gives up for a nat of KL from `init`", low=0)


@dataclass(frozen=True)
class Exploring:
    """For agents that act epsilon-greedily on action values."""

    initial_epsilon: float = setting(1.0, "the chance of a random action", low=0, high=1)
    final_epsilon: float = setting(0.02, "what that falls to", low=0, high=1)
    exploration: float = setting(0.2, "the share of the run it takes to", positive=True, high=1)
    dueling: bool = setting(True, "learn a state's value apart from its actions' advantages")

    def epsilon(self, progress: Any) -> Any:
        left = (1 - progress / self.exploration).clip(0)
        return self.final_epsilon + left * (self.initial_epsilon - self.final_epsilon)
