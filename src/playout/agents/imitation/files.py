"""Reading and writing demonstrations: npz files and mappings of arrays, Minari, and tables."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from playout.agents.imitation.naming import (
    NAMES,
    Found,
    assembled,
    columns_of,
    key_of,
    spellings,
    spelt,
)
from playout.control.demonstrations import Demonstrations
from playout.envs.parts import Part
from playout.envs.spaces import Spaces
from playout.errors import PlayoutError, describe, require_extra
from playout.runs.files import write_file
from playout.runs.machine import require_memory


def absolute(where: str | os.PathLike[str]) -> str:
    """A path, or else the id of a data set in Minari's own folder."""
    path = Path(where).expanduser()
    home = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    return str((home / path if not path.exists() and (home / path).is_dir() else path).resolve())


def read(source: Any, spaces: Spaces) -> Demonstrations:
    if isinstance(source, str):
        path = Path(source)
        if path.is_dir():
            return _from_arrays(_minari(path, spaces), source, spaces)
        if path.suffix.lower() == ".npz":
            return _from_arrays(_npz(path, spaces), source, spaces)
        if path.suffix.lower() in (".pkl", ".pickle", ".pt", ".npy"):
            raise PlayoutError(f"Save {source} as npz or CSV, with `observations` and `actions`.")
    if isinstance(source, Mapping):
        return _from_arrays(source, "The demonstrations", spaces)

    from playout.agents.imitation import tables  # Polars is slow to import

    return tables.read(source, spaces)


def require_free(where: str | os.PathLike[str]) -> Path:
    path = Path(where).expanduser()
    if path.suffix.lower() not in (".npz", ".csv"):
        raise PlayoutError(f"Demonstrations are recorded as .npz or .csv, not {path.name}.")
    if path.exists():
        raise PlayoutError(f"{path} exists, and is never overwritten. Choose another name.")
    if not path.parent.is_dir():
        raise PlayoutError(f"There is no folder {path.parent} to record in.")
    return path


def write(path: Path, shown: Demonstrations, spaces: Spaces) -> None:
    if path.suffix.lower() == ".csv":
        from playout.agents.imitation import tables

        return tables.write(path, shown, spaces)
    packed = io.BytesIO()
    arrays: dict[str, Any] = {spelt(*key): x for key, x in columns_of(shown, spaces).items()}
    np.savez_compressed(packed, **arrays)
    write_file(path, packed.getvalue())


def _npz(path: Path, spaces: Spaces) -> dict[str, np.ndarray]:
    paths = [(), *(part.path for part in [*spaces.observations, *spaces.actions.parts])]
    known = {key_of(name) for role in NAMES for path in paths for name in spellings(role, path)}
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        require_memory(3 * size, str(path), "number of demonstrations")
        with np.load(path, allow_pickle=False) as file:
            # Others, such as `infos`, may be pickles, which need not stand in the way.
            return {name: file[name] if key_of(name) in known else np.zeros(0) for name in file}
    except PlayoutError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        if "allow_pickle" in str(error):
            cause = "it holds Python objects, which could run code. Save plain arrays of numbers"
        raise PlayoutError(f"Cannot read {path} as an npz file: {cause}.") from error


def _minari(folder: Path, spaces: Spaces) -> dict[str, np.ndarray]:
    data = folder if (folder / "metadata.json").exists() else folder / "data"
    if not (data / "metadata.json").exists():
        raise PlayoutError(
            f"{folder} is a folder, but no Minari data set: it has no metadata.json."
        )
    require_extra("Minari", "minari", "minari")
    from minari.dataset.minari_storage import MinariStorage

    try:
        # Without its spaces Minari would make the environment, and so run code that the file names.
        if (
            not {"observation_space", "action_space"}
            <= MinariStorage.read_raw_metadata(data).keys()
        ):
            raise ValueError("its metadata.json does not state its spaces")
        storage = MinariStorage.read(data)
        size = storage.total_steps * spaces.observation_bytes
        require_memory(3 * size, str(folder), "number of demonstrations")
        episodes = list(storage.get_episodes(range(storage.total_episodes)))
        lengths = [len(episode["rewards"]) for episode in episodes]

        def joined(pick: Any) -> np.ndarray:
            """Each episode also has its last observation, with no action."""
            return np.concatenate([pick(e)[:n] for e, n in zip(episodes, lengths, strict=True)])

        arrays = {"episode": np.repeat(np.arange(len(lengths)), lengths)}
        for role, parts in (("observation", spaces.observations), ("action", spaces.actions.parts)):
            for part in parts:
                arrays[spelt(role, part.path)] = joined(
                    lambda e, p=part, r=role: p.find(e[f"{r}s"])
                )
        if spaces.masked and "action_mask" in (episodes[0]["infos"] or {}):
            arrays["mask"] = joined(lambda episode: episode["infos"]["action_mask"])
        return arrays
    except Exception as error:
        raise PlayoutError(
            f"Cannot read the Minari data set {folder}: {describe(error)}"
        ) from error


def _from_arrays(arrays: Mapping[Any, Any], label: str, spaces: Spaces) -> Demonstrations:
    def find(role: str, part: Part | None) -> Any:
        path = part.path if part else ()
        for name in NAMES[role]:
            if part and path and isinstance(arrays.get(name), Mapping | tuple):
                return part.find(arrays[name])
        for name in spellings(role, path):
            alike = [name] if name in arrays else [k for k in arrays if key_of(k) == key_of(name)]
            if len(alike) > 1:
                raise PlayoutError(
                    f"In {label}, both {alike[0]!r} and {alike[1]!r} could be {name}."
                )
            if alike:
                return arrays[alike[0]]
        return None

    def fault(row: int, cause: str) -> PlayoutError:
        return PlayoutError(f"{label}, at index {row}: {cause}.")

    return assembled(Found(label, list(map(str, arrays)), find, fault), spaces)
