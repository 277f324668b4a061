"""RLHF with PPO (Ziegler et al. 2019): each token is an action, and pays a KL penalty."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from playout.errors import PlayoutError
from playout.lm.encoding import Tokens
from playout.lm.model import Scored
from playout.lm.online import OnlineJob, joined
from playout.lm.settings import PPO
from playout.lm.tasks import Task
from playout.maths.returns import generalised_advantages
from playout.maths.surrogate import clipped_surrogate
from playout.runs.job import Arrays, Row

ADAPTATION = 0.05  # the most that beta moves in a step; faster, it overshoots


class Targets(NamedTuple):
    """For each answer, [its tokens]."""

    log_probs: Sequence[Tensor]
    advantages: Sequence[Tensor]
    returns: Sequence[Tensor]


def token_advantages(
    scores: Tensor,
    penalties: Tensor,
    values: Tensor,
    counts: list[int],
    gamma: float,
    gae_lambda: float,
) -> tuple[Tensor, Tensor]:
    """Advantages and returns of answers laid end to end. A score falls on its last token."""
    last = torch.zeros_like(values, dtype=torch.bool)
    last[np.cumsum(counts) - 1] = True
    rewards = torch.zeros_like(values).masked_scatter(last, scores) - penalties
    advantages = generalised_advantages(
        rewards, values, values.roll(-1), last, last, gamma, gae_lambda
    )
    return advantages, advantages + values


class Job(OnlineJob):
    settings: PPO
    uses_reference = True  # with no penalty too, since the KL is what shows a reward being gamed

    def __init__(self, task: Task) -> None:
        if task.settings.target_kl and not task.settings.beta:
            raise PlayoutError("target_kl adapts beta, so beta must start above 0.")
        super().__init__(task)
        self.beta = self.settings.beta

    def more_weights(self) -> dict[str, Tensor]:
        """The value head, on the policy's own last layer."""
        zeros = functools.partial(torch.zeros, device=self.model.device, requires_grad=True)
        width = self.model.network.get_output_embeddings().weight.shape[1]
        self.value_weight, self.value_bias = zeros(width), zeros(1)
        return {"value.weight": self.value_weight, "value.bias": self.value_bias}

    def learn(self, rows: list[int], step: int) -> Row:
        rollouts = self.roll_out(rows, self.rng(step))
        scores = rollouts.rewards
        paid = np.flatnonzero(~np.isnan(scores))
        if not len(paid):
            return {"loss": 0.0, **rollouts.measures}
        if not self.optimiser.updates:  # a reward model's zero is anywhere
            self.value_bias.data.fill_(scores[paid].mean())
        return self.improve([rollouts.texts[i] for i in paid], scores[paid]) | rollouts.measures

    def improve(self, texts: list[Tokens], scores: np.ndarray) -> Row:
        settings = self.settings
        parts = np.array_split(np.arange(len(texts)), min(settings.minibatches, len(texts)))
        minibatches = [[texts[index] for index in part] for part in parts]
        targets, kl = self._targets(minibatches, scores)
        rows = [
            self.update(
                [[text] for text in minibatch], functools.partial(self._loss, texts, targets, part)
            )
            for _ in range(settings.iterations)
            for part, minibatch in zip(parts, minibatches, strict=True)
        ]
        row = rows[0] | {"kl": kl, "beta": self.beta, "clipped": rows[-1]["clipped"]}
        if settings.target_kl:
            self.beta *= 1 + ADAPTATION * min(max(kl / settings.target_kl - 1, -1.0), 1.0)
        return row

    def _targets(
        self, minibatches: list[list[Tokens]], scores: np.ndarray
    ) -> tuple[Targets, float]:
        settings, model = self.settings, self.model

        def assess(texts: list[Tokens], pack: list[int]) -> Sequence[Tensor]:
            scored = model.score([texts[i] for i in pack], settings.temperature)
            return torch.stack([scored.log_probs, self._values(scored)]).split(scored.counts, 1)

        found = [
            x
            for texts in minibatches
            for x in self.measured(model, [[t] for t in texts], functools.partial(assess, texts))
        ]
        with self.reference() as start:
            reference = [x for texts in minibatches for x in self.token_log_probs(start, texts)]
        counts, (log_probs, values) = [x.shape[1] for x in found], torch.cat(found, 1)
        log_ratio = log_probs - torch.cat(reference)
        advantages, returns = token_advantages(
            model.tensor(scores, torch.float32), self.beta * log_ratio, values, counts,
            settings.gamma, settings.gae_lambda,
        )  # fmt: skip
        if settings.normalise_advantages:
            advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-6)
        targets = Targets(*(x.split(counts) for x in (log_probs, advantages, returns)))
        return targets, float(log_ratio.sum()) / len(counts)

    def _loss(
        self, texts: list[Tokens], targets: Targets, minibatch: np.ndarray, pack: list[int]
    ) -> dict[str, Tensor]:
        settings, indices = self.settings, minibatch[pack].tolist()
        old, advantages, returns = (joined(parts, indices) for parts in targets)
        scored = self.model.score([texts[index] for index in indices], settings.temperature)
        log_ratio = scored.log_probs - old
        policy_loss = clipped_surrogate(log_ratio, advantages, settings.clip_range)
        value_loss = (self._values(scored) - returns) ** 2 / 2
        each = {
            "loss": policy_loss + settings.value_weight * value_loss,
            "value_loss": value_loss,
            "ratio": log_ratio.exp(),
            "clipped": log_ratio.expm1().abs() > settings.clip_range,
        }
        tokens = sum(len(texts[index].targets) for index in minibatch)
        return {name: values.sum() / tokens for name, values in each.items()}

    def _values(self, scored: Scored) -> Tensor:
        values = scored.states.float() @ self.value_weight + self.value_bias
        return values[self.model.tensor(scored.rows)]

    def save(self) -> Arrays:
        return {**super().save(), "beta": np.array(self.beta)}

    def restore(self, step: int, arrays: Arrays | None) -> None:
        super().restore(step, arrays)
        if arrays is not None:
            self.beta = float(arrays["beta"])
