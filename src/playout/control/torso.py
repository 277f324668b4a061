"""What an agent's heads share: the senses, convolutions or a user's network, and memory."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from playout.control.convolution import CNN
from playout.control.layers import GRU, activation
from playout.control.normalisers import Moments
from playout.control.senses import Observation, Senses
from playout.control.settings import NetworkSettings
from playout.control.trajectory import Memory, Trajectory
from playout.envs.spaces import Spaces


class Sight(NamedTuple):
    """All that the torso reads. Rows come as sequences of `Torso.steps`."""

    observation: Observation  # stacked
    hidden: Array | None = None  # [rows, memory_size], from before the observation
    first: Array | None = None  # [rows]: an episode starts here


class Torso:
    """Its weights are a dictionary, which is empty for plain vectors."""

    def __init__(self, spaces: Spaces, settings: NetworkSettings, steps: int) -> None:
        self.senses, self.steps = Senses(spaces, settings.frame_stack), steps
        self.activate = activation("relu", settings.layer_norm)
        self.own, self.cnns = None, {}
        if settings.network is not None:
            from playout.control.own_network import OwnNetwork

            self.own = OwnNetwork(settings.network.thing, spaces, self._part_shapes())
            self.encoded, self.products = self.own.width, self.own.products
        else:
            self.cnns = {i: CNN(*self.senses.image_shape(i)) for i in self.senses.planes}
            self.encoded = self.senses.width + sum(cnn.width for cnn in self.cnns.values())
            self.products = sum(cnn.products for cnn in self.cnns.values())
        self.memory_size = settings.memory_size if settings.recurrent else 0
        self.width = self.encoded + self.memory_size  # of the features
        self.products += 3 * self.memory_size * self.width  # multiplications for one row
        self.size = self.products - sum(cnn.products - cnn.size for cnn in self.cnns.values())
        self.blank = self.senses.blank()
        if self.memory_size:
            self.blank["hidden"] = np.zeros(self.memory_size, np.float32)

    def init(self, rng: np.random.Generator) -> dict[str, Any]:
        weights: dict[str, Any] = {f"image{i}": cnn.init(rng) for i, cnn in self.cnns.items()}
        if self.own:
            weights["own"] = self.own.init(rng)
        if self.memory_size:
            weights["gru"] = GRU.init(rng, self.encoded, self.memory_size)
        return weights

    def look(
        self, weights: Any, scales: Moments, memory: Memory, observation: Observation
    ) -> tuple[Array, Memory]:
        """The features [rows, width] of one raw observation a row, and the memory after it."""
        stacked, after = self.senses.stacked(memory, observation)
        features = self._step(weights, scales, Sight(stacked, memory.get("hidden")))
        return features, after | ({"hidden": self._hidden(features)} if self.memory_size else {})

    def features(self, weights: Any, scales: Moments, sight: Sight) -> Array:
        """For training: memory is run anew through each sequence, so that gradients follow it."""
        x = self._encode(weights, scales, sight.observation)
        if sight.hidden is None or sight.first is None:
            return x
        start, first = sight.hidden[:: self.steps], sight.first.reshape(-1, self.steps)
        hidden = weights["gru"].run(start, x.reshape(*first.shape, -1), first)
        return jnp.concatenate([x, hidden.reshape(len(x), -1)], axis=1)

    def rows(self, tree: Any) -> Any:
        """[time, envs, ...] -> [rows, ...], in sequences if there is memory."""
        ordered = jax.tree.map(lambda x: x.swapaxes(0, 1), tree) if self.steps > 1 else tree
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), ordered)

    def by_time(self, column: Array, shape: tuple[int, ...]) -> Array:
        """[rows] -> `shape`, which is [time, envs]"""
        return column.reshape(shape[::-1]).T if self.steps > 1 else column.reshape(shape)

    def sight(self, trajectory: Trajectory) -> Sight:
        hidden = trajectory.memory.get("hidden")
        first = None if hidden is None else trajectory.length == 1
        return self.rows(Sight(trajectory.observation, hidden, first))

    def survey(self, weights: Any, scales: Moments, trajectory: Trajectory) -> tuple[Array, Array]:
        """The features of a round's observations as it acted on them, and of their successors."""

        def seen(observation: Observation, hidden: Array | None) -> Array:
            """[time, envs, ...] -> [time, envs, width]"""
            flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), Sight(observation, hidden))
            return self._step(weights, scales, flat).reshape(*observation[0].shape[:2], -1)

        def successors(start: int) -> Array:
            hidden = self._hidden(now[start:]) if self.memory_size else None
            later = seen(tuple(part[start:] for part in trajectory.successor), hidden)
            return jnp.concatenate([now[1 : start + 1], later]) if start else later

        now = seen(trajectory.observation, trajectory.memory.get("hidden"))
        if not self.cnns:
            return self.rows((now, successors(0)))
        # But for a truncation, a successor that matters is the next observation, and seen already.
        cut = trajectory.truncated[:-1].any()
        return self.rows(
            (now, jax.lax.cond(cut, lambda: successors(0), lambda: successors(len(now) - 1)))
        )

    def _step(self, weights: Any, scales: Moments, sight: Sight) -> Array:
        x = self._encode(weights, scales, sight.observation)
        if sight.hidden is None:
            return x
        return jnp.concatenate([x, weights["gru"].step(sight.hidden, x)], axis=1)

    def _hidden(self, features: Array) -> Array:
        return features[..., self.encoded :]

    def _encode(self, weights: Any, scales: Moments, observation: Observation) -> Array:
        senses = self.senses
        if self.own:
            return self.own.apply(weights["own"], senses.each_part(scales, observation))
        pictured = [
            cnn.apply(
                weights[f"image{i}"],
                observation[i],
                partial(senses.picture, scales, i),
                self.activate,
            )
            for i, cnn in self.cnns.items()
        ]
        return jnp.concatenate([senses.vector(scales, observation), *pictured], axis=1)

    def _part_shapes(self) -> list[tuple[int, ...]]:
        senses = self.senses
        lead = (1, senses.frames) if senses.frames > 1 else (1,)
        one: Any = tuple(np.zeros(lead + part.shape, part.dtype) for part in senses.parts)
        return [x.shape[1:] for x in jax.eval_shape(senses.each_part, senses.initial_scales(), one)]
