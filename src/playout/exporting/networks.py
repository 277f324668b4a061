"""A network's policy as ONNX, which must act as the policy does before it is written."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime

from playout.control.trajectory import GREEDY
from playout.envs.parts import Part, nest
from playout.errors import PlayoutError, describe
from playout.exporting import graph
from playout.games import opponents
from playout.games.tables import RulesTables

ROWS, STEPS = 32, 8  # of the check
TOLERANCE = 1e-3  # of a control's spread over the check, or of a probability
TIES = 0.01  # the share of choices that rounding may decide otherwise

Named = dict[str, np.ndarray]


class Export(NamedTuple):
    function: Callable[..., Any]  # of one row
    inputs: Named  # a row of each
    outputs: dict[str, Any]  # their types
    trials: Iterator[tuple[Named, Named]]  # a batch's steps: inputs but `state`, and right outputs


def verified(export: Export) -> tuple[bytes, dict[str, Any]]:
    """The model, and what it takes and gives."""
    try:
        model = graph.translate(*export[:3]).SerializeToString()
    except PlayoutError as error:
        raise PlayoutError(f"This policy cannot be exported: {error}. Use playout.load.") from error
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    state = (
        {"state": np.tile(export.inputs["state"], (ROWS, 1))} if "state" in export.inputs else {}
    )
    agreed = []
    for inputs, right in export.trials:
        found = dict(zip(export.outputs, session.run(None, inputs | state), strict=True))
        state = state and {"state": found["next_state"]}
        agreed.append(np.all([_close(found[name], x) for name, x in right.items()], axis=0))
    choices = any(np.dtype(kind).kind == "i" for kind in export.outputs.values())
    if (share := 1 - np.mean(agreed)) > TIES * choices:
        raise PlayoutError(
            f"In onnxruntime the export acts otherwise than the policy on {share:.0%} of trials, "
            "so nothing was written. Your own network or filter must depend only on its inputs."
        )
    ends = {"inputs": session.get_inputs(), "outputs": session.get_outputs()}
    facts = {
        end: {x.name: f"{x.type[7:-1]}[{', '.join(map(str, x.shape))}]" for x in arrays}
        for end, arrays in ends.items()
    }
    return model, facts | {"checked": int(np.size(agreed))}


def _close(found: np.ndarray, right: np.ndarray) -> np.ndarray:
    slack = TOLERANCE * (right.std(axis=0) + 0.01 * abs(right)) + 1e-6
    return (abs(found - right) <= slack * (found.dtype.kind == "f")).reshape(ROWS, -1).all(axis=1)


def of_policy(policy: Any) -> Export:
    """All that it remembers is one row of numbers, `state`, which is zero as an episode starts."""
    spaces, filtered = policy.spaces, _filter_of(policy)
    observations, actions = (
        _names("observation", spaces.observations),
        _names("action", spaces.actions.parts),
    )
    blank = dict(policy.blank)
    if policy.settings.max_change:
        blank["moved"] = np.zeros_like(policy.filter.limits.rest, np.float32)
    edges = np.cumsum([x.size for x in blank.values()], dtype=int)
    inputs = {name: np.zeros(part.shape, _type(part)) for name, part in observations.items()}
    inputs |= {"mask": np.ones(spaces.mask_size, bool)} if spaces.masked else {}
    inputs |= {"state": np.zeros(edges[-1], np.float32)} if blank else {}

    def act(*arguments: Any) -> list[Any]:
        given = dict(zip(inputs, arguments, strict=True))
        pieces = zip(blank.items(), jnp.split(given.get("state", np.zeros(0)), edges), strict=False)
        memory = {name: x.reshape(1, *like.shape).astype(like.dtype) for (name, like), x in pieces}
        parts = [given[name].astype(part.dtype) for name, part in observations.items()]
        moved, mask = memory.pop("moved", np.zeros(1, "f"))[0], given.get("mask", np.ones(0, bool))
        noise = np.full((1, policy.noise_size), GREEDY, np.float32)
        raw, memory = policy.model.act(
            policy.weights, memory, tuple(x[None] for x in parts), mask[None], noise
        )
        seen = nest(spaces.observation_space, spaces.observations, parts)
        action, memory["moved"] = filtered(seen, spaces.actions.decode(raw[0]), moved)
        state = [memory[name].ravel().astype(np.float32) for name in blank]
        return [part.find(action) for part in actions.values()] + (state and [jnp.concat(state)])

    def trials() -> Iterator[tuple[Named, Named]]:
        rng = np.random.default_rng(0)
        for _ in range(STEPS):
            parts, mask = _likely(policy, rng), _some_mask(spaces.actions.counts, rng)
            given = dict(zip(observations, parts, strict=True))
            seen = nest(spaces.observation_space, spaces.observations, parts)
            masks = {"action_masks": mask} if spaces.masked else {}
            action = policy.predict(seen, deterministic=True, **masks)[0]
            right = {name: part.find(action) for name, part in actions.items()}
            yield given | ({"mask": mask} if masks else {}), right

    outputs = {
        name: np.int64 if p.space.dtype.kind != "f" else np.float32 for name, p in actions.items()
    }
    return Export(act, inputs, outputs | ({"next_state": np.float32} if blank else {}), trials())


def _filter_of(policy: Any) -> Callable[[Any, Any, Any], tuple[Any, Any]]:
    """(observation, proposal, the last action's distance from rest) -> the action, and its own."""
    own, safety = policy.filter, policy.settings
    if safety.barrier:
        raise PlayoutError(
            "This policy has a barrier, which solves a QP at each step and cannot go into ONNX. "
            "It would be unsafe without it, so use playout.load."
        )

    def traced(role: str, *arguments: Any) -> Any:
        function = getattr(safety, role).thing
        try:
            if inspect.isclass(function):
                raise TypeError("a class may remember things")
            return function(*arguments)
        except Exception as error:
            raise PlayoutError(
                f"its {role} is a safety filter, and JAX cannot follow it. Write it as a function "
                f"with operators and jax.numpy, and with no `if`. {describe(error)}"
            ) from error

    def filtered(seen: Any, action: Any, moved: Any) -> tuple[Any, Any]:
        if safety.controller:
            answer, actions = traced("controller", seen), policy.spaces.actions
            each = (_within(part, part.find(answer)) for part in actions.parts)
            classical = nest(actions.space, actions.parts, each)
        if safety.residual:
            action = own.with_residual(classical, action)
        limits = own and own.limits
        bounds = limits and limits.around(limits.rest + moved)
        action = action.clip(*bounds) if limits else action
        if safety.veto:
            vetoed = jnp.reshape(traced("veto", seen, action), ()) != 0
            classical = classical.clip(*bounds) if limits else classical
            action = jax.tree.map(lambda a, b: jnp.where(vetoed, a, b), classical, action)
        return action, limits and action - limits.rest

    return filtered


def _within(part: Part, value: Any) -> Any:
    value = jnp.asarray(value).reshape(part.shape)
    return value.astype(np.int32) if part.discrete else value.clip(part.space.low, part.space.high)


def of_player(player: Any) -> Export:
    """The bare network, as in `Player.act`. One of td-gammon only rates positions."""
    brain, spec = player.brain, player.brain.spec
    if player.seats:
        raise PlayoutError("A PettingZoo game's agents see different spaces. Use playout.load.")
    moves = bool(brain.network.actions)

    def act(observation: Any, mask: Any = None) -> list[Any]:
        logits, value = brain.outputs(player.weights, observation[None].astype(spec.dtype))
        if not moves:
            return [value[0]]
        legal = jnp.where(mask, logits[0], -1e30)
        return [legal.argmax(), jax.nn.softmax(legal), value[0]]

    def trials() -> Iterator[tuple[Named, Named]]:
        tables, rng = RulesTables(player.rules, ROWS), np.random.default_rng(0)
        tables.restart(rng)
        for _ in range(STEPS):
            for _ in range(1 + int(spec.length) // STEPS):
                tables.step(opponents.random(tables, np.arange(ROWS), rng), rng)
            now = tables.now
            given = {"observation": now.observation.astype(np.float32)}
            right = {"value": brain.predict(player.weights, now.observation)[1]}
            if moves:
                given["mask"] = now.legal
                thought = brain.think(player.weights, None, now, 0)
                right |= {
                    "action": thought.action,
                    "probabilities": thought.by_action(spec.actions),
                }
            yield given, right

    inputs: Named = {"observation": np.zeros(spec.shape, np.float32)}
    inputs |= {"mask": np.ones(spec.actions, bool)} if moves else {}
    outputs: dict[str, Any] = {"action": np.int64, "probabilities": np.float32} if moves else {}
    return Export(act, inputs, outputs | {"value": np.float32}, trials())


def _names(whole: str, parts: list[Part]) -> dict[str, Part]:
    return {".".join(map(str, (whole, *part.path))): part for part in parts}


def _type(part: Part) -> Any:
    return np.int64 if part.discrete else part.dtype


def _likely(policy: Any, rng: np.random.Generator) -> list[np.ndarray]:
    """Observations spread as training's were, so that the check needs no environment."""
    senses, scales, parts, start = policy.model.torso.senses, policy.weights.observations, [], 0
    for i, part in enumerate(senses.parts):
        shape = (ROWS, *part.shape)
        if part.discrete:
            drawn = part.start + rng.integers(part.counts.reshape(part.shape), size=shape)
        else:
            column: Any = slice(start, start + part.size)
            if i in senses.planes:
                column = senses.measured_width + list(senses.planes).index(i)
            else:
                start += senses.frames * part.size
            mean, spread = np.asarray(scales.mean)[column], np.asarray(scales.spread)[column]
            drawn = rng.normal(mean, 1.5 * spread, (ROWS, part.size)).reshape(shape)
            drawn = drawn.clip(part.space.low, part.space.high)
        parts.append(drawn.astype(_type(part)))
    return parts


def _some_mask(counts: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    odds = [rng.random((ROWS, count)) for count in counts]
    legal = [x >= x.max(axis=1, keepdims=True) / 2 for x in odds]
    return np.hstack([np.ones((ROWS, 0), bool), *legal])
