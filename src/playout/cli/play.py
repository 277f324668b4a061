from argparse import Namespace
from collections.abc import Sequence

from playout import api
from playout.cli.arguments import Parser, Result
from playout.errors import PlayoutError


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument("run", metavar="RUN", help="a game's run folder")
    parser.add_argument("--seat", type=int, default=0, metavar="N", help="yours; 0 moves first (0)")
    parser.add_argument("--simulations", type=int, metavar="N", help="a move; fewer play worse")
    parser.add_argument("--seed", type=int, metavar="N", help="repeats the dice and the cards")
    parser.add_argument("--env", help="file.py:Name, if the game's file has moved")
    parser.add_trust()


def main(args: Namespace) -> Result:
    from playout.games.player import Player
    from playout.games.terminal import Bout

    player = api.load(args.run, env=args.env, trust=args.trust)
    if not isinstance(player, Player):
        raise PlayoutError(f"{args.run} is not a game's run, so there is nobody to play.")
    game = Bout(player, args.seat, args.simulations, args.seed and abs(args.seed)).run()
    return Result(game["result"], lambda: game)
