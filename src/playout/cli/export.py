from argparse import Namespace
from collections.abc import Sequence

from playout import results
from playout.cli.arguments import Parser, Result
from playout.runs.text import shown


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    parser.add_run()
    where = "an .onnx file, a table's .csv, or a language model's folder (within RUN)"
    parser.add_argument("--out", metavar="FILE", help=where)
    parser.add_argument("--seed", type=int, help="of a run with several (the first)")
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def main(args: Namespace) -> Result:
    options = {name: getattr(args, name) for name in ("out", "seed", "env", "trust", "quiet")}
    found = results.export(args.run, **options, **args.settings)
    lines = [f"Saved {found['file']}."]
    for end in ("inputs", "outputs") if "checked" in found else ():
        lines += [f"  {end[:-1]:<7}{name}: {kind}" for name, kind in found[end].items()]
    if "checked" in found:
        lines.append(f"In onnxruntime it acts as the policy does, over {found['checked']} trials.")
    return Result(shown("\n".join(lines)), lambda: found)
