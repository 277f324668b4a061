"""Trains one trial of any kind of run, and scores it so that more is better."""

from typing import Any

import numpy as np

from playout import agents, api, games, lm
from playout.errors import PlayoutError, unknown
from playout.lm.settings import METHODS, PREFIX
from playout.runs import curves
from playout.runs.folder import RunFolder
from playout.runs.sitting import Run

SPEED = 0.05  # the weight of the mean return in training, which parts trials that end alike


def settings_class(algorithm: str, env: Any = None) -> Any:
    known = [*agents.ALGORITHMS, *games.METHODS, *(PREFIX + name for name in METHODS)]
    if algorithm not in known:
        raise unknown("algorithm", str(algorithm), known)
    if algorithm.startswith(PREFIX):
        return METHODS[algorithm.removeprefix(PREFIX)][0]
    kind = (games if games.serves(algorithm, env) else agents).settings_class(algorithm)
    if hasattr(kind, "policy"):
        raise PlayoutError(
            f"{algorithm} predicts a given policy's values, so has no score to raise."
        )
    return kind


def train(algorithm: str, env: Any, **settings: Any) -> Run:
    if not algorithm.startswith(PREFIX):
        return api.train(algorithm, env, quiet=True, **settings)
    if not settings.get("model"):
        raise PlayoutError(f"{algorithm} needs --model.")
    return lm.train(algorithm.removeprefix(PREFIX), data=env, quiet=True, **settings)


def scores(run: Run) -> tuple[str, list[float]]:
    """What is measured, and each seed's."""
    config, rows = RunFolder(run).read_config(), run.metrics
    if lm.made(config):
        if run.score is None:
            raise PlayoutError("Tuning needs rows to hold out. Give more data, or --eval-data.")
        name = next(iter(run.score.measures))
        return ("minus loss", [-run.score.mean]) if name == "loss" else (name, [run.score.mean])
    name = curves.leading(rows) or "return"
    if games.made(config) and name != "return":  # a score against a random player saturates
        sign = curves.LEADING[name]
        return "minus " * (sign < 0) + name, [sign * curves.series(rows, name)[0].mean(0.9)]
    return "return", list((run.score or api.evaluate(run, episodes=10)).seeds)


def objective(run: Run) -> float:
    (name, (score,)), each = scores(run), curves.series(run.metrics, "return")
    if name != "return" or not each:
        return score
    return (1 - SPEED) * score + SPEED * float(np.mean(each[0].values))
