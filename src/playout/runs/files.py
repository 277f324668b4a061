"""Writing a file so that it is never seen half written."""

import os
from collections.abc import Callable
from pathlib import Path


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
