"""Rules that are written in JAX. A state travels as one vector of 32-bit words."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.games.padding import for_any_rows
from playout.games.rules.batched import Boards, Rules, Step, fault, user_code
from playout.games.rules.contract import CHANCE, JaxGame


class CompiledRules(Rules):
    def __init__(self, game: JaxGame) -> None:
        super().__init__(game)
        with user_code():
            first = jax.eval_shape(game.start)
            # A `0` at the start may be a float after a move, and a state needs one type.
            second = jax.eval_shape(game.play, first, np.int32(0))
        before, after = (str(jax.tree.map(np.shape, one)) for one in (first, second))
        if before != after:
            raise fault(game.play, f"gave a state of shape {after}, but `start` gave {before}")
        self._types, self._structure = jax.tree.flatten(second)
        self._next = for_any_rows(lambda _, *rows: jax.vmap(self._one)(*rows))
        self._glance = for_any_rows(
            lambda _, *rows: jax.vmap(self._one)(*rows)._replace(legal=None, chances=None)
        )

    def _first_state(self) -> np.ndarray:
        return np.asarray(jax.jit(lambda: self._packed(self.game.start()))())[None]

    def _step(self, states: np.ndarray, actions: np.ndarray) -> Boards:
        return self._next(None, states, actions.astype(np.int32))

    def glance(self, states: np.ndarray, actions: np.ndarray, viewers: np.ndarray) -> Boards:
        return self._glance(None, states, actions.astype(np.int32), viewers.astype(np.int32))

    def _judging(self, network: Callable[[Any, Any], Any]) -> Step:
        def step(weights: Any, states: Array, actions: Array) -> tuple[Boards, Any]:
            boards = jax.vmap(self._one)(states, actions)
            return boards._replace(observation=None), network(weights, boards.observation)

        return for_any_rows(step)

    def unpacked(self, state: Any) -> Any:
        leaves, end = [], 0
        for like in self._types:
            words, end = state[end : end + like.size].reshape(like.shape), end + like.size
            leaves.append(words.view(_wide(like)).astype(like.dtype))
        return jax.tree.unflatten(self._structure, leaves)

    def _packed(self, state: Any) -> Array:
        leaves = zip(jax.tree.leaves(state), self._types, strict=True)
        words = [jnp.asarray(x).astype(_wide(like)).view(np.int32).ravel() for x, like in leaves]
        return jnp.concatenate(words)

    def _one(self, words: Array, action: Array, viewer: Array | None = None) -> Boards:
        game = self.game

        def sized(method: Any, size: int, state: Any) -> Array:
            if (values := jnp.asarray(method(state))).shape != (size,):
                raise fault(method, f"gave shape {values.shape}, where {(size,)} is needed")
            return values

        with user_code():
            played = self._packed(game.play(self.unpacked(words), jnp.maximum(action, 0)))
            state = self.unpacked(words := jnp.where(action < 0, words, played))
            mover = jnp.asarray(game.mover(state), np.int32).reshape(())
            legal = sized(game.legal, game.actions, state).astype(bool) & (mover >= 0)
            chances = sized(game.chances, game.outcomes, state) if game.outcomes else jnp.zeros(0)
            seen = jnp.asarray(game.observe(state, mover.clip(0) if viewer is None else viewer))
            return Boards(
                words,
                mover,
                legal,
                jnp.where(mover == CHANCE, chances, 0).astype(np.float32),
                sized(game.scores, game.players, state).astype(np.float32),
                jnp.atleast_1d(seen if seen.dtype == bool else seen.astype(np.float32)),
            )


def _wide(like: Any) -> type:
    return np.float32 if jnp.issubdtype(like.dtype, jnp.floating) else np.int32
