"""Joins other processes through jax.distributed."""

import os
import re
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec

from playout.control import backend
from playout.errors import PlayoutError, describe
from playout.runs.team import Launch, Team

HEARTBEAT = 30  # seconds of silence after which a process counts as lost


def join(launch: Launch) -> Team:
    """Also where the user's program has called `jax.distributed.initialize` itself."""
    backend.configure()
    if launch != Launch() and not jax.distributed.is_initialized():
        jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
        try:
            jax.distributed.initialize(**_addresses(launch), heartbeat_timeout_seconds=HEARTBEAT)
        except RuntimeError as error:
            raise PlayoutError(
                f"Cannot join the other processes, which must precede any use of JAX: "
                f"{describe(error)}"
            ) from error
    return Team(jax.process_index(), jax.process_count(), _gathered)


def _addresses(launch: Launch) -> dict[str, Any]:
    """JAX's own search for a cluster is never used: it would call cloud metadata addresses."""
    if launch.slurm:
        if "SLURM_STEP_NODELIST" not in os.environ:
            raise PlayoutError("--slurm needs the command to be started by srun.")
        bound = "," not in os.environ.get("CUDA_VISIBLE_DEVICES", ",")  # it is shown one GPU only
        return dict(
            coordinator_address=launch.coordinator,
            local_device_ids=[0] if bound else None,
            cluster_detection_method="slurm",
        )
    if launch.coordinator is None or launch.processes is None or launch.rank is None:
        raise PlayoutError("Give --coordinator, --processes and --rank together, or --slurm.")
    if not re.fullmatch(r".+:\d{1,5}", launch.coordinator):
        raise PlayoutError(f"coordinator must be HOST:PORT, not {launch.coordinator!r}.")
    if launch.rank >= launch.processes:
        raise PlayoutError(f"rank counts from 0, so it must be below {launch.processes}.")
    return dict(
        coordinator_address=launch.coordinator,
        coordinator_bind_address=launch.coordinator,  # and not every interface
        num_processes=launch.processes,
        process_id=launch.rank,
        cluster_detection_method="deactivate",
    )


def _gathered(data: np.ndarray) -> np.ndarray:
    """Through one device of each process, since they may have different numbers."""
    grid = backend.Grid(jax.process_count())
    return backend.fetched(grid.join(data[None], PartitionSpec(backend.ENVS)))
