"""A lap of gates for a Crazyflie, on crazyflow's rigid-body model and its firmware's controller."""

import os
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax import Array
from jax.scipy.spatial.transform import Rotation
from PIL import Image, ImageDraw

from playout.envs.contract import Env, Step
from playout.errors import PlayoutError

if "scipy" in sys.modules and os.environ.get("SCIPY_ARRAY_API") != "1":
    raise PlayoutError("DroneRace needs `import crazyflow` before SciPy is imported.")

from crazyflow import control, dynamics
from crazyflow.control import mellinger
from crazyflow.dynamics import first_principles

# isort: split
from scipy.interpolate import CubicSpline

DRONE, HERTZ, SUBSTEPS = "cf21B_500", 50, 10
START = np.array([0, 0, 1], np.float32)
GATES = np.array(
    [[2, 0, 1], [4, 1.5, 1.6], [2.5, 3.2, 0.8], [0.5, 2.2, 1.4], [-1.5, 3, 0.8], [-2, 0.8, 1.2]],
    np.float32,
)
HEADINGS = np.radians([10, 90, 185, 180, 205, 300])
NORMALS = np.column_stack([np.cos(HEADINGS), np.sin(HEADINGS), 0 * HEADINGS]).astype(np.float32)
OPENING = 0.25  # metres from a gate's middle, within which the drone's middle must pass
TILT = 1.0  # radians of roll and of pitch, at most
NOMINAL = dynamics.load_fn_params(first_principles.dynamics, DRONE)
WEIGHT = 9.81 * float(NOMINAL["mass"])
LEAST, MOST = 0.09, 0.8  # newtons of thrust
_stabilise = control.parametrize(mellinger.attitude2force_torque, DRONE, xp=jnp)
_mix = control.parametrize(mellinger.force_torque2rotor_vel, DRONE, xp=jnp)


class Body(NamedTuple):
    place: Array
    attitude: Array  # a quaternion
    velocity: Array
    spin: Array
    rotors: Array  # [4], turns a minute
    last_spin: Array  # these two are the firmware's
    integral: Array


class State(NamedTuple):
    body: Body
    gate: Array  # the next
    steps: Array


class Tracker:
    """Tracks a cubic spline through the gates: PID, with acceleration and drag fed forward."""

    # Seconds to each gate; P, I and D; how far ahead it feeds forward; a factor on drag.
    GAINS = (0.779, 0.611, 0.758, 0.808, 0.758, 0.667, 13.3, 11.1, 8.26, 0.24, 0.982)

    def __init__(self, gains: Any = GAINS) -> None:
        *seconds, self.p, self.i, self.d, self.lead, self.drag = gains
        times, ends = np.cumsum([0, *seconds]), ((1, np.zeros(3)), "natural")
        self.path = CubicSpline(times, [START, *GATES], bc_type=ends)
        self.time, self.integral = 0.0, np.zeros(3)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        place, velocity, up = (observation[..., i : i + 3] for i in (0, 3, 6))
        error, soon = self.path(self.time) - place, self.time + self.lead
        drag = -self.drag * np.diag(NOMINAL["drag_matrix"]) / NOMINAL["mass"]
        wanted = self.path(soon, 2) + drag * self.path(soon, 1) + [0, 0, 9.81]
        wanted = wanted + self.p * error + self.i * self.integral
        wanted += self.d * (self.path(self.time, 1) - velocity)
        self.time, self.integral = self.time + 1 / HERTZ, self.integral + error / HERTZ
        x, y, z = np.moveaxis(wanted, -1, 0)
        roll, pitch = np.arctan2(-y, np.hypot(x, z)), np.arctan2(x, z.clip(2))
        share = (NOMINAL["mass"] * (wanted * up).sum(axis=-1) - LEAST) / (MOST - LEAST)
        return np.stack([roll / TILT, pitch / TILT, 2 * share - 1], axis=-1).clip(-1, 1)


class DroneRace(Env):
    """Actions are roll, pitch and thrust. A missed gate, or the floor, ends the lap."""

    class Params(NamedTuple):  # factors on the real drone's, and wind as a share of its weight
        mass: float = 1.0
        inertia: float = 1.0
        thrust: float = 1.0
        drag: float = 1.0
        wind_x: float = 0.0
        wind_y: float = 0.0

    observation_space = Box(-np.inf, np.inf, (15 + len(GATES),))
    action_space = Box(-1, 1, (3,))
    noise_scale = np.repeat([1, 3, 1, 10, 1, 0], [3, 3, 3, 3, 3, len(GATES)]).astype(np.float32)
    params = Params()
    max_steps = 12 * HERTZ
    baseline = Tracker

    def reset(self, key: Array, params: Params) -> Step:
        place = jax.random.uniform(key, (3,), minval=-0.1, maxval=0.1) + START
        still, level = jnp.zeros(3), jnp.array([0.0, 0, 0, 1])
        hovering = _mix(jnp.array([WEIGHT]), still)
        body = Body(place, level, still, still, hovering, still, still)
        state = State(body, jnp.int32(0), jnp.int32(0))
        return Step(state, self._observe(state))

    def step(self, key: Array, state: State, action: Array, params: Params) -> Step:
        thrust = LEAST + (MOST - LEAST) * (action[2] + 1) / 2
        command = jnp.array([TILT * action[0], TILT * action[1], 0, thrust])
        body = jax.lax.fori_loop(0, SUBSTEPS, lambda _, x: _flown(x, command, params), state.body)

        middle, normal = jnp.asarray(GATES)[state.gate], jnp.asarray(NORMALS)[state.gate]
        before, after = state.body.place - middle, body.place - middle
        behind, ahead = before @ normal, after @ normal
        crossed = (behind < 0) & (ahead >= 0)
        miss = jnp.linalg.norm(before + (after - before) * behind / (behind - ahead - 1e-9))
        passed = crossed & (miss < OPENING)
        crashed = (crossed & ~passed) | (body.place[2] < 0) | (jnp.linalg.norm(after) > 5)
        finished = passed & (state.gate == len(GATES) - 1)
        state = State(body, (state.gate + passed).clip(0, len(GATES) - 1), state.steps + 1)

        progress = jnp.linalg.norm(before) - jnp.linalg.norm(after)
        aim = jnp.where(crossed, 2 / (1 + (miss / OPENING) ** 2), 0)  # a near miss is on the way
        # The discount hurries it. A toll on time would teach it to crash.
        reward = 2 * progress + aim + 2 * passed + 15 * finished - crashed
        seconds = jnp.where(finished, state.steps / HERTZ, jnp.nan)
        info = {"success": finished, "finished": finished, "lap_seconds": seconds}
        return Step(state, self._observe(state), reward, crashed | finished, info=info)

    def push(self, state: State, kick: Array) -> State:
        return state._replace(body=state.body._replace(velocity=state.body.velocity + kick))

    def render(self, state: State) -> np.ndarray:
        """From above, and larger the higher it flies."""
        picture = Image.new("RGB", (600, 420), "#fafaf8")
        pen = ImageDraw.Draw(picture)

        def at(place: Any) -> tuple[float, float]:
            return 75 * (place[0] + 3), 75 * (4.4 - place[1])

        for i, (gate, (x, y, _)) in enumerate(zip(GATES, NORMALS, strict=True)):
            half = OPENING * np.array([-y, x, 0])
            pen.line(
                [at(gate - half), at(gate + half)], "#e8712b" if i == state.gate else "#78808c", 5
            )
        place = state.body.place
        pen.line([at(place), at(place - 0.12 * state.body.velocity)], "#a9c9f3", 3)
        pen.circle(at(place), 3 + 3 * max(float(place[2]), 0), "#2f7de1")
        return np.asarray(picture)

    def _observe(self, state: State) -> Array:
        body, up = state.body, Rotation(state.body.attitude).as_matrix()[:, 2]
        ahead, gate = jnp.asarray(GATES)[state.gate], jax.nn.one_hot(state.gate, len(GATES))
        return jnp.concat([body.place, body.velocity, up, body.spin, ahead - body.place, gate])


def _flown(body: Body, command: Array, params: DroneRace.Params) -> Body:
    """One tick of the firmware, and Euler's step as crazyflow's own simulator takes it."""
    hertz = HERTZ * SUBSTEPS
    force, torque, integral = _stabilise(
        body.attitude, body.spin, command, body.last_spin, body.integral, hertz
    )
    factors = dict(mass=params.mass, J=params.inertia, J_inv=1 / params.inertia)
    factors |= dict(rpm2thrust=params.thrust, drag_matrix=params.drag)
    drone = {name: factors.get(name, 1) * jnp.asarray(x) for name, x in NOMINAL.items()}
    wind = WEIGHT * jnp.array([params.wind_x, params.wind_y, 0])
    velocity, _, acceleration, spinning, revving = first_principles.dynamics(
        *body[:4], _mix(force, torque), body.rotors, wind, **drone
    )
    turned = Rotation(body.attitude) * Rotation.from_rotvec(body.spin / hertz)
    return Body(
        body.place + velocity / hertz, turned.as_quat(), velocity + acceleration / hertz,
        body.spin + spinning / hertz, body.rotors + revving / hertz, body.spin, integral,
    )  # fmt: skip
