"""What to choose for this machine: the device, the precision, and how much to do at once."""

import contextlib
from collections.abc import Iterator
from typing import Any

import psutil
import torch

from playout.errors import PlayoutError

NARROW = 256  # below this width, bf16 is no faster
# Tokens in a pass beyond which the products get no faster, and only the memory grows.
ENOUGH_TOKENS = {"cpu": 512, "cuda": 8192}
ENOUGH_ANSWERS = {"cpu": 64, "cuda": 1024}


def device(choice: str) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise PlayoutError("PyTorch sees no CUDA device. Leave --device out to use the CPU.")
    if choice != "cpu" and torch.cuda.is_available():
        # cuDNN's attention plans anew for each shape, and hardly two of our passes have the same.
        torch.backends.cuda.enable_cudnn_sdp(False)
        return torch.device("cuda")
    return torch.device("cpu")


def is_gpu(where: torch.device) -> bool:
    return where.type != "cpu"


def precision(choice: str, where: torch.device, width: int) -> torch.dtype:
    if choice == "auto":
        choice = "bf16" if width >= NARROW and has_bf16(where) else "fp32"
    return torch.bfloat16 if choice == "bf16" else torch.float32


def has_bf16(where: torch.device) -> bool:
    """In the hardware: emulated, it is slower than fp32."""
    if where.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def free_bytes(where: torch.device) -> int:
    if where.type == "cpu":
        return int(psutil.virtual_memory().available)
    unused = torch.cuda.memory_reserved(where) - torch.cuda.memory_allocated(where)
    return torch.cuda.mem_get_info(where)[0] + unused


def passes(config: Any, dtype: torch.dtype, where: torch.device, reserved: int) -> tuple[int, int]:
    """The tokens in a training pass, and those whose activations there is room to keep.

    `reserved` is the memory that training will yet take for other things.
    """
    room = 0.7 * (free_bytes(where) - reserved)
    width, layers = config.hidden_size, config.num_hidden_layers
    inner = getattr(config, "intermediate_size", None)
    layer = dtype.itemsize * (16 * width + 4 * (inner if isinstance(inner, int) else 4 * width))
    logits = 2 * dtype.itemsize * config.vocab_size
    kept, enough = int(room / (layers * layer + logits)), ENOUGH_TOKENS[where.type]
    # A computer's memory has other uses, so there a long row is partly recomputed instead.
    return min(enough, max(kept, 256)), min(kept, enough) if where.type == "cpu" else kept


def answers_at_once(config: Any, dtype: torch.dtype, where: torch.device, length: int) -> int:
    heads = getattr(config, "num_attention_heads", 1)
    sharing = heads // (getattr(config, "num_key_value_heads", None) or heads)
    cache = 4 * dtype.itemsize * config.num_hidden_layers * length * config.hidden_size / sharing
    fitting = 0.5 * free_bytes(where) / (cache + 16 * config.vocab_size)
    # A power of two, so that the batches and their rounding do not follow small changes in memory.
    return min(ENOUGH_ANSWERS[where.type], 1 << int(max(1, fitting)).bit_length() - 1)


@contextlib.contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise PlayoutError(
            "The GPU is out of memory. Close what else uses it, or train with --lora 16, "
            "--checkpointing, or a lower --micro-tokens, --max-length or --batch-size."
        ) from error
