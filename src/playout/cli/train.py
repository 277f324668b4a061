from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from playout import agents, api, games
from playout.cli.arguments import Parser, Result
from playout.errors import unknown
from playout.runs.config import Setup
from playout.runs.plan import Plan
from playout.runs.sitting import Interrupted, Run
from playout.runs.team import Launch


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    homes: dict[str, Any] = dict.fromkeys(games.METHODS, games) | dict.fromkeys(
        agents.ALGORITHMS, agents
    )
    names = ", ".join(agents.ALGORITHMS | games.METHODS)
    parser.add_argument(
        "algorithm", metavar="ALGO", help=f"{names}; with --help, shows its settings"
    )
    add_training(parser)
    first = [word for word in words[:1] if not word.startswith("-")]
    for name in (first or [word for word in words if word in homes])[:1]:
        if name not in homes:
            raise unknown("algorithm", name, homes)
        title = f"{name} (the spaces or a preset may change these defaults)"
        parser.add_settings(homes[name].settings_class(name), title)


def add_training(parser: Parser) -> None:
    parser.add_argument(
        "env", metavar="ENV", help="a Gymnasium id, an MDP, a game, file.py:Name or module:Name"
    )
    parser.add_argument("--out", metavar="RUN", help="a new folder (runs/ALGO-ENV)")
    parser.add_config()
    parser.add_tracking()
    parser.add_settings(Plan, "when to stop")
    parser.add_settings(Setup, "the run")
    parser.add_settings(Launch, "several machines")


def main(args: Namespace) -> Result:
    return summary(lambda: api.train(args.algorithm, args.env, out=args.out, **args.settings))


def summary(training: Callable[[], Run]) -> Result:
    try:
        run, status = training(), 0
        lines = [f"Saved {run.path}: {run.steps:,} steps, {run.seconds:.1f} s."]
        lines.append(
            run.score.report() if run.score else f"Not scored; see `playout eval {run.path}`."
        )
        if run.reached is not None:
            more = "Not confidently at the score asked for; resume with a larger --steps."
            lines.append("It holds the score asked for." if run.reached else more)
    except Interrupted as stopped:
        run, status, lines = stopped.run, 128 + stopped.signal_number, [str(stopped)]
    figures = ("steps", "seconds", "steps_per_second", "seconds_per_step", "reached")
    data = {"run": str(run.path), **{name: getattr(run, name) for name in figures}}
    data["score"] = run.score and asdict(run.score)
    return Result("\n".join(lines), lambda: data, status)
