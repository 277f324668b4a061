"""Holding a plasma's position and shape for 100 ms, as its pressure changes and supplies err."""

import functools
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from array_api_compat import array_namespace
from gymnasium.spaces import Box

from playout.apps.tokamak import machine
from playout.envs.contract import Env, Step

STEPS, COILS, ERRORS = 100, len(machine.COILS) + 1, len(machine.RAYS) + 3
VOLTS, AMPS = 100.0, 5000.0  # the most that a coil may depart from what holds the equilibrium
LOST = 40.0  # millimetres, or kiloamperes, of any error
EVENTS = 4  # changes of pressure and of the supplies' errors, in an episode
SHARPNESS = 3.0  # of the arcsinh through which it sees, so that small errors stand out
NOISE = 0.05  # of each error, as it is measured


class Params(NamedTuple):
    pressure: float = 0.08  # the most that poloidal beta moves from its usual 0.5
    supply_error: float = 0.15  # the most that a supply is off, as a share of its limit


class Shot(NamedTuple):
    """What both simulators share, in NumPy or JAX."""

    events: Any  # [EVENTS, 1 + COILS], from -1 to 1
    steps: Any = 0
    beta: Any = 0.0
    measured: Any = np.zeros(ERRORS, np.float32)
    summed: Any = np.zeros(ERRORS, np.float32)
    millimetres: Any = 0.0  # summed over steps

    def driven(self, action: Any, params: Any) -> tuple[Any, Any]:
        """The coming step's volts and beta."""
        event = self.events[self.steps * EVENTS // STEPS]
        volts = VOLTS * (action + params.supply_error * event[1:])
        return volts, self.beta + 0.2 * (params.pressure * event[0] - self.beta)

    def judged(self, beta: Any, errors: Any, currents: Any, noise: Any) -> Step:
        """It sees the errors, their change and their sum, and the coils' currents."""
        xp, measured = array_namespace(errors), errors + NOISE * noise
        millimetres, steps = xp.sqrt(xp.mean(errors[:-1] ** 2)), self.steps + 1
        summed, total = 0.95 * self.summed + measured, self.millimetres + millimetres
        seen = xp.concat([measured, measured - self.measured, summed, currents / AMPS])
        seen = xp.asinh(SHARPNESS * seen)
        tripped = xp.any(abs(currents) > AMPS)
        ended = tripped | ~xp.all(abs(errors) < LOST)
        reward = (1 - ended) / (1 + millimetres / 2 + abs(errors[-1]) / 10)
        info = dict(success=~ended, error_mm=total / steps, current_error_ka=abs(errors[-1]))
        shot = Shot(self.events, steps, beta, measured, summed, total)
        return Step(shot, seen, reward, ended, steps >= STEPS, cost=tripped, info=info)


class PID:
    """PID on each error, decoupled by the inverse of the plant's response to a voltage step."""

    # P, I and D for R, Z, the boundary and the current; the inverse's ridge; a pull on the coils.
    GAINS = (17.5, 0.006, 3.4, 47, 0.033, 47, 21, 0.001, 3.7, 25, 0.001, 0.057, 6.3, 0.02)

    def __init__(self, gains: Any = GAINS) -> None:
        each = np.repeat(np.reshape(gains[:-2], (4, 3)), [1, 1, ERRORS - 3, 1], axis=0)
        response = _response()
        ridged = response.T @ response + gains[-2] ** 2 * np.eye(COILS)
        inverse = np.linalg.solve(ridged, response.T)
        terms = [inverse * each[:, term] for term in (0, 2, 1)]
        self.matrix = -np.hstack([*terms, gains[-1] * np.eye(COILS)])

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        return (np.sinh(observation) / SHARPNESS @ self.matrix.T).clip(-1, 1)


class Linearised(Env):
    observation_space = Box(-np.inf, np.inf, (3 * ERRORS + COILS,))
    action_space = Box(-1, 1, (COILS,))
    params, max_steps, baseline = Params(), STEPS, PID

    def __init__(self) -> None:
        self.plant = machine.linear()

    def reset(self, key: jax.Array, params: Params) -> Step:
        shot = Shot(jax.random.uniform(key, (EVENTS, 1 + COILS), minval=-1, maxval=1))
        return Step((shot, jnp.zeros(len(self.plant.drift))), jnp.zeros(3 * ERRORS + COILS))

    def step(self, key: jax.Array, state: Any, action: jax.Array, params: Params) -> Step:
        plant, (shot, currents) = self.plant, state
        volts, beta = shot.driven(action, params)
        currents = plant.transition @ currents + plant.by_volts @ volts + plant.drift
        currents += plant.by_beta * (beta - shot.beta)
        errors = plant.errors @ currents + plant.errors_by_beta * beta
        step = shot.judged(beta, errors, currents[:COILS], jax.random.normal(key, (ERRORS,)))
        return step._replace(state=(step.state, currents))


class Tokamak(gymnasium.Env[Any, Any]):
    """Actions are the seven coils' voltages."""

    observation_space, action_space = Linearised.observation_space, Linearised.action_space
    measures = ("error_mm", "current_error_ka")
    pressure, supply_error = Params()
    rehearsal, baseline = Linearised, PID

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.plasma = machine.plasma()
        self.shot = Shot(self.np_random.uniform(-1, 1, (EVENTS, 1 + COILS)))
        return np.zeros(3 * ERRORS + COILS), {}

    def step(self, action: np.ndarray) -> Any:
        volts, beta = self.shot.driven(action, self)
        noise = self.np_random.normal(size=ERRORS)
        self.shot, *result, _, cost, info = self.shot.judged(
            beta, *self.plasma.step(volts, beta), noise
        )
        return *result, info | {"cost": cost}


@functools.cache
def _response() -> np.ndarray:
    """[errors, coils], five steps on."""
    plant = machine.linear()
    powers = sum(np.linalg.matrix_power(plant.transition, i) for i in range(5))
    return VOLTS * plant.errors @ powers @ plant.by_volts
