"""PPO under a limit on cost, by a Lagrange multiplier (Ray et al. 2019; Stooke et al. 2020)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.agents.policy_gradient import RETURNS_MEMORY, Sample
from playout.agents.ppo import PPO
from playout.control.agent import Measures, State
from playout.control.backend import ENVS
from playout.control.models import Weights
from playout.control.normalisers import Moments
from playout.control.trajectory import Trajectory
from playout.errors import PlayoutError

AIM = 0.9  # of the limit, since the cost wavers around its aim
# Gains on the excess as a share of the limit. Any slower, and the policy would first grow too sure.
PROPORTIONAL, INTEGRAL = 3.0, 0.1
NOISE_FLOOR = 0.1  # of the run's spread of cost advantages; below it they are not scaled up
MOST_EXCESS, MOST_MULTIPLIER = 3.0, 100.0
EPISODES_MEMORY = 32
NO_COST = 'With cost_limit, every step must give a number as info["cost"] (in JAX, as `cost`).'


class Budget(NamedTuple):
    spent: Any  # [num_envs], in each copy's episode so far
    cost: Any  # of a recent episode
    episodes: Any  # that this is from
    integral: Any
    aim: Any
    returns: Moments  # the cost critic's scale
    advantages: Moments  # over the whole run


class ConstrainedPPO(PPO):
    """A second critic predicts cost. Advantages are standardised, so the multiplier has no unit."""

    critics = 2

    def init(self, rng: np.random.Generator, start: Weights | None = None) -> State:
        spent, zero = np.zeros(self.settings.num_envs, np.float32), np.float32(0)
        aim = np.float32(AIM * self.settings.cost_limit)
        budget = Budget(spent, zero, zero, zero, aim, Moments.start(()), Moments.start(()))
        return super().init(rng, start)._replace(own=budget)

    def learn(
        self, state: State, trajectory: Trajectory, key: Array, progress: Array
    ) -> tuple[State, Measures]:
        if "cost" not in trajectory.notes:
            raise PlayoutError(NO_COST)
        weights, costs = state.weights, trajectory._replace(reward=trajectory.notes["cost"])
        budget, multiplier = self._steered(self._counted(state.own, costs))
        features = self.model.torso.survey(weights.networks.torso, weights.observations, costs)
        unit = budget.returns._replace(
            variance=budget.returns.variance * (budget.returns.batches > 0)
        )
        advantage, target = self.estimates(weights, costs, features, unit, critic=1)
        seen = Moments.of(advantage)
        budget = budget._replace(
            returns=budget.returns.merge(Moments.of(target), RETURNS_MEMORY),
            advantages=budget.advantages.merge(seen._replace(mean=0.0)),
        )
        spread = jnp.hypot(seen.spread, NOISE_FLOOR * budget.advantages.spread)
        penalty = multiplier * (advantage - seen.mean) / spread
        lesson = trajectory.notes | {"lagrange": (penalty, budget.returns.scale(target))}
        state, measures = super().learn(state, trajectory._replace(notes=lesson), key, progress)
        costless = ~jnp.isfinite(costs.reward).all()
        measures |= {"cost": budget.cost, "multiplier": multiplier, "costless": costless}
        return state._replace(own=budget), measures

    def prepare(self, state: State, trajectory: Trajectory) -> tuple[Weights, Sample, Array, Array]:
        weights, samples, pull, explained = super().prepare(state, trajectory)
        penalty, target = trajectory.notes["lagrange"]
        unit = jnp.hypot(1, Moments.of(penalty).spread)
        samples = samples._replace(
            advantage=(samples.advantage - penalty) / unit, cost_target=target
        )
        return weights, samples, pull / unit, explained

    def _counted(self, budget: Budget, path: Trajectory) -> Budget:
        def step(spent: Array, entry: Any) -> tuple[Array, Array]:
            spent = jnp.where(entry[0] == 1, 0, spent) + entry[1]
            return spent, spent

        whole = jax.lax.all_gather((path.length, path.reward, path.ended), ENVS, axis=1, tiled=True)
        spent, totals = jax.lax.scan(step, budget.spent, whole[:2])
        new, old = whole[2].sum(), budget.episodes
        old = jnp.minimum(old, jnp.maximum(EPISODES_MEMORY - new, 0))
        cost = (old * budget.cost + jnp.where(whole[2], totals, 0).sum()) / jnp.maximum(
            old + new, 1
        )
        return budget._replace(spent=spent, cost=cost, episodes=old + new)

    def _steered(self, budget: Budget) -> tuple[Budget, Array]:
        excess = (budget.cost - budget.aim) / jnp.maximum(budget.aim, 1e-30)
        excess = excess.clip(-1, MOST_EXCESS) * (budget.episodes > 0)
        # A large multiplier moves by ratios, as a small one does by steps.
        integral = budget.integral + INTEGRAL * excess * jnp.maximum(budget.integral, 1)
        integral = integral.clip(0, MOST_MULTIPLIER)
        return budget._replace(integral=integral), (integral + PROPORTIONAL * excess).clip(0)
