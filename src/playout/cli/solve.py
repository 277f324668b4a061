from argparse import Namespace
from collections.abc import Sequence

from playout import api
from playout.cli.arguments import Parser, Result
from playout.exact.planning import SolveSettings
from playout.exact.worlds import LEGEND, GridSettings


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    kinds = "a table, a map (.txt), a toy-text id, a name from `playout list`, or file.py:Name"
    parser.add_argument("mdp", metavar="MDP", help=kinds)
    parser.add_argument("--log", action="store_true", help="the rows are observed transitions")
    parser.add_argument("--policy", metavar="random|FILE", help="evaluate this policy instead")
    parser.add_argument("--out", metavar="FILE", help="save every state's value and action as CSV")
    parser.add_settings(SolveSettings, "solving")
    parser.add_settings(GridSettings, f"a map ({LEGEND})")


def main(args: Namespace) -> Result:
    solution = api.solve(args.mdp, policy=args.policy, log=args.log, **args.settings)
    if args.out:
        solution.to_csv(args.out)
    return Result(str(solution), solution.to_json, 0 if solution.converged else 1)
