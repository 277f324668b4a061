import textwrap
from argparse import Namespace
from collections.abc import Sequence

from playout import agents, demos, games
from playout.cli.arguments import Parser, Result
from playout.envs import applications
from playout.exact.names import PROBLEMS
from playout.lm.settings import METHODS


def add_arguments(parser: Parser, words: Sequence[str]) -> None:
    pass


def main(args: Namespace) -> Result:
    import gymnasium

    from playout.envs.sources import MINATAR, TWINS
    from playout.exact.bandits.strategies import STRATEGIES

    algorithms = {**agents.ALGORITHMS, **games.METHODS} | agents.ALGORITHMS
    presets = sorted({env for name in algorithms for env in agents.presets(name)})
    sections = {
        "games": ("Games", [*games.NAMES, *(f"{name}/NAME" for name in games.LIBRARIES)]),
        "applications": ("Applications", list(applications.NAMES)),
        "lm": ("Methods for language models", list(METHODS)),
        "strategies": ("Bandit strategies", list(STRATEGIES)),
        "demos": ("Demos", list(demos.DEMOS)),
        "mdps": ("Textbook MDPs, to solve or train on", list(PROBLEMS)),
        "compiled": ("Environments with a compiled twin", list(TWINS)),
        "pixels": ("Pixels, with the minatar and atari extras", [*MINATAR, "ALE/*-v5"]),
        "presets": ("With tuned presets", presets),
        "gymnasium": ("All of Gymnasium's ids", sorted(gymnasium.registry)),
    }
    lines = ["Algorithms", *(f"  {name:<22}{about[-1]}" for name, about in algorithms.items())]
    for title, names in sections.values():
        wrapped = textwrap.wrap(", ".join(names), 96, break_on_hyphens=False)
        lines += ["", title, *(f"  {line}" for line in wrapped)]
    data = {"algorithms": list(algorithms)} | {key: names for key, (_, names) in sections.items()}
    return Result("\n".join(lines), lambda: data)
