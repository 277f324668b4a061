import shlex
from argparse import Namespace
from collections.abc import Sequence

from playout import api
from playout.auditing.findings import Audit, Finding
from playout.cli.arguments import Parser, Result


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument("env", metavar="ENV", help="an environment or a game, as for train")


def main(args: Namespace) -> Result:
    found = api.check(args.env)
    if "game" in found:
        lines = [
            f"{found['game']} broke no rule in random play.",
            f"{found['players']} player(s), {found['actions']:,} actions, observations of shape "
            f"{found['shape']}, about {found['length']:.0f} moves a game.",
            f"It can train with: {', '.join(found['methods'])}.",
        ]
        return Result("\n".join(lines), lambda: found)
    audit = Audit([Finding(**x) for x in found["findings"]], found["passed"], found["unchecked"])
    lines = [
        f"{found['env']}: {found['steps']:,} random steps, {found['episodes']:,} whole episodes.",
        str(audit),
        f"Recommended: playout train {found['algorithm']} {shlex.quote(args.env)}",
        found["why"],
    ]
    return Result("\n".join(lines), lambda: found, int(bool(audit.findings)))
