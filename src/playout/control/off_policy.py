"""Agents that learn from replay, against a target network. They differ only in their loss."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from playout.control.agent import Agent, Measures, State
from playout.control.backend import ENVS
from playout.control.models import Networks, Weights, rescaled
from playout.control.normalisers import Moments
from playout.control.optimiser import Flat, Optimiser, flattened
from playout.control.replay import Batch, Draw, Marks, Replay
from playout.control.settings import Settings
from playout.control.trajectory import Trajectory
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.runs.settings import changed, setting

MOST_UPDATES = 2**15  # in a round
RETURNS_MEMORY = 200  # gradient steps
LEAST_SPREAD = 0.01  # of the mean reward: the scale of returns where rewards never vary
# A core's part of a gradient step must outweigh the cost of averaging the gradients.
MIN_PRODUCTS_A_WEIGHT, MIN_PRODUCTS_A_CORE = 64, 4 * 10**6


@dataclass(frozen=True)
class ReplaySettings(Settings):
    activation: str = changed(Settings, "activation", "relu")
    layer_norm: bool = changed(Settings, "layer_norm", True)
    learning_rate: float = changed(Settings, "learning_rate", 2e-3)
    max_grad_norm: float = changed(Settings, "max_grad_norm", 10.0)
    rollout_steps: int = changed(Settings, "rollout_steps", 16)
    batch_size: int = setting(128, "transitions in a gradient step", low=1, high=2**20)
    train_every: float = setting(8.0, "steps of the environment to a gradient step", positive=True)
    buffer_size: int = setting(200_000, "frames that replay holds", low=1, high=2**30)
    learning_starts: int = setting(2000, "steps before the first update", low=0, high=2**30)
    n_steps: int = setting(1, "rewards before the bootstrap", low=1, high=1000)


class Books(NamedTuple):
    target: Networks
    marks: Marks
    rewards: Moments
    goals: Moments  # of the last round's regression targets
    waited: Any  # steps so far, up to learning_starts
    clock: Any  # steps since the target was last due


class Lesson(NamedTuple):
    """What a loss gives besides itself."""

    goal: Array  # [rows], in the environment's units
    error: Array  # [rows], on the critics' scale
    measures: Measures


class OffPolicy(Agent):
    replay: Replay
    draws = 0  # uniform numbers that the loss takes for each row
    period = 1  # steps after which the target is due to follow

    def __init__(self, spaces: Spaces, settings: Any) -> None:
        super().__init__(spaces, settings)
        self.model, self.batch_size = self.Model(spaces, settings), settings.batch_size
        self.replay = Replay(spaces, settings, getattr(settings, "prioritised", False))
        self.optimiser = Optimiser(settings.max_grad_norm, self.scaling())
        self.round_steps = settings.num_envs * settings.rollout_steps
        self.updates = max(round(self.round_steps / settings.train_every), 1)
        if self.updates > MOST_UPDATES:
            raise PlayoutError(
                f"A round would take {self.updates:,} gradient steps, past the limit of "
                f"{MOST_UPDATES:,}. Raise train_every, or lower rollout_steps."
            )
        self.reuse = self.updates * self.batch_size / self.round_steps

    @property
    def busy_cores(self) -> int:
        torso, work = self.model.torso, self.batch_size * self.products
        weights = self.products - torso.products + torso.size
        return max(work // max(MIN_PRODUCTS_A_WEIGHT * weights, MIN_PRODUCTS_A_CORE), 1)

    def scaling(self) -> optax.GradientTransformation:
        return optax.scale_by_adam()

    @abstractmethod
    def loss(
        self, networks: Networks, target: Networks, state: State, batch: Batch, noise: Array
    ) -> tuple[Array, Lesson]:
        """`state` is the round's, for its scales."""

    @abstractmethod
    def follow(self, target: Flat, online: Flat, due: Array) -> Flat:
        """The target network's flat weights before a gradient step."""

    def init(self, rng: np.random.Generator, start: Weights | None = None) -> State:
        weights, zero = start or self.model.init(rng), np.int32(0)
        marks, rewards = self.replay.start(), Moments.start(())
        books = Books(weights.networks, marks, rewards, weights.returns, zero, zero)
        reference = start if getattr(self.settings, "kl_weight", 0) else None
        return State(weights, self.optimiser.init(weights.networks), reference, books)

    def learn(
        self, state: State, trajectory: Trajectory, key: Array, progress: Array
    ) -> tuple[State, Measures]:
        books, starts = state.own, self.settings.learning_starts
        ring, marks = self.replay.add(state.replay, books.marks, trajectory)
        books = books._replace(
            marks=marks,
            rewards=books.rewards.merge(Moments.of(trajectory.reward.ravel())),
            waited=jnp.minimum(books.waited + self.round_steps, starts),
        )
        weights = self.observed(state.weights, self.model.torso.rows(trajectory.observation))
        state = state._replace(weights=weights, own=books, replay=None)
        ready = books.waited >= starts

        draw_key, noise_key = jax.random.split(key)
        shape = (self.updates, self.batch_size // jax.lax.axis_size(ENVS))
        draws = self.replay.draw(ring, marks, draw_key, shape, progress)
        noise = jax.random.uniform(noise_key, (*shape, self.draws))
        train = jax.jit(self._train)  # so that asking its shapes costs no trace
        arguments = state, ring, draws, noise, self.settings.rate(progress)
        # While replay fills, all its rows keep one priority.
        idle = jax.tree.map(jnp.ones_like, train.eval_shape(*arguments)[1:])
        state, errors, measures = jax.lax.cond(
            ready, lambda: train(*arguments), lambda: (state, *idle)
        )
        books = state.own._replace(clock=(books.clock + self.round_steps) % self.period)
        ring = self.replay.reprioritised(ring, draws, errors)
        return state._replace(own=books, replay=ring), measures | {"updates": ready * self.updates}

    def due(self, clock: Array) -> Array:
        """[updates]: whether a multiple of `period` has passed since the update before."""
        each, spare = divmod(self.round_steps, self.updates)
        number = jnp.arange(self.updates + 1)
        moment = clock + number * each + number * spare // self.updates
        return jnp.diff((moment - 1) // self.period) > 0

    def _train(self, state: State, ring: Any, draws: Draw, noise: Array, rate: Array) -> Any:
        state = self._rescaled(state) if self.settings.scale_rewards else state
        online, unflatten = flattened(state.weights.networks)

        def update(carry: Any, inputs: Any) -> tuple[Any, Lesson]:
            (online, optimiser, target), (draw, noise, due) = carry, inputs
            target = self.follow(target, online, due)
            gradient, lesson = jax.grad(self.loss, has_aux=True)(
                unflatten(online), unflatten(target), state, self.replay.batch(ring, draw), noise
            )
            moved, lesson.measures["gradient_norm"] = self.optimiser.step(
                online, optimiser, gradient, rate
            )
            return (*moved, target), lesson

        (online, optimiser, target), lessons = jax.lax.scan(
            update,
            (online, state.optimiser, flattened(state.own.target)[0]),
            (draws, noise, self.due(state.own.clock)),
        )
        real = draws.weight > 0
        mean = (lessons.goal * real).sum() / real.sum().clip(1)
        goals = Moments.of(jnp.where(real, lessons.goal, mean).ravel())
        state = state._replace(
            weights=state.weights._replace(networks=unflatten(online)),
            optimiser=optimiser,
            own=state.own._replace(target=unflatten(target), goals=goals),
        )
        measures = {"value": goals.mean, "value_loss": jnp.square(lessons.error * real)}
        return state, lessons.error, jax.tree.map(jnp.mean, measures | lessons.measures)

    def _rescaled(self, state: State) -> State:
        """The rewards set a floor, so that the first one after a long drought is no shock."""
        books, memory = state.own, max(RETURNS_MEMORY / self.updates, 1)
        known, rewards = books.goals.batches > 0, books.rewards
        floor = rewards.variance + jnp.square(LEAST_SPREAD * rewards.mean)
        mean = jnp.where(known, books.goals.mean, rewards.mean)
        seen = Moments(1, mean, known * books.goals.variance + floor)
        target = rescaled(state.weights._replace(networks=books.target), seen, memory).networks
        weights = rescaled(state.weights, seen, memory)
        return state._replace(weights=weights, own=books._replace(target=target))
