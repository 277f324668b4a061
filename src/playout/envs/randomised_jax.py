"""One JAX environment, in a world that is drawn afresh for each episode."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from playout.envs import ranges as drawing
from playout.envs.compiled import CompiledEnv, Wrapped
from playout.envs.contract import Step
from playout.envs.parts import nest
from playout.envs.ranges import DISTURBANCES, KICK, Ranges
from playout.errors import PlayoutError, describe


class State(NamedTuple):
    inner: Any
    places: Any  # [ranges], from 0 to 1
    waiting: Any  # actions [latest first, ...], if they are delayed
    fresh: Any  # no action has been taken yet


class Randomised(Wrapped):
    def __init__(self, inner: CompiledEnv, ranges: Ranges) -> None:
        super().__init__(inner)
        self.ranges = ranges
        drawing.require_fit(ranges, self.spaces, hasattr(self.env, "push"), "push(state, kick)")
        own = [name for name in ranges if name not in DISTURBANCES]
        self.nominal = {name: drawing.looked_up(self.params, name) for name in own}
        self._require_read()

    def reset(self, key: jax.Array, params: Any) -> Step:
        drawn, key, sensing = jax.random.split(key, 3)
        places, waiting = jax.random.uniform(drawn, (len(self.ranges),)), None
        step = self.env.reset(key, self._params(self._values(places)))
        if delay := self.ranges.get("action_delay"):
            waiting = self._blank_action((int(delay.high) + 1,))
        return self._sensed(sensing, step, State(step.state, places, waiting, True))

    def step(self, key: jax.Array, state: State, action: Any, params: Any) -> Step:
        inner, places, waiting, fresh = state
        key, timing, kicking, sensing = jax.random.split(key, 4)
        _, delay, kick, every = (drawing.disturbance(self.ranges, x, places) for x in DISTURBANCES)
        if waiting is not None:  # until one is due, the first action holds
            waiting = jax.tree.map(
                lambda old, new: jnp.where(fresh, new, jnp.concat([new[None], old[:-1]])),
                waiting,
                action,
            )
            action = jax.tree.map(lambda x: x[delay.astype(int)], waiting)
        if "push" in self.ranges:
            pushed = self.env.push(inner, kick * jax.random.normal(kicking, (KICK,)))
            now = jax.random.uniform(timing) * every < 1
            inner = jax.tree.map(lambda a, b: jnp.where(now, a, b), pushed, inner)
        step = self.env.step(key, inner, action, self._params(self._values(places)))
        step = step._replace(info=dict(step.info or {}) | drawing.notes(self.ranges, places))
        return self._sensed(sensing, step, State(step.state, places, waiting, False))

    def _sensed(self, key: jax.Array, step: Step, state: State) -> Step:
        if "sensor_noise" not in self.ranges:
            return step._replace(state=state)
        parts = self.spaces.observations
        scale = drawing.disturbance(self.ranges, "sensor_noise", state.places)
        values = [jnp.asarray(part.pick(step.observation)) for part in parts]
        for i in drawing.noisy_parts(self.spaces):
            noise = jax.random.normal(jax.random.fold_in(key, i), parts[i].shape)
            values[i] += scale * noise * getattr(self.env, "noise_scale", 1)
        return step._replace(state=state, observation=nest(self.observation_space, parts, values))

    def _values(self, places: Any) -> dict[str, Any]:
        pairs = zip(self.ranges.items(), places, strict=True)
        return {k: one.applied(self.nominal[k], u) for (k, one), u in pairs if k in self.nominal}

    def _params(self, values: dict[str, Any]) -> Any:
        params = self.params
        for name, value in values.items():
            params = _replaced(params, name.split("."), value)
        return params

    def _blank_action(self, rows: tuple[int, ...]) -> Any:
        return self.spaces.actions.decode(jnp.zeros((*rows, self.spaces.actions.size)))

    def _require_read(self) -> None:
        """One that reads `self.params` instead would train in a single world, and never say so."""

        def episode(*values: Any) -> Any:
            params, key = (
                self._params(dict(zip(self.nominal, values, strict=True))),
                jax.random.key(0),
            )
            return self.env.step(
                key, self.env.reset(key, params).state, self._blank_action(()), params
            )

        try:
            program = jax.make_jaxpr(episode)(*map(np.float32, self.nominal.values())).jaxpr
        except Exception as error:
            raise PlayoutError(
                f"The environment needs one of {', '.join(self.nominal)} as a fixed number, so it "
                f"cannot be randomised: {describe(error)}"
            ) from error
        read = {id(x) for step in program.eqns for x in step.invars} | set(map(id, program.outvars))
        for name, variable in zip(self.nominal, program.invars, strict=True):
            if id(variable) not in read:
                raise PlayoutError(
                    f"The environment never reads {name} from the `params` that it is handed, so "
                    "randomising it would change nothing."
                )


def _replaced(holder: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    name, inside = path[0], path[1:]
    if isinstance(holder, Mapping):
        return {**holder, name: _replaced(holder[name], inside, value)}
    change = {name: _replaced(getattr(holder, name), inside, value)}
    if not (hasattr(holder, "_replace") or dataclasses.is_dataclass(holder)):
        raise PlayoutError("To be randomised, `params` is a dict, a named tuple or a dataclass.")
    return (
        holder._replace(**change)
        if hasattr(holder, "_replace")
        else dataclasses.replace(holder, **change)
    )
