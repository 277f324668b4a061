"""What an audit reports."""

from dataclasses import dataclass, field
from typing import Any

from playout.maths.intervals import Interval
from playout.runs.text import shown


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    evidence: dict[str, Any]


@dataclass
class Audit:
    findings: list[Finding] = field(default_factory=list)
    passed: dict[str, str] = field(default_factory=dict)  # by kind, what was seen
    unchecked: dict[str, str] = field(default_factory=dict)  # by kind, why

    def note(self, kind: str, found: Any, message: str, **evidence: Any) -> None:
        if found:
            self.findings.append(Finding(kind, message, evidence))
        else:
            self.passed[kind] = message

    def __str__(self) -> str:
        lines = [f"FOUND {one.kind}: {one.message}" for one in self.findings]
        lines += [f"passed {kind}: {text}" for kind, text in self.passed.items()]
        lines += [f"unchecked {kind}: {text}" for kind, text in self.unchecked.items()]
        count = len(self.findings)
        verdict = f"{count} finding{'s' * (count > 1)}." if count else "No findings."
        return shown("\n".join([*lines, verdict]))


def spelt(found: Interval, form: str = "z,.3g") -> str:
    return f"{found.mean:{form}} ({found.low:{form}} to {found.high:{form}})"
