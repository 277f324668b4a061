"""The functions that users call. Each imports a framework only once it needs one."""

import functools
import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from playout import agents
from playout.errors import PlayoutError, unknown
from playout.runs.config import Config, Evaluation, Setup
from playout.runs.folder import RunFolder
from playout.runs.job import Job, Score
from playout.runs.loop import drive
from playout.runs.plan import Plan, Position
from playout.runs.progress import Progress
from playout.runs.settings import build, declared

if TYPE_CHECKING:
    from playout.control.policy import Policy
    from playout.exact.planning import Solution

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A run folder as `train` or `resume` left it. It can stand wherever a path can."""

    path: Path
    steps: int  # for each seed
    seconds: float  # that this call took
    steps_per_second: float  # without compilation and evaluation
    score: Score | None  # a short evaluation; None if that was interrupted or too slow
    reached: bool | None  # whether `until` was reached; None if it was not asked for
    network: Any = field(default=None, repr=False)  # the user's own, if it was given

    @functools.cached_property
    def policy(self) -> "Policy":
        return load(self)

    @property
    def metrics(self) -> list[dict[str, Any]]:
        return RunFolder(self).rows()

    def __fspath__(self) -> str:
        return os.fspath(self.path)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended training, and the run has been saved."""

    def __init__(self, run: Run, signal_number: int) -> None:
        super().__init__(
            f"Stopped by {signal.Signals(signal_number).name} and saved at step {run.steps:,}. "
            f"Go on with `playout resume {run.path}`."
        )
        self.run, self.signal_number = run, signal_number


def train(
    algorithm: str,
    env: Any,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    until: float | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Trains `algorithm` on `env` until the first of `steps`, `minutes` and `until` is met.

    `env` is a Gymnasium id, `file.py:Name`, `module:Name`, an instance, a class, a function that
    makes one, or a vector environment. `settings` are `seed`, `seeds`, `engine`, `workers`,
    `preset` and the algorithm's own, which `playout train ALGORITHM --help` lists.
    """
    began = time.monotonic()
    known = [*declared(Plan), *declared(Setup), *declared(agents.settings_class(algorithm))]
    for name in settings.keys() - known:
        raise unknown("setting", name, known)
    given = {name: value for name, value in settings.items() if value is not None}
    setup = build(Setup, {name: given.pop(name, None) for name in declared(Setup)})
    plan = build(Plan, {"steps": steps, "minutes": minutes, "until": until})
    if out is not None:
        RunFolder(out).require_no_run()

    from playout.agents import runs

    with runs.new_job(algorithm, env, setup, plan, given) as (job, config):
        name = f"{algorithm}-{config.environment.label}"
        folder = RunFolder.numbered(name) if out is None else RunFolder(out)
        with folder.created(config):
            return _sit(job, folder, config, Position(), None, quiet, began, given.get("network"))


def clone(demonstrations: Any, env: Any, **settings: Any) -> Run:
    """Fits a policy to `demonstrations`, and scores it in `env`. `settings` are as for `train`.

    They are a table, an npz file, a local Minari data set, a data frame or a dict of arrays.
    """
    return train("clone", env, demonstrations=demonstrations, **settings)


def resume(
    run: Folder,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    until: float | None = None,
    env: Any = None,
    network: Any = None,
    expert: Any = None,
    trust: bool = False,
    quiet: bool = False,
) -> Run:
    """Goes on from a run's last checkpoint. `steps` and `minutes` are new totals.

    `env`, `network` and `expert` are needed where they were objects, or their file has moved.
    """
    began, folder = time.monotonic(), RunFolder(run)
    network = network or getattr(run, "network", None)
    asked = build(Plan, {"steps": steps, "minutes": minutes, "until": until})
    folder.read_config()  # a folder that is no run must not gain a lock file
    with folder.locked():
        config = folder.read_config()
        at, arrays = folder.load() if folder.checkpoint_file.exists() else (Position(), None)
        plan = config.plan.extended(asked, at)
        if plan.until != config.plan.until:
            at.reached, at.evaluate_at = False, at.step
        config.plan = plan
        env = config.environment.loadable(trust) if env is None else env

        from playout.agents import runs

        with runs.resumed_job(folder, config, env, trust, network=network, expert=expert) as job:
            return _sit(job, folder, config, at, arrays, quiet, began, network)


def load(run: Folder, *, seed: int | None = None, network: Any = None, trust: bool = False) -> Any:
    """A run's Policy, that of `seed` or of the first seed, or else a saved Bandit.

    A standard policy needs none of the user's code, and so no `trust`. One with its own
    `network` loads that code by name, unless it is given again.
    """
    folder = RunFolder(run)
    config = folder.read_config()
    if config.algorithm == "bandit":
        from playout.exact.bandits.live import Bandit

        return Bandit.load(run)

    from playout.agents import runs

    seeds = config.setup.all_seeds
    if seed is not None and seed not in seeds:
        raise PlayoutError(f"{folder.path} has seeds {seeds[0]} to {seeds[-1]}, not {seed}.")
    network = network or getattr(run, "network", None)
    return runs.policies(folder, config, trust, network)[0 if seed is None else seeds.index(seed)]


def evaluate(
    policy: "Policy | Folder",
    env: Any = None,
    episodes: int = 100,
    *,
    seed: int = 0,
    sample: bool = False,
    max_steps: int | None = None,
    record: Folder | None = None,
    network: Any = None,
    trust: bool = False,
) -> Score:
    """The mean return of a policy, or of all of a run's seeds, with its 95% interval.

    A run is scored on its own environment unless `env` is given. `record` names a new .npz or .csv
    file for the episodes, as demonstrations.
    """
    from playout.agents import runs, scoring
    from playout.control.policy import Policy

    how = build(
        Evaluation, {"episodes": episodes, "seed": seed, "sample": sample, "max_steps": max_steps}
    )
    if isinstance(policy, str | os.PathLike):
        folder = RunFolder(policy)
        config = folder.read_config()
        env = config.environment.loadable(trust) if env is None else env
        policies = runs.policies(folder, config, trust, network or getattr(policy, "network", None))
        return scoring.score(policies, env, how, config.setup.workers, record)
    if env is None or not isinstance(policy, Policy):
        raise PlayoutError("Give a run's folder, or a policy from playout.load and an environment.")
    return scoring.score([policy], env, how, record=record)


def solve(
    mdp: Any,
    gamma: float | None = None,
    *,
    method: str = "auto",
    tolerance: float | None = None,
    horizon: int | None = None,
    policy: Any = None,
    log: bool = False,
    **settings: Any,
) -> "Solution":
    """The best policy and its values or, given a `policy`, that one's values, with an error bound.

    `mdp` is an MDP, a table (observed transitions if `log`), a map's file, a toy-text id or a
    textbook name. `gamma` is 0.99, or 1 with a `horizon`. `settings` are `max_iterations` and, for
    a map, `slip`, `step_reward`, `goal_reward` and `hole_reward`.
    """
    from playout.exact import planning, sources, worlds

    grid = {name: settings.pop(name) for name in declared(worlds.GridSettings) if name in settings}
    settings |= {"gamma": gamma, "method": method, "tolerance": tolerance, "horizon": horizon}
    how = build(planning.SolveSettings, settings)
    return planning.solve(sources.resolve(mdp, log, **grid), how, policy)


def _sit(
    job: Job,
    folder: RunFolder,
    config: Config,
    at: Position,
    arrays: dict[str, Any] | None,
    quiet: bool,
    began: float,
    network: Any,
) -> Run:
    """One sitting of a run: from `at` until it is finished or interrupted."""
    title = f"{config.algorithm} on {config.environment.label} -> {folder.path}"
    with Progress(title, config.plan, at, quiet) as progress:
        job.restore(
            at.step, arrays
        )  # first, so that a checkpoint that does not fit changes nothing
        folder.rewind_log(at)
        if arrays is not None:  # before the plan, which may have made `at.reached` false
            folder.save(at, arrays)
            arrays.clear()  # replay may be gigabytes
        folder.write_config(config)
        progress.update(folder.rows())
        score, caught = drive(job, folder, config.plan, at, progress)
    reached = None if config.plan.until is None else at.reached
    run = Run(
        folder.path, at.step, time.monotonic() - began, at.steps_per_second, score, reached, network
    )
    if caught:
        raise Interrupted(run, caught)
    return run
