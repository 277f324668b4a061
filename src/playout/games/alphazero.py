"""AlphaZero (Silver et al. 2018), by default with Gumbel search (Danihelka et al. 2022)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control import backend
from playout.games import brain
from playout.games.arena import Spec
from playout.games.from_replay import FromReplay, strayed
from playout.games.replay import Rows
from playout.games.rules.batched import STAY, Boards, Rules
from playout.games.rules.checker import Symmetries
from playout.games.search import Expand, Leaves, Search, Thought
from playout.games.tables import Tables
from playout.games.tree import Rule

STEPS = 2_000_000
VALUE_WEIGHT = 2.0
ENOUGH_FOR_PUCT = 64  # simulations; with fewer, it plays by Gumbel's rule
ALL_KEPT, SOME_KEPT = 128, 64  # moves in a policy target; of more actions, the likeliest


class Brain(brain.Brain):
    PLAYING_SIMULATIONS = 800
    GUMBEL, PUCT = (0.1, 0.2), (1.25, 1.0)  # a Rule's weight, and its spread in rewards

    @classmethod
    def defaults(cls, spec: Spec) -> dict[str, Any]:
        chosen = super().defaults(spec) | {
            "opening": 0 if spec.outcomes else min(round(0.6 * spec.length), 12)
        }
        if not backend.on_cpu():
            return chosen | dict(num_envs=2048, batch_size=2048)
        if spec.length > 50:  # few games, so that some of them end early in the run
            chosen |= dict(
                num_envs=64,
                simulations=16,
                batch_size=256,
                td_lambda=0.95,
                reuse=2,
                rollout_steps=32,
            )
        return chosen

    def think(
        self, weights: Any, rules: Any, boards: Boards, simulations: int, rng: brain.Rng = None
    ) -> Thought:
        if not simulations:
            return super().think(weights, rules, boards, 0, rng)
        gumbel = self.settings.search == "gumbel" if rng else simulations < ENOUGH_FOR_PUCT
        weight, spread = self.GUMBEL if gumbel else self.PUCT
        rule = Rule(
            gumbel, simulations, weight, spread * self.spec.reward_scale, self.spec.best_lead
        )
        return Search(*self.model(weights, rules, boards), rule, rng).thought()

    def model(self, weights: Any, rules: Rules, boards: Boards) -> tuple[Leaves, Expand]:
        """The roots, and how to go on from a node: by the real rules."""
        step, gamma = rules.judged(self.outputs), self.settings.gamma

        def expand(states: np.ndarray, actions: np.ndarray) -> Leaves:
            after, outputs = step(weights, states, actions)
            return Leaves.of(after, gamma, *outputs)

        return expand(boards.state, np.full(len(boards.mover), STAY, np.int32)), expand


class Job(FromReplay):
    def choose(self, tables: Tables, rng: np.random.Generator) -> tuple[Thought, Any, Rows]:
        settings, now = self.settings, tables.now
        thought = self.brain.think(
            self.state["player"], self.arena.rules, now, settings.simulations, rng
        )
        # Random openings show it positions that good play avoids, and an opponent may not.
        odds = 1 - (tables.length + 0.5) / max(settings.opening, 0.5)
        record = {"observation": now.observation.copy(), **policy_target(thought, self.spec)}
        return *strayed(thought, now.legal, odds, rng), record

    def loss(self, weights: Any, batch: Any, *more: Any) -> tuple[Array, dict[str, Array]]:
        return loss(self.brain, weights, turned(batch, self.symmetries))


def policy_target(thought: Thought, spec: Spec) -> Rows:
    """[rows, kept] of moves and their probabilities."""
    kept = spec.actions if spec.actions <= ALL_KEPT else SOME_KEPT
    order = np.argsort(-(thought.policy + (thought.moves != STAY)), axis=1)[:, :kept]
    moves, policy = (np.take_along_axis(x, order, axis=1) for x in (thought.moves, thought.policy))
    spare = [(0, 0), (0, kept - moves.shape[1])]
    return {
        "moves": np.pad(moves.astype(np.int32), spare, constant_values=STAY),
        "policy": np.pad(policy / policy.sum(axis=1, keepdims=True), spare).astype(np.float32),
    }


def turned(batch: Any, symmetries: Symmetries) -> Any:
    """Each row as its `symmetry` shows it."""
    if len(symmetries.cells) == 1:
        return batch
    seen, (rows, size) = batch["observation"], (len(batch["symmetry"]), symmetries.cells.shape[1])
    cells, moves = (jnp.asarray(x)[batch["symmetry"]] for x in symmetries)
    changed = {"observation": jnp.take_along_axis(seen.reshape(rows, -1, size), cells[:, None], 2)}
    for name in {"moves", "action"} & batch.keys():
        flat = batch[name].reshape(rows, -1)
        changed[name] = jnp.where(flat == STAY, STAY, jnp.take_along_axis(moves, flat, 1))
    return batch | {name: x.reshape(batch[name].shape) for name, x in changed.items()}


def loss(brain: brain.Brain, weights: Any, batch: Any) -> tuple[Array, dict[str, Array]]:
    """Cross-entropy among the legal moves, and squared error where the value is known."""
    logits, value = brain.network(weights, batch["observation"])
    legal = jnp.where(batch["moves"] == STAY, -1e9, jnp.take_along_axis(logits, batch["moves"], 1))
    policy_loss = -(batch["policy"] * jax.nn.log_softmax(legal)).sum(axis=1).mean()
    errors = batch.get("scored", 1) * jnp.square(value - batch["target"] / brain.spec.reward_scale)
    accuracy = (legal.argmax(axis=1) == 0).mean()  # a target lists its likeliest move first
    measures = {"policy_loss": policy_loss, "value_loss": errors.mean(), "accuracy": accuracy}
    return policy_loss + VALUE_WEIGHT * errors.mean(), measures
