"""The forms that people keep rows in: TRL's, Alpaca's, Dolly's, ShareGPT's and hh-rlhf's."""

import functools
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from playout.errors import PlayoutError, unknown
from playout.runs.reading import heading_key

Message = dict[str, Any]
Text = str | list[Message]  # plain, or a conversation for the chat template

HEADINGS = {  # of each role, the likeliest first
    "prompt": ("prompt",),
    "messages": ("messages", "conversations", "conversation"),
    "instruction": ("instruction", "question", "problem", "query"),
    "input": ("input", "context"),
    "system": ("system", "system_prompt"),
    "completion": ("completion", "output", "response", "solution", "answer", "code"),
    "history": ("history",),
    "label": ("label",),
    "chosen": ("chosen",),
    "rejected": ("rejected",),
    "text": ("text",),
    "answer": ("answer", "solution", "ground_truth", "target", "completion", "output", "response"),
    "tests": ("tests", "test_list", "test"),
    "setup": ("test_setup_code", "test_imports"),
    "entry_point": ("entry_point",),
    "tools": ("tools",),
}
SPEAKERS = {"human": "user", "observation": "tool"}
SPEAKERS |= dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "bot", "model"), "assistant")
SPEAKERS |= {role: role for role in ("system", "developer", "user", "assistant", "tool")}
TURN = re.compile(r"\n\n(Human|Assistant): ?")  # in one of hh-rlhf's transcripts
_key = functools.lru_cache(1024)(heading_key)


class Example(NamedTuple):
    where: str
    prompt: Text
    replies: tuple[Text, ...]  # none, one, or the chosen and the rejected; of the prompt's kind
    asked: Text  # the prompt as a reward function gets it: a conversation only if the row has one
    row: dict[str, Any]
    roles: dict[str, Any]


def mapping(columns: Sequence[str]) -> dict[str, str]:
    """From role=column words."""
    pairs = [word.partition("=") for word in columns]
    for role, _, column in pairs:
        if not column:
            raise PlayoutError(f"Give each column as role=column, as in instruction={role}.")
        if role not in HEADINGS:
            raise unknown("role of a column", role, HEADINGS)
    return {role: column for role, _, column in pairs}


def example(
    where: str, row: dict[str, Any], needs: str, mapped: Mapping[str, str], chat: bool | None
) -> Example:
    try:
        roles = _roles(row, mapped)
        prompt, replies, is_question = _parts(roles, needs, list(row))
        if needs == "reply" and str(roles.get("label")).lower() == "false":  # a reply to avoid
            replies = ("",) if isinstance(replies[0], str) else ([],)
        asked, is_question = prompt, is_question or bool(roles.get("system"))
        if isinstance(prompt, str) and prompt and (is_question if chat is None else chat):
            replies = tuple(as_reply(r, strip=is_transcript(prompt)) for r in replies)
            prompt = _history(roles.get("history")) + conversation(prompt)
        if isinstance(prompt, list) and not prompt:  # such a row is dropped, and counted
            prompt, replies = "", ("",) * len(replies)
        if isinstance(prompt, list):
            if roles.get("system") and prompt[0]["role"] != "system":
                prompt = [{"role": "system", "content": _plain(roles, "system")}, *prompt]
            replies = tuple(map(as_reply, replies))
        json.dumps([prompt, replies], ensure_ascii=False, default=str).encode()
        return Example(where, prompt, replies, asked, row, roles)
    except UnicodeEncodeError:
        raise PlayoutError(f"{where}: it holds half a character (a lone surrogate).") from None
    except ValueError as error:
        raise PlayoutError(f"{where}: {error}.") from None


def is_transcript(text: str) -> bool:
    return text.lstrip().startswith("Human:") and "\n\nAssistant:" in text


def conversation(prompt: str) -> list[Message]:
    if not is_transcript(prompt):
        return [{"role": "user", "content": prompt}]
    _, *parts = TURN.split("\n\n" + prompt.lstrip())
    turns = [
        {"role": SPEAKERS[speaker.lower()], "content": said}
        for speaker, said in zip(parts[::2], parts[1::2], strict=True)
    ]
    return turns if turns[-1]["content"].strip() else turns[:-1]


def opening(example: Example) -> str:
    """The first thing that the user says, or else the whole text."""
    prompt = example.prompt or [*example.replies, ""][0]
    turns = conversation(prompt) if isinstance(prompt, str) else prompt
    return next((turn["content"] for turn in turns if turn["role"] == "user"), as_text(turns))


def as_text(text: Text) -> str:
    """For a person to read."""
    if isinstance(text, str):
        return text
    if len(text) == 1:
        return str(text[0].get("content", ""))
    return "\n".join(f"{turn['role']}: {turn.get('content', '')}" for turn in text)


def _roles(row: dict[str, Any], mapped: Mapping[str, str]) -> dict[str, Any]:
    cells = {_key(name): cell for name, cell in reversed(row.items())} | row
    roles = {}
    for role, column in mapped.items():
        if column not in cells and _key(column) not in cells:
            raise ValueError(f"it has no column {column!r}, only {', '.join(map(repr, row))}")
        roles[role] = cells[column if column in cells else _key(column)]
    taken = set(map(_key, mapped.values()))
    for role, headings in HEADINGS.items():
        found = (cells.get(key) for key in map(_key, headings) if key not in taken)
        roles.setdefault(role, next((cell for cell in found if cell is not None), None))
    # A role that the user has named stands before those that would otherwise be preferred to it.
    if "prompt" not in mapped and mapped.keys() & {"instruction", "messages", "text"}:
        del roles["prompt"]
    if "messages" not in mapped and mapped.keys() & {"prompt", "instruction", "text"}:
        del roles["messages"]
    return {role: cell for role, cell in roles.items() if cell is not None}


def _parts(
    roles: dict[str, Any], needs: str, columns: list[str]
) -> tuple[Text, tuple[Text, ...], bool]:
    """The prompt, its replies, and whether a plain prompt is a question put to an assistant."""

    def lacks(what: str) -> ValueError:
        return ValueError(
            f"it has no {what} among its columns {', '.join(map(repr, columns))}. Fill that in, "
            "or name yours, as in --columns instruction=ask completion=reply"
        )

    prompt, is_question = _prompt(roles)
    if needs != "prompt" and isinstance(prompt, str) and isinstance(roles.get("input"), str):
        prompt += "" if roles["input"].strip() in prompt else f"\n\n{roles['input']}"
    if needs == "pair":
        if not roles.keys() >= {"chosen", "rejected"}:
            raise lacks("chosen" if "chosen" not in roles else "rejected")
        return *_split(prompt, (_text(roles, "chosen"), _text(roles, "rejected"))), is_question
    reply = next((role for role in ("completion", "chosen") if role in roles), None)
    if "messages" in roles:
        turns = _turns(roles["messages"], "messages")
        replies = [i for i, turn in enumerate(turns) if turn["role"] == "assistant"]
        answered = replies[-1:] == [len(turns) - 1]
        if needs == "prompt":
            return turns[:-1] if answered else turns, (), False
        if reply is None or answered:
            first = next((i for i in replies if i), len(turns))
            return turns[:first], (turns[first:],), False
    if prompt is None and "text" in roles and roles.keys() & {"completion", "tests"}:
        prompt, is_question = _plain(roles, "text"), True
        if isinstance(tests := roles.get("tests"), list) and tests:  # MBPP names its function there
            prompt += f"\nYour code should pass this test:\n{tests[0]}"
    if needs == "prompt" and prompt is not None and not isinstance(roles.get("chosen"), list):
        return prompt, (), is_question
    if reply == "chosen" or (reply and prompt is not None):
        prompt, only = _split(prompt, (_text(roles, reply),))
        return prompt, only if needs == "reply" else (), is_question
    if "text" in roles and prompt is None:
        text = _plain(roles, "text")
        return (text, (), False) if needs == "prompt" else ("", (text,), False)
    raise lacks("prompt, messages, instruction or text" if prompt is None else "completion")


def _prompt(roles: dict[str, Any]) -> tuple[Text | None, bool]:
    if "prompt" in roles:
        return _text(roles, "prompt"), False
    if "messages" in roles:
        return _turns(roles["messages"], "messages"), False
    parts = [_plain(roles, role) for role in ("instruction", "input") if role in roles]
    return "\n\n".join(part for part in parts if part.strip()) if parts else None, bool(parts)


def _split(prompt: Text | None, replies: tuple[Text, ...]) -> tuple[Text, tuple[Text, ...]]:
    """Replies that hold their prompt give it up."""
    plain = [reply for reply in replies if isinstance(reply, str)]
    talks = [reply for reply in replies if isinstance(reply, list)]
    if plain and talks:
        raise ValueError("one reply is plain text and the other a conversation")
    if talks:
        if all(talk and talk[0]["role"] == "assistant" for talk in talks) and prompt is not None:
            return conversation(prompt) if isinstance(prompt, str) else prompt, replies
        shared = 0
        while all(shared + 1 < len(talk) and talk[shared] == talks[0][shared] for talk in talks):
            shared += 1
        if not all(talk and talk[shared]["role"] == "assistant" for talk in talks):
            raise ValueError("its conversations must be the same up to an assistant's reply")
        return talks[0][:shared], tuple(talk[shared:] for talk in talks)
    if prompt is not None:
        return prompt, replies
    common = os.path.commonprefix(plain)  # noqa: RUF071
    if is_transcript(common):
        cut = common.rindex("\n\nAssistant:") + len("\n\nAssistant:")
    else:  # at a space, so that no word is split
        cut = max(common.rfind(" "), 0) if len(plain) > 1 else 0
    return common[:cut], tuple(reply[cut:] for reply in plain)


def as_reply(reply: Text, strip: bool = False) -> Text:
    if isinstance(reply, list):
        return reply
    return [{"role": "assistant", "content": reply.removeprefix(" ") if strip else reply}]


def reply_to(prompt: Text, answer: str) -> Text:
    """Plain for a plain prompt, and a turn for a conversation."""
    return answer if isinstance(prompt, str) else as_reply(answer)


def _history(cell: Any) -> list[Message]:
    """Alpaca's earlier exchanges, each a question and its answer."""
    if not isinstance(cell, list):
        return []
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in cell):
        return _turns(cell, "history")
    speakers = ("user", "assistant")
    return [{"role": speakers[i], "content": str(pair[i])} for pair in cell for i in (0, 1)]


def _text(roles: dict[str, Any], role: str) -> Text:
    cell = [roles[role]] if isinstance(roles[role], Mapping) else roles[role]
    return _turns(cell, role) if isinstance(cell, list) else _plain(roles, role)


def _plain(roles: dict[str, Any], role: str) -> str:
    if not isinstance(roles[role], str | int | float):
        raise ValueError(f"{role} must be text, not a {type(roles[role]).__name__}")
    return str(roles[role])


def _turns(cell: Any, role: str) -> list[Message]:
    if not isinstance(cell, list) or not all(isinstance(turn, Mapping) for turn in cell):
        raise ValueError(f'{role} must be a list of {{"role": ..., "content": ...}}')
    return [_turn(turn, f"turn {number} of {role}") for number, turn in enumerate(cell, 1)]


def _turn(given: Mapping[str, Any], name: str) -> Message:
    spelt = {"from": "role", "value": "content"}
    turn = {spelt.get(k.lower(), k.lower()): v for k, v in given.items() if v is not None}
    if (role := SPEAKERS.get(str(turn.get("role")).strip().lower())) is None:
        raise ValueError(f"{name} has the role {turn.get('role')!r}, not system, user or assistant")
    content = turn.get("content", "" if "tool_calls" in turn else None)
    if isinstance(content, list) and all(isinstance(p, Mapping) and "text" in p for p in content):
        content = "".join(part["text"] or "" for part in content)
    if not isinstance(content, str):
        raise ValueError(f"{name} has no text as its content")
    return {**turn, "role": role, "content": content}
