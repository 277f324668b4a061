"""Where and how JAX code runs: the compilation cache, compiler options and the device grid."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from platformdirs import user_cache_path

from playout.errors import PlayoutError
from playout.runs import team
from playout.runs.machine import cores

ENVS = "envs"  # the axis along which devices share a seed's environments
SHARED = PartitionSpec()
PER_ENV = PartitionSpec(None, ENVS)  # [seeds, envs, ...]
PER_STEP = PartitionSpec(None, None, ENVS)  # [seeds, time, envs, ...]

CACHE_BYTES = 2**30
MAX_CPU_DEVICES = 8
# A device's part of a minibatch must outweigh the cost of averaging gradients.
MIN_ROWS_ON_ACCELERATOR = 8192
CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Cores are shared out as devices. Waking another thread for half of a small loop only costs.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    # By default XLA aborts the process if one device waits 40 s for another, as after Ctrl-Z.
    "xla_cpu_collective_call_terminate_timeout_seconds": 2**30,
}
# Otherwise XLA picks kernels by timing them, and one seed gives another run at each compilation.
GPU_OPTIONS = {"xla_gpu_deterministic_ops": True}


@functools.cache
def configure() -> None:
    """Turns on the compilation cache and a CPU device per core, unless the user has chosen."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):  # a read-only home only costs compilation time
            folder = user_cache_path("playout", ensure_exists=True) / "jax"
            trim_cache(folder)
            # An entry that is being written, or was cut short, only costs compiling again.
            warnings.filterwarnings("ignore", "Error reading persistent compilation cache")
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # Handing a policy's small call to another thread takes longer than the call does.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    chosen = (
        "device_count" in os.environ.get("XLA_FLAGS", "")
        or jax.config.values["jax_num_cpu_devices"] > 0
    )
    if not chosen:
        with contextlib.suppress(RuntimeError):  # JAX has started already, with one device
            jax.config.update("jax_num_cpu_devices", min(cores(), MAX_CPU_DEVICES))


def trim_cache(folder: Path, most: int = CACHE_BYTES) -> None:
    """Deletes empty entries, and the least recently read ones past `most` bytes.

    JAX's own limit reads the whole folder at every compilation, which soon costs more than it does.
    """
    with contextlib.suppress(FileNotFoundError):  # no cache yet, or another process is trimming
        entries = [(entry.stat(), entry.path) for entry in os.scandir(folder)]
        for found, path in sorted(entries, key=lambda entry: -entry[0].st_atime):
            most -= found.st_size
            if most < 0 or not found.st_size:
                Path(path).unlink()


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def jit(function: Callable[..., Any], donated: tuple[int, ...] = ()) -> Any:
    return jax.jit(function, donate_argnums=donated, compiler_options=_compiler_options())


def _compiler_options() -> dict[str, Any] | None:
    if on_cpu():
        return CPU_OPTIONS
    chosen = any(name in os.environ.get("XLA_FLAGS", "") for name in GPU_OPTIONS)
    return GPU_OPTIONS if jax.default_backend() == "gpu" and not chosen else None


def average(tree: Any) -> Any:
    """The mean over the devices that share one seed's environments."""
    return jax.lax.pmean(tree, ENVS)


def on_one_device(tree: Any) -> Any:
    """Of arrays that every device holds, the first device's, without a copy."""
    return jax.tree.map(lambda x: x.addressable_data(0), tree)


def fetched(array: Any) -> np.ndarray:
    """All of it. If other processes hold a part, they must ask too."""
    if isinstance(array, jax.Array) and not (
        array.is_fully_addressable or array.is_fully_replicated
    ):
        return multihost_utils.process_allgather(array, tiled=True)
    return np.asarray(array)


def over_seeds(function: Callable[..., Any]) -> Callable[..., Any]:
    """Maps a function over the first axis of its arguments; one seed needs no batching."""

    def mapped(*arguments: Any) -> Any:
        if jax.tree.leaves(arguments)[0].shape[0] > 1:
            return jax.vmap(function)(*arguments)
        result = function(*jax.tree.map(lambda x: x.squeeze(0), arguments))
        return jax.tree.map(lambda x: jax.lax.expand_dims(x, [0]), result)

    return mapped


class Grid:
    """The devices that train together. Each holds all weights and a share of the environments."""

    def __init__(self, size: int = 1) -> None:
        """More than one are taken equally from the processes of a team."""
        self.size, self.processes = size, team.current().size if size > 1 else 1
        ranks = range(self.processes) if self.processes > 1 else [jax.process_index()]
        devices = [jax.local_devices(rank)[: size // self.processes] for rank in ranks]
        self.mesh = Mesh(np.ravel(devices), (ENVS,))

    @classmethod
    def choose(cls, envs: int, batch_size: int, busy: int, before: int | None) -> "Grid":
        """`busy` is how many cores a gradient step can keep busy on a CPU.

        Keeps the size from `before` where it can, since a run's exact result depends on it.
        """
        least = team.current().size
        most = least * min(team.current().each(jax.local_device_count()))
        if before and before <= most and before % least == 0:
            return cls(before)
        if before:
            warnings.warn(
                f"The run trained on {before} devices and JAX now has {most}. "
                "It goes on soundly, but not bit for bit as it would have.",
                stacklevel=1,
            )
        if envs % least or batch_size % least:
            raise PlayoutError(
                f"{least} processes cannot share num_envs={envs} and batch_size={batch_size} "
                f"equally. Make both multiples of {least}."
            )
        useful = busy if on_cpu() else batch_size // MIN_ROWS_ON_ACCELERATOR
        sizes = range(least, min(max(useful, least), most) + 1, least)
        return cls(max(size for size in sizes if envs % size == batch_size % size == 0))

    def spread(
        self, function: Callable[..., Any], inputs: Any, outputs: Any, donated: tuple[int, ...] = ()
    ) -> Any:
        """Compiles `function` to run on each device's block of its arguments.

        Wait for each result before the next call: on a CPU, queued calls deadlock.
        """
        return jit(
            jax.shard_map(
                function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
            ),
            donated,
        )

    def put(self, tree: Any, layout: PartitionSpec) -> Any:
        """From whole arrays, which every process has alike."""
        sharding = NamedSharding(self.mesh, layout)
        if self.processes == 1:
            return jax.device_put(tree, sharding)

        def placed(x: Any) -> Any:
            if getattr(x, "is_fully_addressable", True):
                return jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__)
            return x

        return jax.tree.map(placed, tree)

    def join(self, tree: Any, layout: PartitionSpec) -> Any:
        """From each process's own share."""
        if self.processes == 1:
            return tree
        return jax.make_array_from_process_local_data(NamedSharding(self.mesh, layout), tree)
