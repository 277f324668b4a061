"""Installs the peers apart, runs one measurement in a fresh process, and keeps the results."""

import compileall
import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

HERE = Path(__file__).parent
PEERS = user_cache_path("playout-peers")
# Peers get the same as ours.
JAX = [f"{name}=={importlib.metadata.version(name)}" for name in ("jax", "ml-dtypes")]
REQUIREMENTS = {
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9", *JAX],
    "sb3": [
        *("stable-baselines3==2.9.*", "sb3-contrib==2.9.*", "sbx-rl==0.28.*", "torch==2.13.0"),
        *("gymnasium[box2d]", "ale-py", "opencv-python-headless", *JAX),
    ],
    "trl": ["trl==1.21.*", "transformers==5.27.1", "torch==2.13.0"],
    "exact": ["quantecon>=0.11", "mabwiser==2.7.*"],
    "spiel": [
        "open-spiel==2.0.*",
        "flax",
        "optax",
        "chex",
        "orbax-checkpoint",
        "flatbuffers",
        *JAX,
    ],
}


def peer_python(name: str) -> Path:
    """The interpreter of a peer's own environment."""
    folder = PEERS / name
    python, stamp = folder / "bin" / "python", folder / "installed.json"
    wanted = REQUIREMENTS[name]
    if not stamp.exists() or json.loads(stamp.read_text()) != wanted:
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        stamp.write_text(json.dumps(wanted))
    return python


def playout_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "playout", *map(str, arguments), "--json"]


def flags(**settings: object) -> list[object]:
    words: list[object] = []
    for name, value in settings.items():
        words += [f"--{name.replace('_', '-')}", *(value if isinstance(value, tuple) else [value])]
    return words


def train_command(algorithm: str, env: str, seed: int, scratch: Path, *more: object) -> list[str]:
    out = tempfile.mkdtemp(dir=scratch)
    return playout_command("train", algorithm, env, "--seed", seed, "--out", out, *more)


def peer_command(
    library: str, algorithm: str, env: str, seed: int, steps: int, *more: object
) -> list[object]:
    home = "rejax" if library == "rejax" else "sb3"
    script = HERE / "peers" / f"run_{home}.py"
    task = [library, algorithm, env, "--seed", seed, "--steps", steps]
    return [peer_python(home), script, *task, *more]


def compile_our_bytecode() -> None:
    """pip does this for the peers; an editable install would pay for it in the first timing."""
    compileall.compile_dir(HERE.parent / "src", quiet=1)


def run(
    command: Sequence[object], cache: Path | None = None, timeout: float | None = None
) -> dict[str, Any]:
    """Runs a command whose last line of output is JSON, with `cache` as JAX's compilation cache."""
    variables = {**os.environ, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    variables |= {"JAX_COMPILATION_CACHE_DIR": str(cache)} if cache else {}
    words = list(map(str, command))
    done = subprocess.run(words, env=variables, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def our_seconds_to_score(command: Sequence[object], score: float, cache: Path) -> float | None:
    """To the process's exit. None unless the score also holds on 200 episodes of its own."""
    began = time.time()
    trained = run([*command, "--until", score], cache)
    seconds = time.time() - began
    judged = run(playout_command("eval", trained["run"], "--episodes", 200), cache)
    return seconds if trained["reached"] and judged["mean"] >= score else None


def peer_seconds_to_score(command: Sequence[object], score: float, cache: Path) -> float | None:
    """A peer's clock stops while it is judged."""
    return run([*command, "--until", score, "--launched", time.time()], cache)["seconds"]


class Results:
    """Measurements by name, kept in a file so that one library can be timed again alone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self.rows: dict[str, dict[str, Any]] = json.loads(path.read_text()) if path.exists() else {}

    def record(self, work: str, library: str, seed: int, **measures: Any) -> None:
        print(work, library, f"seed {seed}", measures, file=sys.stderr, flush=True)
        self.rows.setdefault(f"{work}|{library}", {})[str(seed)] = measures
        self.path.write_text(json.dumps(self.rows, indent=1))

    def of(self, work: str, library: str, measure: str) -> list[Any]:
        return [seed[measure] for seed in self.rows.get(f"{work}|{library}", {}).values()]


def run_parts(parts: dict[str, Callable[..., None]], args: Any) -> Results:
    """Runs the parts that `args.parts` names, each on (results, args, a scratch folder)."""
    compile_our_bytecode()
    results = Results(args.results)
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.parts:
            parts[name](results, args, Path(scratch))
    return results


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines) + "\n"
