"""One HTML page about some runs. All that it needs is inside it, and it runs no script."""

import datetime
import html
import itertools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from playout import __version__
from playout.maths.comparisons import interquartile_mean, probability_of_improvement
from playout.maths.intervals import Interval, mean_interval
from playout.reporting.charts import Axis, Chart, Line
from playout.reporting.diagnoses import diagnose
from playout.reporting.groups import Group
from playout.runs.curves import LEADING

UNDRAWN = ("step", "episodes", "seed_returns", "games", "updates", "regret")


@dataclass(frozen=True)
class Report:
    path: Path
    diagnoses: dict[str, list[dict[str, str]]]  # by group
    comparisons: list[dict[str, Any]]  # one for each environment that has several groups

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        page = html.escape(self.path.read_text("utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:80vh;border:0"></iframe>'


def render(groups: list[Group], sights: Callable[[Group], Any], file: Path) -> tuple[str, Report]:
    """`sights` gives what only a run's policy can show."""
    arenas: dict[Any, list[tuple[int, Group]]] = {}
    for colour, group in enumerate(groups):
        if group.leading:
            key = group.config.environment.label, group.leading, group.runs[0].world
            arenas.setdefault(key, []).append((colour, group))
    curves = [
        (
            where,
            Chart(name, [Line.of(g.label, i, g.series(name)) for i, g in members]),
            _compared(members),
        )
        for (where, name, _), members in arenas.items()
    ]
    each = [_section(colour, group) | sights(group) for colour, group in enumerate(groups)]
    settings = [group.runs[0].settings for group in groups]
    names = dict.fromkeys(name for one in settings for name in one)
    differing = {
        name: [one.get(name) for one in settings]
        for name in names
        if len({json.dumps(one[name]) for one in settings if name in one}) > 1
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": _number,
        "short": _short,
        "plain": _plain,
        "duration": _duration,
    }
    templates.tests["finite"] = lambda x: isinstance(x, int | float) and math.isfinite(x)
    page = templates.get_template("page.html").render(
        each=each, curves=curves, differing=differing, version=__version__
    )
    found = {one["group"].label: [x._asdict() for x in one["diagnoses"]] for one in each}
    comparisons = [
        {
            "environment": where,
            "measure": compared["measure"],
            "interquartile_mean": {x["label"]: x["iqm"]._asdict() for x in compared["ranked"]},
            "improvement": [{"of": a, "over": b, **x._asdict()} for a, b, x in compared["pairs"]],
        }
        for where, _, compared in curves
        if compared
    ]
    return page, Report(file, found, comparisons)


def _compared(members: list[tuple[int, Group]]) -> dict[str, Any]:
    """By fresh episodes where all have them. A game's are against a random player, and saturate."""
    if len(members) < 2:
        return {}
    name = members[0][1].leading or ""
    scores, sign = [group.evaluated for _, group in members], 1
    alike = len({group.config.algorithm for _, group in members}) == 1
    if None not in scores and name == "return":
        measure = "return on fresh episodes"
    elif None not in scores and name in ("reward", "loss") and alike:
        first = next(iter(members[0][1].runs[0].evaluation["measures"]), "score")
        measure, sign = f"held-out {first}", -1 if first == "loss" else 1
    else:
        measure, sign = f"{name.replace('_', ' ')} in the last tenth of training", LEADING[name]
        scores = [[one.mean(0.9) for one in group.series(name)] for _, group in members]
    ranked: list[dict[str, Any]] = [
        {
            "label": group.label,
            "colour": colour,
            "scores": own,
            "iqm": interquartile_mean(own or ()),
        }
        for (colour, group), own in zip(members, scores, strict=True)
    ]
    ranked.sort(key=lambda one: -sign * one["iqm"].mean)
    pairs = list(itertools.combinations(ranked, 2))[: len(ranked) - 1 if len(ranked) > 4 else None]
    everything = [score for one in ranked for score in one["scores"]]
    room = 0.05 * (max(everything) - min(everything))
    return {
        "measure": measure,
        "ranked": ranked,
        "axis": Axis.over(min(everything) - room, max(everything) + room, 4),
        "pairs": [
            (
                a["label"],
                b["label"],
                probability_of_improvement(*(x["scores"] for x in (a, b)[::sign])),
            )
            for a, b in pairs
        ],
    }


def _section(colour: int, group: Group) -> dict[str, Any]:
    first, scores, rows = group.runs[0], group.evaluated, group.rows
    score = None
    if scores and len(scores) > 1:
        score = mean_interval(scores)
    elif scores:
        score = Interval(*(first.evaluation[name] for name in Interval._fields))
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    measures = {name: group.series(name) for name in names if name not in (*UNDRAWN, group.leading)}
    return {
        "group": group,
        "colour": colour,
        "first": first,
        "score": score,
        "diagnoses": diagnose(group),
        "regret": _regret(rows) if "regret" in names else None,
        "charts": [
            Chart(name, [Line.of(name, colour, each)], ticks=3)
            for name, each in measures.items()
            if each
        ],
    }


def _regret(rows: list[dict[str, Any]]) -> Chart:
    """Of a simulation, whose rows have each strategy's mean and interval."""
    steps: Any = [row["step"] for row in rows]
    names = sorted(rows[-1]["regret"], key=lambda name: rows[-1]["regret"][name][0])
    lines = [
        Line(name, colour, steps, [Interval(*row["regret"][name]) for row in rows])
        for colour, name in enumerate(names)
    ]
    return Chart("regret so far", lines, "pulls")


def _number(value: Any) -> str:
    if not isinstance(value, int | float) or not math.isfinite(value):
        return "\N{EN DASH}"
    text = f"{value:z,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:z.4g}"
    return text.replace("-", "\N{MINUS SIGN}", text.startswith("-"))


def _short(value: float) -> str:
    for size, letter in (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if size <= abs(value) < 1e13 and value % (size / 100) == 0:
            return _number(value / size) + letter
    return _number(value)


def _plain(value: Any) -> str:
    """A setting, or a prompt that may be a conversation."""
    if isinstance(value, list) and all(isinstance(x, dict) and "content" in x for x in value):
        return (
            "\n".join(f"{turn.get('role')}: {turn['content']}" for turn in value) or "\N{EN DASH}"
        )
    if isinstance(value, list):
        return " ".join(map(_plain, value))
    return (
        "\N{EN DASH}" if value is None else value if isinstance(value, str) else json.dumps(value)
    )


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else str(datetime.timedelta(seconds=round(seconds)))
