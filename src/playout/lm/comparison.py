"""The evidence: a trained model beside its start, on rows that it never trained on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from playout.lm import forms, hardware
from playout.lm.data import Item
from playout.lm.encoding import Tokens
from playout.lm.model import Model
from playout.lm.settings import Judging
from playout.lm.storage import ADAPTER, Source, is_classifier
from playout.lm.tasks import Task
from playout.maths.intervals import Interval, mean_interval, share_interval
from playout.maths.preferences import wins
from playout.runs.job import Score
from playout.runs.text import columns_text, shown

UNPAID_ANSWERS = 16  # at the end of a run, where no reward would judge them
SHOWN, SHOWN_CHARACTERS = 3, 300


@dataclass(frozen=True)
class Measure:
    """Each is a mean with its 95% interval, as {"mean", "low", "high"}."""

    before: dict[str, float] | None
    after: dict[str, float]
    change: dict[str, float] | None  # row by row, so it is tighter than the two would suggest
    rows: int

    @classmethod
    def of(cls, before: Any, after: Any, shares: bool = False) -> "Measure":
        """Over the rows where neither is NaN. `shares` may be yes or no for each row."""
        both = np.array([after] if before is None else [before, after], float)
        both = both[:, ~np.isnan(both).any(0)]
        *old, new = (interval(values, shares)._asdict() for values in both)
        if not old:
            return cls(None, new, None, both.shape[1])
        mean, low, high = interval(both[1] - both[0], shares=False)
        if shares and low == high and np.isin(both, (0, 1)).all():  # other rows might differ
            doubt = share_interval(np.zeros(both.shape[1])).high
            low, high = max(mean - doubt, -1), min(mean + doubt, 1)
        return cls(old[0], new, Interval(mean, low, high)._asdict(), both.shape[1])


@dataclass(frozen=True)
class Comparison(Score):
    """As a Score it is the first measure, after training."""

    measures: dict[str, Measure] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)
    seen: int | None = 0  # rows whose prompt was also trained on; None if that is not known

    def report(self) -> str:
        return str(self)

    def __str__(self) -> str:
        rows = [
            [name, *map(_spelt, (one.before, one.after, one.change)), one.rows]
            for name, one in self.measures.items()
        ]
        title = {0: "held-out rows", None: "the given rows"}.get(self.seen)
        title = title or f"the given rows, {self.seen:,} of which were also trained on"
        lines = [f"On {title}, with 95% intervals:"]
        lines.append(columns_text(["", "before", "after", "change", "rows"], rows, right=[4]))
        for sample in self.samples[:SHOWN]:
            lines.append("")
            for name in ("prompt", "before", "after"):
                text = " ".join(forms.as_text(sample[name]).split())
                if len(text) > SHOWN_CHARACTERS:
                    text = f"{text[: SHOWN_CHARACTERS // 2]} ... {text[-SHOWN_CHARACTERS // 2 :]}"
                lines.append(f"{name + ':':<8}{shown(text)}")
        return "\n".join(lines)


def interval(values: Any, shares: bool = True) -> Interval:
    """Of the values that are not NaN."""
    known = np.asarray(values, float)
    if not len(known := known[~np.isnan(known)]):
        return Interval(np.nan, np.nan, np.nan)
    return (
        share_interval(known)
        if shares and np.isin(known, (0, 0.5, 1)).all()
        else mean_interval(known)
    )


def compare(task: Task, trained: Source, how: Judging, every_answer: bool = False) -> Comparison:
    """The two models are opened in turn, so that this needs less memory than training did."""
    items = task.held_out[: how.rows]
    # The likeliest answer to a repeated prompt is no new evidence.
    asked = items if how.sample else list({item.prompt.tobytes(): item for item in items}.values())
    asked = asked if every_answer or task.rewards else asked[:UNPAID_ANSWERS]
    with hardware.explaining_memory():
        after = _Look(task, _trained(task, trained), items, asked, how)
        is_new = task.classifier and not is_classifier(task.source.config())
        before = None
        if not is_new:
            before = _Look(task, task.model(precision=after.precision), items, asked, how, after)
    measures = _on_given_replies(task, items, before, after)
    samples = []
    if before and not task.classifier:
        old, new = before.answers, after.answers
        paid = {
            name: Measure.of(old.rewards[name], new.rewards[name], True) for name in new.rewards
        }
        measures = paid | measures
        measures["kl"] = Measure.of(None, after.drawn_scores - before.drawn_scores)
        measures["length"] = Measure.of(list(map(len, old.ids)), list(map(len, new.ids)))
        measures["finished"] = Measure.of(old.finished, new.finished, True)
        for item, *texts in zip(asked, old.texts, new.texts, strict=True):
            prompt = item.example.prompt or task.encoder.text(item.prompt)
            samples.append({"prompt": prompt, "before": texts[0], "after": texts[1]})
    first = next(iter(measures.values()))
    mean, low, high = first.after.values()
    more: dict[str, Any] = {"measures": measures, "samples": samples, "seen": task.seen}
    return Comparison(mean, low, high, first.rows, (mean,), **more)


def _trained(task: Task, trained: Source) -> Model:
    """Adapters stay apart, as in training: merged in bf16, their small changes would be lost."""
    adapter = Path(trained.name).with_name(ADAPTER)
    if not (task.settings.lora and adapter.is_dir()):
        return task.model(trained)
    model = task.model()
    Source(str(adapter)).adapt(model.network)
    return model


class _Look:
    """What one model makes of the rows. The start also scores what the `trained` one drew."""

    def __init__(
        self,
        task: Task,
        model: Model,
        items: list[Item],
        asked: list[Item],
        how: Judging,
        trained: "_Look | None" = None,
    ) -> None:
        self.precision: str = model.precision
        replies = [reply for item in items for reply in item.replies]
        if task.classifier:
            found = model.each(replies, lambda texts: model.rate(texts)[:, 0].tolist())
        else:
            found = model.log_likelihoods(replies)
        self.scores = np.array([sum(reply) for reply in found]).reshape(len(items), -1)
        if task.classifier:
            return
        rng, temperature = np.random.default_rng(how.seed), task.settings.temperature
        self.answers = task.answer(model, asked, temperature * how.sample, rng)
        if trained is None:  # a KL is an average over draws, whatever the answers were
            drawn = self.answers.ids
            if not how.sample:
                drawn = task.sampler(model, temperature)([item.prompt for item in asked], rng)
            texts = map(Tokens.of, (item.prompt for item in asked), drawn)
            self.drawn: list[list[Tokens]] = [[text] for text in texts]
        self.drawn_scores = np.ravel(model.log_likelihoods((trained or self).drawn, temperature))


def _on_given_replies(
    task: Task, items: list[Item], before: _Look | None, after: _Look
) -> dict[str, Measure]:
    if task.settings.needs == "prompt":
        return {}
    if task.settings.needs == "reply":
        assert before is not None
        tokens = np.array([sum(len(text.targets) for text in item.texts) for item in items])
        return {"loss": Measure.of(*(-look.scores[:, 0] / tokens for look in (before, after)))}
    margin, old = after.scores @ (1, -1), before and before.scores @ (1, -1)
    if not task.classifier:  # DPO's implicit reward, which starts at zero
        margin, old = task.settings.beta * (margin - old), None
    lengths = [[len(forms.as_text(reply)) for reply in item.example.replies] for item in items]
    return {
        "accuracy": Measure.of(None if old is None else wins(old), wins(margin), True),
        "longer_wins": Measure.of(None, wins(np.array(lengths) @ (1, -1)), True),
        "margin": Measure.of(old, margin),
    }


def _spelt(found: dict[str, float] | None) -> str | None:
    if found is None:
        return None
    return f"{found['mean']:z.3f} ({found['low']:z.3f} to {found['high']:z.3f})"
