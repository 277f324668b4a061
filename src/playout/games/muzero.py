"""MuZero (Schrittwieser et al. 2020): AlphaZero's search and targets, inside a learned model.

The model also predicts whose turn is next, or that the game is over, so it needs no rules for
repeated turns. Its states are trained to agree with the representation (Ye et al. 2021).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from playout.control import trees
from playout.control.evaluation import check
from playout.control.host_player import HostPlayer
from playout.control.layers import Layer
from playout.control.policy import Parts, Policy
from playout.control.trajectory import GREEDY
from playout.envs.spaces import Spaces
from playout.games import alphazero, environments
from playout.games.arena import Arena, Spec
from playout.games.job import STARTING
from playout.games.network import residual_blocks, through
from playout.games.padding import for_any_rows
from playout.games.rules.batched import Boards, draw_from, side
from playout.games.search import Expand, Leaves, Thought
from playout.maths.returns import squashed, unsquashed
from playout.runs.config import Config
from playout.runs.job import Stop, Verdict

STEPS = 1_000_000
JUDGING_COPIES = 32


class Brain(alphazero.Brain):
    PLAYING_SIMULATIONS = 200

    def __init__(self, spec: Spec, settings: Any) -> None:
        super().__init__(spec, settings)
        self._root, self._next = for_any_rows(self._first), for_any_rows(self._imagined)

    @classmethod
    def defaults(cls, spec: Spec) -> dict[str, Any]:
        if spec.players > 1:
            return super().defaults(spec)
        return dict(num_envs=64, rollout_steps=32, td_lambda=0.95, width=64, buffer_size=100_000)

    @staticmethod
    def objection(spec: Spec, arena: Arena) -> str | None:
        if spec.players == 1 and not arena.seats:
            return None
        if objection := alphazero.Brain.objection(spec, arena):
            return objection
        if spec.outcomes:
            return "has no dice in its model, and they may decide whose turn it is. Use alphazero."
        return None

    def init(self, rng: np.random.Generator) -> Any:
        width = self.settings.width
        return super().init(rng) | {
            "moves": rng.normal(size=(self.spec.actions, width)).astype(np.float32),
            "dynamics": residual_blocks(rng, max(self.settings.depth, 1), width),
            "mixing": Layer.init(rng, width, width),
            "sequel": Layer.init(rng, width, 4, 0.01),  # the reward; again, other or nobody next
            "prediction": Layer.init(rng, width, width),
        }

    def represent(self, weights: Any, observation: Array) -> Array:
        return _normalised(self.network.features(weights, observation)[0])

    def dynamics(self, weights: Any, latent: Array, action: Array) -> tuple[Array, Array, Array]:
        """The next latent state, the mover's squashed reward, and logits of who is next."""
        x = through(weights["dynamics"], weights["mixing"](latent) + weights["moves"][action])
        sequel = weights["sequel"](x)
        return _normalised(x), sequel[:, 0], sequel[:, 1:]

    def prediction(self, weights: Any, latent: Array) -> tuple[Array, Array]:
        """Logits, and the mover's squashed value."""
        return self.network.heads(weights, jax.nn.relu(weights["prediction"](latent)))

    def outputs(self, weights: Any, observation: Array) -> tuple[Array, Array]:
        return self._first(weights, observation)[1:]

    def model(self, weights: Any, rules: Any, boards: Boards) -> tuple[Leaves, Expand]:
        """Only the root's moves are known to be legal. A state is [latent, mover, lead]."""
        state, logits, value = self._root(weights, boards.observation)
        count = len(state)
        anything, no_chance = np.ones_like(boards.legal), np.zeros((count, 0), np.float32)

        def leaves(state: Any, legal: Any, *predicted: Any) -> Leaves:
            return Leaves(state, state[:, -2], legal, no_chance, state[:, -1], *predicted)

        def expand(states: np.ndarray, actions: np.ndarray) -> Leaves:
            state, *predicted = self._next(weights, states, actions)
            return leaves(state, anything, *predicted)

        return leaves(state, boards.legal, np.ones(count), logits, value), expand

    def _first(self, weights: Any, observation: Array) -> tuple[Array, Array, Array]:
        logits, value = self.prediction(weights, latent := self.represent(weights, observation))
        return jnp.pad(latent, [(0, 0), (0, 2)]), logits, self._in_units(value)

    def _imagined(self, weights: Any, states: Array, actions: Array) -> tuple[Array, ...]:
        latent, reward, turn = self.dynamics(weights, states[:, :-2], actions)
        logits, value = self.prediction(weights, latent)
        mover, score = states[:, -2], states[:, -1] + side(states[:, -2]) * self._in_units(reward)
        if self.spec.players > 1:
            mover = jnp.where(turn[:, 1] > turn[:, 0], 1 - mover, mover)
        discount = self.settings.gamma * (1 - jax.nn.softmax(turn)[:, 2])
        return jnp.column_stack([latent, mover, score]), discount, logits, self._in_units(value)

    def _in_units(self, x: Array) -> Array:
        return self.spec.reward_scale * unsquashed(x)


def _normalised(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + 1e-4)


class Job(alphazero.Job):
    brain: Brain

    def __init__(self, brain: Brain, arena: Arena, config: Config, start: Any) -> None:
        super().__init__(brain, arena, config, start)
        self.span = self.settings.unroll + 1
        self.judge: HostPlayer | None = None
        if arena.source:
            self.snapshot = lambda: trees.to_arrays({"player": self.state["player"]})

    def loss(self, weights: Any, batch: Any, *more: Any) -> tuple[Array, dict[str, Array]]:
        """All is [batch, unroll + 1, ...]; the model takes the first `unroll` real moves."""
        brain, scale = self.brain, self.spec.reward_scale
        batch = alphazero.turned(batch, self.symmetries)
        path = {name: x.swapaxes(0, 1) for name, x in batch.items() if name != "symmetry"}
        real, moved = path["real"], path["real"][:-1]

        def step(latent: Array, action: Array) -> Any:
            halved = (latent + jax.lax.stop_gradient(latent)) / 2  # only its gradient is
            latent, reward, turn = brain.dynamics(weights, halved, action)
            return latent, (latent, reward, turn)

        def over_time(function: Any, weights: Any, x: Array) -> Any:
            results = function(weights, jax.lax.collapse(x, 0, 2))
            return jax.tree.map(lambda y: y.reshape(*x.shape[:2], *y.shape[1:]), results)

        def mean(errors: Array, where: Array) -> Array:
            return jnp.where(where, errors, 0).sum() / jnp.maximum(where.sum(), 1)

        first = brain.represent(weights, path["observation"][0])
        later, reward, turn = jax.lax.scan(step, first, path["action"][:-1])[1]
        logits, value = over_time(brain.prediction, weights, jnp.concat([first[None], later]))
        seen = over_time(brain.represent, jax.lax.stop_gradient(weights), path["observation"][1:])

        # Over all actions, so that it also learns which are illegal.
        log_policy = jnp.take_along_axis(jax.nn.log_softmax(logits), path["moves"].clip(0), axis=2)
        target = jnp.concat([path["target"][:1], path["after"][:-1]]) / scale
        valued = jnp.concat([real[:1], moved & (path["turn"][:-1] != 2)])
        turns = optax.softmax_cross_entropy_with_integer_labels(turn, path["turn"][:-1].astype(int))
        losses = {
            "policy_loss": mean(-(path["policy"] * log_policy).sum(axis=2), real),
            "value_loss": mean(jnp.square(value - squashed(target)), valued),
            "reward_loss": mean(jnp.square(reward - squashed(path["reward"][:-1] / scale)), moved),
            "turn_loss": mean(turns, moved),
            "consistency_loss": mean(jnp.square(later - seen).mean(axis=2), real[1:]),
        }
        return jnp.stack(list(losses.values())).sum(), losses

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        if (source := self.arena.source) is None:
            return super().evaluate(step, until, stop)
        self.judge = self.judge or HostPlayer(
            source.open(JUDGING_COPIES, 0, 0), (self.seed,), 1, {}
        )
        policy = Planner(self.brain, self.state["player"], source.spaces)
        verdict = check(self.judge, policy.respond, step, until, source.max_steps, 0, stop)
        if source.fixed_count:  # it was played in the copies that train
            self.shares[0].restart(self.rng(STARTING, step))
            self.replay.break_off()
            self.running[:] = 0
        return verdict


class Planner(Policy):
    """MuZero in an environment, where it searches before each action as it did in training."""

    noise_size = 1

    def __init__(self, brain: Brain, weights: Any, spaces: Spaces) -> None:
        super().__init__(spaces, brain.settings, 0)
        self.brain, self.weights, self.simulations = brain, weights, brain.settings.simulations

    def raw_actions(self, parts: Parts, mask: Any, noise: np.ndarray | None) -> np.ndarray:
        thought = self._thought(parts, mask)
        action = thought.action
        if noise is not None:
            drawn = thought.moves[np.arange(len(action)), draw_from(thought.policy, noise[:, 0])]
            action = np.where(noise[:, 0] == GREEDY, action, drawn)
        return action[:, None].astype(np.float32)

    def chances(self, parts: Parts, mask: Any) -> np.ndarray:
        return self._thought(parts, mask).by_action(self.brain.spec.actions)

    def values(self, parts: Parts, mask: Any = None) -> np.ndarray:
        return self.brain.predict(self.weights, self.spaces.features(parts))[1]

    def _thought(self, parts: Parts, mask: Any) -> Thought:
        seen = self.spaces.features(parts)
        legal = np.ones((len(seen), self.brain.spec.actions), bool) if mask is None else mask
        boards = environments.boards_of(seen, np.zeros(len(seen), np.int32), legal)
        return self.brain.think(self.weights, None, boards, self.simulations)
