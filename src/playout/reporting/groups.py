"""Run folders as a report reads them. Those that differ only in their seeds are one group."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from playout.runs import curves
from playout.runs.config import Config
from playout.runs.folder import AUDIT, EVALUATION, RunFolder
from playout.runs.job import Row
from playout.runs.plan import Position


class Saved:
    def __init__(self, run: Any) -> None:
        self.run, self.folder = run, (folder := RunFolder(run))
        self.config, self.rows = folder.read_config(), folder.rows()
        self.at = folder.load(())[0] if folder.checkpoint_file.exists() else Position()
        self.evaluation, self.audit = (folder.noted(x, self.at.step) for x in (EVALUATION, AUDIT))

    @property
    def world(self) -> str | None:
        """What tells its environment, or its data, from another with the same label."""
        return self.config.environment.name or self.config.details.get("fingerprint")

    @property
    def settings(self) -> dict[str, Any]:
        """All but the seeds."""
        config, plan = self.config, self.config.plan
        limits = {"steps": plan.steps, "minutes": plan.minutes, "until": plan.until}
        inputs = {name: config.details.get(name) for name in ("model", "reward", "strategy")}
        own = {name: x for name, x in config.settings.items() if name != "seed"}
        chosen = {name: x for name, x in (limits | inputs).items() if x is not None}
        where = {"algorithm": config.algorithm, "environment": config.environment.label}
        return where | chosen | {"engine": config.setup.engine} | own


@dataclass
class Group:
    label: str
    runs: list[Saved]

    @property
    def config(self) -> Config:
        return self.runs[0].config

    @property
    def seeds(self) -> int:
        return sum(run.config.setup.seeds for run in self.runs)

    @functools.cached_property
    def rows(self) -> list[Row]:
        return [row for run in self.runs for row in run.rows]

    @functools.cached_property
    def leading(self) -> str | None:
        return curves.leading(self.rows)

    def series(self, name: str | None) -> list[curves.Series]:
        return [one for run in self.runs for one in curves.series(run.rows, name or "")]

    @property
    def evaluated(self) -> list[float] | None:
        """Each seed's score on fresh episodes, if all have one."""
        each = [run.evaluation.get("seeds", [None]) for run in self.runs]
        scores = [score for some in each for score in some]
        return None if None in scores else list(map(float, scores))


def grouped(runs: Sequence[Any]) -> list[Group]:
    """A seed that a group has already is no new evidence, so that run stands apart."""
    alike: dict[str, list[list[Saved]]] = {}
    for saved in {RunFolder(run).path.resolve(): Saved(run) for run in runs}.values():
        # Two objects of one class may differ, so runs on them are never pooled.
        key = json.dumps([saved.settings, saved.world or str(saved.folder.path)], sort_keys=True)
        seeds, groups = set(saved.config.setup.all_seeds), alike.setdefault(key, [])
        free = (g for g in groups if all(seeds.isdisjoint(x.config.setup.all_seeds) for x in g))
        if (home := next(free, None)) is None:
            groups.append([saved])
        else:
            home.append(saved)
    members = [group for groups in alike.values() for group in groups]
    names = [group[0].folder.path.resolve().name for group in members]
    return [
        Group(
            (name if names.count(name) == 1 else str(group[0].folder.path))
            + (f" and {len(group) - 1} more" if group[1:] else ""),
            group,
        )
        for name, group in zip(names, members, strict=True)
    ]
