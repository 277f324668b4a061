"""Two batteries trading power: `playout train ppo examples/battery.py:Batteries`."""

import gymnasium as gym
import numpy as np


class Batteries(gym.Env):
    """Each hour for two days, sell (-1), wait (0) or buy (1) a megawatt-hour with each battery."""

    SIZES, EFFICIENCY, HOURS = (6, 3), (0.8, 0.95), 48
    SHOCKS = (-25.0, 0.0, 25.0)
    observation_space = gym.spaces.Tuple(
        [gym.spaces.Discrete(HOURS + 1), gym.spaces.Box(0, 200, (1,)), gym.spaces.Box(0, 6, (2,))]
    )
    action_space = gym.spaces.MultiDiscrete([3, 3], start=[-1, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.charge = 0, [0, 0]
        return self.observe(), {}

    def step(self, moves):
        income = 0.0
        for i, move in enumerate(moves):
            self.charge[i], earned = self.trade(i, self.charge[i], move, self.price)
            income += earned
        self.hour += 1
        return self.observe(), income, self.hour == self.HOURS, False, {}

    def observe(self):
        self.price = self.usual_price(self.hour) + self.SHOCKS[self.np_random.integers(3)]
        return self.hour, np.array([self.price], np.float32), np.array(self.charge, np.float32)

    def usual_price(self, hour):
        return 90 - 45 * np.cos(2 * np.pi * (hour - 4) / 24)

    def trade(self, battery, charge, move, price):
        after = min(max(charge + move, 0), self.SIZES[battery])
        return after, (charge - after) * price * (self.EFFICIENCY[battery] if move < 0 else 1)

    def optimum(self):
        """Backward induction, for each battery apart."""
        total = 0.0
        for battery, size in enumerate(self.SIZES):
            value = np.zeros(size + 1)
            for hour in reversed(range(self.HOURS)):
                worth = np.zeros((size + 1, 3, 3))
                for charge, shock, move in np.ndindex(worth.shape):
                    price = self.usual_price(hour) + self.SHOCKS[shock]
                    after, earned = self.trade(battery, charge, move - 1, price)
                    worth[charge, shock, move] = earned + value[after]
                value = worth.max(axis=2).mean(axis=1)
            total += value[0]
        return total
