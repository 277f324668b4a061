"""A task that needs memory: `playout train ppo examples/blind_pole.py:BlindPole --recurrent`."""

import gymnasium as gym


class BlindPole(gym.ObservationWrapper):
    """CartPole without its two speeds, which can only be worked out from what came before."""

    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))
        full = self.env.observation_space
        self.observation_space = gym.spaces.Box(full.low[::2], full.high[::2])

    def observation(self, observation):
        return observation[::2]
