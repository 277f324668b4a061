"""Clones a lane-keeping driver from rendered frames alone. It needs the `driving` extra.

python examples/steer_from_pixels.py
"""

import gymnasium as gym
import highway_env  # noqa: F401
import numpy as np

import playout

CAMERA = dict(observation_shape=(48, 48), stack_size=1, weights=[0.3, 0.59, 0.11], scaling=2.5)
CONFIG = dict(
    observation=dict(type="GrayscaleObservation", **CAMERA), other_vehicles=0, duration=20
)


class Track(gym.Wrapper):
    """highway-env's race track, seen from above the car. A step on the road pays 1."""

    def __init__(self):
        super().__init__(gym.make("racetrack-v1", config=CONFIG))

    def step(self, action):
        frame, _, _, cut, _ = super().step(action)
        off = not self.unwrapped.vehicle.on_road
        return frame, float(not off), off, cut, {"success": not off}


def steering(car):
    """The driver knows where the lane is, which the clone must see."""
    along, aside = car.lane.local_coordinates(car.position)
    wanted = car.lane.heading_at(along + 2) - 0.15 * aside
    return np.clip([3 * np.sin(wanted - car.heading)], -1, 1)


def demonstrations(steps, seed=0):
    """The wheel is jogged, so that they also show how to recover."""
    track, rng, shown = Track(), np.random.default_rng(seed), {"observation": [], "action": []}
    frame, _ = track.reset(seed=seed)
    for _ in range(steps):
        shown["observation"].append(frame.copy())
        shown["action"].append(wheel := steering(track.unwrapped.vehicle))
        frame, _, off, cut, _ = track.step((wheel + rng.normal(0, 0.3)).clip(-1, 1))
        if off or cut:
            frame, _ = track.reset()
    return {name: np.array(rows) for name, rows in shown.items()}


if __name__ == "__main__":
    run = playout.clone(demonstrations(10_000), Track, steps=400_000)
    print(playout.evaluate(run, episodes=20))
