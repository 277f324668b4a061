"""Decision tables and logs of transitions, as arguments for `MDP.from_outcomes`."""

from typing import Any

import numpy as np

from playout.errors import PlayoutError
from playout.runs.spelling import indices
from playout.runs.tables import MissingColumn, Table

LOG = {"state": ["state"], "action": ["action"], "next_state": ["next_state"], "reward": ["reward"]}
PROBABILITY = {"probability": ["probability", "prob", "p"]}
TERMINAL = {
    "terminal": ["terminal", "terminated", "is_terminal"],
    "done": ["done"],
    "truncated": ["truncated"],
}
NAMES_SHOWN = 5


def read_rows(source: Any, log: bool) -> Table:
    try:
        return Table(source, LOG if log else LOG | PROBABILITY, TERMINAL)
    except MissingColumn as error:
        if error.role != "probability":
            raise
        raise PlayoutError(
            f"{error} If its rows are transitions that were observed, use --log (MDP.from_log)."
        ) from None


def listed(rows: Table, any_case: bool) -> dict[str, Any]:
    states, (state, successor) = rows.names("state", "next_state", any_case=any_case)
    actions, (action,) = rows.names("action", any_case=any_case)
    if "probability" in rows:
        chance, reward = rows.numbers("probability", "reward")
    else:
        chance, (reward,) = np.ones(len(rows)), rows.numbers("reward")
    terminal = rows.flags("terminal")
    if "terminal" not in rows:
        terminal = rows.flags("done") & ~rows.flags("truncated")
    # A misspelt state would also be one of these, so the reader of the answer is told of them.
    reached, left = (
        np.bincount(x, minlength=len(states)) > 0 for x in (successor[~terminal], state)
    )
    dead_ends = np.flatnonzero(reached & ~left)
    shown = ", ".join(repr(states[i]) for i in dead_ends[:NAMES_SHOWN])
    more = f" and {len(dead_ends) - NAMES_SHOWN:,} more" * (len(dead_ends) > NAMES_SHOWN)
    notes = [f"Terminal, having no rows of their own: {shown}{more}."] if shown else []
    if any_case and rows.merged:
        notes.append(f"Read as the same name: {', '.join(rows.merged[:NAMES_SHOWN])}.")
    if "done" in rows and "terminal" not in rows and "truncated" not in rows:
        notes.append(
            "Every `done` is taken as a real ending. Mark time limits in a `truncated` column."
        )
    columns = [state, action, successor, chance, reward, terminal]
    return {"states": states, "actions": actions, "columns": columns, "notes": tuple(notes)}


def estimated(rows: Table) -> dict[str, Any]:
    """Each observed row is an equally likely outcome of its state and action."""
    model = listed(rows, any_case=True)
    state, action = model["columns"][:2]
    keys = state.astype(np.int64) * len(model["actions"]) + action
    _, pair, seen = np.unique(keys, return_inverse=True, return_counts=True)
    model["columns"][3] = 1 / seen[pair]
    rarest = np.argmin(seen[pair])
    model["notes"] += (
        f"The model is estimated from {len(rows):,} rows, and the error bound is for that model. "
        f"Actions never tried in a state count as illegal there. The least evidence is "
        f"{seen.min():,} row(s), for {model['actions'][action[rarest]]!r} in "
        f"{model['states'][state[rarest]]!r}.",
    )
    return model


def read_policy(source: Any, states: Any, actions: Any) -> np.ndarray:
    """A table of state, action [, probability], such as `solve` writes -> [states, actions]."""
    rows = Table(
        source, {"state": ["state"], "action": ["action"]}, PROBABILITY | {"later": ["action_2"]}
    )
    if "later" in rows:
        raise PlayoutError(
            f"{rows.label} is a plan for several steps; a policy has one action column."
        )
    rows.keep(rows.columns["action"].is_not_null())  # terminal states have none
    at = []
    for role, known in ("state", states), ("action", actions):
        names, (codes,) = rows.names(role, any_case=False)
        at.append(indices(names, known, role)[codes])
    chances = np.zeros((len(states), len(actions)))
    np.add.at(chances, tuple(at), rows.numbers("probability")[0] if "probability" in rows else 1)
    return chances
