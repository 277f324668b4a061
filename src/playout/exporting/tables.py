"""A table's policy, or a bandit's arms, as columns."""

from typing import Any

import numpy as np

from playout.errors import PlayoutError


def of_policy(policy: Any) -> dict[str, Any]:
    """The action is the one that `act` gives, through any filter. Terminal states have no row."""
    if policy.filter and policy.filter.controller and policy.filter.controller.remembers:
        raise PlayoutError(
            "This policy's safety filter has a controller that remembers, which no table can hold. "
            "It would be unsafe without it, so use playout.load."
        )
    (states, actions), live = policy.layout.names(), np.flatnonzero(policy.legal.any(axis=1))
    columns: dict[str, Any] = {"state": [_cell(states[i]) for i in live]}
    if policy.predicts:
        return columns | {"value": policy.table[live, 0]}
    values = np.where(policy.legal, policy.table, np.nan)[live]
    taken = np.nanargmax(values, axis=1)
    if policy.filter:
        seen, first = policy.layout.observations(), policy.spaces.actions.parts[0].start.item()
        taken = np.array([np.ravel(policy.act(seen[i]))[0] - first for i in live])
    columns["action"] = [_cell(actions[i]) for i in taken]
    columns["value"] = values[np.arange(len(live)), taken]
    each = np.where(np.isnan(values), None, values).T.tolist()  # type: ignore[call-overload]
    return columns | {f"value of {name}": x for name, x in zip(actions, each, strict=True)}


def of_bandit(bandit: Any) -> dict[str, Any]:
    if bandit.features:
        raise PlayoutError("This bandit's choice depends on a context. Use playout.load.")
    columns = {"arm": list(map(str, bandit.arms)), "probability": bandit.probabilities()}
    return columns | {"count": list(bandit.counts.values()), "mean": list(bandit.means.values())}


def _cell(name: Any) -> str:
    return str(name.tolist() if isinstance(name, np.ndarray) else name)
