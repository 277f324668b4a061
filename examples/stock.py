"""Stock control, in money: `playout train ppo examples/stock.py:Stock`."""

import gymnasium as gym
import numpy as np
from scipy.stats import poisson


class Stock(gym.Env):
    """Each week, order pallets for the next. Demand that finds no stock is lost."""

    CAPACITY, MOST, WEEKS, DEMAND = 30, 15, 52, 5.0
    PRICE, UNIT_COST, DELIVERY, HOLDING = 1800.0, 1000.0, 1500.0, 60.0
    observation_space = gym.spaces.Box(0, CAPACITY, (1,))
    action_space = gym.spaces.Discrete(MOST + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.week = 10, 0
        return np.array([self.stock], np.float32), {}

    def step(self, order):
        self.stock, profit = self.trade(self.stock, order, self.np_random.poisson(self.DEMAND))
        self.week += 1
        return np.array([self.stock], np.float32), profit, False, self.week == self.WEEKS, {}

    def trade(self, stock, order, demand):
        sold = np.minimum(stock, demand)
        costs = self.UNIT_COST * order + self.DELIVERY * (order > 0) + self.HOLDING * (stock - sold)
        return np.minimum(stock - sold + order, self.CAPACITY), self.PRICE * sold - costs

    def optimum(self):
        """The best rule that, like the agent, does not know the week: by dynamic programming."""
        stock, order, demand = np.ogrid[: self.CAPACITY + 1, : self.MOST + 1, :40]
        after, profit = self.trade(stock, order, demand)
        chance, value = poisson.pmf(demand, self.DEMAND), np.zeros(self.CAPACITY + 1)
        for _ in range(500):
            worth = (chance * (profit + value[after])).sum(axis=2)
            value = worth.max(axis=1)
        rule, value = worth.argmax(axis=1), np.zeros_like(value)
        for _ in range(self.WEEKS):
            value = (chance * (profit + value[after])).sum(axis=2)[stock.ravel(), rule]
        return value[10]
