"""What the methods share as Jobs: the model in training, its reference, batches and updates."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from playout.errors import PlayoutError
from playout.lm import data, hardware, parallel, storage
from playout.lm.encoding import Tokens
from playout.lm.model import Model
from playout.lm.optimiser import Optimiser
from playout.lm.settings import Training
from playout.lm.tasks import Task
from playout.runs import team
from playout.runs.job import Arrays, Row, Stop, Stopped, Verdict
from playout.runs.machine import require_memory

Loss = Callable[[list[int]], dict[str, Tensor]]


class TuningJob:
    """A method adds `learn`, which takes one step on a batch of rows."""

    round_steps = 1
    follow: ClassVar[str] = "loss"  # the measure that progress shows
    uses_reference = False

    def __init__(self, task: Task) -> None:
        self.task, self.settings = task, task.settings
        settings: Training = task.settings
        self.model = model = task.model()
        self.adapted = (
            storage.with_adapters(model.network, settings.lora, settings.seed)
            if settings.lora
            else None
        )
        self.team = team.current()
        if self.team.size > 1 and parallel.wants_shards(settings.parallel):
            model.shard()
        weights = {k: v for k, v in model.network.named_parameters() if v.requires_grad}
        weights |= self.more_weights()
        self._fit_hardware(list(weights.values()))
        self.optimiser = Optimiser(weights, settings.weight_decay, settings.max_grad_norm)
        as_stored = model.dtype == task.source.config().dtype
        if not settings.lora and model.precision != "fp32" and (task.source.base or not as_stored):
            finer = task.source.network(torch.float32, task.classifier)
            self.optimiser.set_masters(finer.named_parameters())
        self.frozen: Model | None = None
        self.stop: Stop = bool
        self.rate = 0.0

    def learn(self, rows: list[int], step: int) -> Row:
        raise NotImplementedError

    def more_weights(self) -> dict[str, Tensor]:
        return {}

    def update(self, units: Sequence[Sequence[Tokens]], loss: Loss) -> Row:
        """One step of the optimiser. `loss` gives some units' share of each measure.

        Shares are of the whole batch, so the gradient is the same however it is split.
        """
        totals: Counter[str] = Counter({"loss": 0.0})
        packs = self._own_packs(self.model, units)
        most = max(self.team.each(len(packs))) if self.model.sharded else 0
        for pack in packs:
            if self.stop():
                raise Stopped
            shares = loss(pack)
            self.optimiser.add(shares["loss"])
            totals.update({name: share.detach() for name, share in shares.items()})
        for _ in range(len(packs), most):  # with shards, a pass needs every process
            self.optimiser.add(0 * loss([0])["loss"])
        each = self.team.each({name: float(total) for name, total in totals.items()})
        row = {name: sum(own.get(name, 0) for own in each) for one in each for name in one}
        row["grad_norm"] = self.optimiser.step(self.rate)
        self.stop = bool  # a step that has changed the weights is seen through
        return row

    def measured(
        self, model: Model, units: Sequence[Sequence[Tokens]], measure: Callable[[list[int]], Any]
    ) -> list[Tensor]:
        """Of each unit, without gradients, in the very passes that an update on them will make."""
        found: dict[str, Any] = {}
        with parallel.unsharded(model.sharded), torch.no_grad():
            for pack in self._own_packs(model, units):
                found.update(zip(map(str, pack), measure(pack), strict=True))
        if self.team.size > 1:
            merged = self.team.merged({key: x.cpu().numpy() for key, x in found.items()})
            found = {key: model.tensor(x) for key, x in merged.items()}
        return [found[str(index)] for index in range(len(units))]

    def _own_packs(self, model: Model, units: Sequence[Sequence[Tokens]]) -> list[list[int]]:
        own = self.team.share_of(len(units))
        return [[own[i] for i in pack] for pack in model.packs(units[own.start : own.stop])]

    @contextlib.contextmanager
    def reference(self) -> Iterator[Model]:
        """The starting model, which scores in the same passes as the policy and so rounds alike."""
        if self.adapted is not None:
            with self.adapted.disable_adapter():
                yield self.model
            return
        self.frozen = self.frozen or self.task.model(precision=self.model.precision)
        self.frozen.micro_tokens = self.model.micro_tokens
        yield self.frozen

    def advance(self, step: int, progress: Sequence[float], stop: Stop) -> list[Row]:
        settings = self.settings
        warm = min(1, (step + 1) / (settings.warmup_steps + 1))
        self.rate = settings.learning_rate * warm * (1 - progress[0] * (1 - settings.final_rate))
        self.stop = stop
        rows = data.batch(len(self.task.items), settings.batch_size, step, settings.seed)
        try:
            with hardware.explaining_memory(), torch.enable_grad():
                return [self.learn(rows, step) | {"learning_rate": self.rate}]
        finally:
            self.optimiser.clear()

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        raise Stopped  # the run ends with a comparison of its own, however long that takes

    def save(self) -> Arrays:
        return self.optimiser.save()

    def restore(self, step: int, arrays: Arrays | None) -> None:
        if arrays is not None:
            self.optimiser.restore(arrays)

    def _fit_hardware(self, weights: list[Tensor]) -> None:
        trained = sum(parallel.local(weight).numel() for weight in weights)  # by this process
        model, settings = self.model, self.settings
        size = model.dtype.itemsize
        copies = 6 + 2 * size + size * (self.uses_reference and not settings.lora)
        if (reserved := trained * copies) > (free := hardware.free_bytes(model.device)):
            raise PlayoutError(
                f"Training {trained:,} weights needs {reserved / 2**30:,.1f} GB more, and "
                f"{free / 2**30:,.1f} GB is free. Train adapters instead, with --lora 16."
            )
        tokens, kept = hardware.passes(model.config, model.dtype, model.device, reserved)
        model.micro_tokens = settings.micro_tokens or tokens
        forced = {True: 0, False: sys.maxsize, None: max(kept, settings.micro_tokens or 0)}
        model.keep_activations(forced[settings.checkpointing])
        self.checkpoint_bytes = (8 + size) * sum(map(torch.numel, weights))
        self.model_bytes = model.network.num_parameters() * (
            2 + 2 * (settings.save_precision == "fp32")
        )
        require_memory(self.model_bytes, "Writing the model", "--save-precision to bf16")
