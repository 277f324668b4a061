"""The one scoring path, for policies, references and reward models."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from playout.errors import PlayoutError
from playout.lm import hardware, kernels, parallel
from playout.lm.encoding import Tokens
from playout.lm.storage import Source
from playout.lm.tree import Tree, TreeAttention, shared

OURS = "playout"  # the name of our attention in transformers
COARSE_LOGIT = 32  # around a mean past this, as in GPT-2, bf16 rounds logits to 0.25 or worse
Attend = Callable[[Tensor, Tensor, Tensor, float], Tensor]


class Scored(NamedTuple):
    log_probs: Tensor  # [targets], text after text
    states: Tensor  # [distinct states, width]: the last layer's, from which targets are predicted
    rows: np.ndarray  # [targets]: each one's state
    counts: list[int]  # of each text's targets

    @property
    def sums(self) -> Tensor:
        """Each text's log-probability. Not by atomic adds, whose order would vary."""
        return torch.stack([part.sum() for part in self.log_probs.split(self.counts)])


class Model:
    def __init__(
        self, source: Source, device: str, precision: str, longest: int, classifier: bool = False
    ) -> None:
        """No text will be longer than `longest`."""
        self.config = source.config().get_text_config()
        self.device, self.classifier = hardware.device(device), classifier
        self.micro_tokens = hardware.ENOUGH_TOKENS[self.device.type]
        self._open(source, hardware.precision(precision, self.device, self.config.hidden_size))
        if precision == "auto" and self.dtype != torch.float32 and self._is_coarse():
            self._open(source, torch.float32)
        self.sharded: list[Any] = []  # the layers that FSDP holds
        self.only_attends = _reach(self.config) > 0
        self.shares = longest <= _reach(self.config) and self._take_over_attention()

    def score(self, texts: Sequence[Tokens], temperature: float = 1.0) -> Scored:
        inputs, paths = self._lay_out([text.ids[: text.targets[-1]] for text in texts])
        before = [path[text.targets - 1] for path, text in zip(paths, texts, strict=True)]
        nodes, rows = np.unique(np.concatenate(before), return_inverse=True)
        logits, states = self.logits(inputs, nodes)
        tokens = np.concatenate([text.ids[text.targets] for text in texts])
        log_probs = kernels.log_probs(logits, rows, tokens, temperature)
        return Scored(log_probs, states, rows, [len(text.targets) for text in texts])

    def rate(self, texts: Sequence[Tokens]) -> Tensor:
        """A classifier's outputs [texts, labels] at each text's last token."""
        states, paths = self._states([text.ids for text in texts])
        head = self.network.score
        bias = None if head.bias is None else head.bias.float()
        last = states[self.tensor([path[-1] for path in paths])]
        return functional.linear(last.float(), head.weight.float(), bias)

    def logits(self, inputs: dict[str, Any], nodes: np.ndarray) -> tuple[Tensor, Tensor]:
        """At `nodes` only, and their states. The model's own forward may scale or cap them."""
        picked, index = [], self.tensor(nodes)

        def pick(head: Any, arguments: tuple[Tensor]) -> Tensor:
            picked.append(arguments[0].flatten(0, 1).index_select(0, index))
            return picked[0].unsqueeze(0)

        with self.network.get_output_embeddings().register_forward_pre_hook(pick):
            logits = self.network(**inputs, use_cache=False).logits
        return logits.squeeze(0), picked[0]

    def packs(self, units: Sequence[Sequence[Tokens]]) -> list[list[int]]:
        """The units, which are not split, in passes that fit the hardware."""
        texts = [sorted((text.ids for text in unit), key=np.ndarray.tobytes) for unit in units]
        if not self.shares:
            return self._padded_packs(texts)
        packs: list[list[int]] = []
        size, previous = 0, np.zeros(0)
        for index in sorted(range(len(units)), key=lambda i: texts[i][0].tobytes()):
            unit = texts[index]
            alone = sum(map(len, unit)) - sum(map(shared, unit, unit[1:]))
            known, previous = shared(previous, unit[0]), unit[-1]
            # A new pass would repeat what is `known`, so a long prompt stretches this one.
            if packs and (known == alone or size + alone <= self.micro_tokens + 3 * known):
                packs[-1].append(index)
                size += alone - known
            else:
                packs.append([index])
                size = alone
        return packs

    def each(
        self, units: Sequence[Sequence[Tokens]], measure: Callable[[list[Tokens]], Sequence[Any]]
    ) -> list[list[Any]]:
        """For each unit, what `measure` gives for each of its texts; without gradients."""
        results: list[list[Any]] = [[] for _ in units]
        with torch.no_grad():
            for pack in self.packs(units):
                values = iter(measure([text for index in pack for text in units[index]]))
                for index in pack:
                    results[index] = [next(values) for _ in units[index]]
        return results

    def each_text(
        self, texts: Sequence[Tokens], measure: Callable[[list[Tokens]], Sequence[Any]]
    ) -> list[Any]:
        """The same, where texts need not stay together."""
        return [only for (only,) in self.each([[text] for text in texts], measure)]

    def log_likelihoods(
        self, units: Sequence[Sequence[Tokens]], temperature: float = 1.0
    ) -> list[list[float]]:
        return self.each(units, lambda texts: self.score(texts, temperature).sums.tolist())

    @torch.no_grad()
    def shard(self) -> None:
        self.sharded = parallel.shard(self.network, self.device)
        self._states([np.arange(4)])  # FSDP notes what trains at its first pass

    def keep_activations(self, tokens: int) -> None:
        """A larger pass recomputes as many layers as it takes to need no more memory than this.

        transformers' own switch is for all layers, and needs training mode, with its dropout.
        """
        layers = [x for x in self.network.modules() if isinstance(x, GradientCheckpointingLayer)]

        def forward(own: Any, depth: float, states: Tensor, *more: Any, **options: Any) -> Any:
            if torch.is_grad_enabled() and depth * states.shape[:2].numel() > tokens:
                return checkpoint(own, states, *more, use_reentrant=False, **options)
            return own(states, *more, **options)

        for place, layer in enumerate(layers):  # the last layers are the first to be freed
            layer.forward = functools.partial(forward, layer.forward, 1 - place / len(layers))
        self.kept_tokens = tokens

    def tensor(self, array: Any, dtype: torch.dtype | None = None) -> Tensor:
        return torch.as_tensor(np.asarray(array), dtype=dtype, device=self.device)

    def tree_inputs(self, tree: Tree) -> dict[str, Any]:
        return {
            "input_ids": self.tensor(tree.tokens[None]),
            "position_ids": self.tensor(tree.positions[None]),
            "attend": TreeAttention(tree, self.device),
        }

    def _states(self, texts: list[np.ndarray]) -> tuple[Tensor, list[np.ndarray]]:
        """The last layer's [tokens, width], and where each text's are among them."""
        inputs, paths = self._lay_out(texts)
        return self.network.base_model(**inputs, use_cache=False)[0].flatten(0, 1), paths

    def _lay_out(self, texts: list[np.ndarray]) -> tuple[dict[str, Any], list[np.ndarray]]:
        """The model's inputs, and where each text's tokens are among its flattened outputs."""
        if self.shares:
            tree = Tree.of(texts, multiple=16)  # a CPU compiles its kernels for each size
            return self.tree_inputs(tree), tree.paths
        # The plain path. Padding on the right needs no mask, as nothing before it can see it.
        width = max(map(len, texts))
        padded = [np.pad(ids.astype(np.int64), (0, width - len(ids)), "edge") for ids in texts]
        inputs = {"input_ids": (ids := self.tensor(padded)), "attention_mask": torch.ones_like(ids)}
        return inputs, [row * width + np.arange(len(ids)) for row, ids in enumerate(texts)]

    def _padded_packs(self, texts: list[list[np.ndarray]]) -> list[list[int]]:
        widths = [max(map(len, unit)) for unit in texts]
        packs: list[list[int]] = []
        rows = 0
        for index in sorted(range(len(texts)), key=widths.__getitem__):
            rows += len(texts[index])
            if not packs or rows * widths[index] > self.micro_tokens:
                packs.append([])
                rows = len(texts[index])
            packs[-1].append(index)
        return packs

    def _open(self, source: Source, dtype: torch.dtype) -> None:
        self.network = source.network(dtype, self.classifier).to(self.device)
        self.dtype, self.shares = dtype, False
        self.precision = "fp32" if dtype == torch.float32 else "bf16"
        head, embedding = self.network.get_output_embeddings(), self.network.get_input_embeddings()
        if self.device.type == "cpu" and head is not None and head.weight is embedding.weight:
            embedding.sparse = True  # its few rows are added into the head's gradient
        if self.classifier and not hasattr(self.network, "score"):
            raise PlayoutError(f"{source.name} is not a causal model with a `score` head.")
        if getattr(self.config, "attn_logit_softcapping", None):
            self.network.set_attn_implementation("eager")  # the fused kind has no cap

    @torch.no_grad()
    def _is_coarse(self) -> bool:
        if self.classifier:
            return False
        logits, _ = self.logits(self._lay_out([np.arange(4, 12)])[0], np.arange(8))
        return bool(logits.float().mean().abs() > COARSE_LOGIT)

    @torch.no_grad()
    def _take_over_attention(self) -> bool:
        """If the model lets us, and a trial shows that nothing but attention mixes its tokens."""
        if not self.network._supports_attention_backend:
            return False
        text, one, other = np.array([[9, 5, 7, 4], [2, 3, 4, 5], [3, 8, 1, 6]])

        def states(*texts: np.ndarray) -> Tensor:
            states, paths = self._states(list(texts))
            return states[self.tensor(paths[0])].float()

        alone, own = states(text), self.network.config._attn_implementation
        self.shares = True
        self.network.set_attn_implementation(OURS)
        self.network.config.pad_token_id = None  # nothing is padded, and GPT-2 would look for it
        try:
            first, second = states(text, one), states(text, other)
            rounding = 16 * torch.finfo(self.dtype).eps + 1e-4
            unmixed = (first - second).norm() <= 1e-5 * first.norm()
            if unmixed and (first - alone).norm() <= rounding * alone.norm():
                return True
        except NotImplementedError:
            pass
        self.network.set_attn_implementation(own)
        return False


def context_of(config: Any) -> int:
    """The most tokens that a model takes."""
    return getattr(config.get_text_config(), "max_position_embeddings", None) or 2**30


def _reach(config: Any) -> float:
    """Up to this length, each token sees all before it, at positions that no later one changes."""
    kinds = set(getattr(config, "layer_types", None) or ())
    attention = {"full_attention", "sliding_attention", "chunked_attention"}
    if kinds - attention or not hasattr(config, "num_attention_heads"):
        return 0
    limits = [getattr(config, "attention_chunk_size", None)]
    if kinds != {"full_attention"}:
        limits.append(getattr(config, "sliding_window", None))
    if (rope := getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        limits.append(rope.get("original_max_position_embeddings"))
    return min(filter(None, limits), default=math.inf)


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    attend: Attend | None = None,
    **more: Any,
) -> tuple[Tensor, None]:
    extras = [attention_mask, *map(more.get, ("softcap", "s_aux", "position_bias"))]
    if attend is None or any(extra is not None for extra in extras):
        raise NotImplementedError
    return attend(query, key, value, scaling or query.shape[-1] ** -0.5), None


transformers.AttentionInterface.register(OURS, _attention)
