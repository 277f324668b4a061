"""The run folder: config.json, metrics.jsonl, checkpoint.safetensors and snapshots/.

The checkpoint is the one commit point. It is replaced atomically and records how long the log was,
so whatever a killed run wrote after it is cut off on resuming and written again.
"""

import contextlib
import functools
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ParamSpec

import filelock
import numpy as np
import safetensors
import safetensors.numpy

from playout.errors import PlayoutError
from playout.runs import team
from playout.runs.config import Config
from playout.runs.files import replace_file
from playout.runs.job import Arrays, Row
from playout.runs.plan import Position
from playout.runs.text import json_text

FORMAT = 1
MAX_CONFIG_BYTES = 2**28  # room for the names of millions of states
SNAPSHOTS, MAX_SNAPSHOT_BYTES = 10, 2**26  # the latest that are kept, and the largest
EVALUATION, AUDIT = "evaluation.json", "audit.json"

P = ParamSpec("P")


def _led(write: Callable[P, None]) -> Callable[P, None]:
    """Of a team, only the lead writes."""

    @functools.wraps(write)
    def led(*arguments: P.args, **options: P.kwargs) -> None:
        if team.current().leads:
            write(*arguments, **options)

    return led


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config_file = self.path / "config.json"
        self.log_file = self.path / "metrics.jsonl"
        self.checkpoint_file = self.path / "checkpoint.safetensors"
        self.lock_file = self.path / ".lock"

    @classmethod
    def named(cls, name: str) -> "RunFolder":
        return cls(Path("runs", re.sub(r"[^\w.-]+", "-", name).strip("-")))

    @classmethod
    def numbered(cls, name: str) -> "RunFolder":
        """Claims the first free one of runs/NAME, runs/NAME-2, ..."""
        folder = cls("")
        for number in itertools.count(1) if team.current().leads else ():
            folder = cls.named(name if number == 1 else f"{name}-{number}")
            with folder.writing(), contextlib.suppress(FileExistsError):
                folder.path.mkdir(parents=True)
                break
        return cls(team.current().agreed(str(folder.path)))

    def require_no_run(self, advice: str = "") -> None:
        advice = advice or f"Go on with `playout resume {self.path}`"
        for file in (self.config_file, self.log_file, self.checkpoint_file):
            if file.exists():
                raise PlayoutError(
                    f"{self.path} already holds a run ({file.name}), which is never overwritten. "
                    f"{advice}, or choose another folder."
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """One writer at a time. The system frees the lock of a process that was killed."""
        if not team.current().leads:
            yield
            return
        lock = filelock.FileLock(self.lock_file, blocking=False)
        with self.writing():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise PlayoutError(
                    f"{self.path} is in use by another process. Wait for it, or stop it first."
                ) from None
        try:
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def created(self, config: Config) -> Iterator[None]:
        """Holds a new run. One that fails before it has trained at all leaves the folder free."""
        team.current().each(None)  # all have seen that the folder is free
        if not team.current().leads:
            yield
            return
        with self.locked():
            self.require_no_run()
            self.write_config(config)
            try:
                yield
            except PlayoutError:
                if not self.checkpoint_file.exists() and not self.rows():
                    self.log_file.unlink(missing_ok=True)
                    self.config_file.unlink()
                    with contextlib.suppress(OSError):  # it stays if it holds anything else
                        self.lock_file.unlink()
                        self.path.rmdir()
                raise

    @_led
    def write_config(self, config: Config) -> None:
        text = json.dumps({"format": FORMAT, **asdict(config)}, indent=2, allow_nan=False)
        with self.writing():
            replace_file(self.config_file, f"{text}\n".encode())

    def read_config(self) -> Config:
        if not self.config_file.is_file():
            raise PlayoutError(
                f"{self.path} is not a run folder: it has no config.json. "
                "Give the folder that `playout train` made; pickles and zip files are never opened."
            )
        with self.reading(self.config_file):
            if self.config_file.stat().st_size > MAX_CONFIG_BYTES:
                raise ValueError(f"it is larger than {MAX_CONFIG_BYTES:,} bytes")
            config = json.loads(self.config_file.read_bytes())
            if config["format"] > FORMAT:
                raise PlayoutError(
                    f"{self.path} has format {config['format']}, which is newer than this "
                    f"playout's {FORMAT}. Upgrade playout to open it."
                )
            return Config.from_json(config)

    @_led
    def log(self, rows: Sequence[Row]) -> None:
        with self.writing(), self.log_file.open("ab") as file:
            file.write("".join(json.dumps(row) + "\n" for row in rows).encode())

    def rows(self) -> list[Row]:
        """The log, less a last line that is still being written."""
        with self.reading(self.log_file):
            written = self.log_file.read_bytes() if self.log_file.exists() else b""
            lines = [line for line in written.split(b"\n")[:-1] if line.strip()]
            return json.loads(b"[%b]" % b",".join(lines))  # spares a call for each line

    @_led
    def rewind_log(self, position: Position) -> None:
        with self.writing(), self.log_file.open("ab") as file:
            file.truncate(min(position.log_bytes, file.tell()))

    @_led
    def save(self, position: Position, arrays: Arrays) -> None:
        with self.writing(), self.log_file.open("ab") as file:
            os.fsync(file.fileno())
            position.log_bytes = file.tell()
        self._write(self.checkpoint_file, position, arrays)

    @_led
    def keep(self, position: Position, arrays: Arrays) -> None:
        """An earlier policy, for an audit."""
        if sum(array.nbytes for array in arrays.values()) > MAX_SNAPSHOT_BYTES:
            return
        with self.writing():
            (home := self.path / "snapshots").mkdir(exist_ok=True)
            self._write(home / f"{position.step}.safetensors", position, arrays)
            for _, old in self.snapshots(position.step + 1)[:-SNAPSHOTS]:
                old.checkpoint_file.unlink()

    @_led
    def note(self, name: str, data: dict[str, Any]) -> None:
        """A result, kept for a report."""
        with self.writing():
            replace_file(self.path / name, f"{json_text(data, indent=2)}\n".encode())

    def noted(self, name: str, step: int) -> dict[str, Any]:
        """Empty unless it is of the policy at `step`."""
        with self.reading(file := self.path / name):
            found = json.loads(file.read_bytes()) if file.is_file() else {}
            return found if found.get("step", step) == step else {}

    def snapshots(self, before: int) -> list[tuple[int, "RunFolder"]]:
        """In order: each one's step, and this folder with it as the checkpoint."""
        found = {}
        for file in self.path.glob("snapshots/*.safetensors"):
            if file.stem.isdecimal() and int(file.stem) < before:
                view = found[int(file.stem)] = RunFolder(self.path)
                view.checkpoint_file = file
        return sorted(found.items())

    def _write(self, file: Path, position: Position, arrays: Arrays) -> None:
        # safetensors writes an array's memory as it lies, whatever its strides.
        tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        metadata = {"position": json.dumps(asdict(position))}
        with self.writing():
            replace_file(file, lambda path: _write_tensors(path, tensors, metadata))

    def load(self, prefix: str | tuple[str, ...] = "") -> tuple[Position, dict[str, np.ndarray]]:
        """The checkpoint's position, and its arrays whose names start with `prefix`."""
        if not self.checkpoint_file.exists():
            raise PlayoutError(
                f"{self.path} has no checkpoint yet. Train it with `playout resume {self.path}`."
            )
        with self.reading(self.checkpoint_file):
            with self.checkpoint_file.open("rb") as raw:
                start = raw.read(9)
            if start.startswith((b"\x80", b"PK")) and not start.endswith(b"{"):
                raise ValueError("it is a pickle, which could run code and is never opened")
            with safetensors.safe_open(self.checkpoint_file, "numpy") as file:
                names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
                position = Position(**json.loads(file.metadata()["position"]))
                return position, {name: file.get_tensor(name) for name in names}

    @contextlib.contextmanager
    def reading(self, file: Path) -> Iterator[None]:
        """Turns whatever goes wrong while making sense of a file into one clear refusal."""
        try:
            yield
        except PlayoutError:
            raise
        except Exception as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise PlayoutError(
                f"{file} is damaged, incomplete or not playout's: {cause}. Restore it from a copy."
            ) from error

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = "Free some space or choose another folder."
            if self.config_file.is_file():
                advice = f"What was saved is whole: mend that, then `playout resume {self.path}`."
            raise PlayoutError(
                f"Cannot write to {self.path}: {error.strerror}. {advice}"
            ) from error


def _write_tensors(path: Path, tensors: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    """safetensors goes through a private file of a random name, which a kill would leave behind.
    So it gets a folder that the next save clears, and its file the usual permissions."""
    scratch = path.with_suffix(".writing")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        safetensors.numpy.save_file(tensors, written := scratch / "tensors", metadata)
        path.touch()
        shutil.copymode(path, written)
        written.replace(path)
    except safetensors.SafetensorError as error:
        raise OSError(0, str(error).rpartition(": ")[2].partition(" (os error")[0]) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
