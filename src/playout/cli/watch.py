from argparse import Namespace
from collections.abc import Sequence

from playout import results
from playout.cli.arguments import Parser, Result
from playout.reporting.settings import Watching


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_run()
    parser.add_argument("--out", metavar="FILE", help="a .gif or .mp4 (RUN/replay.gif)")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_settings(Watching, "the film")


def main(args: Namespace) -> Result:
    options = {name: getattr(args, name) for name in ("out", "env", "trust", "quiet")}
    film = results.watch(args.run, **options, **args.settings)
    data = {"file": str(film.path), "frames": film.frames, "summary": film.summary}
    return Result(f"Saved {film.path}: {film.frames:,} frames. {film.summary}", lambda: data)
