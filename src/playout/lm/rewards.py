"""What pays for an answer: built-in checks, the user's functions and reward models, summed."""

import asyncio
import copy
import inspect
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES as MASKED

from playout.errors import PlayoutError, describe, unknown, where_defined
from playout.lm import forms, hardware, verifiers
from playout.lm.forms import Example
from playout.lm.model import Model, context_of
from playout.lm.settings import Reading, Training
from playout.lm.storage import MODEL, Source, is_classifier
from playout.lm.verifiers import Payer
from playout.runs import code
from playout.runs.settings import UNNAMED


class Rewards:
    def __init__(self, given: Any, settings: Training, weights: Sequence[float] = ()) -> None:
        given = list(given) if isinstance(given, list | tuple) else [given]
        self.weights = weights or [1.0] * len(given)
        if len(self.weights) != len(given):
            raise PlayoutError(
                f"There are {len(given)} rewards, but {len(weights)} reward_weights."
            )
        self.names: list[str] = []  # by which a run finds them again
        self.revisions: dict[str, str | None] = {}  # of the reward models
        self.payers: dict[str, Payer] = {}
        for one in given:
            name, label, payer = _resolved(one, settings)
            self.names.append(name)
            if isinstance(payer, RewardModel):
                self.revisions[name] = payer.source.revision
            self.payers[label + "'" * sum(k.rstrip("'") == label for k in self.payers)] = payer

    def require(self, examples: Sequence[Example]) -> None:
        """That every row has the column which a built-in reward reads."""
        for name in self.names:
            for example in examples if (role := verifiers.NEEDS.get(name)) else ():
                if not str(example.roles.get(str(role), "")).strip("[] \n"):
                    raise PlayoutError(
                        f"{example.where}: the {name} reward needs its {role}. Fill that in, or "
                        f"name your column with --columns {role}=NAME."
                    )

    def __call__(
        self,
        examples: Sequence[Example],
        texts: Sequence[str],
        ids: Sequence[np.ndarray],
        finished: np.ndarray,
    ) -> dict[str, np.ndarray]:
        """The `reward`, which is NaN where none applies, and its parts if there are several."""
        payers = self.payers.values()
        paid = np.array([pay(examples, texts, ids, finished) for pay in payers], float)
        total = np.where(np.isnan(paid).all(0), np.nan, self.weights @ np.nan_to_num(paid))
        parts = {f"reward/{label}": part for label, part in zip(self.payers, paid, strict=True)}
        return {"reward": total} | (parts if len(parts) > 1 else {})


def _resolved(given: Any, settings: Training) -> tuple[str, str, Payer]:
    """With its name and a short label."""
    given = os.fspath(given) if isinstance(given, os.PathLike) else given
    if isinstance(given, str) and given in verifiers.NEEDS:
        return given, given, verifiers.verifier(given, settings)
    if isinstance(given, str) and (Path(given).is_dir() or not code.is_code(given)):
        if given.endswith(".py"):
            raise PlayoutError(f"Name the reward's function too, as in {given}:name.")
        if "/" not in given and not Path(given).is_dir():
            others = "Give exact, maths, format, tests, file.py:name or a reward model."
            raise unknown("reward", given, verifiers.NEEDS, others)
        judge = RewardModel(Source.find(given, settings.trust_remote_code), settings)
        label = Path(judge.source.name.removesuffix(f"{os.sep}{MODEL}")).name
        return judge.source.name, label, judge
    found = code.given("reward", given)
    function = _Function(found.thing, settings.reward_seconds)
    return found.name or UNNAMED, function.label, function


class _Function:
    """A user's reward, called as TRL calls it."""

    def __init__(self, function: Callable[..., Any], seconds: float) -> None:
        self.function, self.seconds = function, seconds
        self.label = getattr(function, "__name__", type(function).__name__)

    def __call__(
        self, examples: Sequence[Example], texts: Sequence[str], ids: Sequence[np.ndarray], *_: Any
    ) -> list[float]:
        names = dict.fromkeys(name for example in examples for name in example.row)
        offered: dict[str, list[Any]] = {
            name: [example.row.get(name) for example in examples] for name in names
        }
        offered.pop("prompt", None)
        offered["prompts"] = [example.asked for example in examples]
        offered["completions"] = list(map(forms.reply_to, offered["prompts"], texts))
        offered["completion_ids"] = [answer.tolist() for answer in ids]
        try:
            with code.within(self.seconds):
                paid = self._call(copy.deepcopy(offered))  # so that it cannot change the data
        except code.Overdue as error:
            raise PlayoutError(
                f"The reward {self.label} gave no answer in {self.seconds:g} s. Mend it, or "
                f"start a run with a larger --reward-seconds. It was at {describe(error)}"
            ) from None
        except Exception as error:
            raise PlayoutError(f"The reward {self.label} failed: {describe(error)}") from error
        try:
            values = [math.nan if value is None else float(value) for value in paid]
        except (TypeError, ValueError):
            values = []
        if len(values) != len(texts):
            raise PlayoutError(
                f"The reward {self.label} must return a number or None for each of its "
                f"{len(texts)} completions, not {paid!r:.200}.{where_defined(self.function)}"
            )
        for example, value, raw in zip(examples, values, paid, strict=False):
            if raw is not None and not math.isfinite(value):
                raise PlayoutError(
                    f"The reward {self.label} returned {value} for {example.where}. Return None "
                    f"where it does not apply.{where_defined(self.function)}"
                )
        return values

    def _call(self, offered: dict[str, Any]) -> Any:
        parameters = inspect.signature(self.function).parameters
        if not any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
            offered = {name: value for name, value in offered.items() if name in parameters}
        paid = self.function(**offered)
        if inspect.iscoroutine(paid):
            with ThreadPoolExecutor(1) as thread:  # a notebook has a loop running in this one
                paid = thread.submit(asyncio.run, asyncio.wait_for(paid, self.seconds + 1)).result()
        return list(paid) if inspect.isgenerator(paid) or isinstance(paid, map) else paid


class RewardModel:
    """A sequence classifier's output or, if it has two labels, the log-odds of the second."""

    def __init__(self, source: Source, settings: Reading) -> None:
        self.source, config = source, source.config()
        if not is_classifier(config) or config.num_labels > 2:
            raise PlayoutError(
                f"{source.name} is not a reward model, which is a sequence classifier with one or "
                "two labels. `playout lm reward` trains one."
            )
        self.encoder, self.limit = source.encoder(settings), context_of(config)
        self.model = None
        if config.model_type in CAUSAL and config.model_type not in MASKED:
            # Twice the policy's longest, since another tokenizer may need more tokens.
            self.limit = min(self.limit, 2 * (settings.max_length + settings.max_new_tokens))
            self.model = Model(source, settings.device, settings.precision, self.limit, True)
        else:
            self.network = source.network(torch.float32, True).to(hardware.device(settings.device))

    def __call__(self, examples: Sequence[Example], texts: Sequence[str], *_: Any) -> list[float]:
        outputs = np.array((self._causal if self.model else self._encoder)(examples, texts))
        return list(outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0])

    def _causal(self, examples: Sequence[Example], texts: Sequence[str]) -> list[list[float]]:
        model, wholes = self.model, []
        assert model is not None
        for example, text in zip(examples, texts, strict=True):
            reply = forms.reply_to(example.prompt, text)
            whole = self.encoder.whole(example.prompt, reply, example.roles.get("tools"))
            wholes.append(whole._replace(ids=whole.ids[-self.limit :]))  # the answer is at the end
        return model.each_text(wholes, lambda some: model.rate(some).tolist())

    @torch.no_grad()
    def _encoder(self, examples: Sequence[Example], texts: Sequence[str]) -> list[list[float]]:
        """One with a single output rates a pair of texts; one with two labels, the answer."""
        tokenizer, outputs = self.encoder.tokenizer, []
        prompts = [forms.as_text(example.prompt) for example in examples]
        sides = [prompts, list(texts)] if self.network.num_labels == 1 else [list(texts)]
        limit = min(tokenizer.model_max_length, self.limit)
        for start in range(0, len(texts), 16):
            batch = [side[start : start + 16] for side in sides]
            inputs = tokenizer(
                *batch, padding=True, truncation=True, max_length=limit, return_tensors="pt"
            )
            outputs += self.network(**inputs.to(self.network.device)).logits.tolist()
        return outputs
