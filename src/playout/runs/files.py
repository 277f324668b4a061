"""Writing a file so that it is never seen half written."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from playout.errors import PlayoutError


def new_file(asked: Any, usual: Path, *endings: str) -> Path:
    """Where a command's result goes. Its ending must be the `usual` one, or one of `endings`."""
    file, endings = Path(asked or usual).expanduser(), (usual.suffix, *endings)
    if file.suffix.lower() not in endings:
        raise PlayoutError(f"The name must end in {' or '.join(endings)} here, unlike {file}.")
    return file


def write_file(file: Path, content: bytes | Callable[[Path], None]) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(file, content)
    except OSError as error:
        raise PlayoutError(f"Cannot write {file}: {error.strerror}.") from error


def replace_file(file: Path, content: bytes | Callable[[Path], None]) -> None:
    """`content` may be a function that writes it to a path, to spare a copy in memory."""
    partial = file.with_name(f".{file.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # so that a link left there is not written through
        if callable(content):
            content(partial)
        else:
            partial.write_bytes(content)
        with partial.open("rb+") as stream:
            os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
