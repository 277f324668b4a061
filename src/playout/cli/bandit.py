from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from playout import bandit
from playout.cli.arguments import Parser, Result, number
from playout.errors import unknown
from playout.exact.bandits.simulation import SimulationSettings
from playout.runs.folder import RunFolder
from playout.runs.text import columns_text

TASKS = ("simulate", "fit", "evaluate")
COLUMNS = ("action", "reward", "propensity", "context", "categories")
STRATEGY = "from `playout list`, with any settings: epsilon-greedy:epsilon=0.01,discount=0.99"


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument("task", metavar="|".join(TASKS), help="each has its own --help")
    task = words[0] if words else "--help"
    if task not in TASKS and not task.startswith("-"):
        raise unknown("task", task, TASKS)
    if task == "simulate":
        arms = "the arms' means, or how many to draw for each run (10)"
        parser.add_argument("--arms", nargs="+", type=number, default=[10], metavar="N", help=arms)
        parser.add_argument("--strategies", nargs="+", metavar="NAME", help=STRATEGY)
        parser.add_argument(
            "--out", metavar="FILE", help="the regret curves (runs/regret/regret.png)"
        )
        parser.add_settings(SimulationSettings, "the simulation")
    elif task in TASKS:
        parser.add_argument("log", metavar="LOG", help="a table with a row for each decision")
        for role in COLUMNS[:3]:
            parser.add_argument(f"--{role}", metavar="COLUMN", help=f"if not headed {role}")
        many = {"nargs": "+", "default": (), "metavar": "COLUMN"}
        parser.add_argument("--context", help="what describes a decision", **many)  # type: ignore[arg-type]
        parser.add_argument("--categories", help="the same, where numbers are labels", **many)  # type: ignore[arg-type]
    if task == "fit":
        parser.add_argument("--strategy", metavar="NAME", help=STRATEGY)
        parser.add_argument("--seed", type=int, default=0, help="of its later choices")
        parser.add_argument("--out", metavar="RUN", help="a new folder (runs/bandit-LOG)")
    elif task == "evaluate":
        policies = "uniform (the default), arm:NAME, column:NAME, or a fitted bandit's folder"
        parser.add_argument("--policy", default="uniform", help=policies)
        parser.add_argument("--arms", type=int, help="that uniform is over, if the log lacks some")


def main(args: Namespace) -> Result:
    if args.task == "simulate":
        return _simulate(args)
    columns = {name: getattr(args, name) for name in COLUMNS}
    if args.task == "evaluate":
        estimates = bandit.evaluate(args.log, args.policy, arms=args.arms, **columns)
        return Result(str(estimates), estimates.to_json)
    fitted = bandit.fit(args.log, args.strategy, seed=args.seed, **columns)
    out = args.out or RunFolder.numbered(f"bandit-{Path(args.log).stem}").path
    fitted.save(out)
    counts, means = fitted.counts, fitted.means
    rows = [
        [arm, f"{counts[arm]:,.0f}", f"{means[arm]:.5g}"]
        for arm in sorted(means, key=means.__getitem__)[::-1]
    ]
    text = columns_text(["arm", "rows", "mean reward"], rows, right=(1, 2))
    data = {"run": str(out), "strategy": fitted.strategy.name, "counts": counts, "means": means}
    return Result(f"{text}\nSaved {out}: {fitted}", lambda: data)


def _simulate(args: Namespace) -> Result:
    from playout.reporting import plots

    arms = args.arms[0] if len(args.arms) == 1 and isinstance(args.arms[0], int) else args.arms
    simulation = bandit.simulate(arms, args.strategies, **args.settings)
    picture = plots.save(plots.regret(simulation), args.out, "regret")
    if not args.out:  # the folder is its own, and `report` can read it
        simulation.save(picture.parent, {"arms": arms, **args.settings})
    data = {"strategies": simulation.to_json(), "picture": str(picture)}
    return Result(f"{simulation}\nRegret curves: {picture}", lambda: data)
