"""Several processes, from torchrun or accelerate: each takes a share of every batch.

Gradients are summed over them. With FSDP2, each also holds only a shard of every layer.
"""

import atexit
import contextlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from transformers.modeling_layers import GradientCheckpointingLayer

from playout.errors import PlayoutError
from playout.runs.team import Team


def join() -> Team:
    if "LOCAL_RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Team()
    os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = "false"  # each process loads the model
    if not distributed.is_initialized():
        if gpus := torch.cuda.device_count():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
        distributed.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo")
        atexit.register(distributed.destroy_process_group)
    return Team(distributed.get_rank(), distributed.get_world_size(), _gathered)


def _gathered(data: np.ndarray) -> np.ndarray:
    own = torch.from_numpy(data)
    each = [torch.empty_like(own) for _ in range(distributed.get_world_size())]
    distributed.all_gather(each, own)
    return torch.stack(each).numpy()


def wants_shards(choice: str) -> bool:
    by_accelerate = os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
    return choice == "fsdp" or (choice == "auto" and by_accelerate)


def shard(network: Any, device: torch.device) -> list[Any]:
    """Returns the layers. The embeddings and heads stay whole, as we reach them directly."""
    from torch.distributed import device_mesh, fsdp

    base = network.base_model
    layers: list[Any] = [x for x in base.modules() if isinstance(x, GradientCheckpointingLayer)]
    if not layers:
        raise PlayoutError("This model has no layers that FSDP can shard. Use --parallel ddp.")
    mesh = device_mesh.init_device_mesh(device.type, (distributed.get_world_size(),))
    policy = fsdp.MixedPrecisionPolicy(reduce_dtype=torch.float32, cast_forward_inputs=False)
    whole = set(base.parameters()) - {x for layer in layers for x in layer.parameters()}
    for module in (*layers, base):
        fsdp.fully_shard(module, mesh=mesh, mp_policy=policy, ignored_params=whole)
    for layer, before in zip(layers, [layers[0], *layers], strict=False):
        layer.set_gradient_divide_factor(1)  # a loss is its share of the batch's already
        layer.set_force_sum_reduction_for_comms(True)
        # By default it follows earlier passes, of which sampling gives each process its own number.
        layer.set_modules_to_backward_prefetch([before])
    return layers


@contextlib.contextmanager
def unsharded(layers: list[Any]) -> Iterator[None]:
    """For passes without gradients, which the processes then need not make in step."""
    for layer in layers:
        layer.unshard()
        layer.set_reshard_after_forward(False)
    yield
    for layer in layers:
        layer.set_reshard_after_forward(True)
        layer.reshard()


def is_sharded(weight: Any) -> bool:
    return hasattr(weight, "to_local")


def local(x: Any) -> Tensor:
    return x.to_local() if is_sharded(x) else x


def own_part(whole: Tensor, weight: Tensor) -> Tensor:
    """Of something laid out like all of `weight`, what this process holds."""
    if not is_sharded(weight):
        return whole
    rows = -(-len(whole) // distributed.get_world_size())
    return whole[rows * distributed.get_rank() :][:rows]


def put_together(part: Tensor, weight: Tensor) -> Tensor:
    """The inverse. It travels as bytes, since the transports lack 16-bit integers."""
    if not is_sharded(weight):
        return part
    count = distributed.get_world_size()
    whole = part.new_zeros(count, -(-len(weight) // count), *weight.shape[1:])
    own = torch.zeros_like(whole[0])
    own[: len(part)] = part
    distributed.all_gather(list(whole.view(torch.uint8)), own.view(torch.uint8))
    return whole.flatten(0, 1)[: len(weight)]


def summed(tensors: list[Tensor]) -> None:
    """Over the processes, in place."""
    for work in [distributed.all_reduce(x, async_op=True) for x in tensors]:
        work.wait()
