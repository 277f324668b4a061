"""Texts as a prefix tree, so that whatever they begin with in common is computed once.

That one idea shares a prompt between a pair or a group, a system prompt between rows, and equal
answers between each other; and it packs unrelated rows with no padding and no cross-talk.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from playout.lm import hardware

BLOCK = 128  # queries that attend together
SPELT_OUT_UP_TO = 1024  # keys: a CPU's plain products beat its fused attention, but keep the scores


def shared(one: np.ndarray, other: np.ndarray) -> int:
    """The length of the common prefix."""
    length = min(len(one), len(other))
    differs = np.flatnonzero(one[:length] != other[:length])
    return int(differs[0]) if len(differs) else length


class Tree(NamedTuple):
    """Nodes are in depth-first order, so node i sees node j exactly if j <= i < ends[j]."""

    tokens: np.ndarray  # [nodes]
    positions: np.ndarray  # [nodes]
    ends: np.ndarray  # [nodes]: one past each node's last descendant
    paths: list[np.ndarray]  # for each text, its tokens' nodes

    @classmethod
    def of(cls, texts: Sequence[np.ndarray], multiple: int = 1) -> "Tree":
        """Lone nodes make the size a `multiple`."""
        room = sum(map(len, texts)) + multiple
        tokens, positions = np.zeros((2, room), np.int64)
        ends, size = np.arange(1, room + 1), 0
        previous = path = np.zeros(0, np.int64)
        paths = [path] * len(texts)
        for index in sorted(range(len(texts)), key=lambda i: texts[i].tobytes()):
            text = texts[index]
            known = shared(previous, text)
            fresh = np.arange(size, size + len(text) - known)
            tokens[fresh], positions[fresh] = text[known:], np.arange(known, len(text))
            path, previous, size = np.concatenate([path[:known], fresh]), text, size + len(fresh)
            ends[path], paths[index] = size, path
        size += -size % multiple
        return cls(tokens[:size], positions[:size], ends[:size], paths)


class TreeAttention:
    """Attention within a tree, in blocks of queries that read only the keys they may see.

    Those are the block itself and its first node's ancestors, so the cost grows with the depth of
    the tree and not with its size. A CPU takes the blocks in turn; a GPU all at once, padded.
    """

    def __init__(self, tree: Tree, device: torch.device) -> None:
        size, self.together = len(tree.tokens), hardware.is_gpu(device)
        block = BLOCK * (1 + self.together * int(tree.positions.max()) // 512)
        queries = np.arange(size + (-size % block if self.together else 0))
        # Padding queries see only themselves. The last node is filler, which no query sees.
        ends = np.concatenate([tree.ends, queries[size:] + 1, [0]])
        blocks = np.split(queries, range(block, size, block))
        self.visible, gathered = [], []  # for each band: [blocks, queries, keys], and those keys
        for band in [blocks] if self.together else [[one] for one in blocks]:
            seen = [np.flatnonzero(ends[: one[-1] + 1] > one[0]) for one in band]
            width = -(-max(map(len, seen)) // 32) * 32  # few sizes, so few kernels to compile
            keys = np.stack([np.pad(x, (0, width - len(x)), constant_values=-1) for x in seen])
            first, last, node = (
                torch.as_tensor(x, device=device) for x in (keys, ends[keys], np.stack(band))
            )
            node = node[..., None]
            self.visible.append((first[:, None] <= node) & (node < last[:, None]))
            gathered.append(keys.ravel().clip(0, size - 1))
        self.keys = torch.as_tensor(np.concatenate(gathered), device=device)
        self.masks: list[Tensor] = []

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """From [1, heads, nodes, width], keys with fewer heads, to [1, nodes, heads, width]."""
        _, heads, size, width = query.shape
        groups, sharing = key.shape[1], heads // key.shape[1]
        if not self.masks:
            zero = query.new_zeros(())
            masks = (torch.where(visible, zero, -torch.inf) for visible in self.visible)
            self.masks = [mask.repeat_interleave(sharing, 1) for mask in masks]
        # Heads that share keys become neighbouring queries, so keys are never repeated.
        query = query.reshape(groups, sharing, size, width).transpose(1, 2).flatten(1, 2)
        rows = [mask.shape[0] * mask.shape[1] for mask in self.masks]
        columns = [mask.shape[0] * mask.shape[2] for mask in self.masks]
        if self.together:
            query = functional.pad(query, (0, 0, 0, rows[0] - size * sharing))
        keys, values = (
            x.squeeze(0).index_select(1, self.keys).split(columns, 1) for x in (key, value)
        )
        parts = zip(query.split(rows, 1), keys, values, self.masks, strict=True)
        mixed = torch.cat([self._attend(*part, scale) for part in parts], 1)[:, : size * sharing]
        return mixed.unflatten(1, (size, sharing)).transpose(0, 1).reshape(1, size, heads, -1)

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float
    ) -> Tensor:
        if not self.together and key.shape[1] <= SPELT_OUT_UP_TO:
            return torch.baddbmm(mask, query, key.mT, alpha=scale).softmax(-1) @ value
        query, key, value = (x.unflatten(1, (len(mask), -1)) for x in (query, key, value))
        mixed = functional.scaled_dot_product_attention(query, key, value, mask[None], scale=scale)
        return mixed.flatten(1, 2)
