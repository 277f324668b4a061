"""A user's file as bytes or text, and the headings in it."""

import gzip
import re
import unicodedata
import zlib
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from playout.errors import PlayoutError

MAX_BYTES = 2**32
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def heading_key(heading: Any) -> str:
    """`Next State`, `next-state` and `NextState` are all `next_state`; `Reward ($)` is `reward`.

    An index stays: `obs[2]` is `obs_2`.
    """
    plain = unicodedata.normalize("NFKC", str(heading or "")).casefold()
    return re.sub(r"(?<=\w)\s*(?!\[\d+\]\s*$)[(\[].*[)\]]\s*$|[\W_]+", "", plain)


def kind_of_file(path: Path) -> str:
    """Its ending in lower case, before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path) -> str:
    """UTF-8, or what Windows and Excel write instead."""
    content = read_bytes(path)
    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def read_bytes(path: Path) -> bytes:
    """A .gz file is unpacked."""
    too_large = PlayoutError(f"{path} is past the limit of {MAX_BYTES // 2**30} GB for a table.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise too_large
        if path.suffix.lower() != ".gz":
            return path.read_bytes()
        with gzip.open(path) as packed:
            content = packed.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise PlayoutError(f"Cannot read {path}: {cause}.") from error
    if len(content) > MAX_BYTES:
        raise too_large
    return content
