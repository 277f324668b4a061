"""The built-in rewards. Each pays 1 or 0 for an answer, or None where it cannot tell."""

import functools
import re
import textwrap
import threading
import unicodedata
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from playout.errors import PlayoutError
from playout.lm.forms import Example
from playout.lm.records import as_list
from playout.lm.sandbox import Sandbox
from playout.lm.settings import Training
from playout.runs.machine import cores

# (rows, their answers' texts, those answers' tokens, whether each ended by itself) -> rewards
Payer = Callable[[Sequence[Example], Sequence[str], Any, Any], Sequence[float | None]]
NEEDS = {"exact": "answer", "maths": "answer", "format": None, "tests": "tests"}  # which column
TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)
BOXED = re.compile(r"\\boxed\{([^{}]*)\}")
DELIMITED = re.compile(r"(?<!\\)\$|\\boxed|(?<![\\a-z{])[a-z]{3,} ")  # or prose; else bare LaTeX
FENCED = re.compile(r"```[ \t]*(\w*)[^\n]*\n(.*?)(?:```|\Z)", re.DOTALL)
# Defined tests are not yet run tests. These lines follow them, and call each.
CALL_TESTS = """
import inspect as _inspect, unittest as _unittest
for _name in {names}:
    _test = globals()[_name]
    if _inspect.isclass(_test) and issubclass(_test, _unittest.TestCase):
        _suite = _unittest.TestLoader().loadTestsFromTestCase(_test)
        assert _suite.run(_unittest.TestResult()).wasSuccessful()
    elif _inspect.isclass(_test) and _name.startswith("Test"):
        [getattr(_test(), _one)() for _one in dir(_test) if _one.startswith("test")]
    elif _name.startswith("test") and not _inspect.signature(_test).parameters:
        _test()
"""


def verifier(name: str, settings: Training) -> Payer:
    if name == "tests":
        sandbox = Sandbox(settings.program_seconds, settings.program_megabytes)
        return functools.partial(_tests, sandbox, set())
    if name == "format":
        try:
            pattern = re.compile(settings.format_pattern, re.DOTALL)
        except re.error as error:
            raise PlayoutError(f"format_pattern is no regular expression: {error}.") from None
        return lambda rows, texts, *_: [float(bool(pattern.fullmatch(text))) for text in texts]
    if name == "exact":
        return lambda rows, texts, *_: list(map(exact, texts, _answers(rows)))
    return lambda rows, texts, _, finished: list(map(maths, texts, _answers(rows), finished))


def final(text: str) -> str:
    """What is in the last <answer> tags, or after #### on the last line, or after the thinking."""
    text = text.rpartition("</think>")[2]
    if tagged := TAGGED.findall(text):
        return str(tagged[-1])
    last_line = text.strip().rpartition("\n")[2]  # elsewhere, #### is a heading
    return last_line.rpartition("####")[2] if "####" in last_line else text


def exact(text: str, answer: Any) -> float:
    """Case, spacing, quotation marks and a full stop do not count. A list has several answers."""
    rights = [*_all(answer), *([answer] if isinstance(answer, str) else [])]
    return float(_bare(final(text)) in {_bare(final(right)) for right in rights})


def maths(text: str, answer: Any, finished: bool) -> float | None:
    """Equal in value, by math-verify."""
    import math_verify

    # Its time limit is a signal, which only the main thread may set.
    seconds = 5 if threading.current_thread() is threading.main_thread() else None
    parse = functools.partial(math_verify.parse, parsing_timeout=seconds)
    golds = (final(right).strip() for right in _all(answer))
    parsed = [parse(gold if DELIMITED.search(gold) else f"${gold}$") for gold in golds]
    if not (rights := [gold for gold in parsed if gold]):
        return None
    said = final(text)
    marked = said != text.rpartition("</think>")[2] or re.search(r"\\boxed\{.+\}", said)
    if not (finished or marked):  # its last number is only where it happened to be cut off
        return exact(text, answer)
    given = parse(said) or parse(f"${said.strip()}$")
    return float(any(math_verify.verify(gold, given, timeout_seconds=seconds) for gold in rights))


def program(example: Example, text: str) -> str:
    """The answer's code, then the row's tests, as MBPP and HumanEval give them."""
    roles, start = example.roles, example.asked
    entry, tests = roles.get("entry_point"), "\n".join(_all(roles["tests"]))
    if not (entry and isinstance(start, str) and f"def {entry}" in start):
        start = ""
    if start and text.lstrip("\n").startswith((" ", "\t")):  # the body of the prompt's function
        code = start + re.split(r"\n(?=\S)", text)[0]
    else:
        blocks = [(kind.lower(), textwrap.dedent(code)) for kind, code in FENCED.findall(text)]
        python = [code for kind, code in blocks if kind in ("python", "python3", "py")]
        code = "\n".join([start, *(python or [code for _, code in blocks[:1]] or [text])])
    names = re.findall(r"^(?:def (?=test)|class )(\w+)", tests, re.MULTILINE)
    parts = [code, *_all(roles.get("setup", ""))]
    parts += [] if "unittest.main" in tests else ["__name__ = '__main__'"]
    parts += [tests, f"check({entry})" if entry and "def check(" in tests else ""]
    return "\n".join([*parts, CALL_TESTS.format(names=names) if names else ""])


def _tests(
    sandbox: Sandbox, proven: set[str], rows: Sequence[Example], texts: Sequence[str], *_: Any
) -> list[float | None]:
    programs = list(map(program, rows, texts))
    blanks = {blank: row for row in rows if (blank := program(row, "")) not in proven}
    distinct = list(dict.fromkeys([*programs, *blanks]))
    with ThreadPoolExecutor(cores()) as pool:
        passed = dict(zip(distinct, pool.map(sandbox.passes, distinct), strict=True))
    for row in (row for blank, row in blanks.items() if passed[blank]):
        raise PlayoutError(
            f"{row.where}: an empty answer passes its tests, so they would pay for anything. "
            "Give them as asserts, test functions, or `check` with an entry_point."
        )
    proven.update(blanks)
    return [float(passed[one]) for one in programs]


def _answers(rows: Sequence[Example]) -> list[Any]:
    return [row.roles["answer"] for row in rows]


def _all(cell: Any) -> list[str]:
    if isinstance(cell, dict):  # as in TriviaQA and SQuAD
        found = (cell[name] for name in ("value", "aliases", "text") if name in cell)
        return [text for part in found for text in _all(part)] or [str(cell)]
    if isinstance(cell, str) and cell.lstrip()[1:].lstrip().startswith(("'", '"')):
        cell = as_list(cell) or cell
    values = cell if isinstance(cell, list) else [cell]
    return [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in values]


def _bare(text: str) -> str:
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", [text, *BOXED.findall(text)][-1])
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return words.lstrip("\"'`*\u201c\u2018 ").rstrip("\"'`*\u201d\u2019.! ") or words
