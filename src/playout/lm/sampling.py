"""The one sampler. It draws from exactly the distribution that `Model.score` scores."""

import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn import functional

from playout.lm import hardware, kernels
from playout.lm.encoding import Tokens
from playout.lm.model import Model, context_of
from playout.lm.tree import Tree
from playout.runs.job import Stop, Stopped

WORTH_PACKING = 6  # decoding steps


class Sampler:
    def __init__(
        self, model: Model, ends: list[int], limit: int, temperature: float, stop: Stop = bool
    ) -> None:
        self.model, self.ends, self.limit = model, ends, limit
        self.temperature, self.stop = temperature, stop

    @torch.inference_mode()
    def __call__(self, prompts: Sequence[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        """An answer to each prompt, with the token that ended it, if one did.

        Each answer has random numbers of its own, so it does not depend on its neighbours.
        """
        model, lengths = self.model, np.array([len(prompt) for prompt in prompts])
        noise = rng.random((len(prompts), self.limit), np.float32)
        room = np.minimum(self.limit, context_of(model.config) - lengths)
        longest = int((lengths + room).max())
        size = hardware.answers_at_once(model.config, model.dtype, model.device, longest)
        order = sorted(range(len(prompts)), key=lambda i: (lengths[i], prompts[i].tobytes()))
        # Padding would pass through a recurrent state, or take positions past the context.
        apart = not model.shares and (not model.only_attends or room.min() < self.limit)
        answers: dict[int, np.ndarray] = {}
        with kernels.packed(model.network if self.limit >= WORTH_PACKING else torch.nn.Module()):
            for _, alike in itertools.groupby(order, lambda i: apart and lengths[i]):
                indices = list(alike)
                for batch in np.array_split(indices, -(-len(indices) // size)):
                    decode = self._shared if model.shares else self._plain
                    drawn = decode(
                        [prompts[i] for i in batch], model.tensor(noise[batch]), room[batch]
                    )
                    answers.update(zip(batch, map(self._ended, drawn, room[batch]), strict=True))
        return [answers[index] for index in range(len(prompts))]

    def _shared(self, prompts: list[np.ndarray], noise: Tensor, room: np.ndarray) -> np.ndarray:
        decoder = _Decoder(self.model, prompts, int(room.max()))
        logits = decoder.prefill(prompts)
        drawn = np.zeros((len(prompts), room.max()), np.int32)
        rows, alive = np.arange(len(prompts)), np.ones(len(prompts), bool)
        for step in itertools.count():
            tokens = self._draw(logits, noise[:, step])
            drawn[rows, step] = tokens.cpu().numpy()
            alive &= ~np.isin(drawn[rows, step], self.ends) & (step + 1 < room[rows])
            if not alive.any():
                break
            if decoder.worth_shrinking(alive):
                kept = self.model.tensor(np.flatnonzero(alive))
                decoder.keep(kept)
                tokens, noise, rows, alive = tokens[kept], noise[kept], rows[alive], alive[alive]
            logits = decoder.step(tokens)
        return drawn

    def _plain(self, prompts: list[np.ndarray], noise: Tensor, room: np.ndarray) -> np.ndarray:
        """transformers keeps the cache, and is left no choice of token."""
        width, network = max(map(len, prompts)), self.model.network
        padded = [np.pad(p, (width - len(p), 0), constant_values=self.ends[0]) for p in prompts]
        real = [np.arange(width) >= width - len(prompt) for prompt in prompts]

        def choose(ids: Tensor, logits: Tensor) -> Tensor:
            tokens = self._draw(logits, noise[:, ids.shape[1] - width])
            return torch.zeros_like(logits).scatter_(1, tokens[:, None], 1.0)

        # In place of the checkpoint's own, whose penalties would change the distribution.
        network.generation_config = transformers.GenerationConfig(
            max_new_tokens=int(room.max()), eos_token_id=self.ends, pad_token_id=self.ends[0]
        )
        ids = network.generate(
            self.model.tensor(padded, torch.int64),
            attention_mask=self.model.tensor(real, torch.int64),
            logits_processor=[choose],
        )
        return ids[:, width:].cpu().numpy().astype(np.int32)

    def _draw(self, logits: Tensor, uniform: Tensor) -> Tensor:
        if self.stop():
            raise Stopped
        return kernels.draw(logits, uniform, self.temperature)

    def _ended(self, drawn: np.ndarray, room: int) -> np.ndarray:
        ends = np.flatnonzero(np.isin(drawn[:room], self.ends))
        return drawn[: ends[0] + 1 if len(ends) else room]


class _Decoder:
    """Keys and values for a batch. Prompts end at the same column, where the answers begin."""

    def __init__(self, model: Model, prompts: list[np.ndarray], steps: int) -> None:
        self.model, self.on_gpu = model, hardware.is_gpu(model.device)
        lengths = np.array([len(prompt) for prompt in prompts])
        self.start = self.used = int(lengths.max())
        self.columns = -(-(self.start + steps) // 16) * 16
        column = np.arange(self.columns)
        seen = (column >= self.start - lengths[:, None]) & (column < self.start)
        self.mask = model.tensor(np.where(seen, 0, -np.inf)[:, None, None], model.dtype)
        self.positions, self.column = model.tensor(lengths[:, None]), model.tensor([self.start])
        self.tokens = torch.zeros_like(self.positions)
        self.cache: list[Tensor] = []  # keys and values in turn: [answers, heads, columns, width]
        self.replay: Callable[[], Tensor] | None = None
        self.recordable = self.on_gpu and not model.sharded

    def prefill(self, prompts: list[np.ndarray]) -> Tensor:
        """Each distinct prefix is computed once. Returns the logits of the first tokens."""
        model = self.model
        logits = torch.empty(0)
        for pack in model.packs([[Tokens(prompt, prompt[:0])] for prompt in prompts]):
            tree, rows = Tree.of([prompts[i] for i in pack], multiple=16), model.tensor(pack)
            nodes = model.tensor([np.pad(path, (self.start - len(path), 0)) for path in tree.paths])
            inputs = model.tree_inputs(tree)
            attend, slots = inputs["attend"], itertools.count()
            inputs["attend"] = functools.partial(self._record, attend, slots, rows, nodes)
            last, inverse = np.unique([path[-1] for path in tree.paths], return_inverse=True)
            found = model.logits(inputs, last)[0]
            logits = logits if logits.numel() else found.new_empty(len(prompts), found.shape[1])
            logits[rows] = found[model.tensor(inverse)]
        return logits

    def step(self, tokens: Tensor) -> Tensor:
        self.tokens.copy_(tokens[:, None])
        self.used += 1
        if self.recordable and self.replay is None:
            self.replay = _recorded(self._forward)
            self.recordable = self.replay is not None
        logits = (self.replay or self._forward)()
        self.positions.add_(1).clamp_(max=context_of(self.model.config) - 1)
        self.column.add_(1)
        return logits

    def worth_shrinking(self, alive: np.ndarray) -> bool:
        """A GPU has to record its step again, and takes a small batch no faster."""
        if self.on_gpu:
            return len(alive) > 64 and bool(alive.mean() <= 0.5)
        return bool(alive.mean() <= 0.75)

    def keep(self, rows: Tensor) -> None:
        for slot, cached in enumerate(self.cache):
            self.cache[slot] = cached.index_select(0, rows)
        self.mask, self.positions = self.mask[rows], self.positions[rows]
        self.tokens, self.replay = self.tokens[rows], None

    def _record(
        self, attend: Any, slots: Any, rows: Tensor, nodes: Tensor, query: Tensor, *rest: Any
    ) -> Tensor:
        for new in rest[:2]:
            if (slot := next(slots)) == len(self.cache):
                shape = len(self.mask), new.shape[1], self.columns, new.shape[3]
                self.cache.append(new.new_zeros(shape))
            self.cache[slot][rows, :, : self.start] = new[0][:, nodes].transpose(0, 1)
        return attend(query, *rest)

    def _forward(self) -> Tensor:
        self.mask.index_fill_(3, self.column, 0)
        used = self.columns if self.on_gpu else self.used  # a recorded step has one shape
        mask, cached = self.mask[..., :used], iter(self.cache)

        def attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            keys = next(cached).index_copy_(2, self.column, key)[:, :, :used]
            values = next(cached).index_copy_(2, self.column, value)[:, :, :used]
            answers, heads, _, width = query.shape
            query = query.reshape(answers, key.shape[1], -1, width)
            mixed = functional.scaled_dot_product_attention(query, keys, values, mask, scale=scale)
            return mixed.reshape(answers, 1, heads, -1)

        inputs = {"input_ids": self.tokens, "position_ids": self.positions, "attend": attend}
        return self.model.network(**inputs, use_cache=False).logits[:, 0]


def _recorded(forward: Callable[[], Tensor]) -> Callable[[], Tensor] | None:
    """As a CUDA graph, since launching a step's kernels takes far longer than running them.

    A model that asks the GPU for a value in mid-step, as experts do, cannot be recorded.
    """
    graph, (stream, first) = torch.cuda.CUDAGraph(), _recording_place()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream), warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
        try:
            forward()
        except RuntimeError:
            return None
        finally:
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.default_stream().wait_stream(stream)
        graph.capture_begin(first.pool(), capture_error_mode="thread_local")
        try:
            logits = forward()
        finally:
            graph.capture_end()

    def replay() -> Tensor:
        graph.replay()
        return logits

    return replay


@functools.cache
def _recording_place() -> tuple[Any, Any]:
    """A stream, and a graph that keeps one pool of memory alive. Dead pools would pile up."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        torch.zeros(1, device="cuda")
    return stream, graph
