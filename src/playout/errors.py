"""Errors that a user can mend. The command line prints them without a traceback."""

import difflib
import importlib.util
import inspect
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any


class PlayoutError(ValueError):
    """A mistake in what was asked for; the message names the cause and the fix."""


def unknown(kind: str, name: str, known: Iterable[str], hint: str = "") -> PlayoutError:
    """The error for a misspelt name, with the nearest real one."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    if nearest:
        hint = f"Did you mean {by_lower_case[nearest[0]]}?"
    elif not hint:
        hint = f"Choose from: {', '.join(by_lower_case.values())}."
    return PlayoutError(f"Unknown {kind} {name!r}. {hint}")


def require_extra(what: str, extra: str, *modules: str) -> None:
    if not all(map(importlib.util.find_spec, modules)):
        raise PlayoutError(f'{what} needs an extra. In a clone: pip install ".[{extra}]"')


def describe(error: BaseException) -> str:
    """An exception in a line or two, pointing at the deepest line of the user's own code."""
    ours = str(Path(__file__).parent)
    installed = ("<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
    frames = [f for f in traceback.extract_tb(error.__traceback__) if ours not in f.filename]
    frames = [f for f in frames if not f.filename.startswith(installed)] or frames
    text = str(error).partition("\n")[0]
    if not isinstance(error, PlayoutError):
        text = f"{type(error).__name__}: {text}"
    if frames and not frames[-1].filename.startswith("<frozen"):
        text += f"\n  {frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}"
    return text


def where_defined(function: Callable[..., Any]) -> str:
    """The line to look at when a function returned something wrong, rather than raising."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"\n  {code.co_filename}:{code.co_firstlineno}: in {code.co_name}" if code else ""
