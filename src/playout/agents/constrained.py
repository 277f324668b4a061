"""PPO under a limit on cost, by a Lagrange multiplier (Ray et al. 2019; Stooke et al. 2020)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.agents.policy_gradient import RETURNS_MEMORY, Sample
from playout.agents.ppo import PPO
from playout.control.agent import Measures, State
from playout.control.backend import ENVS, SHARED
from playout.control.evaluation import CONFIRM_EPISODES, episode_limit, play_episodes
from playout.control.job import ControlJob
from playout.control.models import Weights
from playout.control.normalisers import Moments
from playout.control.trajectory import CHECKING, TRAINING, Trajectory
from playout.errors import PlayoutError
from playout.maths.intervals import mean_interval
from playout.runs import team
from playout.runs.job import Row, Stop, Verdict

AIM = 0.9  # of the limit, since the cost wavers around its aim
RETREAT = 0.75  # a factor on that, while drawn actions keep to the limit and greedy ones do not
# Gains on the excess as a share of the limit. Any slower, and the policy would first grow too sure.
PROPORTIONAL, INTEGRAL = 3.0, 0.1
NOISE_FLOOR = 0.1  # of the run's spread of cost advantages; below it they are not scaled up
MOST_EXCESS, MOST_MULTIPLIER = 3.0, 100.0
EPISODES_MEMORY = 32
TESTS = 10  # of the greedy policy, in a run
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


class ConstrainedJob(ControlJob):
    """The multiplier holds the cost of drawn actions, and only on average. So the greedy policy is
    tested now and then, and the one that is saved is the best that kept to the limit."""

    def __init__(self, planned: int | None, *parts: Any) -> None:
        super().__init__(*parts)
        self.planned, self.tested = planned or math.inf, 0  # steps
        self.chosen = jax.device_get(self.state.weights)
        # Each seed's: by how much its cost may exceed the limit, and minus its return.
        self.record = np.full((len(self.judge.seeds), 2), np.inf)

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        starts = step + self.round_steps * np.arange(len(progress))
        ends = starts + self.round_steps
        # The whole run is about `starts / progress` steps long, by the clock too.
        due = (TESTS * (ends - self.tested) * progress >= starts) | (ends >= self.planned)
        rows = super().advance(step, progress[: int(due.argmax()) + 1 if due.any() else None], stop)
        if due[len(rows) - 1]:
            self._test(int(ends[len(rows) - 1]))
        return rows

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        if until is not None and step > self.tested:
            self._test(step)
        verdict = super().evaluate(step, until, stop)
        return Verdict(verdict.score, verdict.holds and not self.record[:, 0].any(), verdict.cost)

    def _test(self, step: int) -> None:
        weights, budget = jax.device_get((self.state.weights, self.state.own))
        judge, allowed = self.judge, self.agent.settings.cost_limit
        episodes = math.ceil(CONFIRM_EPISODES / judge.num_envs) * judge.num_envs
        limit = episode_limit(self.max_steps, self.longest)
        seen = play_episodes(judge, self._placed(weights), episodes, limit, (CHECKING, step, 2**20))
        if judge is self.collector:
            judge.restart(TRAINING, step)
        over = np.array([mean_interval(x).high - allowed for x in seen.notes["cost"]]).clip(0)
        own = np.column_stack([over, -seen.returns.mean(axis=1)])
        now = np.array(team.current().agreed(own.tolist()))
        better = np.array([a <= b for a, b in zip(now.tolist(), self.record.tolist(), strict=True)])

        def kept(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            return np.where(better.reshape(-1, *[1] * (new.ndim - 1)), new, old)

        self.chosen, self.record = jax.tree.map(kept, (weights, now), (self.chosen, self.record))
        change = np.select([now[:, 0] == 0, budget.cost <= allowed], [1 / RETREAT, RETREAT], 1)
        aim = np.minimum(change * budget.aim, AIM * allowed).astype(np.float32)
        self.state = self.state._replace(own=self.grid.put(budget._replace(aim=aim), SHARED))
        self.tested = step

    def _judged(self) -> Any:
        return self._placed(self.chosen)

    def _placed(self, weights: Any) -> Any:
        return jax.device_put(weights, jax.local_devices()[0])

    def _accept(self, state: Any, measures: dict[str, Any]) -> None:
        if measures.pop("costless").any():
            raise PlayoutError(NO_COST)
        super()._accept(state, measures)

    def _load(self, arrays: Any) -> dict[str, Any]:
        saved = super()._load(arrays)
        self.chosen, self.record = saved["chosen"]["weights"], saved["record"]
        self.tested = int(saved["tested"])
        return saved

    def _saved(self) -> dict[str, Any]:
        own = {"chosen": {"weights": self.chosen}, "record": self.record}
        return super()._saved() | own | {"tested": np.int64(self.tested)}
