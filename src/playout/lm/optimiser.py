"""AdamW on fp32 master weights, for a model that may compute in bf16.

A bf16 number is the upper half of an fp32 one. So a master is kept as the model's own weight and
the 16 bits that rounding took from it, which saves a second copy. The running mean of the
gradients is kept in their own precision; that of their squares moves too slowly for bf16.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from playout.errors import PlayoutError
from playout.lm.parallel import is_sharded, local, own_part, put_together, summed
from playout.runs import team
from playout.runs.job import Arrays

# Weights updated together. On a CPU, few enough for their fp32 copies to stay in the cache.
AT_ONCE = {"cpu": 2**19, "cuda": 2**25}
NARROW_SUMS = 8  # gradients that are added up in bf16 before the sum moves to fp32
HEADS, HEAD_RATE = ("score.", "value."), 10  # a new head has further to go than the rest


class Optimiser:
    def __init__(self, weights: Mapping[str, Tensor], weight_decay: float, max_norm: float) -> None:
        self.weights, self.weight_decay, self.max_norm = dict(weights), weight_decay, max_norm
        self.device = next(iter(weights.values())).device
        self.team = team.current()
        alike: defaultdict[tuple[bool, bool, bool, torch.dtype], dict[str, Tensor]] = defaultdict(
            dict
        )
        for name, weight in weights.items():
            # On a CPU it maps its file, where a first write is very slow.
            if self.device.type == "cpu" and not is_sharded(weight):
                weight.data = weight.data.clone()
            kind = name.startswith(HEADS), weight.ndim > 1, is_sharded(weight), weight.dtype
            alike[kind][name] = local(weight.detach())
        self.groups = [_Group(members, *kind[:3]) for kind, members in alike.items()]
        # Reused for every bucket: fresh buffers would fragment the heap.
        room = max(size for group in self.groups for _, size in group.spans)
        self.scratch = torch.empty(3, room, device=self.device)
        self.sums: dict[str, Tensor] = {}
        self.updates = self.added = 0

    def add(self, loss: Tensor) -> None:
        if self.added and self.added % NARROW_SUMS == 0:
            self._widen()
        loss.backward()
        self.added += 1

    def clear(self) -> None:
        self.sums, self.added = {}, 0
        for weight in self.weights.values():
            weight.grad = None

    def gradients(self) -> dict[str, Tensor]:
        if self.sums:
            self._widen()
        found = {name: self.sums.get(name, weight.grad) for name, weight in self.weights.items()}
        return {
            name: local(torch.zeros_like(self.weights[name]) if x is None else x).contiguous()
            for name, x in found.items()
        }

    @torch.no_grad()
    def step(self, rate: float) -> float:
        """Returns the gradient's length before it was cut."""
        gradients = self.gradients()
        if self.team.size > 1:  # FSDP has summed its own already
            whole = {k: x.float() for k, x in gradients.items() if not is_sharded(self.weights[k])}
            summed(list(whole.values()))
            gradients |= whole
        work = [
            (group, *bucket)
            for group in self.groups
            for bucket in zip(group.spans, group.cut(gradients), group.buckets, strict=True)
        ]
        slopes = (_gathered(parts, self.scratch[0]) for _, _, parts, _ in work)
        squares = torch.stack([slope @ slope for slope in slopes])
        counted = [group.sharded or self.team.leads for group, *_ in work]
        norm = math.sqrt(sum(self.team.each(float(squares[torch.tensor(counted)].sum()))))
        if not math.isfinite(norm):
            raise PlayoutError(
                "The gradient is not finite. Try a lower --learning-rate, or --precision fp32."
            )
        excess = self.scratch.new_tensor(norm / self.max_norm) if norm > self.max_norm else None
        for group, (start, size), parts, weights in work:
            mean, square, rest = (x[start : start + size] for x in group.state)
            slope, master = _gathered(parts, self.scratch[0]), _gathered(weights, self.scratch[1])
            spare = self.scratch[2, :size]
            if len(rest):
                master.view(torch.int32).add_(spare.view(torch.int32).copy_(rest))
            count = spare.new_full((), self.updates)
            adam(
                [master], [slope], [spare.copy_(mean)], [square], [], [count],
                fused=True, grad_scale=excess, decoupled_weight_decay=True, amsgrad=False,
                beta1=0.9, beta2=0.999, eps=1e-8, maximize=False,
                lr=rate * (HEAD_RATE if group.is_head else 1),
                weight_decay=self.weight_decay * group.decays,
            )  # fmt: skip
            mean.copy_(spare)
            _store(master, weights, rest, spare)
        self.updates += 1
        self.clear()
        return norm

    @torch.no_grad()
    def set_masters(self, masters: Iterable[tuple[str, Tensor]]) -> None:
        state = self._state()
        for name, master in masters:
            if name in self.weights:
                master = own_part(master, self.weights[name]).to(self.device, copy=True).view(-1)
                weight, rest = state[f"weights/{name}"], state.get(f"rests/{name}", master[:0])
                _store(master, [weight.view(-1)], rest.view(-1), torch.empty_like(master))

    def save(self, kinds: tuple[str, ...] = ("",)) -> Arrays:
        """On a CPU, with no copy. NumPy has no bf16, so that is saved as its bits."""
        saved = {"updates": np.array(self.updates)}
        for name, part in self._state().items():
            if name.startswith(kinds):
                x = put_together(part, self.weights[name.partition("/")[2]])
                if self.team.leads:
                    saved[name] = (
                        (x.view(torch.int16) if x.dtype == torch.bfloat16 else x).cpu().numpy()
                    )
        return saved

    def restore(self, arrays: Arrays) -> None:
        """Also from a checkpoint that was made in another precision."""
        state = {name: x for name, x in self._state().items() if not name.startswith("rests/")}
        for name, tensor in state.items():
            weight = self.weights[name.partition("/")[2]]
            if name not in arrays or arrays[name].shape != weight.shape:
                raise PlayoutError(f"The checkpoint does not fit the model: see its {name}.")
            if not name.startswith("weights/"):
                tensor.copy_(own_part(_tensor(arrays[name]), weight))
        self.set_masters(masters(arrays))
        self.updates = int(arrays["updates"])

    def _state(self) -> dict[str, Tensor]:
        found = {}
        for group in self.groups:
            start = 0
            for name, weight in group.weights.items():
                found[f"weights/{name}"] = weight
                for kind, whole in zip(("means", "squares", "rests"), group.state, strict=True):
                    if len(whole):
                        found[f"{kind}/{name}"] = whole[start:][: weight.numel()].view_as(weight)
                start += weight.numel()
        return found

    def _widen(self) -> None:
        """bf16 has eight bits, so a long sum in it would lose the later terms."""
        for name, weight in self.weights.items():
            if weight.grad is not None and weight.dtype != torch.float32:
                part, weight.grad = weight.grad.float(), None
                self.sums[name] = part.add_(self.sums[name]) if name in self.sums else part


class _Group:
    """Weights that are treated alike, with their state end to end, in buckets of one size."""

    def __init__(
        self, weights: dict[str, Tensor], is_head: bool, decays: bool, sharded: bool
    ) -> None:
        self.weights, self.is_head, self.decays, self.sharded = weights, is_head, decays, sharded
        first, total = next(iter(weights.values())), sum(map(torch.numel, weights.values()))
        self.limit = AT_ONCE[first.device.type]
        self.spans = [(at, min(self.limit, total - at)) for at in range(0, total, self.limit)]
        self.buckets = self.cut(weights)
        mean, square = first.new_zeros(total), first.new_zeros(total, dtype=torch.float32)
        rest = first.new_zeros(total * (first.dtype != torch.float32), dtype=torch.int16)
        self.state = mean, square, rest

    def cut(self, tensors: Mapping[str, Tensor]) -> list[list[Tensor]]:
        """For each bucket, the slices of `tensors` that fall in it."""
        buckets: list[list[Tensor]] = [[] for _ in self.spans]
        at = 0
        for name in self.weights:
            left = tensors[name].view(-1)
            while len(left):
                part, left = left.tensor_split([self.limit - at % self.limit])
                buckets[at // self.limit].append(part)
                at += len(part)
        return buckets


def masters(arrays: Arrays) -> Iterator[tuple[str, Tensor]]:
    """The fp32 weights in what an Optimiser saved."""
    for name in (key.removeprefix("weights/") for key in arrays if key.startswith("weights/")):
        master = _tensor(arrays[f"weights/{name}"]).float()
        if f"rests/{name}" in arrays:
            master.view(torch.int32).add_(torch.from_numpy(arrays[f"rests/{name}"]))
        yield name, master


def _tensor(array: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor


def _gathered(parts: list[Tensor], scratch: Tensor) -> Tensor:
    sizes = list(map(len, parts))
    whole = scratch[: sum(sizes)]
    torch._foreach_copy_(whole.split(sizes), parts)
    return whole


def _store(master: Tensor, weights: list[Tensor], rest: Tensor, scratch: Tensor) -> None:
    """Rounds `master` into `weights`, and keeps what that took in `rest`. It spoils `master`."""
    torch._foreach_copy_(weights, master.split(list(map(len, weights))))
    if len(rest):
        lost = master.view(torch.int32).sub_(_gathered(weights, scratch).view(torch.int32))
        rest.copy_(lost.clamp_(max=2**15 - 1))  # an exact tie would be one too many
