"""Curves with intervals, and maps of values, policies and paths. No display is needed."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from playout.exact.mdp import MDP
from playout.exact.worlds import MOVES
from playout.runs.files import new_file, write_file
from playout.runs.folder import RunFolder


def figure(
    title: str, panels: int = 1, width: float = 5.5, height: float = 4.2
) -> tuple[Figure, Any]:
    whole = Figure(figsize=(width * panels, height), layout="constrained")
    whole.suptitle(title, fontweight="bold", parse_math=False)
    axes = whole.subplots(1, panels, squeeze=False)[0]
    for one in axes:
        one.spines[["top", "right"]].set_visible(False)
    return whole, axes


def save(whole: Figure, out: str | None, name: str) -> Path:
    """To `out`, or else into a new folder under runs/."""
    home = Path() if out else RunFolder.numbered(name).path
    file, drawn = new_file(out, home / f"{name}.png", ".svg", ".pdf"), io.BytesIO()
    whole.savefig(drawn, format=file.suffix[1:].lower(), dpi=120)
    write_file(file, drawn.getvalue())
    return file


def curve(axes: Any, x: Any, mean: Any, margin: Any, label: str, **style: Any) -> None:
    (line,) = axes.plot(x, mean, label=label.replace("$", r"\$"), linewidth=1.5, **style)
    axes.fill_between(
        x, mean - margin, mean + margin, color=line.get_color(), alpha=0.2, linewidth=0
    )
    axes.legend(frameon=False, fontsize="small")


def runs_curve(axes: Any, runs: np.ndarray, label: str, first: int = 1) -> None:
    """The mean of [runs, points], with its 95% interval."""
    margin = 1.96 * runs.std(axis=0, ddof=1) / np.sqrt(len(runs))
    curve(axes, first + np.arange(runs.shape[1]), runs.mean(axis=0), margin, label)


def regret(simulation: Any, title: str = "Bandit strategies") -> Figure:
    whole, (left, right) = figure(title, 2)
    ranked = sorted(simulation.results.items(), key=lambda item: -item[1].regret.mean)
    for i, (name, result) in enumerate(ranked):
        style = {"color": f"C{i}", "linestyle": "-" if i < 10 else "--"}
        curve(left, simulation.steps, result.regret_curve, result.regret_margin, name, **style)
        right.plot(simulation.steps, 100 * result.best_curve, linewidth=1, **style)
    left.set(xlabel="pulls", ylabel="regret so far (95% interval)")
    right.set(xlabel="pulls", ylabel="% of runs pulling the best arm", ylim=(-2, 102))
    return whole


def value_map(
    axes: Any, mdp: MDP, values: np.ndarray | None, title: str, digits: int | None = 1
) -> None:
    """A grid coloured by `values`, and labelled unless `digits` is None. Walls are dark."""
    assert mdp.cells is not None
    shown = np.ma.masked_where(
        mdp.cells < 0, (np.zeros(len(mdp.states)) if values is None else values)[mdp.cells]
    )
    axes.set_facecolor("0.25")
    image = axes.imshow(shown, cmap="Greys" if values is None else "YlGnBu")
    edges = [np.arange(size + 1) - 0.5 for size in mdp.cells.shape]
    axes.hlines(edges[0], *edges[1][[0, -1]], color="0.8", linewidth=0.5)
    axes.vlines(edges[1], *edges[0][[0, -1]], color="0.8", linewidth=0.5)
    axes.set(title=title, xticks=[], yticks=[])
    axes.spines[:].set_visible(False)
    if values is not None and digits is None:
        axes.figure.colorbar(image, shrink=0.8)
    elif values is not None:
        for (row, column), value in np.ma.ndenumerate(shown):
            colour = "white" if image.norm(value) > 0.6 else "black"
            axes.text(column, row, f"{value:z.{digits}f}", ha="center", va="center", color=colour)


def arrows(axes: Any, mdp: MDP, chosen: np.ndarray, title: str) -> None:
    """`chosen` is bool [states, moves]."""
    value_map(axes, mdp, None, title)
    state, move = np.nonzero(chosen & mdp.legal)
    (rows, columns), (down, across) = _places(mdp)[state].T, np.array(list(MOVES.values()))[move].T
    axes.quiver(columns, rows, across, down, angles="xy", scale_units="xy", scale=2.4, width=0.006)


def path(axes: Any, mdp: MDP, states: Sequence[int], label: str, offset: float = 0.0) -> None:
    rows, columns = _places(mdp)[list(states)].T + offset
    axes.plot(columns, rows, marker="o", markersize=4, linewidth=2, label=label)
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=2)


def _places(mdp: MDP) -> np.ndarray:
    """[states, 2]: each one's row and column."""
    assert mdp.cells is not None
    return np.argwhere(mdp.cells >= 0)
