"""The built-in rewards. Each pays 1 or 0 for an answer, or None where it cannot tell."""

import functools
import re
import threading
import unicodedata
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from playout.errors import PlayoutError
from playout.lm.forms import Example
from playout.lm.sandbox import Sandbox
from playout.lm.settings import Training
from playout.runs.machine import cores

Verifier = Callable[[Sequence[Example], Sequence[str]], Sequence[float | None]]
NEEDS = {"exact": "answer", "maths": "answer", "format": None, "tests": "tests"}  # which column
TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)
FENCED = re.compile(r"```[ \t]*(\w*)[^\n]*\n(.*?)(?:```|\Z)", re.DOTALL)


def verifier(name: str, settings: Training) -> Verifier:
    if name == "tests":
        sandbox = Sandbox(settings.program_seconds, settings.program_megabytes)
        return functools.partial(_tests, sandbox)
    if name == "format":
        try:
            pattern = re.compile(settings.format_pattern, re.DOTALL)
        except re.error as error:
            raise PlayoutError(f"format_pattern is no regular expression: {error}.") from None
        return lambda _, texts: [float(bool(pattern.fullmatch(text))) for text in texts]
    check = {"exact": exact, "maths": maths}[name]
    return lambda rows, texts: list(map(check, texts, (row.roles["answer"] for row in rows)))


def final(text: str) -> str:
    """What follows GSM8K's ####, or is in the last <answer> tags, or follows the thinking."""
    text = text.rpartition("</think>")[2]
    if tagged := TAGGED.findall(text):
        return str(tagged[-1])
    return text.rpartition("####")[2].strip().partition("\n")[0] if "####" in text else text


def exact(text: str, answer: Any) -> float:
    """Case, spacing, quotation marks and a full stop do not count. A list has several answers."""
    return float(_bare(final(text)) in {_bare(final(right)) for right in _all(answer)})


def maths(text: str, answer: Any) -> float | None:
    """Equal in value, by math-verify."""
    import math_verify

    # Its time limit is a signal, which only the main thread may set.
    seconds = 5 if threading.current_thread() is threading.main_thread() else None
    parse = functools.partial(math_verify.parse, parsing_timeout=seconds)
    golds = (final(right).strip() for right in _all(answer))
    parsed = [
        parse(gold if re.search(r"\$|\\boxed|[a-z]{3} ", gold) else f"${gold}$") for gold in golds
    ]
    if not (rights := [gold for gold in parsed if gold]):
        return None
    given = parse(final(text)) or parse(f"${final(text).strip()}$")
    return float(any(math_verify.verify(gold, given, timeout_seconds=seconds) for gold in rights))


def program(example: Example, text: str) -> str:
    """The answer's code, then the row's tests, as MBPP and HumanEval give them."""
    blocks = [code for kind, code in FENCED.findall(text) if kind.lower() in ("", "python", "py")]
    code = "\n".join(blocks) if blocks else text
    entry = example.roles.get("entry_point")
    if entry and isinstance(example.asked, str) and f"def {entry}" in example.asked:
        code = example.asked + ("\n" if blocks else "") + code  # it may only go on from there
    tests = "\n".join(_all(example.roles["tests"]))
    calls = [f"check({entry})"] if entry and "def check(" in tests else []
    # Tests that are only defined would pass anything.
    calls += [f"{name}()" for name in re.findall(r"^def (test\w*)\(\)", tests, re.MULTILINE)]
    if "TestCase" in tests:
        calls.append(UNITTEST)
    return "\n".join([code, tests, *calls])


UNITTEST = """
import unittest as _u
_cases = [c for c in list(globals().values()) if isinstance(c, type) and issubclass(c, _u.TestCase)]
_result = _u.TestSuite(map(_u.TestLoader().loadTestsFromTestCase, _cases)).run(_u.TestResult())
assert _result.testsRun and _result.wasSuccessful()
"""


def _tests(sandbox: Sandbox, rows: Sequence[Example], texts: Sequence[str]) -> list[float | None]:
    programs = list(map(program, rows, texts))
    distinct = list(dict.fromkeys(programs))
    with ThreadPoolExecutor(cores()) as pool:
        passed = dict(zip(distinct, pool.map(sandbox.passes, distinct), strict=True))
    return [float(passed[one]) for one in programs]


def _all(cell: Any) -> list[str]:
    values = cell if isinstance(cell, list) else [cell]
    return [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in values]


def _bare(text: str) -> str:
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return words.lstrip("\"'`*\u201c\u2018 ").rstrip("\"'`*\u201d\u2019.! ") or words
