"""What every method has, in training and in play: a network, and a way to choose a move with it."""

import math
from typing import Any, ClassVar

import numpy as np
from jax import Array

from playout.control import backend
from playout.games.arena import Arena, Spec
from playout.games.network import Network
from playout.games.padding import for_any_rows
from playout.games.rules.batched import STAY, Boards, Rules, draw_from, listed
from playout.games.search import Thought, softmax

Rng = np.random.Generator | None
LARGEST_BOARD = 32 * 32  # cells; anything larger is a picture


class Brain:
    PLAYING_SIMULATIONS: ClassVar[int] = 0  # a move, unless the user says
    SAMPLES: ClassVar[bool] = False  # whether its best play is a draw from its policy
    ROUNDS: ClassVar[int] = 100  # that it needs; a short run gets fewer tables, to have as many

    def __init__(self, spec: Spec, settings: Any) -> None:
        self.spec, self.settings = spec, settings
        self.network = Network(spec, settings)
        self.predict = for_any_rows(self.outputs)

    @classmethod
    def defaults(cls, spec: Spec) -> dict[str, Any]:
        """A network for the game and the hardware, and what else they change in the settings."""
        cells = math.prod(spec.shape[:2])
        if len(spec.shape) != 3 or not 16 < cells <= LARGEST_BOARD:
            return {}
        if not backend.on_cpu():
            return dict(channels=128, blocks=6, width=256, learning_rate=1e-3)
        if cells < 64:  # a CPU learns more from many games than from a deep network
            return dict(channels=64, depth=3, learning_rate=6e-3)
        if spec.actions - cells in (0, 1):
            return dict(channels=32, blocks=2)
        return {}

    @staticmethod
    def objection(spec: Spec, arena: Arena) -> str | None:
        """Why it cannot serve this game, and what can."""
        if arena.source:
            return "needs a game's rules, not an environment. Use muzero or ppo."
        if spec.hidden:
            other = "league" if spec.players > 1 else "muzero"
            return f"would see what is hidden from a player. Use {other}."
        if spec.players > 2:
            return "is for one player or two. Use league."
        if spec.players == 2 and spec.total is None:
            return (
                "needs rivals, whose scores add up to the same in every game. "
                "Score each player's lead over the other, or use league."
            )
        return None

    def init(self, rng: np.random.Generator) -> Any:
        return self.network.init(rng)

    def adopt(self, weights: Any) -> Any:
        """Its own weights, from those of a plain policy-and-value network."""
        return weights

    def outputs(self, weights: Any, observation: Array) -> tuple[Array, Array]:
        """Logits, and the viewer's value in the game's own units."""
        logits, value = self.network(weights, observation)
        return logits, value * self.spec.reward_scale

    def think(
        self, weights: Any, rules: Rules | None, boards: Boards, simulations: int, rng: Rng = None
    ) -> Thought:
        """The bare network's view. With `rng`, the move is drawn rather than the best."""
        logits, value = self.predict(weights, boards.observation)
        moves = listed(boards.legal)
        policy = softmax(np.take_along_axis(logits, moves, axis=1).astype(float), moves != STAY)
        choice = draw_from(policy, rng.random(len(value))) if rng else policy.argmax(axis=1)
        return Thought(moves[np.arange(len(value)), choice], moves, policy, value)
