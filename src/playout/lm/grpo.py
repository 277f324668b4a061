"""Group relative policy optimisation (Shao et al. 2024).

Its settings also give Dr. GRPO (Liu et al. 2025), DAPO (Yu et al. 2025) and a leave-one-out
baseline (Ahmadian et al. 2024).
"""

import numpy as np
from torch import Tensor

from playout.lm.encoding import Tokens
from playout.lm.online import OnlineJob, Rollouts, joined
from playout.lm.settings import GRPO
from playout.maths.surrogate import clipped_surrogate, kl_estimate
from playout.runs.job import Row


def group_advantages(rewards: np.ndarray, baseline: str, normalise: bool) -> np.ndarray:
    """Of [groups, answers]. An answer whose reward is NaN has none, nor is in a baseline."""
    paid = ~np.isnan(rewards)
    count = paid.sum(1, keepdims=True)
    others = np.maximum(count - 1, 1)
    # Counting from a group's best makes equal rewards exactly zero, which their mean would not.
    best = np.max(rewards, 1, keepdims=True, where=paid, initial=-np.inf)
    behind = np.where(paid, rewards - best, 0)
    centred = np.where(paid, behind - behind.sum(1, keepdims=True) / np.maximum(count, 1), 0)
    deviation = np.sqrt((centred**2).sum(1, keepdims=True) / others)
    advantages = centred * count / others if baseline == "leave-one-out" else centred
    return advantages / np.where(deviation > 0, deviation, 1) if normalise else advantages


class Job(OnlineJob):
    settings: GRPO

    def learn(self, rows: list[int], step: int) -> Row:
        settings, rng = self.settings, self.rng(step)
        rollouts = self.roll_out(rows, rng)
        texts, advantages = list(rollouts.texts), self._advantages(rollouts)
        for _ in range(settings.resamples):  # DAPO's dynamic sampling
            if not len(idle := np.flatnonzero(~advantages.any(1))):
                break
            more = self.roll_out(rng.integers(len(self.task.items), size=len(idle)).tolist(), rng)
            advantages[idle] = self._advantages(more)
            places = (idle[:, None] * settings.group_size + np.arange(settings.group_size)).ravel()
            for place, text in zip(places, more.texts, strict=True):
                texts[place] = text
        informative = {"informative": float(advantages.any(1).mean())}
        return self.improve(texts, advantages.ravel()) | rollouts.measures | informative

    def improve(self, texts: list[Tokens], advantages: np.ndarray) -> Row:
        settings, model = self.settings, self.model
        lengths = np.array([len(text.targets) for text in texts])
        weights = (
            np.ones(len(texts))
            / {
                "token": lengths.sum(),
                "answer": len(texts) * lengths,
                "constant": len(texts) * settings.max_new_tokens,
            }[settings.average]
        )
        # With no KL, an answer without an advantage has no gradient. It still counted above.
        kept = np.flatnonzero((advantages != 0) | (settings.beta > 0))
        texts = [texts[index] for index in kept]
        reference: list[Tensor] = []
        old: dict[tuple[int, ...], Tensor] = {}
        if settings.beta:
            with self.reference() as start:
                reference = self.token_log_probs(start, texts)

        def loss(pack: list[int]) -> dict[str, Tensor]:
            log_probs = model.score([texts[i] for i in pack], settings.temperature).log_probs
            advantage, weight = (
                model.tensor(np.repeat(x[kept[pack]], lengths[kept[pack]]), log_probs.dtype)
                for x in (advantages, weights)
            )
            # The first pass is made by the very policy that sampled.
            log_ratio = log_probs - old.setdefault(tuple(pack), log_probs.detach())
            losses = clipped_surrogate(
                log_ratio, advantage, settings.clip_range, settings.clip_high
            )
            if not settings.beta:
                return {"loss": losses @ weight}
            kl = kl_estimate(joined(reference, pack) - log_probs)
            penalty = kl * log_ratio.exp() if settings.weighted_kl else kl
            return {
                "loss": (losses + settings.beta * penalty) @ weight,
                "kl": kl.sum() / len(texts),
            }

        first, *_ = (self.update([[t] for t in texts], loss) for _ in range(settings.iterations))
        return first

    def _advantages(self, rollouts: Rollouts) -> np.ndarray:
        settings, rewards = self.settings, rollouts.rewards
        if slack := settings.overlong_share * settings.max_new_tokens:
            left = settings.max_new_tokens - np.array([len(t.targets) for t in rollouts.texts])
            rewards = rewards - np.clip(1 - left / slack, 0, 1)
        groups = rewards.reshape(-1, settings.group_size)
        return group_advantages(groups, settings.baseline, settings.normalise_advantages)
