"""The functions that users call. Each imports a framework only once it needs one."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from playout import agents, games, lm
from playout.errors import PlayoutError, unknown
from playout.runs.config import Evaluation, Setup
from playout.runs.folder import RunFolder
from playout.runs.job import Score
from playout.runs.plan import Plan
from playout.runs.progress import waiting
from playout.runs.settings import build, declared
from playout.runs.sitting import Folder, Run, Sitting, given_again

if TYPE_CHECKING:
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
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Trains `algorithm` on `env` until the first of `steps`, `minutes` and `until` is met.

    `env` is a Gymnasium id, `file.py:Name`, `module:Name`, an instance, a class, a function that
    makes one, or a vector environment. `settings` are `seed`, `seeds`, `engine`, `workers`,
    `preset` and the algorithm's own, which `playout train ALGORITHM --help` lists.
    """
    if algorithm not in (algorithms := agents.ALGORITHMS | games.METHODS):
        raise unknown("algorithm", str(algorithm), algorithms)
    home: Any = games if games.serves(algorithm, env) else agents
    sitting = Sitting(quiet, load, {"network": settings.get("network")})
    if home is games and not isinstance(env, str):
        sitting.given["env"] = env
    known = [*declared(Plan), *declared(Setup), *declared(home.settings_class(algorithm))]
    for name in settings.keys() - known:
        raise unknown("setting", name, known)
    given = {name: value for name, value in settings.items() if value is not None}
    setup = build(Setup, {name: given.pop(name, None) for name in declared(Setup)})
    plan = build(Plan, {"steps": steps, "minutes": minutes, "until": until})
    if out is not None:
        RunFolder(out).require_no_run()

    with _runs(home).new_job(algorithm, env, setup, plan, given) as (job, config):
        name = f"{algorithm}-{config.environment.label}"
        folder = RunFolder.numbered(name) if out is None else RunFolder(out)
        with folder.created(config):
            return sitting.end(folder, config, *sitting.train(job, folder, config))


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
    model: Folder | None = None,
    data: Any = None,
    eval_data: Any = None,
    reward: Any = None,
    trust: bool = False,
    quiet: bool = False,
) -> Run:
    """Goes on from a run's last checkpoint. `steps` and `minutes` are new totals.

    `env`, `network` and `expert`, or a language model's starting `model`, `data`, `eval_data` and
    `reward`, are needed where they were objects, or their file has moved.
    """
    inputs = {"model": model, "data": data, "eval_data": eval_data, "reward": reward}
    given = given_again(run, network=network, **inputs)
    sitting, folder = Sitting(quiet, load, given), RunFolder(run)
    asked = build(Plan, {"steps": steps, "minutes": minutes, "until": until})
    folder.read_config()  # a folder that is no run must not gain a lock file
    with folder.locked():
        config = folder.read_config()
        if folder.checkpoint_file.exists():
            sitting.at, sitting.arrays = folder.load()
        at = sitting.at
        plan = config.plan.extended(asked, at)
        if plan.until != config.plan.until:
            at.reached, at.evaluate_at = False, at.step
        config.plan = plan
        if lm.made(config):
            _refuse("a language model's run", env=env, network=network, expert=expert)
            return lm.resume(sitting, folder, config, trust)
        _refuse("this run", **inputs)
        given |= given_again(run, env=env)
        env = config.environment.loadable(trust) if given["env"] is None else given["env"]
        runs = _runs(games if games.made(config) else agents)
        again = {"network": given["network"], "expert": expert}
        with runs.resumed_job(folder, config, env, trust, **again) as job:
            return sitting.end(folder, config, *sitting.train(job, folder, config))


def load(
    run: Folder,
    *,
    seed: int | None = None,
    network: Any = None,
    env: Any = None,
    trust: bool = False,
) -> Any:
    """A run's Policy, that of `seed` or of the first seed; or its Player, Bandit or language model.

    A standard policy needs none of the user's code, and so no `trust`. One with its own
    `network` loads that code by name, unless it is given again, as a Player does its game, `env`.
    """
    folder = RunFolder(run)
    config = folder.read_config()
    if config.algorithm == "bandit":
        from playout.exact.bandits.live import Bandit

        return Bandit.load(run)
    if lm.made(config):
        return lm.load(run, trust=trust)

    seeds = config.setup.all_seeds
    if seed is not None and seed not in seeds:
        raise PlayoutError(f"{folder.path} has seeds {seeds[0]} to {seeds[-1]}, not {seed}.")
    if games.made(config):
        _refuse("a game's run", network=network)
        return _runs(games).load(folder, config, given_again(run, env=env)["env"], trust)
    _refuse("loading a policy", env=env)
    policies = _runs(agents).policies(folder, config, trust, **given_again(run, network=network))
    return policies[0 if seed is None else seeds.index(seed)]


def evaluate(
    policy: "Policy | Player | Folder",
    env: Any = None,
    episodes: int = 100,
    *,
    seed: int = 0,
    sample: bool = False,
    max_steps: int | None = None,
    record: Folder | None = None,
    network: Any = None,
    trust: bool = False,
    quiet: bool = True,
    **match: Any,
) -> Score:
    """The mean return of a policy, or of all of a run's seeds, with its 95% interval.

    A run is scored on its own environment unless `env` is given. `record` names a new .npz or .csv
    file for the episodes, as demonstrations. A game's player meets a random one, unless `match`
    says `against`; it also takes `simulations`, `opening` and `move_seconds`.
    """
    how = build(
        Evaluation, {"episodes": episodes, "seed": seed, "sample": sample, "max_steps": max_steps}
    )
    terms = build(games.settings.Matchplay, match)
    folder = RunFolder(policy) if isinstance(policy, str | os.PathLike) else None
    config = folder.read_config() if folder else None
    run: Any = policy
    if config and lm.made(config):
        _refuse("a language model's run", env=env, network=network, record=record, **match)
        options: Any = {
            "rows": episodes,
            "seed": seed,
            "sample": sample,
            "max_new_tokens": max_steps,
        }
        return lm.evaluate(run, trust=trust, quiet=quiet, **options)

    from playout.agents import scoring
    from playout.control.policy import Policy

    plays = config and games.made(config)
    subject = load(run, env=env, network=network, trust=trust) if plays else run
    if hasattr(subject, "best_move"):
        from playout.games import judging

        _refuse("a game", record=record, max_steps=max_steps, sample=sample or None)
        with waiting("Playing", quiet):
            return judging.score(subject.on(env), folder, how, terms)
    _refuse("a policy that plays no game", **match)
    policies = [subject]
    if config:
        env = given_again(run, env=env)["env"]
        env = config.environment.loadable(trust) if env is None else env
    if config and not plays:
        network = given_again(run, network=network)["network"]
        policies = _runs(agents).policies(folder, config, trust, network)
    if env is None or not isinstance(policies[0], Policy):
        raise PlayoutError("Give a run's folder, or a policy from playout.load and an environment.")
    with waiting("Playing", quiet):
        return scoring.score(policies, env, how, config.setup.workers if config else None, record)


def check(game: Any) -> dict[str, Any]:
    """Plays a game at random, raises on a broken rule, and says which methods can train on it."""
    from playout.games import judging

    return judging.examine(game)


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


def _runs(home: Any) -> Any:
    """The module that builds the Jobs of `agents` or of `games`."""
    return importlib.import_module(f"{home.__name__}.runs")


def _refuse(kind: str, **options: Any) -> None:
    for name in (name for name, value in options.items() if value is not None):
        raise PlayoutError(f"{name} does not apply to {kind}. Leave it out.")
