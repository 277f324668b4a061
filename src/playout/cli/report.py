from argparse import Namespace
from collections.abc import Sequence

from playout import results
from playout.cli.arguments import Parser, Result
from playout.runs.text import shown


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="run folders, or a folder of them")
    parser.add_argument("--out", metavar="FILE", help="(RUN/report.html; for several, report.html)")
    parser.add_argument("--no-replay", action="store_true", help="play no episode for it")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_trust()


def main(args: Namespace) -> Result:
    options = {"out": args.out, "trust": args.trust, "quiet": args.quiet}
    found = results.report(*args.runs, replay=not args.no_replay, **options)
    lines = [
        f"{label}: {one['title']}. {one['text']}"
        for label, diagnoses in found.diagnoses.items()
        for one in diagnoses
    ]
    data = {"file": str(found.path), "diagnoses": found.diagnoses, "comparisons": found.comparisons}
    return Result(shown("\n".join([*lines, f"Saved {found.path}."])), lambda: data)
