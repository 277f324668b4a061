from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

from playout import agents, api
from playout.cli.arguments import Parser, Result
from playout.runs.config import Setup
from playout.runs.plan import Plan


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    names = ", ".join(agents.ALGORITHMS)
    parser.add_argument(
        "algorithm", metavar="ALGO", help=f"{names}; with --help, shows its settings"
    )
    add_training(parser)
    first = [word for word in words[:1] if not word.startswith("-")]
    for name in (first or [word for word in words if word in agents.ALGORITHMS])[:1]:
        title = f"{name} (the spaces or a preset may change these defaults)"
        parser.add_settings(agents.settings_class(name), title)


def add_training(parser: Parser) -> None:
    parser.add_argument(
        "env", metavar="ENV", help="a Gymnasium id, an MDP, file.py:Name or module:Name"
    )
    parser.add_argument("--out", metavar="RUN", help="a new folder (runs/ALGO-ENV)")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_settings(Plan, "when to stop")
    parser.add_settings(Setup, "the run")


def main(args: Namespace) -> Result:
    return summary(
        lambda: api.train(args.algorithm, args.env, out=args.out, quiet=args.quiet, **args.settings)
    )


def summary(training: Callable[[], api.Run]) -> Result:
    try:
        run, status = training(), 0
        lines = [f"Saved {run.path}: {run.steps:,} steps, {run.seconds:.1f} s."]
        lines.append(f"Return: {run.score or f'not measured; see `playout eval {run.path}`'}")
        if run.reached is not None:
            more = "Not confidently at the score asked for; resume with a larger --steps."
            lines.append("It holds the score asked for." if run.reached else more)
    except api.Interrupted as stopped:
        run, status, lines = stopped.run, 128 + stopped.signal_number, [str(stopped)]
    data = asdict(replace(run, network=None))
    del data["network"]
    return Result("\n".join(lines), lambda: {"run": str(data.pop("path")), **data}, status)
