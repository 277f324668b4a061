"""What a language model's run recorded about its inputs, and whether to trust that."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from playout.errors import PlayoutError
from playout.lm.settings import METHODS, PREFIX
from playout.lm.storage import Source
from playout.runs import code
from playout.runs.config import Config
from playout.runs.folder import RunFolder
from playout.runs.settings import UNNAMED, build

REMOTE = "the model's own code: "


class Recorded:
    def __init__(self, folder: RunFolder, config: Config, trust: bool) -> None:
        self.folder, self.details, self.trust = folder, config.details, trust
        self.method = config.algorithm.removeprefix(PREFIX)
        with folder.reading(folder.config_file):
            self.settings = build(METHODS[self.method][0], config.settings)
            remote, self.chat = self.settings.trust_remote_code, bool(self.details["chat"])
            self.source = Source(str(self.details["model"]), remote, self.details["revision"])
            self.rewards = [str(name) for name in self.details["reward"] or ()]
            self.signatures = dict(self.details["signatures"])
        self._require_trust(self.code_in(self.source, None))

    @staticmethod
    def code_in(source: Source, rewards: Sequence[str] | None) -> list[str]:
        """The names of what a run would execute."""
        remote = [REMOTE + source.name] if source.remote_code else []
        return remote + [name for name in rewards or () if code.is_code(name)]

    def trained(self) -> Source:
        return Source.of_run(self.folder.path, self.source.remote_code)

    def start(self, again: Any = None) -> Source:
        """The starting model is the reference, the base of adapters, and the "before"."""
        name, remote = self.source.name, self.source.remote_code
        if again is None and not Path(name).is_absolute():
            return self.source
        found = Source.find(again or name, remote) if again or Path(name).is_dir() else None
        if found is None or found.revision != self.source.revision:
            raise PlayoutError(
                f"The model that {self.folder.path} started from, {name}, has moved or been "
                "trained further. Give it as it was with --model (model=... in Python)."
            )
        return found

    def has(self, name: str) -> bool:
        return self.details.get(name) is not None

    def inputs(self, again: dict[str, Any], *needed: str) -> dict[str, Any]:
        """Each as it is given `again`, or else by its recorded name."""
        found = {name: self._input(name) if again[name] is None else again[name] for name in needed}
        return dict.fromkeys(("data", "eval_data", "reward")) | found

    def require_same(self, details: dict[str, Any], again: dict[str, Any]) -> None:
        for name, revision in details["reward_revisions"].items() if not again["reward"] else ():
            if revision != self.details.get("reward_revisions", {}).get(name):
                raise PlayoutError(
                    f"The reward model {name} has changed since {self.folder.path} began. "
                    "If that is what you want, give it again with --reward."
                )
        if details["fingerprint"] != self.details.get("fingerprint"):
            raise PlayoutError(
                f"The data, or the model's tokenizer, has changed since {self.folder.path} began, "
                "so its held-out rows are not known. Give the old file with --data, or go on in a "
                f"new run with --model {self.folder.path}."
            )

    def _input(self, name: str) -> Any:
        if not self.has(name):
            return None
        recorded = self.rewards if name == "reward" else str(self.details[name])
        how = f"Give it again: --{name.replace('_', '-')} ({name}=... in Python)."
        if not recorded or UNNAMED in recorded:
            raise PlayoutError(f"This run's {name} was a Python object. {how}")
        if isinstance(recorded, list):
            self._require_trust(recorded)
        elif Path(recorded).is_absolute() and not Path(recorded).exists():
            raise PlayoutError(f"This run's {name}, {recorded}, is not there. {how}")
        return recorded

    def _require_trust(self, names: Sequence[str]) -> None:
        for name in names:
            code.require_trust(name, self.signatures.get(name), self.trust)
