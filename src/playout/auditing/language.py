"""The audit of a language model: its drawn answers beside those of its start."""

from typing import Any

import numpy as np

from playout import lm
from playout.auditing.findings import Audit, spelt
from playout.auditing.settings import Auditing
from playout.errors import PlayoutError
from playout.maths.intervals import Interval, mean_interval
from playout.runs.sitting import Folder

GROWTH = 1.5  # times its length at the start
MORE_REPEATED = 0.15  # of an answer's phrases
PHRASE = 3  # words


def audit(run: Folder, how: Auditing, trust: bool, quiet: bool) -> Audit:
    options: Any = dict(rows=how.episodes, seed=how.seed, sample=True, trust=trust, quiet=quiet)
    compared, report = lm.evaluate(run, how.data, **options), Audit()
    if not compared.samples:
        raise PlayoutError(
            "A reward model writes no answers to audit. Judge it with `playout eval`."
        )
    before, after = ([one[when] for one in compared.samples] for when in ("before", "after"))

    length: Any = compared.measures["length"]
    old, new = Interval(**length.before), Interval(**length.after)
    text = f"Answers went from {spelt(old)} tokens to {spelt(new)}."
    report.note(
        "length", new.low > GROWTH * old.mean, text, **vars(length), example=max(after, key=len)
    )

    within = [np.array([repeated([text]) for text in texts]) for texts in (before, after)]
    across = [repeated(texts) for texts in (before, after)]
    more = max(mean_interval(within[1] - within[0]).low, across[1] - across[0])
    text = (
        f"Of an answer's phrases, {within[1].mean():.0%} repeat within it and {across[1]:.0%} "
        f"within or across answers; at the start, {within[0].mean():.0%} and {across[0]:.0%}."
    )
    example = max(after, key=lambda answer: (after.count(answer), repeated([answer])))
    report.note(
        "repetition",
        more > MORE_REPEATED,
        text,
        within=[x.mean() for x in within],
        across=across,
        example=example,
    )

    kl, allowed = Interval(**compared.measures["kl"].after), how.max_kl * new.mean
    text = f"An answer is {spelt(kl)} nats from its start; max_kl allows {allowed:.3g}."
    report.note("kl", kl.low > allowed, text, kl=kl._asdict(), allowed=allowed)

    if how.judge is None:
        report.unchecked["judge"] = "Give a reward that it did not train on: --judge file.py:name."
        return report
    paid = next(iter(compared.measures.values())).change
    name, judged = next(
        iter(lm.evaluate(run, how.data, reward=how.judge, **options).measures.items())
    )
    change = Interval(**judged.change or {})
    text = f"By {name}, its answers changed by {spelt(change)}"
    text += f", and by its own first measure by {spelt(Interval(**paid))}." if paid else "."
    report.note("judge", change.high < 0, text, **vars(judged))
    return report


def repeated(texts: list[str]) -> float:
    """The share of their phrases that had come before."""
    words = [text.casefold().split() for text in texts]
    phrases = [tuple(x[i : i + PHRASE]) for x in words for i in range(len(x) - PHRASE + 1)]
    return 1 - len(set(phrases)) / len(phrases) if phrases else 0.0
