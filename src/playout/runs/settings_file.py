"""Settings as a TOML file, which `tune` writes and `config` names."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

from playout.errors import PlayoutError
from playout.runs.reading import read_text

MAX_BYTES = 2**20


def with_file(config: Any, algorithm: str, given: dict[str, Any]) -> dict[str, Any]:
    """What is `given` comes before what the file says."""
    given = {name: value for name, value in given.items() if value is not None}
    if config is None:
        return given
    if not isinstance(config, str | os.PathLike):
        raise PlayoutError(f"config must be a TOML file's path, not {config!r}.")
    file, found = Path(config).expanduser(), {}
    if file.is_file() and file.stat().st_size > MAX_BYTES:
        raise PlayoutError(f"{file} is past the limit of 1 MB for settings.")
    try:
        written = tomllib.loads(read_text(file))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise PlayoutError(
            f"{file} is not TOML, whose lines are like `gamma = 0.99`: {error}."
        ) from None
    if not written:
        raise PlayoutError(f"{file} holds no settings.")
    for key, value in written.items():
        if (name := "_".join(key.lower().replace("-", " ").split())) in found:
            raise PlayoutError(f"{file} sets {name} twice.")
        found[name] = value
    if (theirs := str(found.pop("algorithm", algorithm)).lower()) != algorithm:
        raise PlayoutError(f"{file} has settings for {theirs!r}, not for {algorithm}.")
    return found | given


def text_of(algorithm: str, settings: dict[str, Any], comment: str) -> str:
    """JSON spells numbers, text and lists as TOML does."""
    entries = {"algorithm": algorithm, **settings}.items()
    lines = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in entries]
    return "\n".join([f"# {comment}", *lines, ""])
