from argparse import Namespace
from collections.abc import Sequence

from playout import agents, api, games
from playout.cli.arguments import Parser, Result
from playout.cli.train import add_training, summary


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument(
        "source",
        metavar="DEMONSTRATIONS",
        help="a table, npz or Minari data; a game's moves, PGN or SGF",
    )
    add_training(parser)
    title = "the policy (the spaces may change these defaults)"
    parser.add_settings(agents.settings_class("clone"), title, without=["demonstrations"])
    others = ["demonstrations", *parser.settings]
    parser.add_settings(games.settings_class("clone"), "a game's network", without=others)


def main(args: Namespace) -> Result:
    return summary(lambda: api.clone(args.source, args.env, out=args.out, **args.settings))
