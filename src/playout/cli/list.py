import textwrap
from argparse import Namespace
from collections.abc import Sequence

from playout import agents
from playout.cli.arguments import Parser, Result


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    pass


def main(args: Namespace) -> Result:
    import gymnasium

    from playout.envs.classic import TWINS

    environments = {
        "compiled": list(TWINS),
        "presets": sorted({env for name in agents.ALGORITHMS for env in agents.presets(name)}),
        "gymnasium": sorted(gymnasium.registry),
    }
    titles = ("Environments that run compiled", "With tuned presets", "All of Gymnasium's ids")
    lines = [
        "Algorithms",
        *(f"  {name:<20}{text}" for name, (_, text) in agents.ALGORITHMS.items()),
    ]
    for title, names in zip(titles, environments.values(), strict=True):
        wrapped = textwrap.wrap(", ".join(names), 96, break_on_hyphens=False)
        lines += ["", title, *(f"  {line}" for line in wrapped)]
    return Result("\n".join(lines), {"algorithms": list(agents.ALGORITHMS), **environments})
