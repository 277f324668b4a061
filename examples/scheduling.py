"""Job scheduling, with masks: `playout train ppo examples/scheduling.py:Scheduling`."""

import gymnasium as gym
import numpy as np


class Scheduling(gym.Env):
    """Pick the next job for one machine. Each job costs its penalty a minute until it is done."""

    JOBS, MINUTES, PENALTY = 6, (10.0, 120.0), (1.0, 20.0)
    observation_space = gym.spaces.Dict(
        minutes=gym.spaces.Box(0, MINUTES[1], (JOBS,)),
        penalty=gym.spaces.Box(0, PENALTY[1], (JOBS,)),
        waiting=gym.spaces.MultiBinary(JOBS),
    )
    action_space = gym.spaces.Discrete(JOBS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.minutes = self.np_random.uniform(*self.MINUTES, self.JOBS).astype(np.float32)
        self.penalty = self.np_random.uniform(*self.PENALTY, self.JOBS).astype(np.float32)
        self.waiting = np.ones(self.JOBS, np.int8)
        return self.observe(), {"action_mask": self.waiting}

    def step(self, job):
        if not self.waiting[job]:
            raise ValueError(f"job {job} is already done")
        cost = float(self.minutes[job] * (self.penalty @ self.waiting))
        self.waiting[job] = 0
        return self.observe(), -cost, not self.waiting.any(), False, {"action_mask": self.waiting}

    def observe(self):
        left = self.waiting
        return {"minutes": self.minutes * left, "penalty": self.penalty * left, "waiting": left}

    def optimum(self):
        """Smith's rule is optimal: of two jobs, the one that delays the other less goes first."""
        grid = (np.arange(40) + 0.5) / 40
        minutes, penalty = (low + (high - low) * grid for low, high in (self.MINUTES, self.PENALTY))
        delay = np.outer(minutes, penalty).ravel()
        pairs = self.JOBS * (self.JOBS - 1) / 2
        return -(self.JOBS * delay.mean() + pairs * np.minimum.outer(delay, delay).mean())
