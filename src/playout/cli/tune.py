from argparse import Namespace
from collections.abc import Sequence

from playout.cli.arguments import Parser, Result
from playout.runs.config import Setup
from playout.tuning import trainer, tune
from playout.tuning.settings import Tuning


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_argument(
        "algorithm", metavar="ALGO", help="as for train; or lm-sft, lm-dpo and so on"
    )
    parser.add_argument("env", metavar="ENV", help="as for train; or a language model's data")
    parser.add_argument(
        "--out", metavar="DIR", help="the search, which goes on there (runs/tune-ALGO-ENV)"
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_config()
    parser.add_settings(Tuning, "the search")
    if not words or words[0].startswith("-"):
        return
    kind = trainer.settings_class(words[0], words[1] if words[1:] else None)
    if words[0].startswith("lm-"):
        for name, count in ("model", None), ("reward", "+"), ("eval_data", None):
            parser.add_argument(f"--{name.replace('_', '-')}", nargs=count, help="as for lm")
            parser.settings.append(name)
    else:
        parser.add_settings(Setup, "each trial", without=["seed", "seeds"])
    parser.add_settings(kind, "held fixed, if given", without=parser.settings.copy())


def main(args: Namespace) -> Result:
    found = tune(args.algorithm, args.env, out=args.out, quiet=args.quiet, **args.settings)
    scores = {
        name: getattr(found, name)._asdict() for name in ("winner", "defaults", "improvement")
    }
    paths = {"path": str(found.path), "config": str(found.config)}
    return Result(str(found), lambda: vars(found) | scores | paths)
