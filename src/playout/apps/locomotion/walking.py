"""The task, on MuJoCo's arrays or MJX's. Actions move joints' targets about a march in place."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from playout.apps.locomotion import robots

HERTZ, SUBSTEPS = 50, 4
REACH = 0.5  # radians by which an action may move a joint's target
LEANING, SUNK = 0.5, 0.5  # it has fallen past this cosine of tilt, or this share of its height


class Params(NamedTuple):
    mass: Any = 1.0  # a factor on every link's
    friction: Any = 0.7
    strength: Any = 1.0  # a factor on the servos' stiffness

    def fields(self, model: Any) -> dict[str, Any]:
        """Of a model, as they are in this world."""
        scaled = dict.fromkeys(("body_mass", "body_inertia", "body_subtreemass"), self.mass)
        scaled |= dict.fromkeys(("actuator_gainprm", "actuator_biasprm"), self.strength)
        # MuJoCo derives these from the masses, and they set how soft contacts are.
        scaled |= dict.fromkeys(("body_invweight0", "dof_invweight0"), 1 / self.mass)
        scaled["geom_friction"] = self.friction / model.geom_friction[0, 0]  # the floor's decides
        return {name: factor * getattr(model, name) for name, factor in scaled.items()}


class Progress(NamedTuple):
    command: Any  # metres a second
    steps: Any
    action: Any  # the last
    speed: Any  # forwards, smoothed over about a stride
    error: Any  # of that speed, summed


class Walking:
    max_steps = 10 * HERTZ

    def __init__(self, robot: robots.Robot, xp: Any = np) -> None:
        self.robot, self.xp, self.home = robot, xp, robots.model(robot, 0).key("home").qpos.copy()
        legs, self.joints = len(robot.phases), len(self.home) - 7
        self.lift = np.tile(robot.lift, legs)
        self.phases = np.repeat(robot.phases, self.joints // legs)
        self.noise_scale = np.repeat([0, 2, 5, 1, 20, 0], [3, 3, 6, *[self.joints] * 3])
        self.spaces = Box(-np.inf, np.inf, self.noise_scale.shape), Box(-1, 1, (self.joints,))

    def start(self, uniform: Any) -> tuple[Any, Progress]:
        """Its pose, from four numbers between 0 and 1."""
        xp, (x, y, turn, speed) = self.xp, uniform
        place = [4 * x - 2, 4 * y - 2, self.home[2] + robots.BUMPS / 2]
        root = xp.array([*place, xp.cos(math.pi * turn), 0, 0, xp.sin(math.pi * turn)])
        progress = Progress(speed * self.robot.top_speed, 0, xp.zeros(self.joints), 0.0, 0.0)
        return xp.concat([root, self.home[7:]]), progress

    def targets(self, progress: Progress, action: Any) -> Any:
        angle = math.tau * (progress.steps * self.robot.cadence / HERTZ + self.phases)
        return self.home[7:] + self.lift * self.xp.maximum(self.xp.sin(angle), 0) + REACH * action

    def observe(self, physics: Any, progress: Progress) -> Any:
        """The command and the clock; up, velocity and spin in its own frame; then its joints."""
        xp, frame, speeds = self.xp, physics.xmat[1].reshape(3, 3), physics.qvel
        angle = progress.steps * (math.tau * self.robot.cadence / HERTZ)
        orders = xp.array([progress.command, xp.sin(angle), xp.cos(angle)])
        trunk = orders, frame[2], speeds[:3] @ frame, speeds[3:6]
        return xp.concat([*trunk, physics.qpos[7:] - self.home[7:], speeds[6:], progress.action])

    def judge(self, physics: Any, last: Progress, action: Any) -> tuple[Any, ...]:
        """After a step: progress, observation, reward, whether it fell, and measures."""
        now = last._replace(steps=last.steps + 1, action=action)
        seen = self.observe(physics, now)
        upright, forward, sideways, rising, rolling, pitching, turning = seen[5:12]
        speed = last.speed + (forward - last.speed) * self.robot.cadence / HERTZ
        now = now._replace(speed=speed, error=last.error + abs(speed - now.command))
        jerk, off = action - last.action, (forward - now.command) ** 2 + sideways**2
        rough = 10 * (1 - upright) + 0.5 * rising**2 + 0.02 * (rolling**2 + pitching**2)
        rough += (0.3 * jerk @ jerk + 0.2 * action @ action) / self.joints
        reward = (0.2 + 1 / (1 + 10 * off) + 0.3 / (1 + 4 * turning**2)) / (1 + rough)
        fell = (upright < LEANING) | (physics.qpos[2] < SUNK * self.home[2])
        return now, seen, reward, fell, {"success": ~fell, "speed_error": now.error / now.steps}


class Gait:
    """Raibert's rules: stride as commanded, and put a swinging foot where the trunk is going."""

    robot: robots.Robot
    GAINS: tuple[float, ...]

    def __init__(self, gains: Any = None) -> None:
        self.gains, self.task = self.GAINS if gains is None else gains, Walking(self.robot)
        legs = len(self.robot.phases)
        self.ahead, self.left = np.tile(self.robot.ahead, legs), np.tile(self.robot.left, legs)
        self.lag = np.zeros(1)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        stride, catching_up, pitch, roll, placing, damping, offset = self.gains
        command, sine, cosine, back, right, _, forward, sideways, _, rolling, pitching = (
            observation[..., i, None] for i in range(11)
        )
        angle = np.arctan2(sine, cosine) + math.tau * self.task.phases
        self.lag = (self.lag + (command - forward) / HERTZ).clip(-1, 1)
        swing = np.where(np.sin(angle) > 0, 1, -1)
        ahead = -(stride * command + catching_up * self.lag) * np.cos(angle) - offset
        ahead += swing * (placing * (forward - command) - pitch * back + damping * pitching)
        left = swing * (placing * sideways - roll * right - damping * rolling)
        return ((ahead * self.ahead + left * self.left) / REACH).clip(-1, 1)
