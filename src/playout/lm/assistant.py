"""A run's model, to talk to or to score with."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from playout.errors import PlayoutError
from playout.lm import forms
from playout.lm.forms import Example, Text
from playout.lm.model import Model, context_of
from playout.lm.recorded import Recorded
from playout.lm.rewards import RewardModel
from playout.lm.sampling import Sampler
from playout.lm.settings import Reading, Replying
from playout.lm.storage import Source, is_classifier
from playout.runs.folder import RunFolder
from playout.runs.settings import build


class Assistant:
    def __init__(self, source: Source, settings: Reading, chat: bool) -> None:
        self.chat, config = chat, source.config()
        self.judge = RewardModel(source, settings) if is_classifier(config) else None
        if self.judge is None:
            self.encoder, self.context = (
                source.encoder(dataclasses.replace(settings, date=None)),
                context_of(config),
            )
            self.model = Model(source, settings.device, settings.precision, self.context)

    def reply(self, prompt: Text, **settings: object) -> str:
        """To a text or a list of messages.

        `settings` are `max_new_tokens`, `temperature`, `seed` and `chat`.
        """
        return self.replies([prompt], **settings)[0]

    def replies(self, prompts: Sequence[Text], **settings: object) -> list[str]:
        if self.judge is not None:
            raise PlayoutError("This is a reward model, which writes no text. It has `score`.")
        how = build(Replying, settings)
        chat = self.chat if how.chat is None else how.chat
        asked = [_example(prompt, chat).prompt for prompt in prompts]
        ids = [np.array(self.encoder.prompt(prompt), np.int32) for prompt in asked]
        if (longest := max(map(len, ids), default=0)) >= self.context:
            raise PlayoutError(
                f"The prompt has {longest:,} tokens; the model takes {self.context:,}."
            )
        sampler = Sampler(self.model, self.encoder.ends, how.max_new_tokens, how.temperature)
        answers = sampler(ids, np.random.default_rng(how.seed)) if ids else []
        return list(map(self.encoder.text, answers, asked))

    def score(self, prompt: Text, completion: str) -> float:
        """A reward model's reward."""
        if self.judge is None:
            raise PlayoutError("Only a reward model gives scores. This one has `reply`.")
        chat = self.chat and not (isinstance(prompt, str) and forms.is_transcript(prompt))
        return float(self.judge([_example(prompt, chat)], [completion])[0])


def of_run(folder: RunFolder, start: bool, trust: bool) -> Assistant:
    recorded = Recorded(folder, folder.read_config(), trust)
    source = recorded.start() if start else recorded.trained()
    return Assistant(source, recorded.settings, recorded.chat)


def _example(prompt: Text, chat: bool) -> Example:
    return forms.example("The prompt", {"prompt": prompt}, "prompt", {}, chat)
