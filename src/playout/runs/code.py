"""The user's own code: loading `file.py:Name` or `module:Name`, naming it, and trusting it."""

import ast
import contextlib
import hashlib
import hmac
import importlib
import os
import secrets
import signal
import sys
import threading
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from platformdirs import user_state_path

from playout.errors import PlayoutError, describe, unknown
from playout.runs.settings import Given


def is_code(name: str) -> bool:
    return ":" in name


def absolute(name: str) -> str:
    """A name that means the same from any working directory."""
    where, _, attribute = name.rpartition(":")
    if where.endswith(".py"):
        return f"{Path(where).expanduser().resolve()}:{attribute}"
    file = Path(f"{where}.py")
    return f"{file.resolve()}:{attribute}" if file.is_file() else name


def load(name: str, ids: Container[str] = ()) -> Any:
    """What a name that is code stands for: an attribute, or an id that its import put in `ids`."""
    where, _, inside = absolute(name).rpartition(":")
    module = _load_module(where)
    if not (hasattr(module, inside) or inside in ids):
        public = [known for known in vars(module) if not known.startswith("_")]
        raise unknown(f"name in {where}:", inside, public)
    return getattr(module, inside, inside)


def _load_module(where: str) -> ModuleType:
    """Imports a file or a module. A file sees its neighbours, as it would if run as a script."""
    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise PlayoutError(f"There is no file {where}.")
    folder = str(Path(where).parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return _load_file(where) if is_file else importlib.import_module(where)
    except Exception as error:
        raise PlayoutError(f"Cannot import {where}: {describe(error)}") from error


def _load_file(path: str) -> ModuleType:
    # The content is in the name so that an edited file loads afresh, and no real module is hidden.
    source = Path(path).read_bytes()
    name = "playout_user_" + hashlib.sha256(os.fsencode(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = path
        try:
            exec(compile(source, path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def given(setting: str, value: Any) -> Given:
    """The function or class that a setting is, or names."""
    if isinstance(value, Given):
        return value
    name = name_of(value)
    if isinstance(value, str):
        if not is_code(value):
            raise PlayoutError(f"Give the {setting} as file.py:Name or module:Name, not {value!r}.")
        name, value = absolute(value), load(value)
    if not callable(value):
        raise PlayoutError(f"The {setting} must be a function or a class, not {value!r}.")
    return Given(value, name)


def call(make: Callable[[], Any]) -> Any:
    try:
        return make()
    except Exception as error:
        raise PlayoutError(f"Cannot make the environment: {describe(error)}") from error


class Overdue(BaseException):
    """Not an Exception, which a user's loop of retries would swallow."""


@contextlib.contextmanager
def within(seconds: float) -> Iterator[None]:
    """Raises Overdue wherever the code has got to. It stays in this thread, and keeps SIGALRM."""
    if threading.current_thread() is not threading.main_thread() or os.name != "posix":
        yield
        return

    def interrupt(*_: Any) -> None:
        raise Overdue

    previous = signal.signal(signal.SIGUSR2, interrupt)
    timer = threading.Timer(seconds, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR2))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGUSR2, previous)


def name_of(thing: Any) -> str | None:
    """The name by which another process can load a class or function, if there is one."""
    module = sys.modules.get(getattr(thing, "__module__", ""))
    attribute, file = getattr(thing, "__qualname__", ""), getattr(module, "__file__", None)
    if module is None or file is None or getattr(module, attribute, None) is not thing:
        return None
    if module.__name__ == "__main__":
        return f"{Path(file).resolve()}:{attribute}" if _importable(file, attribute) else None
    if module.__package__ or not file.endswith(".py"):
        return f"{module.__name__}:{attribute}"
    return f"{Path(file).resolve()}:{attribute}"


def _importable(script: str, attribute: str) -> bool:
    """Importing a script without a `__main__` guard would run all of it again."""
    if not (script.endswith(".py") and Path(script).is_file()):
        return False
    body = ast.parse(Path(script).read_bytes()).body
    guarded = any(isinstance(s, ast.If) and "'__main__'" in ast.unparse(s.test) for s in body)
    return guarded and any(getattr(statement, "name", "") == attribute for statement in body)


def signature(name: str) -> str | None:
    """Proof that this user on this machine chose to run the named code."""
    key = user_state_path("playout") / "trust.key"
    try:
        key.parent.mkdir(parents=True, exist_ok=True)
        if not key.exists():
            _create_secret(key)
        return hmac.new(key.read_bytes(), os.fsencode(name), "sha256").hexdigest()
    except OSError:  # with no home to keep a key in, runs ask for --trust
        return None


def _create_secret(key: Path) -> None:
    """Linked into place whole, so that two first runs at once agree on one key."""
    draft = key.with_name(secrets.token_hex(8))
    draft.touch(0o600)
    try:
        draft.write_bytes(secrets.token_bytes(32))
        with contextlib.suppress(FileExistsError):
            os.link(draft, key)
    finally:
        draft.unlink()


def require_trust(name: str, signed: str | None, trust: bool | None) -> None:
    if is_code(name) and not trust and (signed is None or signed != signature(name)):
        allow = "Read that code, then allow it with --trust (trust=True in Python)."
        raise PlayoutError(
            f"This run was made by another user or machine, and needs to run the code {name!r}. "
            + ("Read it first." if trust is None else allow)
        )
