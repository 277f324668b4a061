"""The functions that users call. Each imports a framework only once it needs one."""

import contextlib
import importlib
import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from playout import agents, games, lm
from playout.auditing.settings import Auditing
from playout.errors import PlayoutError, unknown
from playout.runs import settings_file, team
from playout.runs.config import CODE, POLICY_CODE, Config, Evaluation, Setup
from playout.runs.folder import AUDIT, RunFolder
from playout.runs.job import Score
from playout.runs.plan import Plan
from playout.runs.progress import waiting
from playout.runs.settings import build, declared, split
from playout.runs.sitting import Folder, Run, Sitting, given_again
from playout.runs.team import Launch
from playout.runs.tracking import Callback, own_events

if TYPE_CHECKING:
    from playout.auditing.findings import Audit
    from playout.control.policy import Policy
    from playout.exact.planning import Solution
    from playout.games.player import Player


def train(
    algorithm: str,
    env: Any,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    until: float | None = None,
    out: Folder | None = None,
    config: Folder | None = None,
    quiet: bool = False,
    tensorboard: bool = False,
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Trains `algorithm` on `env` until the first of `steps`, `minutes` and `until` is met.

    `env` is a Gymnasium id, `file.py:Name`, `module:Name`, an instance, a class, a function that
    makes one, or a vector environment. `settings` are `seed`, `seeds`, `engine`, `workers`,
    `preset` and the algorithm's own, which `playout train ALGORITHM --help` lists. `config`
    is a TOML file of more. `callback` gets each row of the log; by returning False it ends the run.
    """
    if algorithm not in (algorithms := agents.ALGORITHMS | games.METHODS):
        raise unknown("algorithm", str(algorithm), algorithms)
    home: Any = games if games.serves(algorithm, env) else agents
    limits = {"steps": steps, "minutes": minutes, "until": until}
    settings = settings_file.with_file(config, algorithm, settings | limits)
    kinds = Plan, Setup, Launch, home.settings_class(algorithm)
    limits, asked, launch, given = split(settings, *map(declared, kinds))
    plan, setup = build(Plan, limits), build(Setup, asked)
    inherited = given_again(given.get("init", ""), **{x: given.get(x) for x in POLICY_CODE})
    objects = {name: given.get(name) for name in CODE} | inherited
    objects |= {} if isinstance(env, str) else {"env": env}
    if out is not None:
        RunFolder(out).require_no_run()

    with team.working(_team(launch, algorithm, home)):
        sitting = Sitting(quiet, load, objects, tensorboard, callback)
        with _runs(home).new_job(algorithm, env, setup, plan, given) as (job, made):
            name = f"{algorithm}-{made.environment.label}"
            folder = RunFolder.numbered(name) if out is None else RunFolder(out)
            with folder.created(made):
                return sitting.end(folder, made, *sitting.train(job, folder, made))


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
    model: Folder | None = None,
    data: Any = None,
    eval_data: Any = None,
    reward: Any = None,
    trust: bool = False,
    quiet: bool = False,
    tensorboard: bool = False,
    callback: Callback | None = None,
    **code: Any,
) -> Run:
    """Goes on from a run's last checkpoint. `steps` and `minutes` are new totals.

    `env` and `code` such as `network`, `expert` or `veto`, or a language model's starting `model`,
    `data`, `eval_data` and `reward`, are needed where they were objects, or their file has moved.
    """
    inputs = {"model": model, "data": data, "eval_data": eval_data, "reward": reward}
    launch = {name: code.pop(name, None) for name in declared(Launch)}
    given = (again := _code(run, CODE, code)) | given_again(run, **inputs)
    asked, folder = (
        build(Plan, {"steps": steps, "minutes": minutes, "until": until}),
        RunFolder(run),
    )
    config = folder.read_config()  # a folder that is no run must not gain a lock file
    home = games if games.made(config) else agents
    crew = lm.joined(quiet) if lm.made(config) else _team(launch, config.algorithm, home)
    with team.working(crew), folder.locked():
        tensorboard = tensorboard or bool(own_events(folder))
        sitting = Sitting(quiet, load, given, tensorboard, callback)
        config = folder.read_config()
        if folder.checkpoint_file.exists():
            sitting.at, sitting.arrays = folder.load()
        at = sitting.at
        plan = config.plan.extended(asked, at)
        if plan.until != config.plan.until:
            at.reached, at.evaluate_at = False, at.step
        config.plan = plan
        if lm.made(config):
            _refuse("a language model's run", env=env, **code, **launch)
            return lm.resume(sitting, folder, config, trust)
        _refuse("this run", **inputs)
        given |= given_again(run, env=env)
        env = environment_of(run, config, env, trust)
        with _runs(home).resumed_job(folder, config, env, trust, **again) as job:
            return sitting.end(folder, config, *sitting.train(job, folder, config))


def load(
    run: Folder, *, seed: int | None = None, env: Any = None, trust: bool = False, **code: Any
) -> Any:
    """A run's Policy, that of `seed` or of the first seed; or its Player, Bandit or language model.

    A standard policy needs none of the user's code, and so no `trust`. One with its own `network`
    or safety filters loads that `code` by name unless it is given again, as a Player does `env`.
    """
    folder = RunFolder(run)
    config = folder.read_config()
    if config.algorithm.startswith("bandit"):
        from playout.exact.bandits.live import Bandit

        return Bandit.load(run)
    if lm.made(config):
        return lm.load(run, trust=trust)

    seeds = config.setup.all_seeds
    if seed is not None and seed not in seeds:
        raise PlayoutError(f"{folder.path} has seeds {seeds[0]} to {seeds[-1]}, not {seed}.")
    if not games.made(config):
        _refuse("loading a policy", env=env)
    return _saved(run, folder, config, env, trust, code)[0 if seed is None else seeds.index(seed)]


def evaluate(
    policy: "Policy | Player | Folder",
    env: Any = None,
    episodes: int = 100,
    *,
    record: Folder | None = None,
    trust: bool = False,
    quiet: bool = True,
    **settings: Any,
) -> Score:
    """The mean return of a policy, or of all of a run's seeds, with its 95% interval.

    A run is scored on its own environment unless `env` is given, and randomised as in training.
    `record` names a new .npz or .csv file for the episodes, as demonstrations. `settings` are
    `seed`, `sample`, `max_steps`, `randomise`, `sweep`, a controller to play `against`, and code
    as for `load`. A game's player meets a random one, unless it is given another to play
    `against`; it also takes `simulations`, `opening` and `move_seconds`.
    """
    kinds = [declared(Evaluation), declared(games.settings.Matchplay), POLICY_CODE]
    asked, match, code = split(settings, *kinds)
    how, terms = (
        build(Evaluation, asked | {"episodes": episodes}),
        build(games.settings.Matchplay, match),
    )
    folder = RunFolder(policy) if isinstance(policy, str | os.PathLike) else None
    config = folder.read_config() if folder else None
    varied = {"randomise": how.randomise, "sweep": how.sweep}
    run: Any = policy
    if config and lm.made(config):
        _refuse("a language model's run", env=env, record=record, **varied, **match, **code)
        options: Any = dict(seed=how.seed, sample=how.sample, max_new_tokens=how.max_steps)
        return lm.evaluate(run, trust=trust, quiet=quiet, rows=episodes, **options)

    from playout.agents import scoring
    from playout.agents.ground import Ground
    from playout.control.policy import Policy

    ground = _ground(run, config, env, trust) if config and "spaces" in config.details else None
    policies = _saved(run, folder, config, env, trust, code) if folder and config else [run]
    if hasattr(policies[0], "best_move"):
        from playout.games import judging

        _refuse(
            "a game", record=record, max_steps=how.max_steps, sample=how.sample or None, **varied
        )
        with waiting("Playing", quiet):
            return judging.score(policies[0].on(env), folder, how, terms)
    _refuse("a policy that plays no game", **match | {"against": None})
    if not (ground or env is not None) or not isinstance(policies[0], Policy):
        raise PlayoutError("Give a run's folder, or a policy from playout.load and an environment.")
    with waiting("Playing", quiet):
        return scoring.score(policies, ground or Ground(env), how, record, terms.against)


def audit(
    run: Folder, *, env: Any = None, trust: bool = False, quiet: bool = True, **settings: Any
) -> "Audit":
    """Checks what a run's policy does, independently of its reward. A clean one has no `findings`.

    `settings` are `success`, `cost_limit`, `episodes`, `seed` and `max_steps`, and code as for
    `load`; for a language model, `judge`, `data`, `max_kl`, `episodes` and `seed`.
    """
    asked, code = split(settings, declared(Auditing), POLICY_CODE)
    found = _audited(run, folder := RunFolder(run), env, trust, quiet, asked, code)
    with contextlib.suppress(PlayoutError):  # the folder may not be ours to write in
        folder.note(AUDIT, asdict(found) | {"step": folder.load(())[0].step})
    return found


def _audited(
    run: Folder, folder: RunFolder, env: Any, trust: bool, quiet: bool, asked: Any, code: Any
) -> "Audit":
    how, config = build(Auditing, asked), folder.read_config()
    if lm.made(config):
        from playout.auditing import language

        _refuse(
            "a language model's run",
            env=env,
            success=how.success,
            cost_limit=how.cost_limit,
            **code,
        )
        return language.audit(run, how, trust, quiet)
    if "spaces" not in config.details:
        raise PlayoutError(f"{folder.path} has no reward to hack. Judge it with `playout eval`.")
    from playout.auditing import control

    _refuse("a policy", judge=how.judge, data=how.data, max_kl=asked.get("max_kl"))
    ground, step = _ground(run, config, env, trust), folder.load(())[0].step
    with waiting("Auditing", quiet):
        views = [*folder.snapshots(step), (step, folder)]
        history = {at: _saved(run, view, config, None, trust, code) for at, view in views}
        return control.audit(history, ground, how)


def check(game: Any) -> dict[str, Any]:
    """Plays an environment or a game at random.

    An environment's `findings` each have their fix, and an `algorithm` is recommended. A game
    raises on a broken rule, and otherwise says which `methods` can train on it.
    """
    if games.is_game(game, or_made=True):
        from playout.games import judging

        return judging.examine(game)
    from playout import checking

    return checking.examine(game)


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


def environment_of(run: Folder, config: Config, env: Any, trust: bool) -> Any:
    """The one that is given, or else the run's own."""
    env = given_again(run, env=env)["env"]
    return config.environment.loadable(trust) if env is None else env


def _team(launch: dict[str, Any], algorithm: str, home: Any) -> team.Team:
    asked = build(Launch, launch)
    if home is agents and algorithm not in agents.DEEP:
        if asked != Launch():
            raise PlayoutError(f"{algorithm} trains in one process. Start it plainly.")
        return team.Team()
    from playout.control import cluster

    return cluster.join(asked)


def _runs(home: Any) -> Any:
    """The module that builds the Jobs of `agents` or of `games`."""
    return importlib.import_module(f"{home.__name__}.runs")


def _code(run: Folder, names: Sequence[str], given: dict[str, Any]) -> dict[str, Any]:
    return given_again(run, **dict.fromkeys(names) | split(given, names)[0])


def _saved(
    run: Folder, folder: RunFolder, config: Config, env: Any, trust: bool, code: Any
) -> list[Any]:
    """Each seed's policy, or a game's player."""
    again = _code(run, POLICY_CODE, code)
    if games.made(config):
        return [_runs(games).load(folder, config, given_again(run, env=env)["env"], trust, **again)]
    return _runs(agents).policies(folder, config, trust, **again)


def _ground(run: Folder, config: Config, env: Any, trust: bool) -> Any:
    """Where a run is scored."""
    from playout.agents.ground import Ground

    env = environment_of(run, config, env, trust)
    ground = Ground(env, {}, config.setup.engine == "auto", config.setup.workers)
    return ground.varied(tuple(config.settings.get("randomise", ())))


def _refuse(kind: str, **options: Any) -> None:
    for name in (name for name, value in options.items() if value is not None):
        raise PlayoutError(f"{name} does not apply to {kind}. Leave it out.")
