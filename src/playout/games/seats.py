"""Advantages for players who take turns: a move's sequel is the same seat's next move."""

from typing import Any

import numpy as np

from playout.exact.kernels import kernel
from playout.games.replay import Rows

NOBODY = -1
LESSON = ("observation", "legal", "mover", "action", "log_prob", "value")


def nobody_waiting(path: Rows) -> Rows:
    players = path["reward"].shape[-1]
    blank = {name: np.zeros((players, *x.shape[1:]), x.dtype) for name, x in path.items()}
    return blank | {"mover": blank["mover"] + NOBODY}


def rarity(observations: np.ndarray) -> np.ndarray:
    """Weights of mean 1 that favour what was seldom seen, since an adversary will look there."""
    flat = observations.reshape(len(observations), -1).astype(np.float32)
    marks = np.einsum("ij,j->i", flat, np.random.default_rng(0).random(flat.shape[1], np.float32))
    _, kind, counts = np.unique(marks, return_inverse=True, return_counts=True)
    weights = 1 / np.sqrt(counts[kind] + 3, dtype=np.float32)
    return weights / weights.mean()


def advantages(waiting: Rows, path: Rows, gamma: float, decay: float) -> tuple[Rows, Rows]:
    """GAE for every move whose sequel is known, flat; and the moves that still wait for theirs.

    `path` is [time, tables, ...] and `waiting` [players, tables, ...], a seat's last move with its
    rewards since. Dropping those instead would favour the moves that end a game.
    """
    whole = {name: np.concatenate([waiting[name], x]) for name, x in path.items()}
    players, tables = waiting["mover"].shape
    advantage = np.full(whole["mover"].shape, np.nan, np.float32)
    last, owed = np.full((players, tables), NOBODY), np.zeros((players, tables), np.float32)
    facts = tuple(whole[name] for name in ("mover", "value", "reward", "ended", "rest"))
    _sweep(facts, gamma, decay, advantage, last, owed)

    times, columns = np.nonzero(~np.isnan(advantage))
    places = times * tables + columns
    done = {k: whole[k].reshape(-1, *whole[k].shape[2:]).take(places, axis=0) for k in LESSON}
    left = {name: x[last, np.arange(tables)] for name, x in whole.items()}
    left["mover"][last == NOBODY], left["ended"][:], left["rest"][:] = NOBODY, False, 0
    left["reward"] = owed[:, :, None] * np.eye(players, dtype=np.float32)[:, None]
    return done | {"advantage": advantage.take(places), "table": columns}, left


@kernel
def _sweep(facts: Any, gamma: float, decay: float, advantage: Any, last: Any, owed: Any) -> None:
    mover, value, reward, ended, rest = facts
    for table in range(mover.shape[1]):
        for seat in range(len(last)):
            known, earned, next_value, next_advantage = False, 0.0, 0.0, 0.0
            for t in range(len(mover) - 1, -1, -1):
                if ended[t, table]:
                    known, earned, next_value, next_advantage = True, 0.0, rest[t, table, seat], 0.0
                earned += reward[t, table, seat]
                if mover[t, table] != seat:
                    continue
                if known:
                    error = earned + gamma * next_value - value[t, table]
                    next_advantage = advantage[t, table] = error + gamma * decay * next_advantage
                else:
                    last[seat, table], owed[seat, table] = t, earned
                known, earned, next_value = True, 0.0, value[t, table]
