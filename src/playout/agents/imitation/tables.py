"""Demonstrations as a table: a row for each step, and a column for each number."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from playout.agents.imitation.naming import NAMES, Found, assembled, columns_of, spellings, spelt
from playout.control.demonstrations import Demonstrations
from playout.envs.parts import Named, Part
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError
from playout.runs.reading import heading_key
from playout.runs.tables import Table, write_csv

BESIDE = r"(reward|return|step|timestep|t|index|id|info|unnamed\d*|next.*)s?|"  # and no heading


def read(source: Any, spaces: Spaces) -> Demonstrations:
    first = spellings("action", spaces.actions.parts[0].path)
    table = Table(source, {"action": [name + end for name in first for end in ("", "0", "1")]})
    keys = list(map(heading_key, table.header))

    def numbered(stems: list[str]) -> list[int]:
        """The columns `stem`, or `stem_0`, `stem_1` and so on, in the order of their numbers."""
        as_written = [(rf"{re.escape(stems[0])}(?:_(\d+))?", list(map(str, table.header)))]
        loosely = [(rf"{re.escape(heading_key(stem))}(\d*)", keys) for stem in stems]
        for pattern, headings in (as_written if "." in stems[0] else []) + loosely:
            matches = [re.fullmatch(pattern, heading) for heading in headings]
            numbers = sorted((int(m[1] or -1), i) for i, m in enumerate(matches) if m)
            if len({number for number, _ in numbers}) < len(numbers):
                raise PlayoutError(f"{table.label} has the same column twice for {stems[0]}.")
            if numbers:
                return [i for _, i in numbers]
        return []

    def find(role: str, part: Part | None) -> Any:
        places = numbered(spellings(role, part.path if part else ()))
        if not places and role == "observation" and part and not part.path:
            places = _unclaimed(table, keys, part)
        roles = [table.take(place) for place in places]
        if not roles:
            return None
        if role == "episode":
            return table.names(roles[0])[1][0]
        if part is None and role != "mask":
            return table.flags(roles[0])
        return _values(table, roles, part, part.size if part else spaces.mask_size)

    return assembled(
        Found(table.label, [str(h) for h in table.header if h], find, table.fault), spaces
    )


def _unclaimed(table: Table, keys: list[str], part: Part) -> list[int]:
    """Columns under the user's own names are the observation, in order, if their number fits."""
    known = "|".join(rf"{heading_key(name)}\d*" for names in NAMES.values() for name in names)
    places = [i for i, key in enumerate(keys) if not re.fullmatch(f"{known}|{BESIDE}", key)]
    if len(places) != part.size:
        others = ", ".join(repr(table.header[i]) for i in places[:30]) or "none"
        raise PlayoutError(
            f"The observation has {part.size} number(s), but the columns of {table.label} that "
            f"could hold them are: {others}. Head them observation_0, observation_1 and so on."
        )
    return places


def _values(table: Table, roles: list[str], part: Part | None, size: int) -> np.ndarray:
    if part and isinstance(part.space, Named):
        names, (codes,) = table.names(roles[0], any_case=False)
        return np.array([part.space.index(name) for name in names])[codes]
    if len(roles) == 1 and table.text(roles[0]).str.contains(r"^[\[(]").all():
        return _listed(table, roles[0], size)
    for role in roles:
        table.truths_to_numbers(role)
    return np.column_stack(table.numbers(*roles))


def _listed(table: Table, role: str, size: int) -> np.ndarray:
    """A whole array in each cell, as pandas saves one."""
    cells = table.text(role).str.replace_all("True", "1").str.replace_all("False", "0")
    lists = cells.str.extract_all(r"[^\s,;\[\]()]+").cast(pl.List(pl.Float64), strict=False)
    for row in (lists.list.drop_nulls().list.len() != size).arg_true()[:1]:
        raise table.fault(row, f"{role} is {cells[row][:80]!r}, not a list of {size} number(s)")
    return lists.list.drop_nulls().list.to_array(size).to_numpy()


def write(path: Path, shown: Demonstrations, spaces: Spaces) -> None:
    named = {"observation": spaces.observation_space, "action": spaces.action_space}
    columns: dict[str, Any] = {}
    for (role, part), values in columns_of(shown, spaces).items():
        name = spelt(role, part)
        if isinstance(named.get(role), Named):
            columns[name] = np.array(named[role].names, str)[values]
        elif values.ndim == 1:
            columns[name] = values
        else:
            columns |= {f"{name}_{i}": x for i, x in enumerate(values.reshape(len(values), -1).T)}
    write_csv(path, columns)
