"""Compares strategies over many independent runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from playout.errors import PlayoutError
from playout.exact.bandits import rules
from playout.exact.bandits.strategies import STRATEGIES, Strategy
from playout.exact.kernels import generators, kernel, normal, uniform
from playout.maths.intervals import Interval, mean_interval
from playout.runs.config import Config, Environment, Setup
from playout.runs.folder import RunFolder
from playout.runs.machine import in_threads
from playout.runs.plan import Plan
from playout.runs.settings import setting
from playout.runs.text import columns_text

BLOCKS = 16  # of runs, summed apart so that results do not depend on the number of cores
MAX_POINTS, LOGGED = 2000, 100  # on a curve, and in a log
REWARD, REGRET, REGRET_SQUARED, BEST = range(4)


@dataclass(frozen=True)
class SimulationSettings:
    runs: int = setting(2000, "independent runs of each strategy", low=1, high=10**7)
    steps: int = setting(1000, "pulls in a run", low=1, high=10**10)
    rewards: str = setting(
        "auto",
        "Gaussian, of spread 1, unless all means are chances",
        choices=("auto", "bernoulli", "gaussian"),
    )
    drift: float = setting(0.0, "spread of each mean's random move at each step", low=0)
    features: int = setting(
        0, "a context of this many numbers moves the means linearly", low=0, high=1000
    )
    seed: int = setting(0, "chooses the runs; all strategies meet the same arms", low=0)


class World(NamedTuple):
    means: np.ndarray  # [arms]; NaN is drawn afresh for each run
    bernoulli: bool
    drift: float
    steps: int
    stride: int  # steps to a point of the curves


class Result(NamedTuple):
    """Curves are means over runs, at each of `Simulation.steps`."""

    total: Interval  # reward over a run
    regret: Interval  # expected reward lost against the best arm, over a run
    best_pulls: float
    reward_curve: np.ndarray  # a step
    regret_curve: np.ndarray  # so far
    regret_margin: np.ndarray  # half the width of its 95% interval
    best_curve: np.ndarray  # the share of pulls that were of the best arm


@dataclass(frozen=True, repr=False)
class Simulation:
    steps: np.ndarray
    results: dict[str, Result]

    def save(self, path: Any, settings: dict[str, Any]) -> None:
        """As a run folder, whose log has each strategy's regret so far, with its interval."""
        world = Environment(f"{settings['arms']} arms", None, None)
        folder = RunFolder(path)
        with folder.created(Config("bandit simulation", world, Setup(), Plan(), settings, {}, {})):
            for i in np.unique(np.linspace(0, len(self.steps) - 1, LOGGED).astype(int)):
                regret = {
                    name: (
                        r.regret_curve[i]
                        + np.array([0, -1, 1]) * np.nan_to_num(r.regret_margin[i], posinf=0)
                    ).tolist()
                    for name, r in self.results.items()
                }
                folder.log([{"step": int(self.steps[i]), "regret": regret}])

    def to_json(self) -> dict[str, Any]:
        return {
            name: {
                "reward": r.total._asdict(),
                "regret": r.regret._asdict(),
                "best_pulls": r.best_pulls,
            }
            for name, r in self.results.items()
        }

    def __repr__(self) -> str:
        rows = [
            [
                name,
                f"{r.regret.mean:,.1f}",
                f"{r.regret.low:,.1f} to {r.regret.high:,.1f}",
                f"{r.total.mean:,.1f}",
                f"{r.best_pulls / self.steps[-1]:.1%}",
            ]
            for name, r in sorted(self.results.items(), key=lambda item: item[1].regret.mean)
        ]
        return columns_text(
            ["strategy", "regret", "95% interval", "reward", "best arm"], rows, right=range(1, 5)
        )


def simulate(
    arms: int | Sequence[float], strategies: Sequence[str] | None, how: SimulationSettings
) -> Simulation:
    """`arms` are their means, or a number of arms whose means are drawn for each run."""
    drawn = isinstance(arms, int | np.integer)
    count = int(arms) if isinstance(arms, int | np.integer) else len(arms)
    if not 2 <= count <= 10**5 or not (drawn or np.isfinite(arms).all()):
        raise PlayoutError("Give from 2 to 100,000 arms: their means, or how many to draw.")
    means = np.full(count, np.nan) if drawn else np.array(arms, np.float64)
    in_unit = not ((means < 0) | (means > 1)).any()
    bernoulli = how.rewards == "bernoulli" or (how.rewards == "auto" and in_unit and not drawn)
    if bernoulli and not in_unit:
        raise PlayoutError("Bernoulli arms need means from 0 to 1.")
    if strategies is None:
        every = map(Strategy, STRATEGIES)
        strategies = [
            s.name
            for s in every
            if (bernoulli or not s.needs_unit_rewards) and (how.features or not s.linear)
        ]
    chosen = {
        text: Strategy(text)
        for text in ([strategies] if isinstance(strategies, str) else strategies)
    }
    for strategy in chosen.values():
        if strategy.needs_unit_rewards and not bernoulli:
            raise PlayoutError(f"These rewards are Gaussian, but {strategy.reward_complaint()}.")
    world = World(means, bernoulli, how.drift, how.steps, math.ceil(how.steps / MAX_POINTS))
    ends = np.append(np.arange(world.stride, how.steps, world.stride), how.steps)
    return Simulation(ends, {text: _result(s, world, how, ends) for text, s in chosen.items()})


def _result(strategy: Strategy, world: World, how: SimulationSettings, ends: np.ndarray) -> Result:
    arms, width = len(world.means), (1 + how.features) * strategy.linear
    curves, totals = np.zeros((BLOCKS, len(ends), 4)), np.zeros((how.runs, 2))
    seeds = generators(how.seed, count=2 * how.runs).reshape(how.runs, 2)

    def blocks(start: int, stop: int) -> None:
        scratch = *rules.blank(arms, width), np.ones((2, 1 + how.features)), np.zeros((3, arms))
        slopes, rng = np.zeros((2 + how.features, arms)), np.zeros((2, 1), np.uint64)
        for block in range(start, stop):
            runs = slice(how.runs * block // BLOCKS, how.runs * (block + 1) // BLOCKS)
            _play(
                strategy.packed,
                world,
                *scratch,
                slopes,
                rng,
                seeds[runs],
                curves[block],
                totals[runs],
            )

    in_threads(blocks, BLOCKS, how.runs * how.steps * arms)
    reward, regret, squared, best = curves.sum(axis=0).T / how.runs
    margin = 1.96 * np.sqrt(np.maximum(squared - regret**2, 0) / max(how.runs - 1, 1))
    lengths = np.diff(ends, prepend=0)
    return Result(
        mean_interval(totals[:, 0]),
        mean_interval(totals[:, 1]),
        float(best.sum()),
        reward / lengths,
        regret,
        margin,
        best / lengths,
    )


@kernel
def _play(
    packed: np.ndarray,
    world: World,
    seen: np.ndarray,
    linear: np.ndarray,
    context: np.ndarray,
    belief: np.ndarray,
    slopes: np.ndarray,
    rng: np.ndarray,
    seeds: np.ndarray,
    curves: np.ndarray,
    totals: np.ndarray,
) -> None:
    """`slopes` is [1 + features + 1, arms]: the constant, the weights, and last the means now."""
    knobs, arms, means = rules.unpacked(packed), len(world.means), slopes[-1]
    moving = world.drift > 0 or context.shape[1] > 1
    nature, agent, shown = rng[0], rng[1], context[:, : linear.shape[2]]
    for run in range(len(seeds)):
        nature[0], agent[0] = seeds[run, 0], seeds[run, 1]
        seen.fill(0)
        linear.fill(0)
        for arm in range(arms):
            drawn = uniform(nature) if world.bernoulli else normal(nature)
            slopes[0, arm] = drawn if math.isnan(world.means[arm]) else world.means[arm]
            for i in range(1, context.shape[1]):
                slopes[i, arm] = (
                    normal(nature) / math.sqrt(context.shape[1] - 1) / (4 if world.bernoulli else 1)
                )
        top = total = regret = 0.0
        for point in range(len(curves)):
            for step in range(point * world.stride, min((point + 1) * world.stride, world.steps)):
                if moving or step == 0:
                    top = _move(world, slopes, context[0], nature)
                rules.believe(knobs, seen, linear, shown, belief)
                arm = rules.draw(knobs, rules.epsilon_now(knobs, seen), belief, belief[2], agent)
                reward = (
                    1.0 * (uniform(nature) < means[arm])
                    if world.bernoulli
                    else means[arm] + normal(nature)
                )
                rules.learn(knobs, seen, linear, shown, arm, reward, belief[2], belief[2, arm])
                if shown.shape[1]:
                    rules.regress(knobs, linear, arm)
                total, regret = total + reward, regret + top - means[arm]
                curves[point, REWARD] += reward
                curves[point, BEST] += means[arm] == top
            curves[point, REGRET] += regret
            curves[point, REGRET_SQUARED] += regret**2
        totals[run, 0], totals[run, 1] = total, regret


@kernel
def _move(world: World, slopes: np.ndarray, context: np.ndarray, rng: np.ndarray) -> float:
    """Drifts the arms and draws a context. Returns the best mean."""
    for i in range(1, len(context)):
        context[i] = normal(rng)
    top = -np.inf
    for arm in range(slopes.shape[1]):
        if world.drift:
            moved = slopes[0, arm] + world.drift * normal(rng)
            slopes[0, arm] = min(max(moved, 0.0), 1.0) if world.bernoulli else moved
        mean = 0.0
        for i in range(len(context)):
            mean += slopes[i, arm] * context[i]
        slopes[-1, arm] = min(max(mean, 0.0), 1.0) if world.bernoulli else mean
        top = max(top, slopes[-1, arm])
    return top
