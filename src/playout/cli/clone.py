from argparse import Namespace
from collections.abc import Sequence

from playout import agents, api
from playout.cli.arguments import Parser, Result
from playout.cli.train import add_training, summary


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument(
        "source", metavar="DEMONSTRATIONS", help="a table, an npz file or a local Minari data set"
    )
    add_training(parser)
    title = "the policy (the spaces may change these defaults)"
    parser.add_settings(agents.settings_class("clone"), title, without="demonstrations")


def main(args: Namespace) -> Result:
    return summary(
        lambda: api.clone(args.source, args.env, out=args.out, quiet=args.quiet, **args.settings)
    )
