"""A run's policy as a file that works without playout."""

import shutil
from pathlib import Path
from typing import Any

from playout.errors import PlayoutError, require_extra
from playout.runs.files import new_file, write_file
from playout.runs.folder import RunFolder


def export(policy: Any, folder: RunFolder, out: Any) -> dict[str, Any]:
    """`policy` is what `load` gives, other than a language model."""
    if hasattr(policy, "table") or hasattr(policy, "arms"):
        from playout.exporting import tables
        from playout.runs.tables import write_csv

        file = new_file(out, folder.path / "policy.csv")
        columns = (tables.of_bandit if hasattr(policy, "arms") else tables.of_policy)(policy)
        write_csv(file, columns)
        return {"file": str(file), "columns": list(columns)}
    file = new_file(out, folder.path / "policy.onnx")
    if hasattr(policy, "simulations"):
        raise PlayoutError(
            "MuZero searches before each action, which ONNX cannot. Use playout.load."
        )
    require_extra("ONNX", "export", "onnx", "onnxruntime")
    from playout.exporting import networks

    kind = networks.of_player if hasattr(policy, "best_move") else networks.of_policy
    content, facts = networks.verified(kind(policy))
    write_file(file, content)
    return {"file": str(file), **facts}


def export_model(folder: RunFolder, out: Any) -> dict[str, Any]:
    """A language model's `model/`, in which any adapters are merged already."""
    if not (model := folder.path / "model").is_dir():
        raise PlayoutError(f"{folder.path} has no model yet. `playout resume` writes one.")
    if out is None:
        return {"file": str(model)}
    place = Path(out).expanduser()
    if place.suffix.lower() in (".onnx", ".csv") or (place.exists() and not _is_empty(place)):
        raise PlayoutError(f"A language model is exported into a new folder, which {place} is not.")
    if any(file.is_symlink() for file in [model, *model.rglob("*")]):
        raise PlayoutError(f"{model} holds a link, which could lead to any file of yours.")
    draft = place.absolute().with_name(f".{place.absolute().name}.partial")
    try:
        shutil.rmtree(draft, ignore_errors=True)
        shutil.copytree(model, draft).replace(place)
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        raise PlayoutError(f"Cannot write {place}: {error.strerror or error}.") from error
    return {"file": str(place)}


def _is_empty(place: Path) -> bool:
    return place.is_dir() and not any(place.iterdir())
