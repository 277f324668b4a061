"""From files as people keep them to the tokens that are trained on."""

import csv
import gzip
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tiny
import tokenizers
import transformers
from tiny import assistant, user

from playout.errors import PlayoutError
from playout.lm import data, settings
from playout.lm.encoding import Encoder

WORDS = tiny.tokenizer()
ENCODER = Encoder(WORDS)
HI, SAID = "<start>user\nhi<end>\n<start>assistant\n", "\n\nHuman: hi\n\nAssistant:"


def read(source, method="sft", encoder=ENCODER, context=500, **options):
    chosen = settings.chosen(method, options)
    return data.encode("rows", data.examples(source, chosen), encoder, chosen, context)


def marked(source, method="sft", encoder=ENCODER, **options):
    """Each text of the first row, with what is trained on in brackets."""
    item, shown = read(source, method, encoder, **options).items[0], []
    for text in item.texts:
        pieces = [encoder.tokenizer.decode([token]) for token in text.ids]
        each = (f"[{x}]" if i in text.targets else x for i, x in enumerate(pieces))
        shown.append("".join(each).replace("][", ""))
    return shown or encoder.tokenizer.decode(item.prompt)


def share(role, text):
    return {"from": role, "value": text}


@pytest.mark.parametrize(
    ("row", "right"),
    [
        ({"text": "one two"}, "<bos>[one two<end>]"),
        ({"prompt": "Answer: ", "completion": "yes"}, "Answer: [yes<end>]"),
        ({"Prompt": "Answer:", "RESPONSE": " yes<end>"}, "Answer:[ yes<end>]"),
        ({"prompt": [user("hi")], "completion": [assistant("yes")]}, HI + "[yes<end>]"),
        ({"prompt": [user("hi")], "completion": "yes"}, HI + "[yes<end>]"),
        ({"instruction": "hi", "input": "", "output": "yes", "text": "x"}, HI + "[yes<end>]"),
        ({"question": "hi", "answer": 42}, HI + "[42<end>]"),
        (
            {"instruction": "hi", "context": "one", "response": "yes"},
            "<start>user\nhi\n\none<end>\n<start>assistant\n[yes<end>]",
        ),
        (
            {"messages": [user("hi"), assistant("yes"), user("hi"), assistant("no"), user("x")]},
            HI + "[yes<end>]\n" + HI + "[no<end>]",
        ),
        (
            {"system": "one", "conversations": [share("human", "hi"), share("GPT", "yes")]},
            "<start>system\none<end>\n" + HI + "[yes<end>]",
        ),
        ({"prompt": "hi", "messages": [user("hi"), assistant("yes")]}, HI + "[yes<end>]"),
        ({"messages": [user("hi"), assistant("yes")], "solution": "x"}, HI + "[yes<end>]"),
        ({"text": "hi", "code": "yes"}, HI + "[yes<end>]"),
        ({"prompt": "hi", "context": "one", "response": " yes"}, "hi\n\none[ yes<end>]"),
        ({"instruction": "hi", "input": float("nan"), "output": "yes"}, HI + "[yes<end>]"),
        (
            {"instruction": "hi", "history": [["hi", "no"]], "output": "yes"},
            f"{HI}no<end>\n{HI}[yes<end>]",
        ),
        ({"chosen": SAID + " yes", "rejected": SAID + " no"}, SAID + "[ yes<end>]"),
    ],
)
def test_only_the_assistant_is_trained_on_and_its_real_eos(row, right):
    assert marked([row]) == [right]


@pytest.mark.parametrize(
    ("row", "context"),
    [
        ({"prompt": "Answer: ", "chosen": "yes", "rejected": "no"}, "Answer: "),
        ({"prompt": [user("hi")], "chosen": [assistant("yes")], "rejected": [assistant("no")]}, HI),
        ({"chosen": [user("hi"), assistant("yes")], "rejected": [user("hi"), assistant("no")]}, HI),
        (
            {
                "prompt": "hi",
                "chosen": [user("hi"), assistant("yes")],
                "rejected": [user("hi"), assistant("no")],
            },
            HI,
        ),
        ({"question": "hi", "system": "", "chosen": "yes", "rejected": "no"}, HI),
        (
            {
                "conversations": [share("human", "hi")],
                "chosen": share("gpt", "yes"),
                "rejected": share("gpt", "no"),
            },
            HI,
        ),
    ],
)
def test_both_sides_of_a_pair_share_one_context(row, context):
    assert marked([row], "dpo") == [f"{context}[yes<end>]", f"{context}[no<end>]"]
    assert marked([row], "grpo") == context


def test_transcripts_split_at_the_last_reply():
    start = f"{SAID} one{SAID}"
    rows = [{"chosen": f"{start} yes one", "rejected": f"{start} yes two"}]
    assert marked(rows, "dpo") == [f"{start}[ yes one<end>]", f"{start}[ yes two<end>]"]
    assert marked(rows, "dpo", chat=True)[0] == f"{HI}one<end>\n{HI}[yes one<end>]"


def test_a_worked_solution_never_gets_into_a_prompt():
    assert marked([{"messages": [user("hi"), assistant("yes")], "solution": "x"}], "grpo") == HI


def test_rows_with_nothing_to_imitate_are_dropped_and_counted():
    good = {"prompt": "a", "completion": "b", "label": True}
    rows = [good, good | {"label": False}, {"conversations": []}, {"messages": [user("hi")]}]
    assert read(rows).counts == {"dropped for having no reply": 3}


def test_a_template_gets_its_options_and_the_runs_own_date():
    words = tiny.tokenizer("{{ strftime_now('%Y') }}{{ thinking is false }}" + tiny.CHAT)
    how = settings.Reading(date="1999-01-31", template_options=("thinking=false",))
    assert marked([{"question": "hi"}], "grpo", Encoder(words, None, how)) == f"1999True{HI}"


def test_one_bos_and_the_prompt_tokens_of_inference():
    words = tiny.tokenizer("{{ bos_token }}" + tiny.CHAT, bos=True)
    rows = [{"messages": [user("hi"), assistant("yes")]}, {"prompt": "hi", "completion": "yes"}]
    rows.append({"prompt": "<bos>hi", "completion": "yes"})
    chat, *plain = read(rows, encoder=Encoder(words)).items
    inference = words.apply_chat_template([user("hi")], add_generation_prompt=True)["input_ids"]
    assert chat.prompt.tolist() == inference
    assert all(item.prompt.tolist() == words("hi").input_ids for item in plain)
    assert all(item.texts[0].ids.tolist().count(0) == 1 for item in (chat, *plain))


def test_sentencepiece_adds_no_space_before_a_reply():
    pieces = ["<end>", *"▁\nAnswer:yah", "▁yes"]
    core = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    words = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    (text,) = Encoder(words).replies("Answer: ", "yes")
    assert "".join(words.convert_ids_to_tokens(text.ids.tolist())) == "▁Answer:▁yes<end>"
    words.backend_tokenizer.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    answer = np.array([pieces.index("▁yes"), 0])
    assert [Encoder(words).text(answer, prompt) for prompt in ("a", [user("a")])] == [" yes", "yes"]


def test_a_model_with_no_template_gets_a_plain_one():
    rows = [{"messages": [user("hi"), assistant("yes")]}]
    assert marked(rows, encoder=Encoder(tiny.tokenizer(None))) == [f"{SAID}[ yes<end>]"]


def test_a_template_that_rewrites_earlier_turns_gives_a_text_for_each():
    forgetful = tiny.CHAT.replace(
        "m.content", "m.content if loop.last else m.content.split('|')[-1]"
    )
    rows = [{"messages": [user("hi"), assistant("one|yes"), user("hi"), assistant("two|no")]}]
    right = [f"{HI}[one|yes<end>]", f"{HI}yes<end>\n{HI}[two|no<end>]"]
    assert marked(rows, encoder=Encoder(tiny.tokenizer(forgetful))) == right


def test_a_template_that_begins_the_answer():
    eager = Encoder(tiny.tokenizer(tiny.CHAT.replace("{% endif %}", "<x><think>\n{% endif %}")))
    for reply in ("yes", "<think>\nyes"):
        rows = [{"messages": [user("hi"), assistant(reply)]}]
        assert marked(rows, encoder=eager) == [f"{HI}<x><think>\n[yes<end>]"]


def test_the_token_that_ends_a_turn_ends_an_answer():
    words = tiny.tokenizer()
    words.eos_token = "<bos>"
    assert Encoder(words).ends == [0, 2]


def test_long_rows_are_shortened_or_dropped_and_counted():
    long, short = "x" * 200, "x" * 10
    rows = [
        {"prompt": a, "completion": b}
        for a, b in [(long, short), (short, long), (short, short), (short, " ")]
    ]
    found = read(rows, max_length=64)
    assert found.counts == {
        "dropped as longer than 64 tokens": 1,
        "shortened to 64 tokens": 1,
        "dropped for having no reply": 1,
    }
    assert [len(item.texts[0].ids) for item in found.items] == [64, 21]
    assert found.items[0].texts[0].ids[-1] != WORDS.eos_token_id  # it did not end there
    assert len(read(rows, "grpo", context=64, max_new_tokens=8).items) == 3
    for method in ("sft", "dpo", "reward", "grpo"):
        with pytest.raises(PlayoutError, match=r"Nothing is left.*1 dropped as longer than 64"):
            read([{"prompt": long, "chosen": "a", "rejected": "b"}], method, max_length=64)


ROWS = [
    {"prompt": 'He said, "hi"; and\nleft: ', "completion": " né 007"},
    {"prompt": "a\u2028b", "completion": "007"},
]


def spreadsheet(path, separator=",", top=(), header=("prompt", "completion"), encoding="utf-8"):
    with Path(path).open("w", newline="", encoding=encoding) as file:
        rows = [list(row.values()) for row in ROWS]
        csv.writer(file, delimiter=separator).writerows([*top, header, rows[0], [], rows[1]])


def test_every_container_gives_the_same_tokens(monkeypatch):
    import datasets

    lines = "\n\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)
    Path("a.jsonl").write_text(lines, "utf-8-sig", newline="\r\n")
    Path("a.json").write_text(json.dumps(ROWS, indent=2))
    Path("a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    pl.DataFrame(ROWS).write_parquet("a[1].parquet")
    spreadsheet("a.csv")
    spreadsheet("b.CSV", ";", [["Our examples"], []], ("Prompt ", "COMPLETION"), "utf-16")
    spreadsheet("a.tsv", "\t")
    ours = datasets.Dataset.from_list(ROWS)
    datasets.DatasetDict(train=ours).save_to_disk("saved")
    typed = 'prompt, completion\n"He said, ""hi""; and\nleft: ", " né 007"\na\u2028b, 007\n'
    Path("typed.csv").write_text(f"```\n{typed}```\n", "utf-8")
    files = [
        "typed.csv",
        "a.jsonl",
        "a.json",
        "a.jsonl.gz",
        "a[1].parquet",
        "a.csv",
        "b.CSV",
        "a.tsv",
        "saved",
    ]
    Path("hub").mkdir()
    ours.to_parquet("hub/train.parquet")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", Path("cache"))
    for source in [*files, "hf:./hub", ours, ours.to_pandas(), pl.DataFrame(ROWS), iter(ROWS)]:
        assert read(source).fingerprint == read(ROWS).fingerprint, source
    spreadsheet("c.csv", header=("Frage", "text"))
    assert (
        read("c.csv", columns={"prompt": "frage", "completion": "text"}).fingerprint
        == read(ROWS).fingerprint
    )


@pytest.mark.parametrize("spell", [json.dumps, repr, lambda turns: str(np.array(turns))])
def test_a_conversation_in_a_cell(spell):
    pl.DataFrame({"messages": [spell([user("hi"), assistant("yes")])]}).write_csv("a.csv")
    assert marked("a.csv") == [f"{HI}[yes<end>]"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"prompt": "a", "completion": ', "not JSON"),
        ('{"prompt": "a"}', "no completion"),
        ('{"prompt": "a", "completion": null}', "no completion"),
        ('{"frage": "a"}', "'frage'.*--columns"),
        ('"just text"', "named columns"),
        ('{"messages": "hi"}', "must be a list"),
        ('{"messages": [{"role": "robot", "content": "a"}]}', "turn 1 of messages has the role"),
        ('{"messages": [{"role": "user"}]}', "no text"),
        ('{"prompt": "\\ud83d", "completion": "a"}', "half a character"),
        ('{"a":' * 100_000, "not JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_row_is_named_by_its_line(bad, cause):
    good = json.dumps(ROWS[0])
    Path("a.jsonl").write_text(f"{good}\n\n{bad}\n{good}\n")
    with pytest.raises(PlayoutError, match=f"a.jsonl, line 3: .*{cause}"):
        read("a.jsonl")


def test_a_stray_byte_is_named_and_garbles_nothing():
    Path("a.jsonl").write_bytes('{"text": "é"}\n'.encode() + b'{"text": "\xe9"}')
    with pytest.raises(PlayoutError, match="line 2: this is not UTF-8"):
        read("a.jsonl")


def test_a_template_may_refuse_a_row():
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('No system') }}{% endif %}"
    rows = [{"instruction": "a", "output": "b"}, {"instruction": "a", "output": "b", "system": "c"}]
    with pytest.raises(PlayoutError, match=r"row 2: the chat template.*No system"):
        read(rows, encoder=Encoder(tiny.tokenizer(strict + tiny.CHAT)))


def test_held_out_prompts_are_never_trained_on_by_any_method():
    rows = [{"prompt": f"{i % 40}", "chosen": f"a{i}", "rejected": "b"} for i in range(120)]
    held = []
    for method, order in [("sft", 1), ("reward", -1), ("ppo", 1)]:
        sides = data.split(read(rows[::order], method).items, None)
        trained, kept = ({item.example.prompt for item in side} for side in sides)
        assert [len(side) for side in sides] == [108, 12] and not trained & kept
        held.append(kept)
    assert held[0] == held[1] == held[2]


def test_a_conversation_is_held_out_whole_unless_all_open_alike():
    def held(opening):
        talks = [
            [user(opening(i)), assistant("a"), user(f"{i}"), assistant("b")] for i in range(40)
        ]
        items = read([{"messages": talk} for talk in talks], "ppo").items
        return [item.example.prompt[0]["content"] for item in data.split(items, None)[1]]

    assert len(set(found := held(lambda i: f"{i % 10}"))) == 1 and len(found) == 4
    assert held(lambda i: "same") == ["same"] * 4
    assert [len(side) for side in data.split(read(ROWS[:1]).items, None)] == [1, 0]


def test_each_pass_deals_each_row_once():
    dealt = np.concatenate([data.batch(10, 4, step, seed=3) for step in range(5)])
    assert sorted(dealt[:10]) == sorted(dealt[10:]) == list(range(10))
    assert dealt[:10].tolist() != dealt[10:].tolist()
