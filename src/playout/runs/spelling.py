"""When two names in users' tables are the same name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from playout.errors import unknown

FORMULA = r"[=+\-@\t\r]"  # what a spreadsheet runs, at the start of a cell


def clean_names(names: pl.Series) -> pl.Series:
    """One spelling of accents and of whole numbers, without the guard that `write_csv` adds."""
    whole = names.str.normalize("NFC").str.replace(r"^(-?\d+)\.00?$", "$1")
    return whole.str.replace(rf"^'({FORMULA})", "$1")


def name_keys(names: pl.Series) -> pl.Series:
    """Equal for names that differ only in case or spacing, except single letters, as s and S."""
    folded = names.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    return names.zip_with(names.str.len_chars() == 1, folded)


def indices(names: Sequence[Any], known: Sequence[Any], kind: str | None) -> np.ndarray:
    """Where each of `names` is among `known`: as it is spelt, or else in another case.

    A stranger is refused as an unknown `kind` or, if that is None, is -1.
    """
    ours, theirs = (
        clean_names(pl.Series(list(map(str, x)), dtype=pl.String)) for x in (names, known)
    )
    exact, loose = ({name: i for i, name in enumerate(x)} for x in (theirs, name_keys(theirs)))
    found = [
        exact.get(name, loose.get(key, -1)) for name, key in zip(ours, name_keys(ours), strict=True)
    ]
    if kind and -1 in found:
        raise unknown(kind, ours[found.index(-1)], theirs[:10_000], f"No such {kind} is known.")
    return np.array(found, np.int64)
