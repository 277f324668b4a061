from argparse import Namespace
from collections.abc import Sequence

from playout import demos
from playout.cli.arguments import Parser, Result


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument("name", metavar="NAME", help=", ".join(demos.DEMOS))
    parser.add_argument("--out", metavar="FILE", help="the picture (runs/NAME/NAME.png)")


def main(args: Namespace) -> Result:
    from playout.reporting import plots

    demo = demos.run(args.name)
    picture = plots.save(demo.figure, args.out, args.name)
    return Result(
        f"{demo.text}\nPicture: {picture}", lambda: {**demo.results, "picture": str(picture)}
    )
