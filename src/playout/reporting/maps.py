"""What a policy does where: on a grid, in a list of states, or on a slice of its observations."""

from typing import Any, NamedTuple

import numpy as np

from playout.control.trajectory import blank_for

SIDE, MOST_CELLS, MOST_STATES, WIDEST = 36, 3600, 100, 256
ARROWS = {"up": "↑", "right": "→", "down": "↓", "left": "←"}
# Gymnasium's own grids: their rows and columns, and what their actions do.
TOY_GRIDS = {"FrozenLake": "←↓→↑", "CliffWalking": "↑→↓←"}


class Map(NamedTuple):
    title: str
    shades: list[list[float | None]]  # from 0 to 1 or, with a `legend`, indices into it
    legend: list[str]
    ends: tuple[float, float] | None = None  # what shades 0 and 1 stand for
    marks: list[list[str]] | None = None
    axes: tuple[tuple[str, float, float], ...] = ()  # across, then up


def layout_of(env: Any) -> tuple[np.ndarray, list[str]] | None:
    """The state at each cell, and a mark for each action."""
    base = getattr(env, "unwrapped", env)
    if getattr(env, "observation_space", None) is not getattr(base, "observation_space", None):
        return None
    if (mdp := getattr(base, "mdp", None)) is not None and mdp.cells is not None:
        return mdp.cells, [ARROWS.get(name, str(name)) for name in mdp.actions]
    kind = type(base).__name__.removesuffix("Env")
    if kind in TOY_GRIDS and type(base).__module__.startswith("gymnasium."):
        shape = getattr(base, "shape", None) or base.desc.shape
        return np.arange(np.prod(shape)).reshape(shape), list(TOY_GRIDS[kind])
    return None


def of_policy(policy: Any, env: Any, model: Any) -> dict[str, Any]:
    """`maps`, or else a table of `states`; or neither, where no picture would be true."""
    spaces, (part, *others) = policy.spaces, policy.spaces.observations
    if others or policy.blank or spaces.image_planes or hasattr(policy, "simulations"):
        return {}
    if part.discrete and not part.shape and spaces.actions.size == len(spaces.actions.counts) == 1:
        return _of_states(policy, env, model)
    sliceable = not (part.discrete or spaces.masked) and 2 <= part.size <= WIDEST
    return {"maps": _sliced(policy)} if sliceable else {}


def _of_states(policy: Any, env: Any, model: Any) -> dict[str, Any]:
    (part,), layout = policy.spaces.observations, layout_of(env)
    layout = layout if layout and layout[0].size <= MOST_CELLS else None
    count = int(part.counts[0]) if layout else min(int(part.counts[0]), MOST_STATES)
    if model is None and policy.spaces.masked and not hasattr(policy, "table"):
        return {}
    live = ~model.terminal[:count] if model else np.ones(count, bool)
    seen, legal = (np.arange(count, dtype=np.int32) + part.start,), None
    if model and policy.spaces.masked:
        legal = model.legal[:count] | ~live[:, None]
    chosen, values = (
        policy.raw_actions(seen, legal, None)[:, 0].astype(int),
        _values(policy, seen, legal),
    )
    if layout is None:
        states, actions = (
            getattr(one.space, "names", range(one.start.item(), one.start.item() + one.counts[0]))
            for one in (part, *policy.spaces.actions.parts)
        )
        rows = [
            (states[i], "" if policy.predicts else actions[chosen[i]], values[i])
            for i in np.flatnonzero(live)
        ]
        return {"states": rows, "more_states": int(part.counts[0]) - count}
    cells, names = layout
    marks = [
        [names[chosen[s]] * bool(s >= 0 and live[s] and not policy.predicts) for s in row]
        for row in cells
    ]
    found = _shaded(
        "Its move and its value in each cell",
        np.where((cells >= 0) & live[cells], values[cells], np.nan),
    )
    return {"maps": [found._replace(marks=marks)]}


def _values(policy: Any, seen: Any, legal: Any = None) -> np.ndarray:
    knows = getattr(getattr(policy, "agent", None), "learns_values", True)
    return policy.values(seen, legal) if knows else np.zeros(len(seen[0]))


def _shaded(title: str, values: np.ndarray) -> Map:
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    shades = np.round((values - low) / (high - low or 1), 2)
    rows = [[None if np.isnan(x) else x for x in row] for row in shades.tolist()]
    return Map(title, rows, [], (low, high))


def _sliced(policy: Any) -> list[Map]:
    """Over the two numbers that move its action most, with the others at their means."""
    (part,), scales, actions = (
        policy.spaces.observations,
        policy.weights.observations,
        policy.spaces.actions,
    )
    mean, spread = np.asarray(scales.mean), np.asarray(scales.spread)
    low = np.maximum(mean - 2.5 * spread, part.space.low.ravel())
    high = np.minimum(mean + 2.5 * spread, part.space.high.ravel())

    def seen(rows: np.ndarray) -> tuple[np.ndarray]:
        return (rows.reshape(-1, *part.shape).astype(part.dtype),)

    def raw(rows: np.ndarray) -> np.ndarray:
        return policy.step(seen(rows), None, blank_for((1,), {}), None)[0]

    one, other = np.random.default_rng(0).uniform(low, high, (2, 64, part.size))
    swapped = np.where(
        np.eye(part.size, dtype=bool)[:, None], other, one
    )  # [numbers, rows, numbers]
    changes = abs(raw(swapped).reshape(part.size, 64, -1) - raw(one)).clip(0, 1).mean(axis=(1, 2))
    across, up = sorted(np.argsort(-changes, kind="stable")[:2])
    grid = np.tile(mean, (SIDE, SIDE, 1))
    grid[..., across] = np.linspace(low[across], high[across], SIDE)
    grid[..., up] = np.linspace(high[up], low[up], SIDE)[:, None]
    first = actions.decode_parts(raw(grid))[0].reshape(SIDE, SIDE, -1)[..., 0]
    title = "Its action" if actions.size == 1 else "The first number of its action"
    title += ", before the safety filters" * bool(policy.filter)
    maps = [_shaded(title, first.astype(float))]
    if actions.counts and len(options := np.unique(first)) <= 8:
        maps = [Map(title, options.searchsorted(first).tolist(), list(map(str, options)))]
    if np.ptp(values := _values(policy, seen(grid))):
        maps.append(_shaded("The return that it expects", values.reshape(SIDE, SIDE).astype(float)))
    axes = tuple((f"observation[{i}]", float(low[i]), float(high[i])) for i in (across, up))
    return [one._replace(axes=axes) for one in maps]
