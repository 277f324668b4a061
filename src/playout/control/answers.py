"""Checks what a user's function or file gives in the environment's own terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from playout.envs.actions import Actions
from playout.envs.parts import Part
from playout.errors import PlayoutError, where_defined

SLACK = 1e-4  # of a control's range, by which rounding may have put it out of bounds


def raw_actions(
    actions: Actions, answers: Sequence[Any], role: str, function: Any, masks: Any = None
) -> np.ndarray:
    try:
        columns = [
            part.rows_of(np.array([part.find(one) for one in answers], float), len(answers))
            for part in actions.parts
        ]
        for _, cause in faults(actions.parts, columns, bounded=False):
            raise PlayoutError(cause)
        raw = actions.encode(columns)
        for _, cause in [] if masks is None else illegal(actions, raw, masks):
            raise PlayoutError(cause)
    except (ValueError, TypeError) as error:
        raise PlayoutError(f"In the {role}'s answer, {error}.{where_defined(function)}") from None
    return raw


def faults(
    parts: Sequence[Part], columns: Sequence[np.ndarray], bounded: bool
) -> list[tuple[int, str]]:
    """For each part with a value outside its space: the first such row, and what is wrong."""
    found = []
    for part, values in zip(parts, columns, strict=True):
        bad, cause = part.invalid(values), part.complaint
        if part.discrete:
            bad = bad | (values != np.round(values))
        elif not bad.any() and (bounded or part.dtype is np.uint8):
            low, high = part.space.low.astype(float), part.space.high.astype(float)
            slack = np.nan_to_num(SLACK * (high - low), posinf=0)
            bad = (values < low - slack) | (values > high + slack)
            cause = f"{part.name} is outside its space {part.space}"
            if part.dtype is np.uint8 and values.dtype.kind == "f" and not bad.any():
                bad, cause = (
                    values % 1 != 0,
                    f"{part.name} must be whole numbers, as in {part.space}",
                )
        rows = np.flatnonzero(bad.reshape(len(values), -1).any(axis=1))
        found += [
            (int(row), f"{cause}: {np.array2string(values[row], threshold=20)}") for row in rows[:1]
        ]
    return found


def illegal(actions: Actions, raw: np.ndarray, mask: np.ndarray) -> list[tuple[int, str]]:
    if not mask.shape[1]:
        return []
    firsts = np.cumsum([0, *actions.counts[:-1]])
    allowed = np.take_along_axis(mask, firsts + raw[:, : len(firsts)].astype(int), axis=1)
    return [
        (int(row), "the mask forbids the action") for row in np.flatnonzero(~allowed.all(1))[:1]
    ]
