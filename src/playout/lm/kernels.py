"""Faster or leaner forms of a few operations, each equal to the one that it stands for."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from playout.lm import hardware

LOGITS_AT_ONCE = {"cpu": 2**20, "cuda": 2**26}  # in fp32; on a CPU they stay in the cache


def log_probs(logits: Tensor, rows: np.ndarray, tokens: np.ndarray, temperature: float) -> Tensor:
    """`(logits.float() / temperature).log_softmax(-1)[rows, tokens]`, with no copy of the logits.

    The backward pass overwrites them with their gradient.
    """
    return _LogProbs.apply(logits, rows, tokens, temperature)


class _LogProbs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, rows: np.ndarray, tokens: np.ndarray, temperature: float
    ) -> Tensor:
        size = max(1, LOGITS_AT_ONCE[logits.device.type] // logits.shape[1])
        order = np.argsort(rows, kind="stable")
        counts = np.bincount(rows // size).tolist()
        places = np.stack([order, rows[order] % size, tokens[order]])
        ctx.chunks = torch.as_tensor(places, device=logits.device).split(counts, 1)
        ctx.size, ctx.temperature = size, temperature
        ctx.save_for_backward(logits)
        result = logits.new_empty(len(rows), dtype=torch.float32)
        for chunk, (place, row, token) in zip(logits.split(size), ctx.chunks, strict=True):
            result[place] = _tempered(chunk, temperature).log_softmax(-1)[row, token]
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        logits, gradient = ctx.saved_tensors[0].detach(), gradient / ctx.temperature
        for chunk, (place, row, token) in zip(logits.split(ctx.size), ctx.chunks, strict=True):
            weight = gradient.new_zeros(len(chunk)).index_add_(0, row, gradient[place])
            slope = _tempered(chunk, ctx.temperature).softmax(-1).mul_(-weight[:, None])
            chunk.copy_(slope.index_put_((row, token), gradient[place], accumulate=True))
        return logits, None, None, None


def _tempered(logits: Tensor, temperature: float) -> Tensor:
    return logits.float() if temperature == 1 else logits.float() / temperature


def draw(logits: Tensor, uniform: Tensor, temperature: float) -> Tensor:
    """A token for each row, by the inverse of its distribution; the likeliest at temperature 0."""
    if temperature == 0:
        return logits.argmax(-1)
    below = _tempered(logits, temperature).softmax(-1).cumsum_(-1)
    drawn = torch.searchsorted(below, uniform[:, None] * below[:, -1:], right=True)
    return drawn.squeeze(1).clamp_(max=logits.shape[1] - 1)


@contextlib.contextmanager
def packed(network: nn.Module) -> Iterator[None]:
    """Lays weights out once as a CPU's kernel wants them, which halves a decoding step."""
    cpu = torch.device("cpu")
    layers = [
        layer
        for layer in network.modules()
        if type(layer) is nn.Linear
        and (layer.weight.device, layer.weight.dtype) == (cpu, torch.bfloat16)
    ]
    size = sum(layer.weight.nbytes for layer in layers)
    if not hardware.has_bf16(cpu) or 2 * size > hardware.free_bytes(cpu):
        layers = []
    try:
        for layer in layers:
            weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight, 16)
            layer.forward = functools.partial(_packed_linear, weight, layer.bias)  # type: ignore[method-assign]
        yield
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)


def _packed_linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")
