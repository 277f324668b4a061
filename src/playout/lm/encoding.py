"""From text to tokens. A prompt always gets the tokens that it will get at inference."""

import datetime
import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from playout.errors import PlayoutError
from playout.lm.forms import Message, Text
from playout.lm.settings import Reading

# For a model that has no template: hh-rlhf's transcripts. It is saved with the trained model.
PLAIN_TEMPLATE = (
    "{{ start }}{% for turn in messages %}"
    "{% set who = {'user': 'Human'}.get(turn.role, turn.role | capitalize) %}"
    r"{{ '\n\n' + who + ': ' + turn.content }}"
    "{% if turn.role == 'assistant' %}{{ eos_token }}{% endif %}{% endfor %}"
    r"{% if add_generation_prompt %}{{ '\n\nAssistant:' }}{% endif %}"
)
MARK = "\N{SECTION SIGN}zzz"  # a reply that is easy to find
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


class Tokens(NamedTuple):
    ids: np.ndarray  # [length]
    targets: np.ndarray  # [count]: the places in `ids` that are scored, each from the one before

    @classmethod
    def of(cls, prompt: Any, reply: Any) -> "Tokens":
        ids = np.concatenate([prompt, reply]).astype(np.int32)
        return cls(ids, np.arange(len(prompt), len(ids), dtype=np.int32))

    def cut(self, length: int) -> "Tokens":
        return Tokens(self.ids[:length], self.targets[self.targets < length])


class Encoder:
    def __init__(self, tokenizer: Any, more_ends: Any = None, how: Reading | None = None) -> None:
        """`more_ends` is a generation config's `eos_token_id`."""
        how = how or Reading()
        self.tokenizer, self.date, self.options = tokenizer, how.date, _template_options(how)
        marked, self.lead = tokenizer("a").input_ids, self._ids("a")
        self.start: list[int] = marked[: marked.index(self.lead[0])]  # a BOS, if it adds one
        if not tokenizer.chat_template:
            start = "{{ bos_token }}" if self.start else ""
            tokenizer.chat_template = PLAIN_TEMPLATE.replace("{{ start }}", start)
        ends = [tokenizer.eos_token_id, *np.ravel(more_ends), self._end_of_turn()]
        self.ends = list(dict.fromkeys(int(end) for end in ends if end is not None))

    def prompt(self, prompt: Text, tools: Any = None) -> list[int]:
        if isinstance(prompt, list):  # the template writes any BOS itself
            return self._ids(self._render(prompt, tools, add_generation_prompt=True))
        ids = self._ids(prompt)
        ids = ids if ids[: len(self.start)] == self.start else self.start + ids
        bos = self.tokenizer.bos_token_id
        return ids or [self.ends[0] if bos is None else bos]

    def replies(self, prompt: Text, reply: Text, tools: Any = None) -> list[Tokens]:
        """Each of the assistant's turns as targets, through the token that ends it.

        That is one text, unless the template rewrites earlier turns.
        """
        if isinstance(prompt, str):
            assert isinstance(reply, str)
            context = self.prompt(prompt)
            ids = self._after(prompt, reply)
            return [Tokens.of(context, ids if ids[-1:] == self.ends[:1] else ids + self.ends[:1])]
        assert isinstance(reply, list)
        texts: list[Tokens] = []
        for turn in self._turns(prompt, reply, tools):
            if texts and np.array_equal(turn.ids[: len(texts[-1].ids)], texts[-1].ids):
                turn = Tokens(turn.ids, np.concatenate([texts.pop().targets, turn.targets]))
            texts.append(turn)
        return texts

    def whole(self, prompt: Text, reply: Text, tools: Any = None) -> Tokens:
        """As a sequence classifier is given it. The target is the last token."""
        if isinstance(prompt, str):
            ids = self.prompt(prompt + reply)  # type: ignore[operator]
            ids += [] if ids[-1] in self.ends else self.ends[:1]
        else:
            ids = self._ids(self._render(prompt + reply, tools))  # type: ignore[operator]
        return Tokens.of(ids[:-1], ids[-1:])

    def text(self, answer: np.ndarray, prompt: Text = "") -> str:
        """Without the token that ended it. Only a plain prompt's answer keeps its first space."""
        ids, lead = (answer[:-1] if self.finished(answer) else answer).tolist(), self.lead
        # Decoded on its own, it would lose that space to SentencePiece.
        whole, start = self.tokenizer.batch_decode([lead + ids, lead], skip_special_tokens=True)
        return str(whole).removeprefix(start).removeprefix("" if isinstance(prompt, str) else " ")

    def finished(self, answer: np.ndarray) -> bool:
        return len(answer) > 0 and answer[-1] in self.ends

    def _turns(self, prompt: list[Message], reply: list[Message], tools: Any) -> Iterator[Tokens]:
        for i, turn in enumerate(reply):
            if turn["role"] != "assistant":
                continue
            before = self._render(prompt + reply[:i], tools, add_generation_prompt=True)
            after = self._render(prompt + reply[: i + 1], tools)
            if after.startswith(before):
                said = after[len(before) :]
            else:
                marked = self._render([*prompt, *reply[:i], {**turn, "content": MARK}], tools)
                said = after.removeprefix(os.path.commonprefix([marked, after]))  # noqa: RUF071
                # The template may have begun the answer itself, as with <think>.
                begun = "".join(before.rstrip().rpartition("<")[1:])
                said = said.lstrip().removeprefix(begun).lstrip()
            ids = self._after(before, said)
            ended = [place for place, token in enumerate(ids) if token in self.ends]
            ids = ids[: ended[-1] + 1] if ended else ids + self.ends[:1]
            yield Tokens.of(self._ids(before), ids)

    def _after(self, context: str, text: str) -> list[int]:
        """The tokens of `text` where it follows `context`, even if the two would merge."""
        for lead in (context[-256:], "\n"):  # on its own, SentencePiece would add a space
            alone, joined = self._ids(lead), self._ids(lead + text)
            if joined[: len(alone)] == alone:
                return joined[len(alone) :]
        return self._ids(text)

    def _end_of_turn(self) -> int | None:
        """A base model's config often lacks the token with which its template ends a reply."""
        turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": MARK}]
        special = {i for i, token in self.tokenizer.added_tokens_decoder.items() if token.special}
        tail = self._render(turns, None).rpartition(MARK)[2]
        return next((token for token in self._ids(tail) if token in special), None)

    def _render(self, turns: list[Message], tools: Any, **options: Any) -> str:
        tools = json.loads(tools) if tools and isinstance(tools, str) else tools
        template = _dated(self.tokenizer.get_chat_template(None, tools or None), self.date)
        options |= self.options | {"chat_template": template}
        return self.tokenizer.apply_chat_template(turns, tools or None, tokenize=False, **options)

    def _ids(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids)


def _template_options(how: Reading) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, _, value in (word.partition("=") for word in how.template_options):
        if not (name.isidentifier() and value) or name == "chat_template":
            raise PlayoutError(f"Give each template option as name=value, unlike {name!r}.")
        options[name] = {"true": True, "false": False}.get(value.lower(), value)
    return options


def _dated(template: str, date: str | None) -> str:
    """Or a template that writes today's date would give the same row other tokens tomorrow."""
    if date is None:
        return template
    try:
        day = datetime.date.fromisoformat(date)
    except ValueError:
        raise PlayoutError(f"date must be like 2027-01-31, not {date!r}.") from None
    return TODAY.sub(lambda call: json.dumps(day.strftime(call[2])), template)
