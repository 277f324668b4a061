from argparse import Namespace
from collections.abc import Sequence

from playout import api
from playout.cli.arguments import Parser, Result
from playout.cli.train import summary
from playout.runs.plan import Plan


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_run()
    parser.add_argument("--expert", metavar="FILE", help="dagger's, if its file has moved")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_settings(Plan, "when to stop (new totals for the whole run)")


def main(args: Namespace) -> Result:
    options = {name: getattr(args, name) for name in ("env", "network", "expert", "trust", "quiet")}
    return summary(lambda: api.resume(args.run, **options, **args.settings))
