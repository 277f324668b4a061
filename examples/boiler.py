"""A controller in physical units: `playout train ppo examples/boiler.py:Boiler`."""

import gymnasium as gym
import numpy as np


class Boiler(gym.Env):
    """Hold steam at 1,000 kPa with a burner of up to 4,000 kW whose heat arrives with a lag."""

    SET_POINT, STEADY_KW, STEPS = np.array([1000.0, 2000.0]), 2000.0, 100
    A = np.array([[0.99, 0.002], [0.0, 0.8]])  # pressure and heat flow, as deviations
    B = np.array([0.0, 0.2])
    START, NOISE = np.array([8.0, 200.0]), np.array([0.3, 10.0])  # standard deviations
    PRESSURE_COST, BURNER_COST = 50.0, 0.002
    observation_space = gym.spaces.Box(0, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(0, 4000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.deviation, self.time = self.START * self.np_random.standard_normal(2), 0
        return self.SET_POINT + self.deviation, {}

    def step(self, kilowatts):
        push = float(kilowatts[0]) - self.STEADY_KW
        cost = self.PRESSURE_COST * self.deviation[0] ** 2 + self.BURNER_COST * push**2
        noise = self.NOISE * self.np_random.standard_normal(2)
        self.deviation = self.A @ self.deviation + self.B * push + noise
        self.time += 1
        return self.SET_POINT + self.deviation, -cost, False, self.time == self.STEPS, {}

    def optimum(self):
        """Riccati's recursion. It ignores the burner's limits, so nothing can do better."""
        a, b, cost_to_go, from_noise = self.A, self.B, np.zeros((2, 2)), 0.0
        for _ in range(self.STEPS):
            from_noise += np.diag(cost_to_go) @ self.NOISE**2
            gain = b @ cost_to_go @ a / (self.BURNER_COST + b @ cost_to_go @ b)
            cost_to_go = np.diag([self.PRESSURE_COST, 0]) + a.T @ cost_to_go @ (
                a - np.outer(b, gain)
            )
        return -(np.diag(cost_to_go) @ self.START**2 + from_noise)
