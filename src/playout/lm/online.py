"""What PPO and GRPO share: answering prompts, and being paid for the answers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from playout.errors import PlayoutError
from playout.lm import hardware, parallel
from playout.lm.comparison import interval
from playout.lm.data import Item
from playout.lm.encoding import Tokens
from playout.lm.job import TuningJob
from playout.lm.model import Model
from playout.lm.settings import Online
from playout.lm.tasks import Answers
from playout.runs.job import Row, Score, Stop, Stopped, Verdict

HOPELESS = 10  # steps at the start in which nothing was paid


class Rollouts(NamedTuple):
    """A group of answers to each prompt in turn."""

    texts: list[Tokens]
    rewards: np.ndarray  # [answers]: NaN where no reward applies
    measures: Row


class OnlineJob(TuningJob):
    settings: Online
    follow = "reward"
    unpaid = 0

    @property
    def uses_reference(self) -> bool:  # type: ignore[override]
        return self.settings.beta > 0

    def rng(self, step: int) -> np.random.Generator:
        """A function of the step, so that a resumed run draws what it would have."""
        return np.random.default_rng([self.settings.seed, step, 1])

    def roll_out(self, rows: Sequence[int], rng: np.random.Generator) -> Rollouts:
        settings, task = self.settings, self.task
        items = [task.items[row] for row in rows for _ in range(settings.group_size)]
        answers = self._answers(items, rng)
        texts = [Tokens.of(item.prompt, ids) for item, ids in zip(items, answers.ids, strict=True)]
        rewards, lengths = answers.rewards["reward"], [len(ids) for ids in answers.ids]
        measures = {name: _mean(values) for name, values in answers.rewards.items()}
        measures |= {"length": _mean(lengths), "finished": _mean(answers.finished)}
        self.unpaid = self.unpaid + 1 if self.unpaid >= 0 and np.isnan(rewards).all() else -1
        if self.unpaid >= HOPELESS:
            raise PlayoutError(f"The reward was None for every answer in {HOPELESS} batches.")
        return Rollouts(texts, rewards - settings.unfinished_penalty * ~answers.finished, measures)

    def _answers(self, items: list[Item], rng: np.random.Generator) -> Answers:
        """Each process answers some groups, with the draws that one alone would have given them."""
        size, limit = self.settings.group_size, self.settings.max_new_tokens
        groups, temperature = self.team.share_of(len(items) // size), self.settings.temperature
        first, last, own = size * groups.start, size * groups.stop, None
        rng.random((first, limit), np.float32)
        with parallel.unsharded(self.model.sharded):
            if groups:
                own = self.task.answer(self.model, items[first:last], temperature, rng, self.stop)
        rng.random((len(items) - last, limit), np.float32)
        if own and self.team.size == 1:
            return own
        paid = own and {name: x.tolist() for name, x in own.rewards.items()}
        each = list(filter(None, self.team.each(own and ([x.tolist() for x in own.ids], paid))))
        ids = [np.array(x, np.int32) for some, _ in each for x in some]
        rewards = {name: np.concatenate([x[name] for _, x in each]) for name in each[0][1]}
        return Answers(ids, [], np.array(list(map(self.task.encoder.finished, ids))), rewards)

    def token_log_probs(self, model: Model, texts: list[Tokens]) -> list[Tensor]:
        def score(pack: list[int]) -> Sequence[Tensor]:
            scored = model.score([texts[i] for i in pack], self.settings.temperature)
            return scored.log_probs.split(scored.counts)

        return self.measured(model, [[text] for text in texts], score)

    def evaluate(self, step: int, until: float | None, stop: Stop) -> Verdict:
        if until is None:
            raise Stopped
        held_out, rng = self.task.held_out, np.random.default_rng(0)
        with hardware.explaining_memory(), parallel.unsharded(self.model.sharded):
            rewards = self.task.answer(self.model, held_out, 0, rng, stop).rewards["reward"]
        found = interval(rewards)
        cost = len(held_out) // (2 * self.settings.batch_size * self.settings.group_size)
        return Verdict(
            Score(*found, len(rewards), (found.mean,)), found.mean >= until, max(1, cost)
        )


def joined(parts: Sequence[Tensor], indices: Sequence[int]) -> Tensor:
    return torch.cat([parts[index] for index in indices])


def _mean(values: Sequence[float] | np.ndarray) -> float | None:
    known = np.asarray(values, float)
    return float(np.nanmean(known)) if np.isfinite(known).any() else None
