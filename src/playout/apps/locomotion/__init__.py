"""Two real robots' models, walking at a commanded speed over uneven ground in MuJoCo."""

from typing import Any

import gymnasium
import mujoco
import numpy as np

from playout.apps.locomotion import robots
from playout.apps.locomotion.walking import SUBSTEPS, Gait, Params, Progress, Walking

TRAINING_GROUND, JUDGING_GROUND = 0, 1  # seeds


class Walker(gymnasium.Env[Any, Any]):
    robot: robots.Robot
    progress: Progress
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    measures = ("speed_error",)
    mass, friction, strength = Params()

    def __init__(self, ground: int = JUDGING_GROUND) -> None:
        self.task, self.ground = Walking(self.robot), ground
        self.observation_space, self.action_space = self.task.spaces
        self.noise_scale = self.task.noise_scale
        self.nominal = robots.model(self.robot, ground)
        self.world = mujoco.MjModel.__copy__(self.nominal)
        self.physics = mujoco.MjData(self.world)

    @classmethod
    def rehearsal(cls) -> Any:
        import jax

        if jax.default_backend() != "cpu":  # on a CPU, MJX is far slower
            from playout.apps.locomotion.compiled import CompiledWalker

            return CompiledWalker(cls.robot, TRAINING_GROUND)
        return cls(TRAINING_GROUND)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        for name, x in Params(self.mass, self.friction, self.strength).fields(self.nominal).items():
            getattr(self.world, name)[:] = x
        mujoco.mj_resetData(self.world, self.physics)
        self.physics.qpos[:], self.progress = self.task.start(self.np_random.random(4))
        mujoco.mj_kinematics(self.world, self.physics)
        return self.task.observe(self.physics, self.progress), {}

    def step(self, action: np.ndarray) -> Any:
        self.physics.ctrl[:] = self.task.targets(self.progress, action)
        mujoco.mj_step(self.world, self.physics, SUBSTEPS)
        self.progress, seen, reward, fell, info = self.task.judge(
            self.physics, self.progress, action
        )
        return seen, reward, fell, self.progress.steps >= self.task.max_steps, info

    def push(self, kick: np.ndarray) -> None:
        self.physics.qvel[:2] += kick[:2]

    def render(self) -> Any:
        dressed = robots.model(self.robot, self.ground, dressed=True)
        posed = mujoco.MjData(dressed)
        posed.qpos[:] = self.physics.qpos
        mujoco.mj_forward(dressed, posed)
        with mujoco.Renderer(dressed, 360, 480) as renderer:
            renderer.update_scene(posed, "track")
            return renderer.render()


class Trot(Gait):
    robot, GAINS = robots.GO1, (0.4, 0.093, 0.26, 0.2, 0.063, 0.028, 0.27)


class Stroll(Gait):
    robot, GAINS = robots.BERKELEY, (0.401, 0.167, 0.168, 0.267, 0.0446, 0.0246, 0.195)


class Quadruped(Walker):
    robot = robots.GO1
    baseline = Trot


class Humanoid(Walker):
    robot = robots.BERKELEY
    baseline = Stroll
