"""Writes reference.md from the settings' own declarations."""

from pathlib import Path

from playout import agents, games
from playout.auditing.settings import Auditing
from playout.cli import COMMANDS
from playout.envs.rig import Rig
from playout.exact.bandits.simulation import SimulationSettings
from playout.exact.planning import SolveSettings
from playout.exact.worlds import GridSettings
from playout.lm import settings as lm
from playout.reporting.settings import Watching
from playout.runs.config import Evaluation, Setup
from playout.runs.plan import Plan
from playout.runs.settings import declared
from playout.runs.team import Launch
from playout.tuning.settings import Tuning

FILE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Reference

Made from the source by `docs/make_reference.py`. In Python, `--num-envs` is `num_envs`.
The spaces, the hardware or a preset may change a default; `config.json` has what a run used.
"""


def spelt(value):
    if isinstance(value, tuple):
        return " ".join(map(str, value)) or "-"
    return "-" if value is None else str(value).lower()


def section(title, classes, without=()):
    """`classes` are by name. A setting has a row for each of its meanings."""
    rows = {}
    for owner, kind in classes.items():
        for name, field in declared(kind).items():
            if name not in without:
                choices = ", ".join(field.metadata["choices"])
                meaning = field.metadata["help"] + f" ({choices})" * bool(choices)
                defaults = rows.setdefault((name, meaning), {})
                defaults.setdefault(spelt(field.default), []).append(owner)
    lines = [f"## {title}", "", "| Setting | Meaning | Default |", "|---|---|---|"]
    for (name, meaning), defaults in rows.items():
        everyone = [*defaults.values()] == [list(classes)]
        shown = "; ".join(
            x + f" ({', '.join(who)})" * (not everyone) for x, who in defaults.items()
        )
        cells = (
            x.replace("<", "&lt;").replace("|", "&#124;").replace("*", "&#42;")
            for x in (meaning, shown)
        )
        lines.append(f"| `--{name.replace('_', '-')}` | {' | '.join(cells)} |")
    return "\n".join([*lines, ""])


def text():
    def plain(title, *kinds):
        merged = [section(title, {"": kind}).split("---|\n") for kind in kinds]
        return merged[0][0] + "---|\n" + "".join(rows for _, rows in merged)

    def family(title, names, home):
        return section(title, {name: home.settings_class(name) for name in names}, declared(Rig))

    commands = "".join(f"| `{name}` | {about} |\n" for name, about in COMMANDS.items())
    return "\n".join(
        [
            INTRODUCTION,
            f"| Command | Does |\n|---|---|\n{commands}",
            plain("train and resume", Plan, Setup, Launch),
            plain("Randomisation and safety, in any environment", Rig),
            family("Deep learners", agents.DEEP, agents),
            family("Imitation", agents.IMITATION, agents),
            family("Tabular learners", agents.TABULAR, agents),
            family("Games", games.METHODS, games),
            section("Language models", {name: kind for name, (kind, _) in lm.METHODS.items()}),
            plain("lm eval", lm.Judging),
            plain("lm chat", lm.Replying),
            plain("eval", Evaluation, games.settings.Matchplay),
            plain("audit", Auditing),
            plain("tune", Tuning),
            plain("watch", Watching),
            plain("solve", SolveSettings, GridSettings),
            plain("bandit simulate", SimulationSettings),
        ]
    )


if __name__ == "__main__":
    FILE.write_text(text(), "utf-8")
