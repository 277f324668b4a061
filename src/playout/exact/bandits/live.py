"""A bandit in a running program: choose, update when the reward comes, save and load."""

import json
import math
import os
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from playout.errors import PlayoutError, unknown
from playout.exact.bandits import rules
from playout.exact.bandits.strategies import Strategy
from playout.exact.kernels import generators
from playout.runs.config import LIVE, Config, Environment, Setup
from playout.runs.folder import RunFolder
from playout.runs.plan import Plan, Position
from playout.runs.settings import build

ALGORITHM = "bandit"
DRAWS = 2000  # from the posterior, to estimate a Thompson strategy's probabilities
MAX_NUMBERS = 2**28
NO_MASK, NO_CONTEXT = np.zeros(0, bool), np.zeros((2, 0))

Feature = tuple[str, str | None]  # a column, and the category that it flags if it is no number


class Choice:
    """One decision. Log its `arm` and `probability`, and hand it to `update` with the reward."""

    __slots__ = (
        "_belief",
        "_context",
        "_epsilon",
        "_index",
        "_packed",
        "_probability",
        "_seed",
        "arm",
    )

    def __init__(
        self, bandit: "Bandit", context: np.ndarray, mask: np.ndarray, rng: np.ndarray
    ) -> None:
        self._packed, self._context = bandit.strategy.packed, context
        self._belief = np.zeros((3, len(bandit.arms)))
        self._index, self._epsilon = rules.choose(
            self._packed, bandit._seen, bandit._linear, context, mask, self._belief, rng
        )
        self._seed, self._probability = rng[0], 0.0
        self.arm = bandit.arms[self._index]

    @property
    def probability(self) -> float:
        """That this arm had of being chosen. A Thompson strategy's is estimated, when first asked.

        The real draw counts too, which keeps the estimate above 0 and its inverse unbiased.
        """
        if not self._probability:
            chance = float(self._chances(DRAWS)[self._index])
            sampled = self._packed[0] >= rules.BETA
            self._probability = min(1.0, (chance * DRAWS + 1) / (DRAWS + 1)) if sampled else chance
        return self._probability

    def _chances(self, draws: int) -> np.ndarray:
        chances, rng = np.zeros(self._belief.shape[1]), np.array([~self._seed])
        rules.probabilities(self._packed, self._epsilon, self._belief, draws, rng, chances)
        return chances

    def __repr__(self) -> str:
        return f"Choice(arm={self.arm!r}, probability={self.probability:.4g})"


class Bandit:
    """`arms` are names (text or whole numbers), or how many there are.

    A linear strategy needs `features`: how many numbers a context has, or their names.
    """

    def __init__(
        self,
        strategy: str,
        arms: int | Sequence[str | int],
        *,
        features: int | Sequence[str | Feature] = 0,
        seed: int | None = None,
        **settings: Any,
    ) -> None:
        self.strategy = Strategy(strategy, **settings)
        named = map(str, range(features)) if isinstance(features, int | np.integer) else features
        self.features: list[Feature] = [
            (f, None) if isinstance(f, str) else (f[0], f[1]) for f in named
        ]
        if self.strategy.linear != bool(self.features):
            raise PlayoutError("linucb and linear-thompson need features, and no other takes any.")
        self.arms: list[Any] = []
        self._index: dict[Any, int] = {}
        self._width = len(self.features) + self.strategy.linear  # with a constant
        self._seen, self._linear = rules.blank(0, self._width)
        self.add_arms(range(arms) if isinstance(arms, int | np.integer) else arms)
        seed = None if seed is None else build(Setup, {"seed": seed}).seed
        self._rng = generators(secrets.randbits(64) if seed is None else seed)[0]
        self._identity, self.fitted_on = secrets.token_hex(8), ""

    def __repr__(self) -> str:
        return f"Bandit({self.strategy.name!r}, {len(self.arms)} arms, {self.updates:,} updates)"

    @property
    def updates(self) -> int:
        return int(self._seen[rules.UPDATES, -1])

    @property
    def counts(self) -> dict[Any, float]:
        """Each arm's rewards so far, discounted."""
        return dict(zip(self.arms, self._seen[rules.COUNT, :-1].tolist(), strict=True))

    @property
    def means(self) -> dict[Any, float]:
        return dict(zip(self.arms, self._seen[rules.MEAN, :-1].tolist(), strict=True))

    def choose(self, context: Any = None, mask: Any = None) -> Choice:
        """`mask` is a flag for each arm, or a set of the names that may be chosen."""
        return Choice(self, self._context(context), self._mask(mask), self._rng)

    def scores(self, context: Any = None) -> dict[Any, float]:
        """What the strategy ranks arms by, such as UCB1's mean plus bonus."""
        belief = Choice(self, self._context(context), NO_MASK, self._rng.copy())._belief
        ranked = (
            belief[0] / (belief[0] + belief[1]) if self.strategy.rule == rules.BETA else belief[0]
        )
        return dict(zip(self.arms, ranked.tolist(), strict=True))

    def probabilities(
        self, context: Any = None, mask: Any = None, draws: int = DRAWS
    ) -> np.ndarray:
        """Of each of `arms` being chosen next. Asking changes no later choice."""
        return Choice(self, self._context(context), self._mask(mask), self._rng.copy())._chances(
            draws
        )

    def probabilities_in(self, contexts: Any, mask: Any = None, draws: int = DRAWS) -> np.ndarray:
        """[contexts, arms], each estimated from draws of its own."""
        rng, chances = self._rng.copy(), np.zeros((len(contexts), len(self.arms)))
        flags = self._mask(mask)
        for row, context in enumerate(contexts):
            chances[row] = Choice(self, self._context(context), flags, rng)._chances(draws)
        return chances

    def update(
        self,
        choice: Choice | str | int,
        reward: float,
        context: Any = None,
        probability: float | None = None,
    ) -> None:
        """At any time after the choice. With only an arm's name, give what was logged with it."""
        lesson = self._lesson(choice, reward, context, probability)
        rules.update(self.strategy.packed, self._seen, self._linear, *lesson, self._work, True)

    def update_many(
        self, choices: Any, rewards: Any, contexts: Any = None, probabilities: Any = None
    ) -> None:
        """In order. If any is refused, none is learned."""
        columns = [
            [None] * len(choices) if x is None else x
            for x in (choices, rewards, contexts, probabilities)
        ]
        if len(set(map(len, columns))) > 1:
            raise PlayoutError(f"There must be as many of each, not {list(map(len, columns))}.")
        lessons = [self._lesson(*row) for row in zip(*columns, strict=True)]
        if lessons:
            packed, *others = zip(*lessons, strict=True)
            self._learn(np.array([context[0, 1:] for context in packed]), *map(np.array, others))

    def _learn(
        self, contexts: np.ndarray, arms: np.ndarray, rewards: np.ndarray, chances: np.ndarray
    ) -> None:
        """From rows that are checked already. `arms` are indices, and an unknown chance is 0."""
        inputs = np.ones((len(arms), self._width))
        inputs[:, 1:] = contexts
        rows = inputs, arms, rewards, chances
        rules.update_many(self.strategy.packed, self._seen, self._linear, *rows, self._work)

    def add_arm(self, name: str | int) -> None:
        self.add_arms([name])

    def add_arms(self, names: Sequence[str | int]) -> None:
        known, total = len(self.arms), len(self.arms) + len(names)
        if not 0 < total * (8 + 2 * self._width**2) <= MAX_NUMBERS:
            raise PlayoutError(f"A bandit needs an arm, and is limited to {MAX_NUMBERS:,} numbers.")
        arms = self.arms + [name.item() if isinstance(name, np.generic) else name for name in names]
        if isinstance(names, str) or len({a for a in arms if isinstance(a, str | int)}) < total:
            raise PlayoutError("Arms need different names, each a text or a whole number.")
        seen, linear = rules.blank(total, self._width)
        seen[:, :known], seen[:, -1], linear[:known] = (
            self._seen[:, :-1],
            self._seen[:, -1],
            self._linear,
        )
        seen[rules.PREFERENCE, known:-1] = seen[rules.PREFERENCE, :known].mean() if known else 0
        self.arms, self._seen, self._linear, self._work = arms, seen, linear, np.zeros((3, total))
        self._index = {name: i for i, name in enumerate(arms)}

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a run folder. It replaces only an earlier save of this same bandit."""
        folder = RunFolder(path)
        with folder.locked():
            saved = folder.read_config().details if folder.config_file.exists() else {}
            if saved.get("identity") != self._identity:
                folder.require_no_run("Load it to go on with it")
                details = {"strategy": self.strategy.name, "features": self.features}
                details |= {"identity": self._identity, "fitted_on": self.fitted_on}
                env = Environment(LIVE, None, None)
                folder.write_config(
                    Config(ALGORITHM, env, Setup(), Plan(), self.strategy.settings, details, {})
                )
            arms = np.frombuffer(json.dumps(self.arms).encode(), np.uint8)
            arrays = {"arms": arms, "seen": self._seen, "linear": self._linear, "rng": self._rng}
            folder.save(Position(self.updates), arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Bandit":
        folder = RunFolder(path)
        config = folder.read_config()
        if config.algorithm != ALGORITHM:
            raise PlayoutError(f"{folder.path} holds a {config.algorithm} run, not a bandit.")
        arrays, details = folder.load()[1], config.details
        with folder.reading(folder.checkpoint_file):
            arms = json.loads(arrays["arms"].tobytes())
            bandit = cls(details["strategy"], arms, features=details["features"], **config.settings)
            for name in ("seen", "linear", "rng"):
                own = getattr(bandit, f"_{name}")
                own[...] = np.asarray_chkfinite(arrays[name]).reshape(own.shape)
            bandit._identity, bandit.fitted_on = details["identity"], details["fitted_on"]
        return bandit

    def _lesson(
        self, choice: Any, reward: Any, context: Any, chance: Any
    ) -> tuple[np.ndarray, int, float, float]:
        if isinstance(choice, Choice):
            weighted = self.strategy.rule in (rules.GRADIENT, rules.EXP3)
            name, features, chance = choice.arm, choice._context, weighted and choice.probability
            if features.shape[1] != self._width:
                raise PlayoutError("This choice was made by another bandit.")
        else:
            name, features = choice, self._context(context)
            if chance is not None and not 0 < chance <= 1:
                raise PlayoutError(
                    f"A choice's probability must be above 0 and at most 1: {chance}."
                )
        try:
            arm, number = self._index[name], float(reward)
        except KeyError:
            raise self._unknown(name) from None
        except (TypeError, ValueError):
            arm, number = 0, math.nan
        if not math.isfinite(number):
            raise PlayoutError(f"Give one arm and a finite reward, not {name!r} and {reward!r}.")
        if self.strategy.needs_unit_rewards and not 0 <= number <= 1:
            raise PlayoutError(f"The reward is {reward}, but {self.strategy.reward_complaint()}.")
        return features, arm, number, float(chance or 0)

    def _unknown(self, name: Any) -> PlayoutError:
        return unknown("arm", repr(name), map(repr, self.arms[:10_000]), "Add it with add_arm.")

    def _context(self, context: Any) -> np.ndarray:
        if context is None and not self._width:
            return NO_CONTEXT
        if not self._width:
            raise PlayoutError(f"{self.strategy.name} takes no context; linucb does.")
        packed = np.ones((2, self._width))
        try:
            if hasattr(context, "keys"):
                context = [
                    context[name] if flag is None else _category(context[name]) == _category(flag)
                    for name, flag in self.features
                ]
            packed[0, 1:] = np.asarray_chkfinite(context, float).reshape(self._width - 1)
        except (KeyError, TypeError, ValueError) as error:
            names = ", ".join(dict(self.features))
            raise PlayoutError(
                f"A context is {self._width - 1} finite numbers, or a dict of {names}: {error}"
            ) from None
        return packed

    def _mask(self, mask: Any) -> np.ndarray:
        if mask is None:
            return NO_MASK
        if isinstance(mask, set | frozenset):
            for name in mask - self._index.keys():
                raise self._unknown(name)
            mask = [arm in mask for arm in self.arms]
        flags = np.asarray(mask)
        if flags.shape != (len(self.arms),) or not ((flags == 0) | (flags == 1)).all():
            raise PlayoutError(f"A mask is {len(self.arms)} flags, or a set of the allowed arms.")
        if not flags.any():
            raise PlayoutError("The mask leaves no arm to choose.")
        return flags.astype(bool)


def _category(value: Any) -> str:
    """As a table's names are matched: 2.0 is 2, and case matters only in a single letter."""
    text = str(value).strip().removesuffix(".0")
    return text if len(text) == 1 else text.casefold()
