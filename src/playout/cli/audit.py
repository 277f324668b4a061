from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict

from playout import api
from playout.auditing.settings import Auditing
from playout.cli.arguments import Parser, Result


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_run()
    parser.add_settings(Auditing, "the audit")
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def main(args: Namespace) -> Result:
    found = api.audit(args.run, env=args.env, trust=args.trust, quiet=args.quiet, **args.settings)
    return Result(str(found), lambda: asdict(found), int(bool(found.findings)))
