from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict

from playout import api
from playout.cli.arguments import Parser, Result
from playout.games.settings import Matchplay
from playout.runs.config import Evaluation


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_run()
    parser.add_settings(Evaluation, "the episodes")
    parser.add_settings(Matchplay, "an opponent, or a controller to compare with")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_argument("--record", metavar="FILE", help="keep them in a new .npz or .csv file")


def main(args: Namespace) -> Result:
    score = api.evaluate(
        args.run,
        args.env,
        record=args.record,
        trust=args.trust,
        quiet=args.quiet,
        **args.settings,
    )
    return Result(score.report(), lambda: asdict(score))
