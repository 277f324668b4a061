"""What a run is about: a model, rows to train on and to hold out, and any rewards."""

import dataclasses
import functools
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from playout.errors import PlayoutError
from playout.lm import data, forms, records
from playout.lm.data import Item
from playout.lm.encoding import Encoder
from playout.lm.model import Model, context_of
from playout.lm.recorded import Recorded
from playout.lm.rewards import Rewards
from playout.lm.sampling import Sampler
from playout.lm.settings import Online, Reward, Training
from playout.lm.storage import Source
from playout.runs import code
from playout.runs.job import Stop
from playout.runs.plan import Plan

FEWEST_STEPS, MOST_WARMUP = 30, 20
LORA_RATE = 10  # adapters start at zero, and need a higher rate than whole weights


class Answers(NamedTuple):
    ids: list[np.ndarray]
    texts: list[str]
    finished: np.ndarray
    rewards: dict[str, np.ndarray]


@dataclass
class Task:
    method: str
    settings: Any
    source: Source
    encoder: Encoder
    items: list[Item]
    held_out: list[Item]
    rewards: Rewards | None
    seen: int | None = 0  # of the held-out rows, how many are also trained on, if that is known

    @property
    def classifier(self) -> bool:
        return isinstance(self.settings, Reward)

    @functools.cached_property
    def longest(self) -> int:
        """Of the texts that will be scored or sampled."""
        items, more = self.items + self.held_out, self.settings.max_new_tokens
        given = max((len(text.ids) for item in items for text in item.texts), default=0)
        return max(given, max(len(item.prompt) for item in items) + more * (not self.classifier))

    def model(self, source: Source | None = None, precision: str | None = None) -> Model:
        device, precision = self.settings.device, precision or self.settings.precision
        return Model(source or self.source, device, precision, self.longest, self.classifier)

    def sampler(self, model: Model, temperature: float, stop: Stop = bool) -> Sampler:
        return Sampler(model, self.encoder.ends, self.settings.max_new_tokens, temperature, stop)

    def answer(
        self,
        model: Model,
        items: Sequence[Item],
        temperature: float,
        rng: np.random.Generator,
        stop: Stop = bool,
    ) -> Answers:
        examples = [item.example for item in items]
        ids = self.sampler(model, temperature, stop)([item.prompt for item in items], rng)
        texts = list(map(self.encoder.text, ids, (example.prompt for example in examples)))
        finished = np.array(list(map(self.encoder.finished, ids)))
        rewards = self.rewards(examples, texts, ids, finished) if self.rewards else {}
        return Answers(ids, texts, finished, rewards)


def prepare(
    method: str, model: Any, settings: Training, given: dict[str, Any], quiet: bool
) -> tuple[Task, dict[str, Any]]:
    """And what a run must record to build it again."""
    sources = {name: given[name] for name in ("data", "eval_data") if given[name] is not None}
    examples = {name: data.examples(source, settings) for name, source in sources.items()}
    rewards = None
    if given["reward"]:
        rewards = Rewards(given["reward"], settings, settings.reward_weights)
        rewards.require([example for rows in examples.values() for example in rows])
    source = model if isinstance(model, Source) else Source.find(model, settings.trust_remote_code)
    encoder, context = source.encoder(settings), context_of(source.config())
    if not encoder.ends:
        raise PlayoutError(
            f"{source.name} has no token that ends a text, so it is not a causal model."
        )
    sets = {
        name: data.encode(records.label_of(sources[name]), rows, encoder, settings, context)
        for name, rows in examples.items()
    }
    items = sets["data"].items if "data" in sets else []
    if "eval_data" in sets:
        held_out = sets["eval_data"].items[: settings.holdout]
    else:
        items, held_out = data.split(items, settings.holdout)
    first, seen = (items or sets["eval_data"].items)[0].example.prompt, data.seen(items, held_out)
    if not quiet:
        form = "plain text (see --chat)" if isinstance(first, str) else "conversations"
        note = f"Training on {len(items):,}, holding out {len(held_out):,}, as {form}."
        print(*sets.values(), note, sep="\n", file=sys.stderr)
    names = rewards.names if rewards else None
    details = {
        "model": source.name,
        "revision": source.revision,
        **{name: records.name_of(one) or "" for name, one in sources.items()},
        "reward": names,
        "reward_revisions": rewards.revisions if rewards else {},
        "signatures": {name: code.signature(name) for name in Recorded.code_in(source, names)},
        "fingerprint": next(iter(sets.values())).fingerprint,
        "rows": {"trained": len(items), "held_out": len(held_out)},
        "seen": seen,
        "counts": {name: dict(one.counts) for name, one in sets.items()},
        "chat": not isinstance(first, str) or forms.is_transcript(first),
    }
    return Task(method, settings, source, encoder, items, held_out, rewards, seen), details


def planned(task: Task, plan: Plan) -> Plan:
    """Also settles the defaults that follow from the plan and the model."""
    settings: Training = task.settings
    require_reward(task, plan)
    steps = math.ceil((settings.epochs or 1) * len(task.items) / settings.batch_size)
    if settings.epochs:
        plan = dataclasses.replace(plan, steps=min(steps, plan.steps or steps))
    plan = plan.or_steps(max(steps, FEWEST_STEPS))
    width = task.source.config().get_text_config().hidden_size
    rate = settings.rate / width * (LORA_RATE if settings.lora else 1)
    defaults: dict[str, Any] = {
        "learning_rate": float(f"{rate:.2g}"),
        "warmup_steps": min(MOST_WARMUP, (plan.steps or FEWEST_STEPS) // 10),
    }
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    task.settings = dataclasses.replace(settings, **unset)
    return plan


def require_reward(task: Task, plan: Plan) -> None:
    if plan.until is not None and not (isinstance(task.settings, Online) and task.held_out):
        raise PlayoutError(
            "until is a reward on held-out rows, so it needs those, and ppo or grpo."
        )
