"""The filters between a policy and its plant, for one copy and in the environment's own terms."""

import inspect
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from gymnasium.spaces import Box

from playout.control.answers import raw_actions
from playout.envs.actions import UNBOUNDED
from playout.envs.rig import Safety
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError, describe, where_defined


class Limits:
    """On the controls and on their change, for NumPy or JAX."""

    def __init__(self, safety: Safety, space: Any) -> None:
        if not (isinstance(space, Box) and space.dtype.kind == "f"):
            raise PlayoutError(
                f"Limits, a barrier and a residual need one Box of real actions, not {space}. "
                "A veto serves any."
            )

        def each(name: str, blank: float) -> np.ndarray:
            if len(values := getattr(safety, name) or (blank,)) not in (1, space.low.size):
                raise PlayoutError(f"Give {name} once, or for each of {space.low.size} controls.")
            return np.resize(np.array(values, space.dtype), space.shape)

        self.low = np.maximum(space.low, each("action_low", -np.inf))
        self.high = np.minimum(space.high, each("action_high", np.inf))
        if (self.low > self.high).any():
            raise PlayoutError(f"action_low and action_high leave nothing of {space}.")
        self.change = each("max_change", np.inf)
        self.rest = np.zeros_like(self.low).clip(self.low, self.high)  # before an episode

    def around(self, previous: Any) -> tuple[Any, Any]:
        xp = array_namespace(previous)
        low, high = previous - self.change, previous + self.change
        return xp.maximum(low, self.low), xp.minimum(high, self.high)


class Controller:
    """A user's function of the observation, or a class whose instance lasts for an episode."""

    def __init__(self, thing: Any, spaces: Spaces) -> None:
        self.thing, self.spaces, self.remembers = thing, spaces, inspect.isclass(thing)
        self.reset()

    def reset(self) -> None:
        self.function = _called("controller", self.thing) if self.remembers else self.thing

    def __call__(self, observation: Any) -> Any:
        answer, actions = _called("controller", self.function, observation), self.spaces.actions
        plain = isinstance(actions.space, Box) and np.shape(answer) == actions.space.shape
        if plain and np.isfinite(answer).all():
            return np.asarray(answer, actions.space.dtype).clip(
                actions.space.low, actions.space.high
            )
        return actions.decode_each(raw_actions(actions, [answer], "controller", self.function))[0]


class Overruled(Controller):
    """Stands where a Filter would, and lets only the controller act."""

    def __call__(self, observation: Any, proposed: Any = None) -> tuple[Any, float]:
        return super().__call__(observation), np.nan


class Filter:
    """In turn: the residual, the limits, the barrier, the veto. The limits bind all of them."""

    def __init__(self, safety: Safety, spaces: Spaces) -> None:
        _require_whole(safety)
        self.safety, self.space = safety, (space := spaces.action_space)
        self.controller = safety.controller and Controller(safety.controller.thing, spaces)
        self.limits = None
        if safety.limited or safety.barrier or safety.residual:
            self.limits, span = Limits(safety, space), space.high / 2 - space.low / 2
            self.centre, self.scale = space.low / 2 + space.high / 2, span
            if safety.residual and not spaces.actions.bounded:
                raise PlayoutError(
                    f"residual is a share of the actions' range, and {space} has none."
                )
            self.scale = np.where((span > 0) & (span < UNBOUNDED), span, 1).astype(float).ravel()
        self.reset()

    def reset(self) -> None:
        self.previous = self.limits and self.limits.rest
        if self.controller:
            self.controller.reset()

    def __call__(self, observation: Any, proposed: Any) -> tuple[Any, bool]:
        """The action to take, and whether it had to step in."""
        safety, controller, classical = self.safety, self.controller, None
        if controller and (safety.residual or controller.remembers):  # it must see every step
            classical = controller(observation)
        if safety.residual:
            proposed = self.with_residual(classical, proposed)
        bounds = self.limits.around(self.previous) if self.limits else None
        action, safe = proposed.clip(*bounds) if bounds else proposed, True
        if safety.barrier and bounds:
            action, safe = self._within_barrier(observation, action, bounds)
        stepped_in = not safe or (bounds is not None and bool((action != proposed).any()))
        if self._vetoed(observation, action) or (controller and not safe):
            action, stepped_in = controller(observation) if classical is None else classical, True
            action = action.clip(*bounds) if bounds else action
        self.previous = bounds and action.copy()
        return action, stepped_in

    def with_residual(self, classical: Any, proposed: Any) -> Any:
        action = classical + np.float32(self.safety.residual) * (proposed - self.centre)
        return action.clip(self.space.low, self.space.high)

    def _vetoed(self, observation: Any, action: Any) -> bool:
        if not (veto := self.safety.veto):
            return False
        answer = _called("veto", veto.thing, observation, action)
        if np.size(answer) != 1 or np.asarray(answer).dtype.kind not in "biu":
            where = where_defined(veto.thing)
            raise PlayoutError(f"The veto must return true or false, not {answer!r}.{where}")
        return bool(answer)

    def _within_barrier(self, observation: Any, action: Any, bounds: Any) -> tuple[Any, bool]:
        from playout.control.barrier import nearest_safe  # SciPy's optimisers are slow to import

        safety = self.safety
        floor = (1 - safety.barrier_rate) * self._margins(observation)

        def typed(flat: np.ndarray) -> np.ndarray:
            return flat.astype(action.dtype).reshape(action.shape)

        def shortfall(flat: np.ndarray) -> np.ndarray:
            after = _called("dynamics", safety.dynamics.thing, observation, typed(flat))
            return floor - self._margins(after)

        flat, low, high = (x.ravel().astype(float) for x in (action, *bounds))
        found, safe = nearest_safe(shortfall, flat, (low, high), self.scale)
        return typed(found), safe

    def _margins(self, observation: Any) -> np.ndarray:
        barrier = self.safety.barrier.thing
        margins = _called("barrier", lambda: np.asarray(barrier(observation), float).ravel())
        if not (margins.size and np.isfinite(margins).all()):
            raise PlayoutError(
                f"The barrier must return finite margins, not {margins}.{where_defined(barrier)}"
            )
        return margins


def filter_for(settings: Safety, spaces: Spaces) -> Filter | None:
    return Filter(settings, spaces) if settings.filtered else None


def _require_whole(safety: Safety) -> None:
    if (safety.barrier is None) != (safety.dynamics is None):
        raise PlayoutError("barrier and dynamics go together: margins, and how actions move them.")
    if safety.controller is None and (safety.veto or safety.residual):
        kind = "veto" if safety.veto else "residual"
        raise PlayoutError(f"{kind} needs a controller: --controller file.py:Name.")
    if safety.controller and not (safety.veto or safety.residual or safety.barrier):
        raise PlayoutError("A controller would never act here. Add veto, residual or barrier.")


def _called(role: str, function: Any, *arguments: Any) -> Any:
    """With copies, so that the user's code cannot change what the plant or the learner gets."""
    try:
        return function(*(x.copy() if isinstance(x, np.ndarray) else x for x in arguments))
    except Exception as error:
        raise PlayoutError(f"The {role} raised {describe(error)}") from error
