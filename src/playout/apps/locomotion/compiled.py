"""The same task on MJX, for a GPU."""

from typing import Any

import jax
import jax.numpy as jnp
from mujoco import mjx

from playout.apps.locomotion import robots
from playout.apps.locomotion.walking import SUBSTEPS, Params, Walking
from playout.envs.contract import Env, Step


class CompiledWalker(Env):
    """Its state is MJX's positions, speeds and warm start, and the task's progress."""

    params = Params()

    def __init__(self, robot: robots.Robot, ground: int) -> None:
        self.task, self.nominal = Walking(robot, jnp), robots.model(robot, ground)
        self.observation_space, self.action_space = self.task.spaces
        self.noise_scale, self.max_steps = self.task.noise_scale, self.task.max_steps
        self.world, self.blank = mjx.put_model(self.nominal), mjx.make_data(self.nominal)

    def reset(self, key: jax.Array, params: Params) -> Step:
        pose, progress = self.task.start(jax.random.uniform(key, (4,)))
        physics = mjx.kinematics(self.world, self.blank.replace(qpos=pose))
        return Step((_kept(physics), progress), self.task.observe(physics, progress))

    def step(self, key: jax.Array, state: Any, action: jax.Array, params: Params) -> Step:
        world = self.world.replace(**jax.tree.map(jnp.asarray, params.fields(self.nominal)))
        physics = self.blank.replace(**state[0], ctrl=self.task.targets(state[1], action))
        physics = jax.lax.fori_loop(0, SUBSTEPS, lambda _, x: mjx.step(world, x), physics)
        progress, seen, reward, fell, info = self.task.judge(physics, state[1], action)
        return Step((_kept(physics), progress), seen, reward, fell, info=info)

    def push(self, state: Any, kick: jax.Array) -> Any:
        return state[0] | {"qvel": state[0]["qvel"].at[:2].add(kick[:2])}, state[1]


def _kept(physics: Any) -> dict[str, jax.Array]:
    return {name: getattr(physics, name) for name in ("qpos", "qvel", "qacc_warmstart")}
