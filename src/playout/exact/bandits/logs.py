"""A log of choices and rewards, and fitting a bandit to one."""

import hashlib
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from playout.errors import PlayoutError
from playout.exact.bandits.live import Bandit, Feature
from playout.runs.machine import require_memory
from playout.runs.spelling import indices
from playout.runs.tables import Table

HEADINGS = {
    "action": ["action", "arm", "item_id", "item", "choice", "variant"],
    "reward": ["reward", "click", "clicked", "converted", "conversion"],
    "propensity": ["propensity", "propensity_score", "pscore", "probability"],
}
MAX_FEATURES = 1000


class Log:
    """`headings` name the columns for action, reward and propensity, where they are unusual."""

    def __init__(
        self,
        source: Any,
        headings: dict[str, str | None],
        columns: Sequence[str],
        needs_propensity: bool,
    ) -> None:
        wanted = HEADINGS | {role: [name] for role, name in headings.items() if name}
        optional = (
            {}
            if needs_propensity or headings.get("propensity")
            else {"propensity": wanted.pop("propensity")}
        )
        self.table = table = Table(source, {name: [name] for name in columns} | wanted, optional)
        names, (self.action,) = table.names("action")
        whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names)
        self.arms: list[Any] = list(map(int, names)) if whole else names
        if "propensity" in table:
            self.reward, self.propensity = table.numbers("reward", "propensity", truths="reward")
            for row in np.flatnonzero((self.propensity <= 0) | (self.propensity > 1))[:1].tolist():
                raise table.fault(row, f"propensity is {self.propensity[row]:g}, not in (0, 1]")
        else:
            (self.reward,) = table.numbers("reward", truths="reward")
            self.propensity = np.zeros(len(table))  # unknown

    def fingerprint(self, rows: int) -> str:
        """Of the first rows' choices and rewards, whatever their order and the file's format."""
        arms = np.array([zlib.crc32(str(arm).casefold().encode()) for arm in self.arms])
        seen = np.sort(arms[self.action[:rows]] + 1j * self.reward[:rows])
        return f"{len(seen)}:{hashlib.sha256(seen.tobytes()).hexdigest()}"

    def rows_that_taught(self, bandit: Bandit) -> int:
        """How many of the first rows it was fitted to: all, some if the log has grown, or none."""
        rows = int(bandit.fitted_on.partition(":")[0] or 0)
        return rows if bandit.fitted_on == self.fingerprint(rows) else 0

    def features(self, context: Sequence[str], categories: Sequence[str]) -> list[Feature]:
        """A column that is mostly not numbers holds categories, as do those named so."""
        features: list[Feature] = []
        for column in dict.fromkeys([*context, *categories]):
            if column in categories or not self.table.is_numeric(column):
                features += [(column, name) for name in self.table.names(column)[0]]
            else:
                features.append((column, None))
            if len(features) > MAX_FEATURES:
                raise PlayoutError(f"With {column}, the context is past {MAX_FEATURES:,} features.")
        return features

    def contexts(self, features: Sequence[Feature]) -> np.ndarray:
        """[rows, features]. A category that is not among them sets no flag."""
        require_memory(32 * len(self.reward) * len(features), "The contexts", "rows or categories")
        matrix = np.zeros((len(self.reward), len(features)))
        for column, flag in dict(features).items():
            own = [i for i, feature in enumerate(features) if feature[0] == column]
            if flag is None:
                matrix[:, own[0]] = self.table.numbers(column)[0]
            else:
                names, (codes,) = self.table.names(column)
                known = indices(names, [features[i][1] for i in own], None)
                matrix[:, own] = known[codes, None] == np.arange(len(own))
        return matrix

    def teach(self, bandit: Bandit, rows: Any = slice(None)) -> Bandit:
        if bandit.strategy.needs_unit_rewards:
            for row in np.flatnonzero((self.reward < 0) | (self.reward > 1))[:1].tolist():
                complaint = bandit.strategy.reward_complaint()
                raise self.table.fault(row, f"reward is {self.reward[row]:g}, but {complaint}")
        arms = indices(self.arms, bandit.arms, "arm")[self.action]
        columns = self.contexts(bandit.features), arms, self.reward, self.propensity
        bandit._learn(*(column[rows] for column in columns))
        return bandit


def fit(
    log: Log, strategy: str | None, features: list[Feature], seed: int | None, **settings: Any
) -> Bandit:
    """The default is the kind of Thompson sampling that suits the log."""
    if strategy is None:
        in_unit = log.reward.min() >= 0 and log.reward.max() <= 1
        strategy = "linear-thompson" if features else "thompson" if in_unit else "gaussian-thompson"
    arms = sorted(log.arms)
    bandit = log.teach(Bandit(strategy, arms, features=features, seed=seed, **settings))
    bandit.fitted_on = log.fingerprint(len(log.reward))
    return bandit
