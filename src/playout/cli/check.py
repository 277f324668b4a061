from argparse import Namespace
from collections.abc import Sequence

from playout import api
from playout.cli.arguments import Parser, Result


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument("game", metavar="GAME", help="file.py:Name, module:Name or a built-in one")


def main(args: Namespace) -> Result:
    found = api.check(args.game)
    lines = [
        f"{found['game']} broke no rule in random play.",
        f"{found['players']} player(s), {found['actions']:,} actions, observations of shape "
        f"{found['shape']}, about {found['length']:.0f} moves a game.",
        f"It can train with: {', '.join(found['methods'])}.",
    ]
    return Result("\n".join(lines), lambda: found)
