"""A policy's episodes, or a player's games against itself, as frames."""

import contextlib
import ctypes.util
import functools
import math
import os
import re
import sys
import time
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from PIL import Image, ImageDraw

from playout.envs import atari, sources
from playout.envs.host import mask_method
from playout.envs.single import single
from playout.errors import PlayoutError, describe
from playout.reporting import film
from playout.reporting.maps import layout_of
from playout.reporting.settings import Watching
from playout.runs import code

FASTEST, USUAL, TURNS = 30, 20, 1.5  # frames a second
COLOURS = [
    (47, 125, 225), (232, 113, 43), (26, 158, 119), (202, 62, 120), (133, 94, 214), (200, 160, 20),
    (30, 170, 200), (120, 128, 140),
]  # fmt: skip
TRACED, TRACE_STEPS = 8, 200  # numbers that are drawn where there is no picture, and how far back


@contextlib.contextmanager
def drawable(env: Any) -> Iterator[sources.Source]:
    """The original, asked for pictures where it gives them, with no window opened."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        os.environ.setdefault(
            "MUJOCO_GL", "osmesa" if ctypes.util.find_library("OSMesa") else "egl"
        )
    is_code = isinstance(env, str) and code.is_code(env)
    thing = code.load(env, gymnasium.registry) if is_code else env
    if isinstance(thing, str) and thing in gymnasium.registry and not atari.is_game(thing):
        thing = functools.partial(gymnasium.make, thing, disable_env_checker=True)
    for mode in ("rgb_array", "ansi") if sources.is_recipe(thing) else ():
        # Only trying shows whether it takes the mode. A real fault comes up again below.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            made = thing(render_mode=mode)
            if mode in (getattr(made, "metadata", {}).get("render_modes") or [mode]):
                env, getattr(made, "unwrapped", made).render_mode = made, mode
                break
    with contextlib.closing(sources.resolve(env, twins=False)) as source:
        base = getattr(source.env, "unwrapped", None)
        offered = getattr(base, "metadata", {}).get("render_modes", ())
        if not source.is_instance and "rgb_array" in offered:
            base.render_mode = "rgb_array"  # type: ignore[union-attr]
        yield source


class Episodes:
    """Drawn by the environment if it can; else as its grid, its images, or its numbers."""

    def __init__(self, policy: Any, source: sources.Source, how: Watching) -> None:
        policy.spaces.require_match(source.spaces)
        self.policy, self.env, self.how, self.remark = policy, single(source), how, ""
        self.layout, self.totals = layout_of(self.env), list[float]()
        metadata = getattr(self.env, "metadata", {})
        self.renders = bool(
            {"rgb_array", "ansi"}
            & {*metadata.get("render_modes", ()), getattr(self.env, "render_mode", None)}
        )
        rate = how.fps or metadata.get("render_fps") or (4 if self.layout else USUAL)
        self.stride = math.ceil(rate / FASTEST)
        self.fps = rate / self.stride
        self.deadline, self.cut = math.inf, False

    @property
    def summary(self) -> str:
        totals = ", ".join(f"{total:z,.6g}" for total in self.totals)
        return f"Return: {totals}{', as far as it is shown' * self.cut}.{self.remark}"

    def frames(self) -> Iterator[Image.Image]:
        try:
            for episode in range(self.how.episodes):
                yield from self._episode(self.how.seed + episode)
        except PlayoutError:
            raise
        except Exception as error:
            raise PlayoutError(f"The environment raised {describe(error)}") from error

    def _episode(self, seed: int) -> Iterator[Image.Image]:
        env, policy, masks = self.env, self.policy, mask_method(self.env)
        observation, info = env.reset(seed=seed)
        policy.reset(seed)
        self.totals.append(0.0)
        self.history, ending = deque[dict[str, float]](maxlen=TRACE_STEPS), ""
        for step in range(self.how.max_steps + 1):
            if not ending and (step == self.how.max_steps or time.monotonic() > self.deadline):
                ending, self.cut = "  (goes on)", True
            if ending or step % self.stride == 0:
                caption = f"step {step}  return {self.totals[-1]:z,.5g}{ending}"
                yield film.captioned(self._picture(observation), caption)
            if ending:
                return
            mask = masks() if masks else info.get("action_mask")
            mask = mask if policy.spaces.masked else None
            action = policy.act(observation, mask, sample=self.how.sample or policy.predicts)
            numbers = {} if self.renders else self._traced(observation, action)
            observation, reward, terminated, truncated, info = env.step(action)
            self.totals[-1] += (reward := float(np.ravel(reward)[0]))
            self.history.append(numbers | {"reward": reward})
            ending = "  (the end)" * bool(terminated or truncated)

    def _traced(self, observation: Any, action: Any) -> dict[str, float]:
        done = _numbers(self.policy.spaces.actions.parts, action, 3)
        return _numbers(self.policy.spaces.observations, observation, TRACED - len(done) - 1) | done

    def _picture(self, observation: Any) -> Image.Image:
        if self.renders and (drawn := self._rendered()) is not None:
            if isinstance(drawn, str):
                return film.of_texts([re.sub(r"\x1b\[[\d;]*m", "", drawn)])[0]
            return Image.fromarray(np.asarray(drawn, np.uint8)).convert("RGB")
        if self.layout:
            return _grid(self.layout[0], int(observation), getattr(self.env.unwrapped, "mdp", None))
        for i, axis in self.policy.spaces.image_planes.items():
            part = self.policy.spaces.observations[i]
            return _image(np.asarray(part.find(observation), float), axis, part.space.high.max())
        return _traces(list(self.history))

    def _rendered(self) -> Any:
        try:
            return self.env.render()
        except gymnasium.error.DependencyNotInstalled:
            self.remark = ' For its own picture, in a clone: pip install ".[video]"'
        except NotImplementedError:
            pass
        self.renders = False
        return None


def _numbers(parts: Any, whole: Any, most: int) -> dict[str, float]:
    found = {
        part.name + f"[{i}]" * (part.size > 1): float(x)
        for part in parts
        for i, x in enumerate(np.ravel(part.find(whole))[:most])
    }
    return dict(list(found.items())[:most])


def _grid(cells: np.ndarray, state: int, mdp: Any) -> Image.Image:
    side = max(min(560 // max(cells.shape), 64), 2)
    picture = Image.new("RGB", (side * cells.shape[1], side * cells.shape[0]), film.PAPER)
    pen = ImageDraw.Draw(picture)
    for (row, column), cell in np.ndenumerate(cells):
        box = side * np.array([column, row, column + 1, row + 1])
        last = mdp is not None and mdp.terminal[cell]
        fill = (70, 76, 86) if cell < 0 else (190, 226, 210) if last else None
        pen.rectangle(box.tolist(), fill, (218, 220, 224) if side > 6 else None)
        if cell == state:
            pen.ellipse((box + side // 6 * np.array([1, 1, -1, -1])).tolist(), COLOURS[1])
    return picture


def _image(values: np.ndarray, axis: int, top: float) -> Image.Image:
    """Three channels are colours, flags are kinds of thing, and otherwise the last is a frame."""
    planes = np.moveaxis(values, (axis, axis + 1), (0, 1))
    planes = planes.reshape(*planes.shape[:2], -1)
    if top == 1 and planes.shape[2] != 3:
        planes = planes @ np.resize(COLOURS, (planes.shape[2], 3))
    else:
        planes = planes if planes.shape[2] == 3 else planes[..., [-1] * 3]
        planes = planes * 255 / (top if np.isfinite(top) else planes.max() or 1)
    return Image.fromarray(planes.clip(0, 255).astype(np.uint8))


def _traces(history: list[dict[str, float]]) -> Image.Image:
    picture = Image.new("RGB", (560, 360), film.PAPER)
    pen, names = ImageDraw.Draw(picture), list(history[0]) if history else []
    for row, name in enumerate(names):
        values, height = np.array([one[name] for one in history]), 352 / len(names)
        ys = 4 + height * (row + 0.88 - 0.76 * (values - values.min()) / (np.ptp(values) or 1))
        xs = np.linspace(150, 548, max(len(values), 40))[: len(values)]
        pen.line([(150, 4 + height * (row + 1)), (548, 4 + height * (row + 1))], (226, 227, 230))
        pen.line(np.column_stack([xs, ys]).ravel().tolist(), COLOURS[row], 2)
        text = f"{name[-19:]}\n{values[-1]:z,.4g}"
        pen.text((8, height * (row + 0.5) - 10), text, film.INK, film.font(12))
    return picture


class Games:
    """The first seat's view."""

    def __init__(self, player: Any, how: Watching) -> None:
        self.player, self.how, self.fps = player, how, how.fps or TURNS
        self.scores, self.deadline = list[str](), math.inf

    @property
    def summary(self) -> str:
        return f"It played itself. Scores: {'; '.join(self.scores)}."

    def frames(self) -> Iterator[Image.Image]:
        from playout.games.rules.batched import draw_from
        from playout.games.rules.contract import CHANCE, OVER

        player, how, rules, seen = self.player, self.how, self.player.rules, []
        for rng in map(np.random.default_rng, range(how.seed, how.seed + how.episodes)):
            boards, caption = rules.first, "the start"
            simulations, luck = player.effort(how.simulations), player.brain.SAMPLES or how.sample
            for number in range(1, 2 + min(how.max_steps, rules.game.max_moves)):
                seen.append((rules.draw(boards, 0), caption))
                if (mover := int(boards.mover[0])) == OVER or time.monotonic() > self.deadline:
                    break
                if mover == CHANCE:
                    move = draw_from(boards.chances, rng.random(1))
                else:
                    draws = rng if luck else None
                    move = player.brain.think(
                        player.weights, rules, boards, simulations, draws
                    ).action
                who = "chance" if mover == CHANCE else f"player {mover}"
                caption = f"{number}. {who}: {rules.names(boards)[int(move[0])]}"
                boards = rules.step(boards.state, move)
            score = " to ".join(f"{x:zg}" for x in boards.score[0])
            self.scores.append(score + " so far" * int(boards.mover[0] != OVER))
            seen[-1] = seen[-1][0], f"{seen[-1][1]}  ({self.scores[-1]})"
        texts, captions = zip(*seen, strict=True)
        return map(film.captioned, film.of_texts(list(texts)), captions)
